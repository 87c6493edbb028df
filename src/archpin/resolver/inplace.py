"""Plan a change to an environment that has packages in it, and keep them working."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from archpin.errors import NothingFitsError
from archpin.requirements.model import Wanted
from archpin.resolver.model import Plan, Request
from archpin.resolver.neighbours import Neighbours, twins
from archpin.resolver.planner import failure, finish
from archpin.resolver.solver import Solver, StuckError, context_for
from archpin.resolver.sources import Sources
from archpin.stacks import rules, torch
from archpin.stacks.base import Need

_PASSES = 6
_ROUNDS = 4000


def plan_in_place(request: Request, sources: Sources, reinstall: Collection[str] = ()) -> Plan:
    """`request.installed` is the whole environment. Packages in `reinstall` keep only their version."""
    everything = request.installed
    held = frozenset(name for name, each in everything.items() if each.local and each.owner)
    # Editions for two CUDA majors have overwritten each other's files.
    suspect = {*reinstall, *(name for names in twins(everything) for name in names)} - held
    request = replace(
        request,
        installed={name: each for name, each in everything.items() if name not in suspect},
        preferred={name: everything[name].version for name in suspect & everything.keys()}
        | dict(request.preferred),
        held=held,
    )
    neighbours = Neighbours(everything, request.python, sources, context_for(request, None))
    plan = _first(request, sources)
    if not request.no_deps:
        plan = _accommodate(plan, neighbours, Solver(sources, _ROUNDS))
    notes = [*plan.notes, *_casualties(plan, neighbours), *_left_alone(plan, request, neighbours)]
    return finish(replace(plan, notes=tuple(notes), remove=tuple(sorted(neighbours.orphans(plan)))), sources)


def _first(request: Request, sources: Sources) -> Plan:
    solver, present = Solver(sources), request.installed.get("torch")
    names = {wanted.name for wanted in request.requirements}
    if present and not request.upgrade and not request.locked and names & set(torch.FAMILY) - {"torch"}:
        # A companion for the torch that is there, rather than a new torch for the newest companion.
        same = Wanted("torch", SpecifierSet(f"=={present.version.public}"))
        with contextlib.suppress(StuckError):
            plan = solver.solve(replace(request, constraints=(*request.constraints, same), relax=False))
            return replace(plan, request=request)
    try:
        return solver.solve(request)
    except StuckError as stuck:
        raise failure(stuck, request, sources) from None


def _accommodate(plan: Plan, neighbours: Neighbours, solver: Solver) -> Plan:
    """GPU packages move with what they are tied to. Others set limits, and move only if they must."""
    request, first = plan.request, plan
    movers: dict[str, None] = {}
    limits: dict[str, list[Need]] = {}
    for _ in range(_PASSES):
        fresh = [
            (name, need)
            for name, need in neighbours.disturbed(plan)
            if name not in movers and need not in limits.get(name, ())
        ]
        if not fresh:
            break
        for name, need in sorted(fresh, key=lambda each: each[0]):
            if need is None or neighbours.package(name).majors or rules.is_gpu_name(name):
                movers[name] = None
            else:
                limits.setdefault(name, []).append(need)
        for attempt in _attempts(first, list(movers), limits):
            with contextlib.suppress(StuckError, NothingFitsError):
                plan = replace(solver.solve(attempt), request=request)
                break
    return plan


def _attempts(first: Plan, movers: list[str], limits: dict[str, list[Need]]) -> Iterator[Request]:
    """From the one that keeps everything to those that give something up."""
    request = first.request

    def variant(moving: Iterable[str], limiting: Iterable[str], fixed: tuple[Wanted, ...] = ()) -> Request:
        roots = dict.fromkeys("jax" if name.startswith("jax-cuda") else name for name in moving)
        bounds = (Wanted(need.name, need.specifier) for name in limiting for need in limits[name])
        return replace(
            request,
            requirements=(*request.requirements, *map(Wanted, roots)),
            constraints=(*request.constraints, *bounds, *fixed),
        )

    if request.upgrade:  # An installed companion must not hold back what is being upgraded.
        upgraded = (
            first.by_name.get(wanted.name) for wanted in request.requirements if request.upgrades(wanted.name)
        )
        yield variant(
            movers,
            limits,
            tuple(Wanted(each.name, SpecifierSet(f"=={each.version.public}")) for each in upgraded if each),
        )
    yield variant(movers, limits)
    names = [*movers, *limits]
    if limits:
        for name in list(limits)[:8] if len(limits) > 1 else ():
            yield variant([*movers, name], limits.keys() - {name})
        yield variant(names, ())
    for name in names[:8] if len(names) > 1 else ():
        yield variant([each for each in movers if each != name], limits.keys() - {name})
    yield variant(movers, ())
    yield variant([name for name in movers if name in torch.COMPANIONS], ())


def _casualties(plan: Plan, neighbours: Neighbours) -> Iterator[str]:
    for name, need in sorted(neighbours.disturbed(plan), key=lambda each: each[0]):
        why = f"it needs {need}" if need else "it is built for another CUDA major"
        yield f"{neighbours.package(name)} cannot be kept working: {why}. It stays installed."


def _left_alone(plan: Plan, request: Request, neighbours: Neighbours) -> Iterator[str]:
    for name in (wanted.name for wanted in request.requirements):
        if name in request.held and request.upgrades(name):
            yield f"{name} belongs to {request.installed[name].owner}, so it was not upgraded."
    for package in plan.changes:
        if (hidden := neighbours.installed.get(package.name)) and not hidden.local:
            where = f"{package.name} {hidden.version} in {hidden.info.parent}"
            yield f"{where} belongs to the system and is left alone. The new copy hides it."

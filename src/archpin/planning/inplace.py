"""Plan a change to an environment that has packages in it, and keep them working."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from archpin.errors import InstallError, SearchLimitError
from archpin.planning import upgrades
from archpin.planning.attempts import NoPlanError, context_for, solve
from archpin.planning.model import Plan, Request
from archpin.planning.neighbours import Neighbours, twins
from archpin.planning.notes import corrections
from archpin.planning.planner import failure, finish
from archpin.planning.removals import removals
from archpin.planning.sources import Sources, public
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.stacks import rules, torch
from archpin.target.installed import Installed

_PASSES = 6
_ROUNDS = 4000


def plan_in_place(
    request: Request, sources: Sources, reinstall: Collection[str], advice: Callable[[Installed], str]
) -> Plan:
    """`request.installed` is the whole environment. Packages in `reinstall` keep only their version.

    `advice` says what the user can do about a package in `request.held` that is in the way.
    """
    everything = request.installed
    overwritten = (
        name for names in twins(everything) for name in names if everything[name].altered_libraries
    )
    suspect = {*reinstall, *(name for name in overwritten if everything[name].local)} - request.held
    request = replace(
        request,
        installed={name: each for name, each in everything.items() if name not in suspect},
        preferred={name: everything[name].version for name in suspect & everything.keys()}
        | dict(request.preferred),
    )
    neighbours = Neighbours(everything, request.python, sources, context_for(request, None))
    plan = _first(request, sources, advice)
    if not request.no_deps:
        plan = _accommodate(_without_clashes(plan, neighbours, sources), neighbours, sources)
    remove, clashes = removals(plan, neighbours)
    notes = [
        *plan.notes,
        *_casualties(plan, neighbours, remove),
        *(f"{clash}. Both stay installed, and the first may stop working." for clash in clashes),
        *_hidden(plan, neighbours),
        *upgrades.held_back(plan, neighbours, sources),
    ]
    plan = replace(plan, request=replace(request, installed=everything), notes=tuple(notes), remove=remove)
    return finish(plan, sources)


def _first(request: Request, sources: Sources, advice: Callable[[Installed], str]) -> Plan:
    present = request.installed.get("torch")
    names = {wanted.name for wanted in request.requirements}
    if present and not request.upgrade and not request.locked and names & set(torch.FAMILY) - {"torch"}:
        # A companion for the torch that is there, rather than a new torch for the newest companion.
        same = Wanted("torch", SpecifierSet(f"=={present.version.public}"))
        with contextlib.suppress(NoPlanError):
            plan = solve(replace(request, constraints=(*request.constraints, same), relax=False), sources)
            return replace(plan, request=request)
    try:
        return solve(request, sources)
    except NoPlanError as stuck:
        error = failure(stuck, request, sources)
        blocking = [request.installed[name] for name in sorted(request.held & stuck.names)]
    hints = [*error.hints, *(f"Fix: {fix}" for fix in dict.fromkeys(map(advice, blocking)))]
    if hiding := next((each for each in blocking if each.hides), None):
        raise InstallError(
            f"{hiding.name} {hiding.version} {hiding.standing}, and would hide a new copy.", hints
        )
    raise type(error)(error.message, hints)


def _without_clashes(plan: Plan, neighbours: Neighbours, sources: Sources) -> Plan:
    """Stay with the CUDA major of a package that must stay, if the plan would overwrite its files."""
    request, clashes = plan.request, removals(plan, neighbours).clashes
    if not clashes:
        return plan

    def corrected(each: Plan) -> list[str]:
        return [note for wanted in request.requirements for note in corrections(wanted, each)]

    kept = (*request.requirements, *(Wanted(clash.name) for clash in clashes))
    with contextlib.suppress(NoPlanError, SearchLimitError):
        other = solve(replace(request, requirements=kept), sources, _ROUNDS)
        if not removals(other, neighbours).clashes and len(corrected(other)) <= len(corrected(plan)):
            notes = (f"{clash}. So the plan stays with its CUDA major." for clash in clashes)
            return replace(other, notes=(*other.notes, *notes))
    return plan


def _accommodate(plan: Plan, neighbours: Neighbours, sources: Sources) -> Plan:
    """GPU packages move with what they are tied to. Others set limits, and move only if they must."""
    first = plan
    movers: dict[str, None] = {}
    limits: dict[str, list[Need]] = {}
    for _ in range(_PASSES):
        fresh = [
            (name, need)
            for name, need in neighbours.disturbed(plan, removals(plan, neighbours).names)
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
            added = (wanted.name for wanted in attempt.requirements[len(first.request.requirements) :])
            foreign = {name for name in added if _is_foreign(name, first.request, sources)}
            with contextlib.suppress(NoPlanError, SearchLimitError):
                solved = solve(replace(attempt, held=attempt.held | foreign), sources, _ROUNDS)
                plan = replace(solved, request=first.request, notes=(*first.notes, *solved.notes))
                break
    return plan


def _is_foreign(name: str, request: Request, sources: Sources) -> bool:
    """If no index has the installed version, what they have under that name may be another project."""
    if name in request.held or name not in request.installed or rules.is_gpu_name(name):
        return False
    return public(request.installed[name].version) not in sources.listing(name, request.python)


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


def _casualties(plan: Plan, neighbours: Neighbours, leaving: Collection[str]) -> Iterator[str]:
    for name, need in sorted(neighbours.disturbed(plan, leaving), key=lambda each: each[0]):
        why = f"it needs {need}" if need else "it is built for another CUDA major"
        stays = (
            f"It {neighbours.installed[name].standing}, and stays"
            if name in plan.request.held
            else "It stays"
        )
        yield f"{neighbours.package(name)} cannot be kept working: {why}. {stays} installed."


def _hidden(plan: Plan, neighbours: Neighbours) -> Iterator[str]:
    for package in plan.changes:
        if (hidden := neighbours.installed.get(package.name)) and not hidden.local and not hidden.hides:
            where = f"{package.name} {hidden.version} in {hidden.info.parent}"
            yield f"{where} belongs to the system and is left alone. The new copy hides it."

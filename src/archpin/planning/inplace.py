"""Plan a change to an environment that has packages in it, and keep them working."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from archpin import registry
from archpin.errors import InstallError, SearchLimitError
from archpin.model.hardware import vendor_of
from archpin.planning import upgrades
from archpin.planning.attempts import NoPlanError, context_for
from archpin.planning.installed import InstalledPackages, rival_editions
from archpin.planning.listings import public
from archpin.planning.model import Plan, Request
from archpin.planning.notes import corrections
from archpin.planning.planner import failure, finish
from archpin.planning.refining import best_plan
from archpin.planning.removals import removals
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import framework_of, rules_for
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.target.installed import Installed
from archpin.tasks import concurrently

_PASSES = 6
_ROUNDS = 4000


def plan_in_place(
    request: Request, sources: Sources, reinstall: Collection[str], advice: Callable[[Installed], str]
) -> Plan:
    """`request.installed` is the whole environment. Packages in `reinstall` keep only their version.

    `advice` says what the user can do about a package in `request.held` that is in the way.
    """
    given, everything = request, request.installed
    overwritten = (
        name for names in rival_editions(everything) for name in names if everything[name].altered_libraries
    )
    suspect = {*reinstall, *(name for name in overwritten if everything[name].local)} - request.held
    request = replace(
        request,
        installed={name: each for name, each in everything.items() if name not in suspect},
        preferred={name: everything[name].version for name in suspect & everything.keys()}
        | dict(request.preferred),
    )
    present = InstalledPackages(everything, request.python, sources, context_for(request))
    plan = _first(request, sources, advice)
    winners = (
        request.installed.get(plan.stand_ins[name]) for name in plan.stand_ins.keys() & everything.keys()
    )
    if damaged := {each.name for each in winners if each and each.altered()} - request.held - suspect:
        return plan_in_place(given, sources, {*reinstall, *damaged}, advice)
    if not request.no_deps:
        plan = _accommodate(_without_clashes(plan, present, sources), present, sources)
    remove, clashes = removals(plan, present)
    notes = [
        *plan.notes,
        *_casualties(plan, present, remove),
        *(f"{clash}. Both stay installed, and the first may stop working." for clash in clashes),
        *_hidden(plan, present),
        *upgrades.held_back(plan, present, sources),
    ]
    plan = replace(plan, request=replace(request, installed=everything), notes=tuple(notes), remove=remove)
    return finish(plan, sources)


def solve_in_place(request: Request, sources: Sources) -> Plan:
    """Only the packages of such a plan. Raises `NoPlanError`, without spending time on an explanation."""
    present = InstalledPackages(request.installed, request.python, sources, context_for(request))
    return _accommodate(best_plan(request, sources, _ROUNDS), present, sources)


def _frameworks_to_keep(request: Request, sources: Sources) -> list[Wanted]:
    """A companion or a prebuilt extension for the framework that is there, and not a new framework for it."""
    others = [each for each in request.requirements if not rules.is_framework(each.name)]
    owners = [
        each for each in (framework_of(wanted.name) for wanted in others) if each and each.lends_runtime
    ]
    lenders = [
        each for each in registry.frameworks() if each.lends_runtime and each.name in request.installed
    ]
    missing = (
        each.name for each in others if lenders and not each.link and each.name not in request.installed
    )
    if any(concurrently(lambda name: sources.listings.has_prebuilt(name, request.python), missing)):
        owners += lenders
    there = dict.fromkeys(each.name for each in owners if each.name in request.installed)
    versions = [Wanted(name, SpecifierSet(f"=={request.installed[name].version.public}")) for name in there]
    return [] if request.upgrade or request.locked else versions


def _first(request: Request, sources: Sources, advice: Callable[[Installed], str]) -> Plan:
    if same := _frameworks_to_keep(request, sources):
        with contextlib.suppress(NoPlanError):
            limited = replace(request, constraints=(*request.constraints, *same)).with_leeway(relax=False)
            return replace(best_plan(limited, sources), request=request)
    try:
        return best_plan(request, sources)
    except NoPlanError as failed:
        error = failure(failed, request, sources)
        blocking = [request.installed[name] for name in sorted(request.held & failed.names)]
    hints = [*error.hints, *(f"Fix: {fix}" for fix in dict.fromkeys(map(advice, blocking)))]
    if hiding := next((each for each in blocking if each.hides), None):
        raise InstallError(
            f"{hiding.name} {hiding.version} {hiding.standing}, and would hide a new copy.", hints
        )
    raise type(error)(error.message, hints)


def _without_clashes(plan: Plan, present: InstalledPackages, sources: Sources) -> Plan:
    """Stay with the runtime major of a package that must stay, if the plan would overwrite its files."""
    request, clashes = plan.request, removals(plan, present).clashes
    if not clashes:
        return plan

    def corrected(each: Plan) -> list[str]:
        return [note for wanted in request.requirements for note in corrections(wanted, each)]

    kept = (*request.requirements, *(Wanted(clash.name) for clash in clashes))
    with contextlib.suppress(NoPlanError, SearchLimitError):
        other = best_plan(replace(request, requirements=kept), sources, _ROUNDS)
        if not removals(other, present).clashes and len(corrected(other)) <= len(corrected(plan)):
            notes = (f"{clash}. So the plan stays with its {_runtime(plan)} major." for clash in clashes)
            return replace(other, notes=(*other.notes, *notes))
    return plan


def _accommodate(plan: Plan, present: InstalledPackages, sources: Sources) -> Plan:
    """GPU packages move with what they are tied to. Others set limits, and move only if they must."""
    first = plan
    movers: dict[str, None] = {}
    limits: dict[str, list[Need]] = {}
    for _ in range(_PASSES):
        fresh = [
            (name, need)
            for name, need in present.disturbed(plan, removals(plan, present).names)
            if name not in movers and need not in limits.get(name, ())
        ]
        if not fresh:
            break
        for name, need in sorted(fresh, key=lambda each: each[0]):
            is_compiled = present.package(name).majors or present.installed[name].built_against
            if need is None or need.condition or is_compiled or rules.is_gpu_name(name):
                movers[name] = None
            else:
                limits.setdefault(name, []).append(need)
        for attempt in _attempts(first, list(movers), limits):
            added = (wanted.name for wanted in attempt.requirements[len(first.request.requirements) :])
            foreign = {name for name in added if _is_foreign(name, first.request, sources)}
            with contextlib.suppress(NoPlanError, SearchLimitError):
                solved = best_plan(replace(attempt, held=attempt.held | foreign), sources, _ROUNDS)
                plan = replace(solved, request=first.request, notes=(*first.notes, *solved.notes))
                break
    return plan


def _is_foreign(name: str, request: Request, sources: Sources) -> bool:
    """If no index has the installed version, what they have under that name may be another project."""
    if name in request.held or name not in request.installed or rules.is_gpu_name(name):
        return False
    return public(request.installed[name].version) not in sources.listings.of(name, request.python)


def _attempts(first: Plan, movers: list[str], limits: dict[str, list[Need]]) -> Iterator[Request]:
    """From the one that keeps everything to those that give something up."""
    request = first.request

    def variant(moving: Iterable[str], limiting: Iterable[str], fixed: tuple[Wanted, ...] = ()) -> Request:
        roots = dict.fromkeys(
            rules_for(name).planned_through(name) if rules.is_brought_along(name) else name for name in moving
        )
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
    yield variant(
        [name for name in movers if any(name in each.companions for each in registry.frameworks())], ()
    )


def _casualties(plan: Plan, present: InstalledPackages, leaving: Collection[str]) -> Iterator[str]:
    for name, need in sorted(present.disturbed(plan, leaving), key=lambda each: each[0]):
        why = f"it needs {need}" if need else f"it is built for another {_runtime(plan)} major"
        stays = (
            f"It {present.installed[name].standing}, and stays" if name in plan.request.held else "It stays"
        )
        yield f"{present.package(name)} cannot be kept working: {why}. {stays} installed."


def _runtime(plan: Plan) -> str:
    return vendor_of(plan.request.devices).runtime_title


def _hidden(plan: Plan, present: InstalledPackages) -> Iterator[str]:
    for package in plan.changes:
        if (hidden := present.installed.get(package.name)) and not hidden.local and not hidden.hides:
            where = f"{package.name} {hidden.version} in {hidden.info.parent}"
            yield f"{where} belongs to the system and is left alone. The new copy hides it."

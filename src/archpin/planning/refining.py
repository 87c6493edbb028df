"""Improve on a first solution: leave out twins, and prefer pairs whose libraries load."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from archpin.errors import SearchLimitError
from archpin.model.hardware import vendor_of
from archpin.planning import twins
from archpin.planning.attempts import NoPlanError, solve
from archpin.planning.candidates import allows
from archpin.planning.model import Package, Plan, Request
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need

_ROUNDS = 500


def best_plan(request: Request, sources: Sources, rounds: int | None = None) -> Plan:
    """Raises as `solve` does."""
    plan = solve(request, sources, rounds)
    if request.plain or request.verbatim or (request.no_deps and not request.locked):
        return replace(plan, notes=(*plan.notes, *_shortfalls(plan)))
    settled: list[twins.Twins] = []
    while found := next(_twins(plan, settled, sources), None):
        settled.append(found)
        plan = _without(found, plan, sources, rounds)
    for name in dict.fromkeys(package.name for package, _ in _unmet(plan)):
        plan = _loading(name, plan, sources)
    notes = [
        f"{loser.name} is left out: it writes the same files as {winner.name}, which takes its place."
        for winner, loser in settled
    ]
    stand_ins = {loser.name: winner.name for winner, loser in settled}
    return replace(
        plan, request=request, notes=(*plan.notes, *notes, *_shortfalls(plan)), stand_ins=stand_ins
    )


def _twins(plan: Plan, settled: list[twins.Twins], sources: Sources) -> Iterator[twins.Twins]:
    request, gone = plan.request, {each.loser.name for each in settled}
    others = {
        name: each
        for name, each in request.installed.items()
        if each.local and name not in plan.by_name and name not in gone
    }
    typed = {wanted.name for wanted in request.requirements}
    for one, other in twins.suspects(plan.packages, others):
        if other.name in others:
            other = replace(other, facts=sources.reader.facts(other, vendor_of(request.devices)))
        if not gone & {one.name, other.name} and (found := twins.settle(one, other, typed, sources.reader)):
            yield found


def _without(found: twins.Twins, plan: Plan, sources: Sources, rounds: int | None) -> Plan:
    """Limits on the loser pass to the winner, if the two number their releases alike."""
    (winner, loser), request = found, plan.request
    if loser.name not in plan.by_name:
        return plan
    if winner.version.major == loser.version.major and not (request.locked or request.hashes):
        with contextlib.suppress(NoPlanError):
            return solve(
                replace(request, stand_ins={**request.stand_ins, loser.name: winner.name}), sources, rounds
            )
    requirements = (*request.requirements, Wanted(winner.name))
    return solve(
        replace(request, requirements=requirements, excluded=request.excluded | {loser.name}), sources, rounds
    )


def _unmet(plan: Plan) -> Iterator[tuple[Package, Need]]:
    for package in plan.packages:
        for need in plan.preferences.get(package.name, ()):
            if need.name in plan.by_name and not allows(need, plan.by_name[need.name]):
                yield package, need


def _loading(name: str, plan: Plan, sources: Sources) -> Plan:
    """Meet a package's preferred needs if that moves only it, or its framework.

    What is installed or locked stays, and so do the other packages that the user asked for.
    """
    request, kept = plan.request, plan.request.kept
    if not any(package.name == name for package, _ in _unmet(plan)) or request.locked:
        return plan

    def stays(package: Package) -> bool:
        if package.name in kept and not request.upgrades(package.name):
            return rules.stands_alone(package.name) and (package.name == name or package.is_gpu)
        is_asked = any(need.name == package.name for need in plan.needs[""])
        return is_asked and package.name != name and rules_for(package.name).role(package.name) == "other"

    same = (
        Wanted(each.name, SpecifierSet(f"=={each.version.public}")) for each in plan.packages if stays(each)
    )
    insisting = replace(request, insisted=request.insisted | {name})
    with contextlib.suppress(NoPlanError, SearchLimitError):
        other = solve(replace(insisting, constraints=(*request.constraints, *same)), sources, _ROUNDS)
        if name in other.by_name:
            return replace(other, request=insisting)
    return plan


def _shortfalls(plan: Plan) -> Iterator[str]:
    for package, need in _unmet(plan):
        other = plan.by_name[need.name]
        if other is package:
            yield f"Part of {package} will not work: {need.why}."
        elif need.condition:
            lacking = f"its compiled code, which will not load beside {other}"
            yield f"{package} works without {lacking}: {need.why}."
        else:
            yield f"{package} may not work with {other}: it needs {need.explained}."

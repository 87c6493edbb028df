"""Make the plans for several systems use the same versions, where they can."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from archpin.model.verdicts import Status
from archpin.planning.listings import public
from archpin.planning.model import Plan
from archpin.planning.planner import plan_for
from archpin.planning.sources import Sources
from archpin.plugins import rules

_MOST_ROUNDS = 6


def versions_of(plan: Plan) -> dict[str, Version]:
    """What a framework brings along follows its build, and is left out."""
    return {
        each.name: public(each.version) for each in plan.packages if not rules.is_brought_along(each.name)
    }


def agreed(plans: Sequence[Plan], sources: Sequence[Sources]) -> list[Plan]:
    """The oldest choice of each package is the one that was held back, so the other systems try that."""
    plans, tried = list(plans), dict[str, Version]()
    for _ in range(_MOST_ROUNDS):
        listed = list(map(versions_of, plans))
        oldest = {name: min(each[name] for each in listed if name in each) for own in listed for name in own}
        if oldest == tried:
            break
        plans, tried = (
            [following(plan, oldest, own) for plan, own in zip(plans, sources, strict=True)],
            oldest,
        )
    return plans


def _worst(plan: Plan) -> Status:
    judged = (each for each in plan.packages if rules.stands_alone(each.name))
    return max((each.verdict.status for each in judged if each.verdict), default=Status.RUNS)


def _preferring(plan: Plan, versions: Mapping[str, Version], sources: Sources) -> Plan:
    preferred = {**{each.name: each.version for each in plan.packages}, **versions}
    return plan_for(replace(plan.request, preferred=preferred, upgrade=frozenset()), sources)


def following(plan: Plan, versions: Mapping[str, Version], sources: Sources) -> Plan:
    """The plan with as many of these versions as fit its system."""
    own = versions_of(plan)
    if not (moved := {name: versions[name] for name in own if versions.get(name, own[name]) != own[name]}):
        return plan
    other = _preferring(plan, moved, sources)
    if _worst(other) > _worst(plan):  # Native code is worth more than agreement.
        other = _preferring(
            plan, {name: moved[name] for name in moved if not plan.by_name[name].is_gpu}, sources
        )
    went_back = [
        each for each in other.packages if each.name in moved and public(each.version) == moved[each.name]
    ]
    named = [str(each) for each in went_back if each.is_gpu]
    note = f"{plan.request.python.platform} gets {', '.join(named)}, to agree with the other systems."
    return replace(other, request=plan.request, notes=(*other.notes, *[note] * bool(named)))

"""The resolver's conflicts as sentences. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from archpin.model.verdicts import Reason
from archpin.planning.model import Package, Rejection
from archpin.planning.repository import RUNTIME
from archpin.resolver.model import Choice, Conflict, Demand


def _who(demand: Demand) -> str:
    if demand.by:
        return f"{demand.by.candidate}{f' with its extra {demand.by.extra}' if demand.by.extra else ''} needs"
    return "a constraint demands" if demand.need.optional else "you asked for"


def _built_for(demand: Demand) -> str:
    assert demand.by
    return f"built for {demand.need.why} {' or '.join(map(str, sorted(demand.by.candidate.majors)))}"


def _rules_itself_out(conflict: Conflict) -> Demand | None:
    own = (each for each in conflict.demands if each.by and each.by.name == conflict.name)
    return next((each for each in own if each.need.optional), None)


def is_contradiction(conflict: Conflict) -> bool:
    """Whether its demands leave no candidate at all, as opposed to none that fits the rest."""
    return not conflict.tried and not conflict.chosen


def demands_of(conflict: Conflict) -> Iterator[str]:
    """A line for each demand that a dead end rests on."""
    if conflict.name == RUNTIME:
        builds = " and ".join(
            f"{each.by.candidate} is {_built_for(each)}" for each in conflict.demands if each.by
        )
        yield f"{builds}, but an environment can hold only one {conflict.demands[0].need.why} major"
    elif (own := _rules_itself_out(conflict)) and own.by:
        yield f"{own.by.candidate}: {own.need.why}"
    else:
        yield from (f"{_who(each)} {each.need.explained}" for each in conflict.demands)


def abandoned(choice: Choice[Package], conflict: Conflict, refusals: Mapping[str, str]) -> Rejection:
    """Why a candidate that runs is not in the plan. `refusals` has what GPUs said of each package."""
    rejection = _abandoned(choice, conflict, refusals)
    is_inferred = any(need.inferred for need, _ in conflict.demands)
    return rejection._replace(code=Reason.INFERRED) if is_inferred else rejection


def _abandoned(choice: Choice[Package], conflict: Conflict, refusals: Mapping[str, str]) -> Rejection:
    release, root = choice.candidate.release, conflict
    while root.tried:
        root = root.tried[0][1]
    lacking = "which cannot be had"
    if root.name in refusals:
        lacking += f" ({refusals[root.name]})"
    elif all(need.limits_only_version for need, _ in root.demands):
        lacking += " (your indexes have no such file for this Python and system)"
    if itself := _rules_itself_out(conflict):
        return Rejection(release, "other" if itself.by == choice else "conflict", itself.need.why)
    own = [each for each in conflict.demands if each.by == choice]
    others = [each for each in conflict.demands if each.by != choice]
    if not own:
        return Rejection(release, "conflict", f"with it, {_cause(root, lacking)}", about=root.name)
    if conflict.name == RUNTIME:
        rest = " and ".join(f"{each.by.candidate} is {_built_for(each)}" for each in others if each.by)
        return Rejection(release, "major", f"it is {_built_for(own[0])}, and {rest or 'the rest is not'}")
    limits = [
        each
        for each in others
        if each.need.specifier or each.need.build or each.need.link or each.need.inferred
    ]
    if root.name in refusals:  # A lower limit is then not what stands in the way.
        limits = [
            each
            for each in limits
            if each.need.inferred
            or {clause.operator for clause in each.need.specifier} - {">=", ">"}
            or not each.need.specifier
        ]
    if conflict.chosen:
        but = f"but the plan has {conflict.chosen.candidate}"
    elif conflict.tried:
        but = f"and then {_cause(root, lacking)}"
    elif limits:
        but = "but " + " and ".join(f"{_who(each)} {each.need.explained}" for each in limits)
    else:
        but = lacking
    needs = " and ".join(each.need.explained for each in own)
    return Rejection(release, "conflict", f"it needs {needs}, {but}", about=root.name)


def _cause(root: Conflict, lacking: str) -> str:
    if own := _rules_itself_out(root):
        return own.need.why
    demands = " and ".join(demands_of(root))
    if root.chosen:
        return f"{demands}, which rules out {root.chosen.candidate}"
    return demands if root.name == RUNTIME or root.demands[1:] else f"{demands}, {lacking}"

"""Split a fleet into the fewest groups that each share one plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from archpin.model.hardware import Machine, alike, has_several_vendors
from archpin.planning.attempts import NoPlanError
from archpin.planning.model import Plan, Request
from archpin.planning.planner import finish, plan_for
from archpin.planning.refining import best_plan
from archpin.planning.sources import Sources

#: Machines that differ in nothing that matters.
_Kind = tuple[Machine, ...]


def split(request: Request, sources: Sources) -> list[Plan]:
    """Each plan's request names the machines that it is for."""
    kinds = alike(request.machines)
    solved: dict[tuple[_Kind, ...], Plan | None] = {}

    def plan(group: tuple[_Kind, ...]) -> Plan | None:
        if has_several_vendors(sum(group, ())):
            return None
        if group not in solved:
            try:
                solved[group] = best_plan(replace(request, machines=sum(group, ())), sources)
            except NoPlanError:
                solved[group] = None
        return solved[group]

    def partitions(
        left: list[_Kind], groups: list[tuple[_Kind, ...]], most: int
    ) -> Iterator[list[tuple[_Kind, ...]]]:
        if not left:
            yield groups
            return
        for at, group in enumerate(groups):
            if plan(grown := (*group, left[0])):
                yield from partitions(left[1:], [*groups[:at], grown, *groups[at + 1 :]], most)
        if len(groups) < most:
            yield from partitions(left[1:], [*groups, (left[0],)], most)

    for kind in kinds:
        if not plan((kind,)):
            plan_for(replace(request, machines=kind), sources)  # Raises, with the reason.
    fewest = next(found for most in range(1, len(kinds) + 1) for found in partitions(kinds, [], most))
    return [finish(each, sources) for each in map(plan, fewest) if each]

"""For `archpin pin`: plan a file for each of its systems, and work out the pins."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from archpin.jobs import resolve
from archpin.jobs.pin_check import other_platforms
from archpin.jobs.reading import complete, request_for
from archpin.jobs.session import Session
from archpin.outputs import locks, record
from archpin.outputs.addresses import locate_all
from archpin.outputs.pin_choice import for_several, needs_pin, pins_for
from archpin.outputs.pylock import Located
from archpin.planning.agreement import agreed
from archpin.planning.attempts import solve
from archpin.planning.model import Plan, Request
from archpin.planning.notes import beyond_files
from archpin.planning.planner import finish, plan_for
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.requirements.model import Inputs
from archpin.requirements.pins import PinSet
from archpin.target.python import Python


class Draft(NamedTuple):
    """One system's plan, before the systems have agreed."""

    plan: Plan
    sources: Sources
    is_hashed: bool


class Decision(NamedTuple):
    pins: PinSet
    plan: Plan
    #: Every package with its hash, if the file has hashes.
    located: list[Located]
    sources: Sources


def draft(
    session: Session,
    inputs: Inputs,
    earlier: Iterable[str] = (),
    locked: Mapping[str, Version] | None = None,
    *,
    explain: bool = True,
) -> Draft:
    """`earlier` holds the requirements that the last run wrote. They stay while the targets do.

    `locked` are the versions in a lock beside the file. They stay where they run, unless they only
    followed the pins for other targets.
    """
    complete(session, inputs)
    is_hashed = any(wanted.hashes for wanted in inputs.requirements)
    inputs.requirements = [wanted._replace(hashes=()) for wanted in inputs.requirements]
    inputs.constraints = [wanted._replace(hashes=()) for wanted in inputs.constraints]
    sources, targets = session.connect(inputs), session.targets
    request = replace(request_for(session, inputs, sources), require_hashes=False).with_leeway(may_untie=True)
    is_same = targets.own_record and targets.own_record.machines == targets.machines
    pinned = locks.versions_in_requirements(earlier if is_same else (), targets.python)
    planner = plan_for if explain else _plan_unexplained
    locked = locked if locked and (is_same or not targets.own_record) else {}
    plan = resolve.plan(session, request.preferring({**locked, **pinned}), sources, planner)
    frameworks = (each for each in plan.packages if rules.is_framework(each.name))
    if any(locked.get(each.name, each.version) != each.version for each in frameworks):
        # Its libraries would hold the new build to the old one's runtime.
        kept = {name: version for name, version in locked.items() if not rules.is_brought_along(name)}
        plan = resolve.plan(session, request.preferring({**kept, **pinned}), sources, planner)
    return Draft(resolve.require_complete(plan), sources, is_hashed)


def _plan_unexplained(request: Request, sources: Sources) -> Plan:
    return finish(solve(request, sources), sources)


def decide(drafts: Sequence[Draft]) -> list[Decision]:
    plans = agreed([each.plan for each in drafts], [each.sources for each in drafts])
    decisions = [_decision(each._replace(plan=plan)) for each, plan in zip(drafts, plans, strict=True)]
    pins = for_several([each.pins for each in decisions], [plan.request.python for plan in plans])
    return [each._replace(pins=own) for each, own in zip(decisions, pins, strict=True)]


def _decision(found: Draft) -> Decision:
    plan, sources = found.plan, found.sources
    metadata = {each.name: sources.reader.metadata(each) for each in plan.packages if needs_pin(each)}
    located = locate_all(plan.packages if found.is_hashed else (), sources.client)
    sha256 = {each.package.name: each.sha256 for each in located}
    return Decision(
        pins_for(plan, sources.finder.settings, metadata, sha256), beyond_files(plan), located, sources
    )


def others_for(
    decision: Decision, decisions: Sequence[Decision], text: str
) -> tuple[list[Python], list[Python]]:
    """The other platforms that the file serves, and those of them that must keep what they get now.

    A system whose turn is still to come is about to change anyway.
    """
    python, pythons = decision.plan.request.python, [each.plan.request.python for each in decisions]
    markers = {each.platform_marker for each in pythons}
    named = [each for each in other_platforms(text, python) if each.platform_marker not in markers]
    done = pythons[: pythons.index(python)]
    return [*(each for each in pythons if each is not python), *named], [*done, *named]


def header_of(decisions: Sequence[Decision]) -> str:
    return record.as_comment(record.of([each.plan for each in decisions]))

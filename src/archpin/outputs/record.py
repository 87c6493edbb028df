"""What archpin notes in the files that it writes: the targets, and where the result runs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from archpin.errors import UsageError
from archpin.model.hardware import Machine, example_device
from archpin.model.verdicts import Status
from archpin.planning.attempts import context_for
from archpin.planning.model import Plan
from archpin.plugins import rules
from archpin.requirements.pyproject import well_formed
from archpin.target import profiles

#: Format 2 is only for a file that serves several systems. It has a list of what format 1 says of one.
FORMAT, FORMAT_OF_SEVERAL = 1, 2
COMMENT = "# archpin: "
_IN_COMMENT = re.compile(rf"^{COMMENT}(\{{.*\}})\s*$", re.MULTILINE)


class Recorded(NamedTuple):
    """What a file was last written for. These are the defaults for writing it again."""

    where: str
    machines: tuple[Machine, ...]
    python_version: str | None
    platform: str | None
    #: In a file for several systems, those after the first.
    others: tuple[Recorded, ...] = ()

    @property
    def systems(self) -> tuple[Recorded, ...]:
        return (self, *self.others)


def of(plans: Sequence[Plan], *, with_reach: bool = False) -> dict[str, Any]:
    records = [_targets(plan) | (_reach(plan) if with_reach else {}) for plan in plans]
    if len(records) == 1:
        return {"format": FORMAT, **records[0]}
    return {"format": FORMAT_OF_SEVERAL, "systems": records}


def _targets(plan: Plan) -> dict[str, Any]:
    python = plan.request.python
    return {
        "python-version": python.series,
        "platform": python.platform,
        "targets": [profiles.to_json(machine) for machine in plan.request.machines],
    }


def _reach(plan: Plan) -> dict[str, Any]:
    driver = plan.lowest_driver
    return {"runs-on": runs_on(plan), **({"lowest-driver": driver} if driver else {})}


def runs_on(plan: Plan) -> list[str]:
    """The known GPUs on which every package runs, given a driver that is new enough."""
    judged = [
        package
        for package in plan.packages
        if package.is_gpu and package.name not in plan.request.leeway.accepted
    ]
    if not any(package.verdict for package in judged):
        return []
    context, found = context_for(plan.request), []
    generations = context.vendor.generations()
    for capability in sorted({*generations, *(each.gpu.capability for each in context.devices)}):
        device = example_device(context.vendor, capability)
        alone = replace(context, devices=(device,))
        verdicts = filter(None, (rules.judge(package.release, package.facts, alone) for package in judged))
        embedded = capability in generations and generations[capability].embedded
        wrong_cpu = embedded and "aarch64" not in plan.request.python.platform
        unsupported = not context.allow_unsupported and any(
            rules.floor(each.release, (device,)) for each in judged
        )
        if not wrong_cpu and not unsupported and all(verdict.status <= Status.JIT for verdict in verdicts):
            found.append(device.gpu.name)
    return found


def as_comment(record: Mapping[str, Any]) -> str:
    return COMMENT + json.dumps(record)


def in_comment(text: str, where: str) -> Recorded | None:
    match = _IN_COMMENT.search(text)
    try:
        return parse(json.loads(match[1]), where) if match else None
    except ValueError:
        raise UsageError(f"{where} has a damaged `{COMMENT}{{...}}` line.", ["Delete that line."]) from None


def parse(record: Mapping[str, Any], where: str) -> Recorded | None:
    if not record:
        return None
    with well_formed(Path(where)):
        if record.get("format") not in (FORMAT, FORMAT_OF_SEVERAL):
            raise UsageError(f"{where} was written by a newer archpin.", ["Upgrade archpin to read it."])
        systems = [record] if record["format"] == FORMAT else record["systems"]
        first, *others = (_system(each, where) for each in systems)
        return first._replace(others=tuple(others))


def _system(record: Mapping[str, Any], where: str) -> Recorded:
    machines = tuple(profiles.from_json(each, where) for each in record.get("targets", ()))
    version, platform = (str(record.get(key, "")) for key in ("python-version", "platform"))
    return Recorded(where, machines, version or None, platform or None)

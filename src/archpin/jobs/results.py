"""Results as plain data: what `--format json` prints and the Python API returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from archpin import registry
from archpin.index.urls import public
from archpin.model.hardware import vendor_of
from archpin.model.numbers import dotted
from archpin.secrets import redact

if TYPE_CHECKING:
    from archpin.jobs.change import Outcome
    from archpin.jobs.validation import Validation
    from archpin.planning.model import Package, Plan


@dataclass(frozen=True)
class PlannedPackage:
    name: str
    #: With its local label, such as 2.14.1+cu126.
    version: str
    #: None for a package that is installed already.
    url: str | None
    sha256: str | None
    size: int | None
    installed: bool
    #: "runs", "jit" or "unknown". None if it has nothing to do with the GPU.
    verdict: str | None
    reason: str | None
    cuda: str | None
    targets: list[str]
    #: Whether it is to be built from source.
    from_source: bool = False
    #: The runtime of its device code, for any vendor, such as "rocm 7.2".
    runtime: str | None = None


@dataclass(frozen=True)
class RejectedBuild:
    name: str
    version: str
    build: str
    reason: str
    targets: list[str]


@dataclass(frozen=True)
class Problem:
    severity: str
    package: str
    message: str
    fix: str


@dataclass(frozen=True)
class Trial:
    package: str
    device: str
    check: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Resolution:
    machines: list[str]
    python: str
    packages: list[PlannedPackage]
    lowest_driver: str | None
    notes: list[str]
    rejected: list[RejectedBuild]


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What a command changed, or in a dry run would change."""

    environment: str = ""
    changed: list[str] = field(default_factory=list)
    #: Those of `changed` that went to an older version.
    downgraded: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    #: Whether validation failed and all of this was undone.
    rolled_back: bool = False
    #: The disk space that `restore` holds.
    undo_bytes: int = 0
    #: Packages that this process had imported before they were replaced. It must restart to use the new ones.
    restart_for: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Restoration(Changes):
    #: Each package that is back, with its version.
    restored: list[str]


@dataclass(frozen=True)
class Checkup(Changes):
    ok: bool
    findings: list[Problem]
    trials: list[Trial]
    #: The targets that were not exercised, because they are not in this machine.
    absent: list[str]
    #: The packages whose import needs something that this machine lacks, such as a GPU.
    untried: list[str]


@dataclass(frozen=True)
class Installation(Resolution, Checkup):
    """The plan, what was done to carry it out, and what validation showed."""


def _planned(package: Package, plan: Plan) -> PlannedPackage:
    from archpin.planning import compiling  # The API's caller may have replaced the libraries that it needs.

    file, facts, verdict = package.file, package.facts, package.verdict
    url = file.url if file else package.link and public(package.link.url)
    vendor, runtime = (
        vendor_of(plan.request.devices),
        dotted(facts.runtime) if facts and facts.runtime else None,
    )
    return PlannedPackage(
        package.name,
        str(package.version),
        redact(url) if url else None,
        file.sha256 if file else None,
        file.size if file else None,
        package.installed is not None,
        verdict.status.name.lower() if verdict else None,
        compiling.summary(package, plan)
        if package.name in plan.recipes
        else verdict.reason
        if verdict
        else None,
        runtime if vendor is registry.vendor() else None,
        list(map(str, facts.targets)) if facts else [],
        package.needs_build,
        f"{vendor.runtime} {runtime or ''}".strip() if facts and facts.uses_gpu else None,
    )


def resolution(plan: Plan) -> Resolution:
    return Resolution(
        list(map(str, plan.request.machines)),
        plan.request.python.series,
        [_planned(package, plan) for package in plan.packages],
        plan.lowest_driver,
        list(map(redact, plan.notes)),
        [
            RejectedBuild(
                each.release.name,
                str(each.release.version),
                each.release.build,
                each.reason,
                each.evidence.split(),
            )
            for each in plan.rejected
        ],
    )


def checkup(validation: Validation, environment: Path, outcome: Outcome | None = None) -> Checkup:
    found = Checkup(
        validation.ok,
        [Problem(*each[:4]) for each in validation.findings],
        [
            Trial(each.package, each.device, each.check, each.ok, each.detail)
            for each in validation.results
            if each.tried
        ],
        validation.absent_gpus,
        validation.untried,
        environment=str(environment),
    )
    if outcome is None:
        return found
    return replace(
        found,
        changed=[package.name for package in outcome.plan.changes],
        downgraded=[package.name for package in outcome.plan.downgrades],
        removed=list(outcome.plan.remove),
        rolled_back=outcome.rolled_back,
        undo_bytes=outcome.undo_bytes,
    )


def installation(outcome: Outcome, environment: Path) -> Installation:
    return Installation(
        **vars(resolution(outcome.plan)), **vars(checkup(outcome.validation, environment, outcome))
    )

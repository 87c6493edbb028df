"""Validate an installation: train and try the packages on the GPU, or do what can be done without it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from archpin import registry
from archpin.audit import examine
from archpin.audit.environment import Environment
from archpin.audit.trials import Trials
from archpin.events import Event
from archpin.jobs.session import Session
from archpin.model.findings import Finding
from archpin.model.hardware import Device
from archpin.planning.model import Package, Plan
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.requirements.model import Wanted
from archpin.target.installed import installed_in
from archpin.tasks import concurrently
from archpin.validate.run import Result


class Cure(NamedTuple):
    """The limits with which the packages that failed to import do import."""

    limits: tuple[Wanted, ...]
    #: The versions with which that was seen.
    versions: Mapping[str, Version]
    notes: tuple[str, ...]


@dataclass
class Validation:
    """What the trials showed, and what is wrong."""

    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The targets that are not in this machine.
    absent: tuple[Device, ...] = ()
    #: The failed imports that other releases might cure, and the means to try them again.
    curable: list[Result] = field(default_factory=list)
    trials: Trials | None = None
    cure: Cure | None = None

    @property
    def ok(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def absent_gpus(self) -> list[str]:
        return list(dict.fromkeys(str(device.gpu) for device in self.absent))

    @property
    def untried(self) -> list[str]:
        """The packages whose import needs something that this machine lacks, such as a GPU."""
        return [each.package for each in self.results if not each.tried and each.check.startswith("import")]


def absent_from(session: Session, devices: tuple[Device, ...]) -> tuple[Device, ...]:
    return tuple(device for device in devices if not session.targets.here.has(device.gpu))


def run(
    session: Session,
    env: Environment,
    packages: Mapping[str, Package],
    requested: Collection[str],
    *,
    full: bool,
) -> Validation:
    """Train with the frameworks, and meanwhile try the other packages."""
    here = session.targets.here
    trials = Trials(env, packages, requested, on_gpu=any(here.has(each.gpu) for each in env.devices))
    jobs: list[Callable[[], list[Result]]] = [
        lambda: list(examine.by_training(env, here, full=full)),
        lambda: trials.run(trials.subjects()),
    ]
    trained, tried = concurrently(lambda job: job(), jobs)
    # Whatever imports a framework that cannot start fails with it.
    broken = {each.package for each in trained if not each.ok and each.check == "start"}
    tried = [each for each in tried if each.ok or not broken & trials.closure(each.package)]
    failures = {each: examine.finding_for(each, env, here) for each in (*trained, *tried) if not each.ok}
    curable = [
        each
        for each in tried
        if each in failures and each.check.startswith("import") and failures[each].repair
    ]
    return Validation(
        [*trained, *tried], list(failures.values()), absent_from(session, env.devices), curable, trials
    )


def validate(session: Session, plan: Plan, sources: Sources) -> Validation:
    if session.options.no_validate:
        return Validation()
    session.progress(Event("step", "Validating"))
    interpreter, absent = session.targets.interpreter, absent_from(session, plan.request.devices)
    request = replace(plan.request, installed=installed_in(interpreter))
    frameworks = {each.name for each in registry.frameworks()} & plan.by_name.keys()
    env = examine.environment_of(
        interpreter, request, sources, session.flags, plan.by_name if absent else frameworks
    )
    compiled = {name: env.present.package(name) for name in plan.recipes}
    bystanders = _bystanders(plan, env)
    requested = {plan.stand_ins.get(each.name, each.name) for each in request.requirements}
    if request.locked or request.hashes:  # It lists the dependencies too.
        requested -= {need.name for name in plan.by_name for need in env.present.needs(name)}
    validation = run(session, env, plan.by_name | compiled | bystanders, requested, full=False)
    # The plan does not answer for what it was not asked to install, or to install whole.
    lenient = {
        *bystanders,
        *request.leeway.accepted,
        *(plan.by_name.keys() - frameworks if request.no_deps and not request.locked else ()),
    }
    validation.findings = [
        each._replace(severity="warning") if each.package in lenient else each for each in validation.findings
    ]
    validation.curable = [each for each in validation.curable if each.package not in lenient]
    if absent and frameworks:
        findings, results = examine.without_gpu(replace(env, context=replace(env.context, devices=absent)))
        validation.findings += findings
        validation.results += results
    if not any(each.is_gpu for each in plan.packages):
        validation.absent = ()
    return validation


def _bystanders(plan: Plan, env: Environment) -> dict[str, Package]:
    """The installed packages outside the plan whose framework it has replaced."""
    present = env.present
    replaced = {
        each.name for each in plan.changes if rules.is_framework(each.name)
    } & plan.request.installed.keys()
    others = present.installed.keys() - plan.by_name.keys() if replaced else ()
    return {
        name: present.package(name)
        for name in sorted(others)
        if any(need.name in replaced for need in present.needs(name))
    }

"""Validate an installation: train on the GPU, or check what can be checked without it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from archpin import registry
from archpin.audit import examine
from archpin.events import Event
from archpin.jobs.session import Session
from archpin.model.findings import Finding
from archpin.model.hardware import Device
from archpin.planning.model import Plan
from archpin.planning.sources import Sources
from archpin.target.installed import installed_in
from archpin.validate.run import Result


@dataclass
class Validation:
    """What the trials showed, and what is wrong."""

    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The targets that are not in this machine.
    absent: tuple[Device, ...] = ()

    @property
    def ok(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def absent_gpus(self) -> list[str]:
        return list(dict.fromkeys(str(device.gpu) for device in self.absent))


def absent_from(session: Session, devices: tuple[Device, ...]) -> tuple[Device, ...]:
    return tuple(device for device in devices if not session.targets.here.has(device.gpu))


def validate(session: Session, plan: Plan, sources: Sources) -> Validation:
    interpreter = session.targets.interpreter
    frameworks = [each for each in registry.frameworks() if each.name in plan.by_name]
    if session.options.no_validate or not frameworks:
        return Validation()
    session.progress(Event("step", "Validating"))
    absent = absent_from(session, plan.request.devices)
    trained = {name for each in frameworks for name in (each.name, *each.companions)}
    names = plan.by_name.keys() if absent else plan.by_name.keys() & trained
    request = replace(plan.request, installed=installed_in(interpreter))
    env = examine.environment_of(interpreter, request, sources, session.flags, names)
    results = list(examine.by_training(env, session.targets.here, full=False))
    validation = Validation(
        results,
        [examine.finding_for(each, env, session.targets.here) for each in results if not each.ok],
        absent,
    )
    if absent:
        findings, results = examine.without_gpu(replace(env, context=replace(env.context, devices=absent)))
        validation.findings += findings
        validation.results += results
    return validation

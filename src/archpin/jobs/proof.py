"""Validate an installation: train on the GPU, or check what can be checked without it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from archpin.audit import examine, packages, ptxas, triton
from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Seat
from archpin.events import Event
from archpin.jobs.session import Session
from archpin.planning.model import Plan
from archpin.planning.sources import Sources
from archpin.stacks.torch import COMPANIONS
from archpin.target.installed import installed_in
from archpin.validate.run import Result


@dataclass
class Proof:
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The targets that are not in this machine.
    absent: tuple[Seat, ...] = ()

    @property
    def ok(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    @property
    def absent_gpus(self) -> list[str]:
        return list(dict.fromkeys(str(seat.gpu) for seat in self.absent))


def absent_from(session: Session, seats: tuple[Seat, ...]) -> tuple[Seat, ...]:
    return tuple(seat for seat in seats if not session.targets.here.has(seat.gpu))


def prove(session: Session, plan: Plan, sources: Sources) -> Proof:
    interpreter = session.targets.interpreter
    if session.options.no_validate or not plan.by_name.keys() & examine.FRAMEWORKS:
        return Proof()
    session.progress(Event("step", "Validating"))
    absent = absent_from(session, plan.request.seats)
    names = plan.by_name.keys() if absent else plan.by_name.keys() & {*examine.FRAMEWORKS, *COMPANIONS}
    request = replace(plan.request, installed=installed_in(interpreter))
    scene = examine.scene_of(interpreter, request, sources, session.flags, names)
    results = list(examine.by_training(scene, session.targets.here, full=False))
    proof = Proof(results, [examine.finding_for(each, scene) for each in results if not each.ok], absent)
    if absent:
        _add_dry_checks(proof, replace(scene, context=replace(scene.context, seats=absent)))
    return proof


def _add_dry_checks(proof: Proof, scene: Scene) -> None:
    trials = triton.trials(scene, thorough=True)
    proof.results += [*(result for _, result in trials if result.ok), *ptxas.trials(scene)]
    proof.findings += [each for each in packages.device_code(scene) if each.severity == "error"]
    # Only warnings: this machine's PATH says nothing of the machines that have the GPU.
    tools = (*ptxas.findings(scene), *triton.findings(scene, trials))
    proof.findings += [each._replace(severity="warning") for each in tools]

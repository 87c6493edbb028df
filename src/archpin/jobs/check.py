"""`archpin check`: audit an environment, exercise it, and plan its repair."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from archpin.apply import journal
from archpin.audit import examine
from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Machine
from archpin.errors import DriverError
from archpin.events import Event
from archpin.jobs import install
from archpin.jobs.proof import Proof, absent_from
from archpin.jobs.reading import read_files
from archpin.jobs.session import Session
from archpin.jobs.targets import Targets
from archpin.requirements.model import Wanted
from archpin.resolver.model import Request
from archpin.stacks import jax, rules
from archpin.target.installed import installed_in
from archpin.target.machines import NO_GPU


class Report(NamedTuple):
    machines: tuple[Machine, ...]
    scene: Scene
    proof: Proof


def check(session: Session, *, static: bool) -> Report:
    targets = session.targets
    findings = list(_driver(targets))
    machines = (targets.machines or (NO_GPU,)) if findings else targets.require_machines()
    request = Request((), machines, targets.python, installed=installed_in(targets.interpreter))
    session.progress(Event("detail", "Reading the installed libraries"))
    scene = examine.scene_of(targets.interpreter, request, session.connect(), session.flags)
    found, results = examine.from_files(scene, thorough=not static)
    findings += [*_interrupted(scene), *found]
    if static:
        return Report(machines, scene, Proof(results, findings))
    session.progress(Event("detail", "Training"))
    trained = list(examine.by_training(scene, targets.here, full=True))
    failures = [examine.finding_for(result, scene) for result in trained if not result.ok]
    # Where the files have shown the cause already, a crash adds nothing to fix.
    fixes = {each.fix for each in found if each.severity == "error"}
    findings += [each for each in failures if not (fixes and each.repair) and each.fix not in fixes]
    return Report(machines, scene, Proof(trained + results, findings, absent_from(session, scene.seats)))


def _driver(targets: Targets) -> Iterator[Finding]:
    detection = targets.detection
    if isinstance(detection, DriverError):
        # On a login node the driver's libraries often lie about unused, and a named GPU is elsewhere.
        if not targets.machines or "mismatch" in detection.message:
            yield Finding("error", "driver", detection.message, detection.hints[0])
    elif detection.hidden and not detection.machine.gpus and targets.machines != (NO_GPU,):
        message = "CUDA_VISIBLE_DEVICES hides every GPU, so programs here compute on the CPU."
        yield Finding("error", "driver", message, "unset CUDA_VISIBLE_DEVICES")


def _interrupted(scene: Scene) -> Iterator[Finding]:
    if unfinished := journal.interrupted(scene.interpreter, scene.neighbours.installed):
        names = [
            name for name in unfinished.install if not rules.is_brought_along(name)
        ] or unfinished.install
        yield Finding("error", "archpin", "An installation was interrupted.", scene.fix_command, tuple(names))


def prepare_fix(session: Session, report: Report) -> install.Prepared | None:
    """The smallest change that cures the findings which packages can cure."""
    errors = (finding for finding in report.proof.findings if finding.severity == "error")
    if not (names := {name for finding in errors for name in finding.repair}):
        return None
    install.check_writable(session)
    installed = report.scene.neighbours.installed
    roots = {root for name in names for root in _mended_through(name, report.scene)}
    inputs = read_files(session)
    inputs.requirements += map(Wanted, sorted(roots, key=lambda name: (name not in examine.FRAMEWORKS, name)))
    incomplete = [name for name in names & installed.keys() if installed[name].altered_libraries]
    return install.prepare_inputs(session, inputs, incomplete)


def _mended_through(name: str, scene: Scene) -> set[str]:
    """A library is planned anew through what needs it, and a part of JAX through jax."""
    if jax.PROJECTS.fullmatch(name) and "jax" in scene.packages:
        return {"jax"}
    if not rules.is_brought_along(name):
        return {name}
    users = (each for each in scene.packages if rules.stands_alone(each))
    needing = [user for user in users if name in scene.neighbours.brought_by([user])]
    return {root for user in needing for root in _mended_through(user, scene)} or {name}

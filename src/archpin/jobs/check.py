"""`archpin check`: audit an environment, exercise it, and plan its repair."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from archpin.audit import examine
from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Machine
from archpin.environment.transaction import wait_for_changes
from archpin.errors import DriverError
from archpin.events import Event
from archpin.jobs import change, install, undo
from archpin.jobs.change import Observer, Outcome, Prepared
from archpin.jobs.proof import Proof, absent_from
from archpin.jobs.reading import complete
from archpin.jobs.session import Session
from archpin.jobs.staging import check_writable
from archpin.jobs.targets import Targets
from archpin.planning.model import Request
from archpin.requirements.model import Inputs, Wanted
from archpin.stacks import jax, rules
from archpin.target.installed import installed_in
from archpin.target.machines import NO_GPU

_NO_CURE = (
    "no other build on the indexes cures this. Build the package for this GPU and torch, or uninstall it"
)


class Report(NamedTuple):
    machines: tuple[Machine, ...]
    scene: Scene
    proof: Proof


def check(session: Session, *, static: bool) -> Report:
    targets = session.targets
    wait_for_changes(targets.interpreter, session.note)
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
    if undo.is_interrupted(scene.interpreter):
        message = "A change to this environment was interrupted, and left it half done."
        yield Finding("error", "archpin", message, undo.command(scene.interpreter))


class Repair(NamedTuple):
    #: The environment as it was found, or after the change if there was one.
    report: Report
    outcome: Outcome | None


def repair(
    session: Session, observer: Observer, checked: Callable[[Report], None], *, static: bool
) -> Repair:
    """`checked` is given the report from before the change."""
    transaction = None if session.dry_run else undo.begin(session)
    report = check(session, static=static)
    errors = [finding for finding in report.proof.findings if finding.severity == "error"]
    names = {name for finding in errors for name in finding.repair}
    checked(_with_fix(report, "") if names else report)
    if not names:
        return Repair(report, None)
    if transaction:
        check_writable(session)
    prepared = _prepare_fix(session, report, names)
    if prepared.plan.is_empty:
        return Repair(_with_fix(report, _NO_CURE), change.preview(session, prepared, Observer()))
    if transaction is None:
        return Repair(report, change.preview(session, prepared, observer))

    def check_again() -> Proof:
        nonlocal report
        report = _with_fix(check(session, static=static), _NO_CURE)
        return report.proof

    outcome = change.make(session, transaction, prepared, observer, check_again, known=errors)
    return Repair(report, outcome)


def _with_fix(report: Report, fix: str) -> Report:
    """The report with `fix` in place of `check --fix`, which must not recommend itself."""
    findings = [each._replace(fix=fix) if each.repair else each for each in report.proof.findings]
    return report._replace(proof=replace(report.proof, findings=findings))


def _prepare_fix(session: Session, report: Report, names: set[str]) -> Prepared:
    """The smallest change that cures the findings about `names`."""
    installed = report.scene.neighbours.installed
    roots = {root for name in names for root in _mended_through(name, report.scene)}
    inputs = complete(session, Inputs())
    inputs.requirements += map(Wanted, sorted(roots, key=lambda name: (name not in examine.FRAMEWORKS, name)))
    incomplete = [name for name in names & installed.keys() if installed[name].altered_libraries]
    # A GPU package from a wheel file is what a repair is for, and the undo keeps its files.
    from_wheels = [name for name in report.scene.packages if installed[name].origin == "archive"]
    return install.prepare_inputs(session, inputs, incomplete, from_wheels)


def _mended_through(name: str, scene: Scene) -> set[str]:
    """A library is planned anew through what needs it, and a part of JAX through jax."""
    if jax.PROJECTS.fullmatch(name) and "jax" in scene.packages:
        return {"jax"}
    if not rules.is_brought_along(name):
        return {name}
    users = (each for each in scene.packages if rules.stands_alone(each))
    needing = [user for user in users if name in scene.neighbours.brought_by([user])]
    return {root for user in needing for root in _mended_through(user, scene)} or {name}

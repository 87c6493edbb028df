"""`archpin check`: audit an environment, exercise it, and plan its repair."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from archpin.apply import journal
from archpin.audit import examine
from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Machine
from archpin.errors import DriverError
from archpin.events import Event
from archpin.jobs import install
from archpin.jobs.session import Session
from archpin.requirements.model import Wanted
from archpin.resolver.model import Request
from archpin.stacks import rules
from archpin.target.installed import installed_in
from archpin.target.machines import NO_GPU

if TYPE_CHECKING:
    from archpin.jobs.install import Prepared


@dataclass
class Report:
    machines: tuple[Machine, ...]
    scene: Scene
    proof: install.Proof


def check(session: Session, *, static: bool) -> Report:
    findings = list(_driver(session))
    machines = (session.machines or (NO_GPU,)) if findings else session.require_machines()
    request = Request((), machines, session.python, installed=installed_in(session.interpreter))
    session.progress(Event("detail", "Reading the installed libraries"))
    scene = examine.scene_of(session.interpreter, request, session.connect(), session.flags)
    found, results = examine.from_files(scene, thorough=not static)
    findings += [*_interrupted(session, scene), *found]
    present = {gpu.capability for gpu in session.here.gpus}
    if not static:
        session.progress(Event("detail", "Training"))
        trained = list(examine.by_training(scene, session.here, full=True))
        results = trained + results
        for result in trained:
            # Where the files have shown the cause already, the crash adds nothing to fix.
            finding = None if result.ok else examine.finding_for(result, scene)
            if finding and not (finding.repair and any(each.severity == "error" for each in found)):
                findings.append(finding)
    absent = (
        []
        if static
        else list(dict.fromkeys(str(seat.gpu) for seat in scene.seats if seat.gpu.capability not in present))
    )
    return Report(machines, scene, install.Proof(results, findings, absent))


def _driver(session: Session) -> Iterator[Finding]:
    detection = session.detection
    if isinstance(detection, DriverError):
        # On a login node the driver's libraries often lie about unused, and a named GPU is elsewhere.
        if not session.machines or "mismatch" in detection.message:
            yield Finding("error", "driver", detection.message, detection.hints[0])
    elif detection.hidden and not detection.machine.gpus and session.machines != (NO_GPU,):
        yield Finding(
            "error",
            "driver",
            "CUDA_VISIBLE_DEVICES hides every GPU, so programs here compute on the CPU.",
            "unset CUDA_VISIBLE_DEVICES",
        )


def _interrupted(session: Session, scene: Scene) -> Iterator[Finding]:
    earlier = journal.load(session.interpreter)
    if earlier and not earlier.finished and not journal.untouched(earlier, scene.neighbours.installed):
        names = [name for name in earlier.install if not rules.is_brought_along(name)] or earlier.install
        yield Finding(
            "error",
            "archpin",
            "An installation was interrupted.",
            f"archpin check --fix{session.flags}",
            tuple(names),
        )


def prepare_fix(session: Session, report: Report) -> Prepared | None:
    """The smallest change that cures the findings which packages can cure."""
    names = {
        name for finding in report.proof.findings if finding.severity == "error" for name in finding.repair
    }
    if not names:
        return None
    install.check_writable(session)
    scene = report.scene
    neighbours = scene.neighbours
    roots = {
        "jax" if name.startswith("jax") and "jax" in scene.packages else name
        for name in names
        if not rules.is_brought_along(name) or name.startswith("jax")
    }
    for library in names - roots:  # A library is mended through what needs it.
        users = {
            name for name in scene.packages if not rules.is_brought_along(name) or name.endswith("-plugin")
        }
        needing = {
            "jax" if name.startswith("jax") else name
            for name in users
            if library in neighbours.brought_by([name])
        }
        roots |= needing or ({library} if not library.startswith("jax") else set())
    inputs = session.read((), ())
    inputs.requirements += [
        Wanted(name) for name in sorted(roots, key=lambda name: (name not in ("torch", "jax"), name))
    ]
    lost = [
        name
        for name in names & neighbours.installed.keys()
        if neighbours.installed[name].altered(r"\.(so|dll)\b")
    ]
    return install.prepare_inputs(session, inputs, lost)

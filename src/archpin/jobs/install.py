"""`archpin install` and `archpin restore`: plan a change to the environment, make it, and prove it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from archpin.apply import environment, journal, record
from archpin.apply.installers import Installer, Pip, Uv
from archpin.apply.locks import is_pylock
from archpin.apply.pinning import pin_all
from archpin.apply.pylock import Lock
from archpin.audit import compilers, examine, packages
from archpin.audit.scene import Finding
from archpin.compat.hardware import Machine, seats
from archpin.errors import NothingFitsError, UsageError
from archpin.events import Event
from archpin.index.options import merge
from archpin.jobs.session import Session
from archpin.requirements.model import Inputs, Wanted, parse_wanted
from archpin.resolver.inplace import Change, plan_in_place
from archpin.resolver.model import Plan, Request
from archpin.resolver.planner import plan_for
from archpin.resolver.sources import Sources
from archpin.stacks import rules
from archpin.stacks.torch import COMPANIONS
from archpin.target.installed import installed_in
from archpin.target.machines import NO_GPU
from archpin.validate.run import Result


class Prepared(NamedTuple):
    plan: Plan
    remove: list[str]
    sources: Sources


@dataclass
class Proof:
    """What validation showed."""

    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The targets that are not in this machine.
    absent: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)


def prepare(session: Session, *, dry_run: bool = False) -> Prepared:
    options = session.options
    if not dry_run:
        check_writable(session)
    given = [*options.requirements, *options.requirement_files]
    if locks := [Lock(Path(each)) for each in given if is_pylock(each)]:
        if len(locks) < len(given) or options.editables:
            raise UsageError("A lock is complete, so it cannot be combined with other requirements.")
        return _prepare_lock(session, locks)
    return prepare_inputs(session, session.read_request())


def check_writable(session: Session) -> None:
    pip = merge(session.layers())
    environment.check_writable(
        session.interpreter,
        break_system_packages=bool(pip.break_system_packages),
        require_virtualenv=bool(pip.require_virtualenv),
    )


def prepare_inputs(session: Session, inputs: Inputs, reinstall: Sequence[str] = ()) -> Prepared:
    sources = session.connect(inputs)
    request = session.request(inputs, sources)
    if session.options.upgrade:  # As in pip, dependencies move only if they must.
        request = replace(
            request, upgrade=request.upgrade - {"*"} | {wanted.name for wanted in request.requirements}
        )
    return _prepare(session, request, sources, reinstall)


def _prepare(session: Session, request: Request, sources: Sources, reinstall: Sequence[str] = ()) -> Prepared:
    installed = installed_in(session.interpreter)
    again = {*reinstall, *(installed if session.options.force_reinstall else ())}
    pending: list[str] = []
    if (
        (earlier := journal.load(session.interpreter))
        and not earlier.finished
        and not journal.untouched(earlier, installed)
    ):
        session.note("An earlier run was interrupted. This one finishes its work.")
        damaged = journal.damaged(earlier, installed)
        # Packages that it was replacing may be gone, and so no longer show that they are wanted.
        lost = [
            name
            for name in earlier.install
            if earlier.before.get(name)
            and not rules.is_brought_along(name)
            and (name in damaged or name not in installed)
        ]
        request = replace(
            request, requirements=(*request.requirements, *map(Wanted, lost if not request.locked else ()))
        )
        again, pending = again | damaged, earlier.remove
    session.progress(Event("detail", "Resolving"))

    def work(machines: tuple[Machine, ...]) -> Change:
        return plan_in_place(replace(request, machines=machines, installed=installed), sources, again)

    plan, remove = session.for_machines(request.requirements, sources, work, lambda change: change.plan)
    leftovers = (name for name in pending if name in installed and name not in plan.by_name)
    return Prepared(plan, sorted({*(each.name for each in remove), *leftovers}), sources)


def _prepare_lock(session: Session, locks: list[Lock]) -> Prepared:
    """Take the first lock that runs here, starting with those that were made for these GPUs."""
    sources = session.connect()
    own = {seat.gpu.capability for seat in seats(session.machines or ())}

    def made_for_others(lock: Lock) -> bool:
        recorded = record.parse(lock.record, str(lock.path))
        return not (recorded and own <= {seat.gpu.capability for seat in seats(recorded.machines)})

    if not session.machines and len(locks) == 1:  # As in a Docker build: the lock says what it is for.
        session.recorded = record.parse(locks[0].record, str(locks[0].path))
        del session.machines
    failures = []
    for lock in sorted(locks, key=made_for_others):
        try:
            requirements, files = lock.select(session.python, session.options.extras, session.options.groups)
            request = session.request(Inputs(requirements), sources)
            request = replace(request, locked=files, no_deps=True, upgrade=frozenset(), require_hashes=False)
            prepared = _prepare(session, request, sources)
        except NothingFitsError as error:
            failures.append(NothingFitsError(error.message.replace("This lock", str(lock.path)), error.hints))
            continue
        if len(locks) > 1:
            session.note(f"Using {lock.path}.")
        return prepared
    raise (
        failures[0]
        if len(failures) == 1
        else NothingFitsError("None of these locks can run here.", [str(each) for each in failures])
    )


def undo_command(session: Session) -> str:
    return f"archpin restore --python {shlex.quote(session.interpreter.executable)}"


def carry_out(session: Session, prepared: Prepared, *, show: bool = False) -> None:
    """With `show`, the installer may draw its own progress on the terminal."""
    plan, remove, sources = prepared
    options, interpreter = session.options, session.interpreter
    if not plan.changes and not remove:
        if (earlier := journal.load(interpreter)) and not earlier.finished:
            journal.save(replace(earlier, finished=True), interpreter)
        return
    installer: Installer = (
        Pip(sources.children, options.compile_bytecode)
        if options.installer == "pip"
        else Uv(sources.children, options.compile_bytecode, show)
    )
    pinned = pin_all(plan.changes, sources.client)
    session.here  # noqa: B018  Loads the NVML binding now, since the installer may replace it.
    session.progress(Event("step", f"Installing with {options.installer or 'uv'}"))
    environment.apply(pinned, remove, interpreter, installer, undo_command(session))


def prove(session: Session, prepared: Prepared) -> Proof:
    """Train with the plan's frameworks. For a GPU that is not here, check what can be checked without it."""
    plan = prepared.plan
    if session.options.no_validate or not {"torch", "jax"} & plan.by_name.keys():
        return Proof()
    session.progress(Event("step", "Validating"))
    request = replace(plan.request, installed=installed_in(session.interpreter))
    present = {gpu.capability for gpu in session.here.gpus}
    absent = [seat for seat in request.seats if seat.gpu.capability not in present]
    scene = examine.scene_of(
        session.interpreter,
        request,
        prepared.sources,
        session.flags,
        plan.by_name.keys() if absent else {"torch", "jax", *COMPANIONS} & plan.by_name.keys(),
    )
    proof = Proof(absent=list(dict.fromkeys(str(seat.gpu) for seat in absent)))
    proof.results = list(examine.by_training(scene, session.here, full=False))
    proof.findings = [examine.finding_for(result, scene) for result in proof.results if not result.ok]
    if absent:
        away = replace(scene, context=replace(scene.context, seats=tuple(absent)))
        trials = list(compilers.triton_trials(away, thorough=True))
        proof.results += [*(result for _, result in trials if result.ok), *compilers.ptxas_trials(away)]
        proof.findings += [each for each in packages.device_code(away) if each.severity == "error"]
        # This machine's PATH says nothing of the machines that have the GPU.
        proof.findings += [
            each._replace(severity="warning")
            for each in (*compilers.jax_tools(away), *compilers.triton_findings(away, trials))
        ]
    return proof


def settle(session: Session, proof: Proof) -> None:
    """Keep the journal only while there is something to go back to. With --no-cache, only after a failure."""
    kept = journal.load(session.interpreter)
    if kept and kept.finished and proof.ok and not (session.cache.folder and any(kept.before.values())):
        journal.discard(session.interpreter)


def prepare_restore(session: Session) -> Prepared:
    """The change that undoes the last one. The earlier builds are not judged: the user has asked for them."""
    check_writable(session)
    if not (last := journal.load(session.interpreter)):
        raise UsageError(f"archpin has no change to undo in {session.interpreter.prefix}.")
    installed = installed_in(session.interpreter)
    lines = [line for line in last.before.values() if line]
    sources = session.connect()
    wanted = sources.named(
        [parse_wanted(line.removeprefix("-e "), editable=line.startswith("-e ")) for line in lines],
        session.python,
    )
    damaged = journal.damaged(last, installed)
    intact = {name: each for name, each in installed.items() if name not in damaged}
    plan = plan_for(
        Request(wanted, (NO_GPU,), session.python, installed=intact, no_deps=True, verbatim=True), sources
    )
    return Prepared(
        plan, sorted(name for name, line in last.before.items() if not line and name in installed), sources
    )

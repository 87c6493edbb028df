"""`archpin install`: plan a change to the environment, and make it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from archpin.apply import environment, journal, record
from archpin.apply.installers import Installer, Pip, Uv
from archpin.apply.journal import Journal
from archpin.apply.locks import is_pylock
from archpin.apply.pinning import pin_all
from archpin.apply.pylock import Lock
from archpin.compat.hardware import seats
from archpin.errors import NothingFitsError, UsageError
from archpin.events import Event
from archpin.files import read_text
from archpin.jobs import resolve
from archpin.jobs.reading import read_arguments, request_for
from archpin.jobs.session import Session
from archpin.requirements.model import Inputs, Wanted
from archpin.resolver.inplace import plan_in_place
from archpin.resolver.model import Plan, Request
from archpin.resolver.sources import Sources
from archpin.stacks import rules
from archpin.target.installed import Installed, installed_in


class Prepared(NamedTuple):
    plan: Plan
    sources: Sources


def prepare(session: Session, *, dry_run: bool = False) -> Prepared:
    options = session.options
    if not dry_run:
        check_writable(session)
    given = [*options.requirements, *options.requirement_files]
    if locks := [Lock(Path(each)) for each in given if is_pylock(each)]:
        if len(locks) < len(given) or options.editables:
            raise UsageError("A lock is complete, so it cannot be combined with other requirements.")
        return _prepare_lock(session, locks)
    if len(given) == 1 and options.requirement_files and os.path.isfile(given[0]):
        session.targets.recorded = record.in_comment(read_text(Path(given[0])).text, given[0])
    return prepare_inputs(session, read_arguments(session))


def check_writable(session: Session) -> None:
    pip = session.pip_options()
    environment.check_writable(
        session.targets.interpreter,
        break_system_packages=bool(pip.break_system_packages),
        require_virtualenv=bool(pip.require_virtualenv),
    )


def prepare_inputs(session: Session, inputs: Inputs, reinstall: Collection[str] = ()) -> Prepared:
    sources = session.connect(inputs)
    request = request_for(session, inputs, sources)
    if session.options.upgrade:  # As in pip, dependencies move only if they must.
        named = {wanted.name for wanted in request.requirements}
        request = replace(request, upgrade=(request.upgrade - {"*"}) | named)
    return _prepare(session, request, sources, reinstall)


def _prepare(
    session: Session, request: Request, sources: Sources, reinstall: Collection[str] = ()
) -> Prepared:
    installed = installed_in(session.targets.interpreter)
    request = replace(request, installed=installed)
    again = set(installed if session.options.force_reinstall else reinstall)
    if unfinished := journal.interrupted(session.targets.interpreter, installed):
        session.note("An earlier run was interrupted. This one finishes its work.")
        again |= journal.damaged(unfinished, installed)
        if not request.locked:
            request = replace(
                request, requirements=(*request.requirements, *_lost(unfinished, installed, again))
            )
    plan = resolve.plan(session, request, sources, partial(plan_in_place, reinstall=again))
    if unfinished:
        leftovers = (installed.keys() & unfinished.remove) - plan.by_name.keys()
        plan = replace(plan, remove=tuple(sorted({*plan.remove, *leftovers})))
    return Prepared(plan, sources)


def _lost(unfinished: Journal, installed: Mapping[str, Installed], damaged: set[str]) -> list[Wanted]:
    """Packages that were being replaced may be gone, and so no longer show that they are wanted."""
    replaced = (name for name in unfinished.install if unfinished.before.get(name))
    gone = (name for name in replaced if name in damaged or name not in installed)
    return [Wanted(name) for name in gone if not rules.is_brought_along(name)]


def _prepare_lock(session: Session, locks: list[Lock]) -> Prepared:
    """Take the first lock that runs here, starting with those that were made for these GPUs."""
    if len(locks) == 1:  # In a Docker build there is no GPU, and the lock says what it is for.
        session.targets.recorded = record.parse(locks[0].record, str(locks[0].path))
    own = {seat.gpu.capability for seat in seats(session.targets.machines)}

    def made_for_others(lock: Lock) -> bool:
        recorded = record.parse(lock.record, str(lock.path))
        return not (recorded and own <= {seat.gpu.capability for seat in seats(recorded.machines)})

    options, sources, failures = session.options, session.connect(), []
    for lock in sorted(locks, key=made_for_others):
        try:
            requirements, files = lock.select(session.targets.python, options.extras, options.groups)
            request = request_for(session, Inputs(requirements), sources)
            request = replace(request, locked=files, no_deps=True, upgrade=frozenset(), require_hashes=False)
            prepared = _prepare(session, request, sources)
        except NothingFitsError as error:
            failures.append(NothingFitsError(error.message.replace("This lock", str(lock.path)), error.hints))
            continue
        if len(locks) > 1:
            session.note(f"Using {lock.path}.")
        return prepared
    if len(failures) == 1:
        raise failures[0]
    raise NothingFitsError("None of these locks can run here.", map(str, failures))


def undo_command(session: Session) -> str:
    return f"archpin restore --python {shlex.quote(session.targets.interpreter.executable)}"


def carry_out(session: Session, prepared: Prepared, *, show: bool = False) -> None:
    """With `show`, the installer may draw its own progress on the terminal."""
    plan, sources = prepared
    options, interpreter = session.options, session.targets.interpreter
    if not plan.changes and not plan.remove:
        if (earlier := journal.load(interpreter)) and not earlier.finished:
            journal.save(replace(earlier, finished=True), interpreter)
        return
    installer: Installer = Uv(sources.children, options.compile_bytecode, show)
    if options.installer == "pip":
        installer = Pip(sources.children, options.compile_bytecode)
    pinned = pin_all(plan.changes, sources.client)
    # Detection loads the last of archpin's own dependencies, which the installer may be about to replace.
    for gpu in dict.fromkeys(session.targets.here.gpus):
        if plan.request.seats and not any(machine.has(gpu) for machine in plan.request.machines):
            session.note(f"This machine's {gpu} is not among the targets, so the result may not run on it.")
    session.progress(Event("step", f"Installing with {options.installer or 'uv'}"))
    environment.apply(pinned, plan.remove, interpreter, installer, undo_command(session))

"""Undo one change, as `restore` does, and as a failed validation or an interruption makes necessary."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping

from packaging.version import Version

from archpin.environment import journal_v1, ownership, refetch
from archpin.environment.history import DISCARD_HINT, Change, Summary
from archpin.environment.journal_v1 import Journal
from archpin.environment.transaction import Transaction, is_unfinished
from archpin.errors import ArchpinError, UsageError
from archpin.jobs import staging
from archpin.jobs.session import Session
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Request
from archpin.planning.planner import plan_for
from archpin.planning.sources import Sources
from archpin.plugins.packages import Context
from archpin.requirements.model import parse_wanted
from archpin.target.installed import Installed, installed_in
from archpin.target.interpreter import Interpreter
from archpin.target.machines import NO_GPU

#: For each package, the version that it is back at, and the one that it had. "" stands for not installed.
Undone = dict[str, tuple[str, str]]


def command(interpreter: Interpreter) -> str:
    return f"archpin restore --python {shlex.quote(interpreter.executable)}"


def is_interrupted(interpreter: Interpreter) -> bool:
    journal = journal_v1.load(interpreter)
    return is_unfinished(interpreter) or bool(journal and journal.is_interrupted(installed_in(interpreter)))


def begin(session: Session) -> Transaction:
    """Lock the environment for the rest of the session, and make it whole if a change was interrupted."""
    interpreter = session.targets.interpreter
    transaction = session.enter_context(Transaction(interpreter, session.note))
    if (journal := journal_v1.load(interpreter)) and not journal.finished:
        if journal.is_interrupted(installed_in(interpreter)):
            staging.check_writable(session)
            undo_journal(session, transaction, journal)
            session.note(f"An interrupted change to {interpreter.prefix} was rolled back.")
            transaction.recovered = "rolled back an install"
        else:
            journal.path.unlink()
    return transaction


def space_held(transaction: Transaction) -> int:
    return sum(change.size for change in transaction.history)


def undo(session: Session, transaction: Transaction, change: Change, sources: Sources) -> Undone:
    interpreter, summary = transaction.interpreter, change.summary
    installed = installed_in(interpreter)
    newer = {name for name, each in installed.items() if each.fingerprint != summary.present.get(name)}
    _refuse_to_lose(summary, {name: installed[name] for name in newer})
    present = InstalledPackages(installed, interpreter.python, sources, Context(()))
    names = summary.before.keys() - _still_wanted(session, summary.before, newer, present)
    fetched = refetch.fetch(change, sources, interpreter.python, transaction.stage())
    incoming = {}
    for number, (path, owner) in enumerate(change.files):
        # An overwritten file goes back only if the same copy of its package is still there.
        if not owner or owner in summary.before or (owner in installed and owner not in newer):
            if not os.path.lexists(saved := fetched.get(number, change.saved(number))):
                raise change.damaged()
            incoming[path] = ownership.relative(saved, interpreter.site)
    for note in _broken(summary.before, newer - names, present):
        session.note(note)
    transaction.undo(change.folder, names, incoming)
    return _undone({name: summary.before[name] for name in names}, installed)


def _refuse_to_lose(summary: Summary, newer: Mapping[str, Installed]) -> None:
    for name, package in newer.items():
        if summary.before.get(name) and package.local and (package.origin or package.owner):
            message = f"{name} has been replaced since that change, and undoing it would lose the new copy."
            hints = [f"It {package.standing}. Uninstall it first if you do not want it.", DISCARD_HINT]
            raise UsageError(message, hints)


def _still_wanted(
    session: Session, before: Mapping[str, str], newer: set[str], present: InstalledPackages
) -> set[str]:
    """The packages that the change added, and that have since been replaced or come to be needed."""
    added = {name for name, version in before.items() if not version and name in present.installed}
    kept = {name: "it was installed again since" for name in added & newer if present.installed[name].local}
    pending = sorted(name for name in newer if not before.get(name))
    while pending:
        user = pending.pop()
        for name in sorted(present.may_need(user, added) - kept.keys()):
            kept[name] = f"{user} needs it"
            pending.append(name)
    for name, why in kept.items():
        session.note(f"{name} stays, because {why}.")
    return set(kept)


def _broken(before: Mapping[str, str], staying: set[str], present: InstalledPackages) -> Iterator[str]:
    for user in sorted(staying):
        for need in present.needs(user):
            if before.get(need.name) and not need.specifier.contains(
                Version(before[need.name]), prereleases=True
            ):
                yield f"{user} was installed since, and needs {need}, not {before[need.name]}."


def _undone(before: Mapping[str, str], installed: Mapping[str, Installed]) -> Undone:
    had = {name: str(each.version) for name, each in installed.items() if each.local}
    return {name: (before[name], had.get(name, "")) for name in sorted(before) if before[name] or name in had}


def undo_journal(session: Session, transaction: Transaction, journal: Journal) -> Undone:
    """Format 1 has versions and no files, so they come from the indexes. They are not judged."""
    interpreter, sources = transaction.interpreter, session.connect()
    installed = installed_in(interpreter)
    lines = [
        line for name, line in journal.before.items() if line and not journal.is_as_before(name, installed)
    ]
    try:
        earlier = (parse_wanted(line.removeprefix("-e "), editable=line.startswith("-e ")) for line in lines)
        named = sources.reader.named(earlier, interpreter.python)
        plan = plan_for(Request(named, (NO_GPU,), interpreter.python, no_deps=True, verbatim=True), sources)
    except ArchpinError as error:
        message = f"The versions from before the last change cannot be installed again. {error.message}"
        raise type(error)(message, [*error.hints, DISCARD_HINT]) from None
    staged = staging.stage(session, transaction.stage(), plan, sources)
    present = InstalledPackages(installed, interpreter.python, sources, Context(()))
    outside = installed.keys() - journal.before.keys() if journal.finished else set()
    added = {name for name, line in journal.before.items() if not line}
    added -= _still_wanted(session, journal.before, outside, present)
    transaction.undo(journal.path, [*staged.packages, *added], staged.files, journal.debris())
    return _undone(
        dict.fromkeys(added, "") | {each.name: str(each.version) for each in plan.changes}, installed
    )

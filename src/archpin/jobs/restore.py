"""`archpin restore`: undo the last change, or forget them all."""

from __future__ import annotations

from packaging.version import Version

from archpin.environment import journal_v1
from archpin.environment.transaction import Transaction
from archpin.errors import UsageError
from archpin.events import Event
from archpin.jobs import undo
from archpin.jobs.results import Restoration
from archpin.jobs.session import Session
from archpin.jobs.staging import check_writable


def restore(session: Session) -> Restoration:
    if session.dry_run:
        raise UsageError("pip's dry-run is set, and restore has no dry run.", ["Unset it."])
    check_writable(session)
    transaction, interpreter = undo.begin(session), session.targets.interpreter
    history, journal = transaction.history, journal_v1.load(interpreter)
    if not (transaction.recovered or history or journal):
        raise UsageError(f"archpin has no change to undo in {interpreter.prefix}.")
    session.progress(Event("step", f"Changing {interpreter.prefix}"))
    versions = {}
    if transaction.recovered:
        session.note(
            f"This {transaction.recovered} that had been interrupted. Run it again to go further back."
        )
    elif history:
        versions = undo.undo(session, transaction, history[-1], session.connect())
    elif journal:
        versions = undo.undo_journal(session, transaction, journal)
    back = {name: version for name, (version, _) in versions.items() if version}
    return Restoration(
        [f"{name} {version}" for name, version in back.items()],
        environment=str(interpreter.prefix),
        changed=list(back),
        downgraded=[
            name for name in back if (had := versions[name][1]) and Version(back[name]) < Version(had)
        ],
        removed=[name for name in versions if name not in back],
        undo_bytes=undo.space_held(transaction),
    )


def discard(session: Session) -> int:
    """Gives the bytes that were freed."""
    interpreter, freed = session.targets.interpreter, 0
    transaction = session.enter_context(Transaction(interpreter, session.note))
    for change in transaction.history:
        freed += sum(path.lstat().st_size for path in change.folder.glob("old/*"))
        transaction.forget(change)
    if journal := journal_v1.load(interpreter):
        journal.path.unlink()
    return freed

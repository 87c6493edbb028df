"""What `install` and `check --fix` share: make the change, validate it, and keep it or roll it back."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from archpin.environment import refetch
from archpin.environment.history import Change
from archpin.environment.transaction import Staged, Transaction
from archpin.errors import InstallError, UsageError
from archpin.events import Event
from archpin.jobs import cures, staging, undo
from archpin.jobs.session import Session
from archpin.jobs.validation import Cure, Validation
from archpin.model.findings import Finding
from archpin.planning.model import Plan, Request
from archpin.planning.sources import Sources
from archpin.target.interpreter import Interpreter

#: How many changes `restore` can undo.
_HISTORY = 10


class Prepared(NamedTuple):
    plan: Plan
    sources: Sources
    #: Plans a changed request in the same way.
    again: Callable[[Request], Prepared]

    def with_cure(self, cure: Cure) -> Prepared:
        request = self.plan.request
        limited = replace(request, requirements=(*request.requirements, *cure.limits))
        other = self.again(replace(limited, preferred={**request.preferred, **cure.versions}))
        return other._replace(plan=replace(other.plan, notes=(*other.plan.notes, *cure.notes)))


class Observer:
    """Told of a change as it goes, so that the command line can show it."""

    #: Whether the installer may draw its own progress on the terminal.
    live = False

    def planned(self, plan: Plan) -> None:
        pass

    def installed(self, plan: Plan) -> None:
        pass


class Outcome(NamedTuple):
    plan: Plan
    validation: Validation
    rolled_back: bool = False
    #: Whether `restore` has a change to undo, and the space that it holds.
    undoable: bool = False
    undo_bytes: int = 0


def preview(session: Session, prepared: Prepared, observer: Observer) -> Outcome:
    _announce(session, prepared.plan, observer)
    try:
        staging.compilations(session, prepared.plan, prepared.sources)
    except InstallError as error:
        session.note(" ".join([error.message, *error.hints]))
    if undo.is_interrupted(session.targets.interpreter):
        session.note("An interrupted change would be rolled back first, which may alter this plan.")
    return Outcome(prepared.plan, Validation())


def _announce(session: Session, plan: Plan, observer: Observer) -> None:
    observer.planned(plan)
    for note in plan.notes:
        session.note(note)


def make(
    session: Session,
    transaction: Transaction,
    prepared: Prepared,
    observer: Observer,
    validate: Callable[[Prepared], Validation],
    known: Sequence[Finding] = (),
) -> Outcome:
    """`known` are the errors that the environment had before.

    If other releases cure a failed import, the change is undone and made anew with those, so that it stays
    one change.
    """

    def validate_and_cure(made: Prepared) -> Validation:
        validation = validate(made)
        return replace(validation, cure=cures.find(session, made.plan.request, made.sources, validation))

    outcome = _make(session, transaction, prepared, observer, validate_and_cure, known)
    if cure := outcome.validation.cure:
        return _make(session, transaction, prepared.with_cure(cure), observer, validate, known)
    return outcome


def _make(
    session: Session,
    transaction: Transaction,
    prepared: Prepared,
    observer: Observer,
    validate: Callable[[Prepared], Validation],
    known: Sequence[Finding],
) -> Outcome:
    plan, sources = prepared.plan, prepared.sources
    _announce(session, plan, observer)
    asked = (plan.by_name.get(wanted.name) for wanted in plan.request.requirements)
    staging.refuse_hidden(
        (each.installed for each in asked if each and each.installed), transaction.interpreter
    )
    change = None if plan.is_empty else _apply(session, transaction, prepared, observer)
    observer.installed(plan)
    validation = validate(prepared)
    if change is None:
        return Outcome(plan, validation, False, bool(transaction.history), undo.space_held(transaction))
    if validation.cure:
        undo.undo(session, transaction, change, sources)
        return Outcome(plan, validation, rolled_back=True)
    if not session.options.keep_failed and _must_roll_back(change, validation, known):
        session.progress(Event("step", "Rolling back"))
        undo.undo(session, transaction, change, sources)
        return Outcome(plan, validation, rolled_back=True, undo_bytes=undo.space_held(transaction))
    if validation.ok:
        _limit_history(session, transaction, change, sources)
    return Outcome(plan, validation, False, change.folder.exists(), undo.space_held(transaction))


def _apply(session: Session, transaction: Transaction, prepared: Prepared, observer: Observer) -> Change:
    plan, interpreter = prepared.plan, transaction.interpreter
    for gpu in dict.fromkeys(session.targets.here.gpus):
        if plan.request.devices and not any(machine.has(gpu) for machine in plan.request.machines):
            session.note(f"This machine's {gpu} is not among the targets, so the result may not run on it.")
    session.progress(Event("step", f"Changing {interpreter.prefix}"))
    staged = staging.stage(session, transaction.stage(), plan, prepared.sources, show=observer.live)
    staging.refuse_hidden(staged.packages.values(), interpreter)
    outgoing = transaction.outgoing([*staged.packages, *plan.remove], staged.files)
    _check_overwrites(session, plan, staged, outgoing)
    return transaction.apply(staged, plan.remove, outgoing)


def _check_overwrites(session: Session, plan: Plan, staged: Staged, outgoing: Mapping[str, str]) -> None:
    """Name each staying package that loses files to a new one. If it is held and loses most, stop."""
    installed = plan.request.installed
    victims = installed.keys() - staged.packages.keys() - set(plan.remove)
    losses = Counter(
        (owner, new.name)
        for path, owner in outgoing.items()
        if owner in victims
        for new in staged.packages.values()
        if path in new.record and new.record[path][0] != installed[owner].record.get(path, ("",))[0]
    )
    for (owner, new), lost in losses.items():
        own = [path for path in installed[owner].record if "-info/" not in path and not path.endswith(".pyc")]
        if owner in plan.request.held and 2 * lost > len(own):
            message = f"{new} would overwrite most of {owner}, which {installed[owner].standing}."
            raise InstallError(message, [f"Uninstall {owner} first.", staging.NOT_CHANGED])
        session.note(f"{new} overwrites {lost} of the {len(own)} files of {owner}.")


def _must_roll_back(change: Change, validation: Validation, known: Sequence[Finding]) -> bool:
    """An error counts unless the GPU was only busy, or it is an old one that packages cannot cure."""
    earlier = {finding.message for finding in known}
    errors = (finding for finding in validation.findings if finding.severity == "error" and not finding.busy)
    failed = any(
        each.message not in earlier or change.summary.after.keys() & set(each.repair) for each in errors
    )
    return failed and change.summary.displaced


def after_failure(outcome: Outcome, interpreter: Interpreter) -> Iterator[str]:
    """Where a failed validation has left the environment."""
    if outcome.rolled_back:
        yield f"The change was rolled back, and {interpreter.prefix} is as it was. --keep-failed keeps it."
    elif outcome.undoable:
        what = (
            "Nothing was changed. To undo the last change" if outcome.plan.is_empty else "To undo the change"
        )
        yield f"{what}: {undo.command(interpreter)}"


def _limit_history(session: Session, transaction: Transaction, newest: Change, sources: Sources) -> None:
    # Many images set PIP_NO_CACHE_DIR for good, which is no reason to lose a self-built package in one.
    if session.options.pip.no_cache or (session.cache.folder is None and not newest.summary.displaced):
        transaction.forget(newest)
    for change in transaction.history[:-_HISTORY]:
        if change.size:
            names = ", ".join(name for name, version in change.summary.before.items() if version)
            session.note(f"Only the last {_HISTORY} changes can be undone, so no longer that to {names}.")
        transaction.forget(change)
    for change in transaction.history:
        if change.size and change.summary.sources is None:
            with contextlib.suppress(OSError, UsageError):  # The files are then simply kept.
                refetch.shrink(change, sources, transaction.interpreter.python)

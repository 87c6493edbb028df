"""`archpin install`: plan a change to the environment, and make it."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from archpin.audit.libraries import gaps_of
from archpin.environment import protection, spares
from archpin.environment.transaction import Transaction
from archpin.files import read_text
from archpin.jobs import change, given_locks, resolve, undo
from archpin.jobs.change import Observer, Outcome, Prepared
from archpin.jobs.reading import read_arguments, request_for
from archpin.jobs.session import Session
from archpin.jobs.staging import check_writable
from archpin.jobs.validation import validate
from archpin.outputs import record
from archpin.planning.attempts import context_for
from archpin.planning.inplace import plan_in_place
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Plan, Request
from archpin.planning.sources import Sources
from archpin.requirements.model import Inputs
from archpin.target.installed import installed_in


def install(session: Session, observer: Observer) -> Outcome:
    if session.dry_run:
        return change.preview(session, _prepare_arguments(session), observer)
    check_writable(session)
    transaction = undo.begin(session)
    return make(session, transaction, _prepare_arguments(session), observer)


def make(session: Session, transaction: Transaction, prepared: Prepared, observer: Observer) -> Outcome:
    return change.make(
        session, transaction, prepared, observer, lambda made: validate(session, made.plan, made.sources)
    )


def _prepare_arguments(session: Session) -> Prepared:
    options = session.options
    given = [*options.requirements, *options.requirement_files]
    if locks := given_locks.named_in(session):
        return given_locks.first_that_runs(session, locks, partial(prepare, session))
    if len(given) == 1 and options.requirement_files and os.path.isfile(given[0]):
        session.targets.recorded = record.in_comment(read_text(Path(given[0])).text, given[0])
    return prepare_inputs(session, read_arguments(session))


def prepare_inputs(
    session: Session, inputs: Inputs, reinstall: Collection[str] = (), named: Collection[str] | None = None
) -> Prepared:
    """`named` are the packages that the user allows to be replaced. By default, those in `inputs`."""
    sources = session.connect(inputs)
    request = request_for(session, inputs, sources)
    options = session.pip_options(inputs)
    if (
        options.upgrade and options.upgrade_strategy != "eager"
    ):  # As in pip, dependencies move only if they must.
        asked = {wanted.name for wanted in request.requirements}
        request = replace(request, upgrade=(request.upgrade - {"*"}) | asked)
    return prepare(session, request, sources, reinstall, named)


def prepare(
    session: Session,
    request: Request,
    sources: Sources,
    reinstall: Collection[str] = (),
    named: Collection[str] | None = None,
) -> Prepared:
    interpreter = session.targets.interpreter
    installed = installed_in(interpreter)
    if named is None:
        named = {*(wanted.name for wanted in request.requirements), *request.upgrade}
    if spares.runs_from(interpreter) and "archpin" not in named:
        installed.pop("archpin", None)  # It keeps spare copies of what it needs, so it sets no limits.
    request = replace(request, installed=installed, held=protection.held(installed, named))
    planner = partial(
        plan_in_place,
        reinstall=installed if sources.subprocesses.options.force_reinstall else reinstall,
        advice=lambda package: protection.advice(package, installed, interpreter, os.environ, session.flags),
    )
    plan = resolve.plan(session, request, sources, planner)
    if unlinked := _unlinked(plan, sources) - set(reinstall):
        return prepare(session, request, sources, {*reinstall, *unlinked}, named)
    return Prepared(plan, sources, lambda other: prepare(session, other, sources, reinstall, named))


def _unlinked(plan: Plan, sources: Sources) -> set[str]:
    """The installed packages that would not find the libraries that the plan has for them."""
    request = plan.request
    present = InstalledPackages(request.installed, request.python, sources, context_for(request), plan)

    def is_unlinked(name: str) -> bool:
        is_new = not request.installed.keys() >= set(plan.libraries_of(name))
        return not present.finds_libraries(name) and (is_new or bool(gaps_of(name, present)[0]))

    users = (each.name for each in plan.packages if each.installed and each.installed.local)
    return {
        name for name in users if name not in request.held and plan.libraries_of(name) and is_unlinked(name)
    }

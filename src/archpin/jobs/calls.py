"""The work behind each function of the Python API, from options to plain results."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from archpin.errors import ValidationError
from archpin.events import Progress
from archpin.jobs import check as checking
from archpin.jobs import install as installing
from archpin.jobs import resolve as resolving
from archpin.jobs import restore as restoring
from archpin.jobs import results
from archpin.jobs.change import Observer, after_failure
from archpin.jobs.options import Options
from archpin.jobs.results import Checkup, Installation, Resolution, Restoration
from archpin.jobs.session import Session


@contextmanager
def _without_collector() -> Iterator[None]:
    """It would walk every parsed index page again and again, which takes a third of a large resolution."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def resolve(options: Options, progress: Progress) -> Resolution:
    with _without_collector(), Session(options, progress, foreign=True) as session:
        return results.resolution(resolving.resolve(session))


def install(options: Options, progress: Progress) -> Installation:
    with Session(options, progress) as session:
        outcome, interpreter = installing.install(session, Observer()), session.targets.interpreter
    if not outcome.validation.ok:
        problems = [f"{finding.message} Fix: {finding.fix}" for finding in outcome.validation.findings]
        raise ValidationError("Validation failed.", [*problems, *after_failure(outcome, interpreter)])
    return results.installation(outcome, interpreter.prefix)


def check(options: Options, progress: Progress, *, static: bool, fix: bool) -> Checkup:
    with Session(options, progress) as session:
        if fix:
            report, outcome = checking.repair(session, Observer(), lambda _: None, static=static)
        else:
            report, outcome = checking.check(session, static=static), None
        return results.checkup(report.validation, session.targets.interpreter.prefix, outcome)


def restore(options: Options, progress: Progress, *, discard: bool) -> Restoration:
    with Session(options, progress) as session:
        if not discard:
            return restoring.restore(session)
        restoring.discard(session)
        return Restoration([], environment=str(session.targets.interpreter.prefix))

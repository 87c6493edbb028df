"""`archpin lock --validate`: install a plan into a temporary environment, and see that it works."""

from __future__ import annotations

import tempfile
from dataclasses import replace

from archpin.errors import UsageError, ValidationError
from archpin.events import Event
from archpin.jobs import install, undo
from archpin.jobs.change import Observer
from archpin.jobs.session import Session
from archpin.planning.model import Plan
from archpin.requirements.model import Inputs


def proved(session: Session, plan: Plan, inputs: Inputs) -> Plan:
    """The plan, or the one that its repair arrived at."""
    interpreter, python = session.targets.interpreter, plan.request.python
    own = interpreter.python
    if (own.series, own.platform_marker) != (
        python.series,
        python.platform_marker,
    ) or own.glibc < python.glibc:
        message = f"--validate must run the lock, which is for {python} on {python.platform}."
        raise UsageError(message, [f"This is {own} on {own.platform}. Name another with --python."])
    session.progress(Event("step", "Installing into a temporary environment"))
    with tempfile.TemporaryDirectory(prefix="archpin-") as folder:
        options = replace(session.options, venv=folder, python=interpreter.executable, installer="uv")

        def progress(event: Event) -> None:
            session.progress(event._replace(kind="detail") if folder in event.message else event)

        with Session(options, progress) as inner:
            inner.targets.machines = plan.request.machines
            request = plan.request.preferring({each.name: each.version for each in plan.packages})
            transaction = undo.begin(inner)
            prepared = install.prepare(inner, request, inner.connect(inputs))
            outcome = install.make(inner, transaction, prepared, Observer())
    for finding in outcome.validation.findings:
        if finding.severity == "warning":
            session.note(finding.message)
    if not outcome.validation.ok:
        errors = (each for each in outcome.validation.findings if each.severity == "error")
        problems = [each.message if each.repair else f"{each.message} Fix: {each.fix}" for each in errors]
        raise ValidationError("These packages do not work together, so no lock was written.", problems)
    return outcome.plan

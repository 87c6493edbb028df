"""`archpin pin`: the text that each of the user's files should have."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from archpin.errors import UsageError
from archpin.jobs import given_locks
from archpin.jobs.lock import Output
from archpin.jobs.pin_plans import Decision, decide, draft, header_of
from archpin.jobs.pin_toml import pin_project
from archpin.jobs.pin_txt import pin_requirements
from archpin.jobs.reading import is_project
from archpin.jobs.session import Session
from archpin.outputs import locks
from archpin.outputs.pin_choice import CONSTRAINTS_TITLE, as_constraints
from archpin.plugins import rules
from archpin.requirements.formats import refuse_other_format
from archpin.requirements.model import Inputs, Wanted
from archpin.requirements.pyproject import well_formed
from archpin.settings.workspace import PROJECT
from archpin.target.installed import installed_in


def pin(sessions: Sequence[Session], paths: Sequence[Path], constraints: Path | None) -> list[Output]:
    """Each file has a session of its own, since each records its own targets."""
    if constraints and len(paths) > 1:
        raise UsageError("--constraints takes its pins from one file.")
    outputs: dict[str, Output] = {}
    decisions = [] if paths else _environment(sessions[0])
    for session, path in zip(sessions, paths, strict=False):
        decisions, edited = _file(session, path)
        for output in edited:
            if outputs.setdefault(os.path.realpath(output.path), output).new != output.new:
                message = f"These files need different pins in {output.path}, which they share."
                raise UsageError(message, ["Pin them one at a time."])
    if not constraints:
        return list(outputs.values())
    old = constraints.read_bytes() if constraints.exists() else None
    if old and not old.startswith(CONSTRAINTS_TITLE.encode()):
        raise UsageError(
            f"{constraints} was not written by archpin, and would be overwritten.", ["Choose another name."]
        )
    text = as_constraints([each.pins for each in decisions], header_of(decisions))
    text = locks.without_secrets(text, constraints.name, expands_variables=True)
    plans = [] if paths else [each.plan for each in decisions]
    return [*outputs.values(), Output(constraints, old, text.encode(), plans)]


def _file(session: Session, path: Path) -> tuple[list[Decision], list[Output]]:
    """A tool's lock is that tool's to write, so the pins go into its project."""
    session.keeps_pages = True
    refuse_other_format(str(path))
    if locks.is_pylock(path):
        raise UsageError(
            f"{path} is a lock, and has nothing left to pin.", ["`archpin lock` writes it again."]
        )
    if command := given_locks.OF_PROJECTS.get(path.name):
        path = path.with_name(PROJECT)
        session.note(f"The pins go into {path}. Run `{command}` afterwards.")
    if not is_project(path):
        return pin_requirements(session, path)
    with well_formed(path):
        return pin_project(session, path)


def _environment(session: Session) -> list[Decision]:
    """With no file, the pins are the builds that are installed."""
    inputs = Inputs()
    inputs.requirements += [
        Wanted(name, SpecifierSet(f"=={each.version}"))
        for name, each in installed_in(session.targets.interpreter).items()
        if rules.is_gpu_name(name) and rules.stands_alone(name)
    ]
    return decide([draft(session, inputs)])

"""Show a change to an environment as it goes."""

from __future__ import annotations

import os
from collections.abc import Sequence

from archpin.cli import render
from archpin.cli.terminal import Terminal
from archpin.jobs.change import Observer, Outcome, after_failure
from archpin.jobs.session import Session
from archpin.planning.model import Plan


class Display(Observer):
    def __init__(self, session: Session, terminal: Terminal, heading: Sequence[str] = ()) -> None:
        self._session, self._terminal, self._heading = session, terminal, heading
        self.live = terminal.live

    @property
    def _place(self) -> str:
        session = self._session
        return session.options.venv or str(session.targets.interpreter.prefix)

    def planned(self, plan: Plan) -> None:
        terminal, dry_run = self._terminal, self._session.dry_run
        if dry_run or not terminal.quiet:
            terminal.show([*self._heading, *render.plan(plan, verbose=terminal.verbose)])
        terminal.show(render.losses(plan))
        if dry_run:
            terminal.show([f"Would install {render.count(len(plan.changes), 'package')} in {self._place}."])

    def installed(self, plan: Plan) -> None:
        if plan.is_empty:
            self._terminal.show([f"Everything is installed already in {self._place}."])
            return
        installed, installer = (
            render.count(len(plan.changes), "package"),
            self._session.options.installer or "uv",
        )
        removed = f", and removed {len(plan.remove)}," if plan.remove else ""
        self._terminal.show([f"Installed {installed} with {installer}{removed} in {self._place}."])

    def ended(self, outcome: Outcome) -> None:
        terminal, plan = self._terminal, outcome.plan
        if not outcome.validation.ok:
            terminal.error(after_failure(outcome, self._session.targets.interpreter))
        if outcome.undoable and not plan.is_empty:
            terminal.show(render.undo_space(outcome.undo_bytes))
        replaced = any(each.name in plan.request.installed for each in plan.changes)
        if "JPY_PARENT_PID" in os.environ and replaced and not (outcome.rolled_back or self._session.dry_run):
            terminal.note(
                "Restart the notebook's kernel if it has already imported a package that was replaced."
            )

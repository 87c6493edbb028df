"""Download, build and unpack a plan's packages beside the environment, and check that they may go in."""

from __future__ import annotations

import os
from collections.abc import Iterable

from archpin.apply.pinning import pin_all
from archpin.environment import hiding
from archpin.environment.installers import Installer, Pip, Uv
from archpin.environment.transaction import Staged, Transaction
from archpin.errors import FetchError, InstallError, UsageError
from archpin.events import Event
from archpin.jobs.session import Session
from archpin.resolver.model import Plan
from archpin.resolver.sources import Sources
from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter

NOT_CHANGED = "The environment was not changed."


def check_writable(session: Session) -> None:
    interpreter, pip = session.targets.interpreter, session.pip_options()
    hint = "Make a virtual environment with --venv .venv, or name one with --python."
    if pip.require_virtualenv and not interpreter.is_venv:
        message = f"pip is set to require a virtual environment, and {interpreter.executable} is not in one."
        raise UsageError(message, [hint])
    if interpreter.managed_by_system and not pip.break_system_packages:
        message = f"{interpreter.executable} is externally managed by the operating system (PEP 668)."
        raise UsageError(message, [hint, "To install there all the same, pass --break-system-packages."])


def stage(
    session: Session, transaction: Transaction, plan: Plan, sources: Sources, *, show: bool = False
) -> Staged:
    """With `show`, the installer may draw its own progress on the terminal."""
    options, folder = session.options, transaction.stage()
    installer: Installer = Uv(sources.children, options.compile_bytecode, show)
    if options.installer == "pip":
        installer = Pip(sources.children, options.compile_bytecode)
    if pinned := pin_all(plan.changes, sources.client):
        session.progress(Event("step", f"Installing with {options.installer or 'uv'}"))
        try:
            installer.install(pinned, folder)
        except (InstallError, FetchError) as error:
            raise InstallError(error.message, [*error.hints, NOT_CHANGED]) from None
    staged = Staged(folder, transaction.interpreter)
    if missing := [package.name for package in plan.changes if package.name not in staged.packages]:
        raise InstallError(f"The installer left out {', '.join(missing)}.", [NOT_CHANGED])
    return staged


def refuse_hidden(packages: Iterable[Installed], interpreter: Interpreter) -> None:
    for package in packages:
        if path := hiding.hidden_by(package, interpreter):
            fix = hiding.uncover(path, package.name, interpreter, os.environ)
            message = f"Python would import {path} in place of {package.name} {package.version}."
            raise InstallError(message, [f"Fix: {fix}", NOT_CHANGED])

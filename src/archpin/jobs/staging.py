"""Download, build and unpack a plan's packages beside the environment, and check that they may go in."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from archpin.audit.libraries import gaps_of
from archpin.environment import hiding, links
from archpin.environment.installers import Installer, Pip, Uv, state_origin
from archpin.environment.transaction import Staged
from archpin.errors import FetchError, InstallError, UsageError
from archpin.events import Event
from archpin.index.pages import parse_version
from archpin.jobs.session import Session
from archpin.outputs.addresses import locate_all
from archpin.planning.attempts import context_for
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Plan
from archpin.planning.sources import Sources
from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter

NOT_CHANGED = "The environment was not changed."


def check_writable(session: Session) -> None:
    interpreter, pip = session.targets.interpreter, session.pip_options()
    pip.refuse("install")
    hint = "Make a virtual environment with --venv .venv, or name one with --python."
    if pip.require_virtualenv and not interpreter.is_venv:
        message = f"pip is set to require a virtual environment, and {interpreter.executable} is not in one."
        raise UsageError(message, [hint])
    if interpreter.managed_by_system and not pip.break_system_packages:
        message = f"{interpreter.executable} is externally managed by the operating system (PEP 668)."
        raise UsageError(message, [hint, "To install there all the same, pass --break-system-packages."])


def stage(
    session: Session, folder: Path, plan: Plan, sources: Sources, *, show: bool = False, quiet: bool = False
) -> Staged:
    """With `show`, the installer may draw its own progress on the terminal."""
    subprocesses, interpreter = sources.subprocesses, session.targets.interpreter
    for package in (each for each in plan.changes if each.needs_build):
        subprocesses.check_build(str(package), is_folder=bool(package.link and package.link.is_folder))
        if not (package.link or subprocesses.options.allows_format(package.name, is_wheel=False)):
            raise UsageError(f"{package} would have to be built, and only-binary forbids that.")
    installer: Installer = Uv(subprocesses, show)
    if session.options.installer == "pip":
        wheels = (each for each in plan.changes if not each.needs_build)
        installer = Pip(
            subprocesses,
            [
                each.name
                for each in wheels
                if parse_version(sources.reader.metadata(each).version) != each.version
            ],
        )
    if located := locate_all(plan.changes, sources.client):
        session.progress(
            Event("detail" if quiet else "step", f"Installing with {session.options.installer or 'uv'}")
        )
        try:
            installer.install(located, folder)
        except (InstallError, FetchError) as error:
            raise InstallError(error.message, [*error.hints, NOT_CHANGED]) from None
    staged = Staged(folder, interpreter)
    if missing := [package.name for package in plan.changes if package.name not in staged.packages]:
        raise InstallError(f"The installer left out {', '.join(missing)}.", [NOT_CHANGED])
    for each in located:
        state_origin(staged.packages[each.package.name], each)
    if added := [each.name for each in plan.changes if plan.libraries_of(each.name)]:
        _connect(added, staged, plan, sources, interpreter)
        return Staged(folder, interpreter)
    return staged


def _connect(
    names: list[str], staged: Staged, plan: Plan, sources: Sources, interpreter: Interpreter
) -> None:
    """Let these packages find the shared libraries that the plan brings for them."""
    installed = {**plan.request.installed, **staged.packages}
    present = InstalledPackages(installed, interpreter.python, sources, context_for(plan.request), plan)
    for name in names:
        links.close(installed[name], *gaps_of(name, present, interpreter.site), interpreter.site)


def refuse_hidden(packages: Iterable[Installed], interpreter: Interpreter) -> None:
    for package in packages:
        if path := hiding.hidden_by(package, interpreter):
            fix = hiding.uncover(path, package.name, interpreter, os.environ)
            message = f"Python would import {path} in place of {package.name} {package.version}."
            raise InstallError(message, [f"Fix: {fix}", NOT_CHANGED])

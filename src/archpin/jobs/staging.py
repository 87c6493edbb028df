"""Download, build and unpack a plan's packages beside the environment, and check that they may go in."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from archpin.audit.libraries import gaps_of
from archpin.environment import hiding, links
from archpin.environment.installers import Installer, Pip, Uv, origin_of, state_origin
from archpin.environment.records import write_metadata
from archpin.environment.transaction import Staged
from archpin.errors import FetchError, InstallError, UsageError
from archpin.events import Event
from archpin.index.pages import parse_version
from archpin.jobs.session import Session
from archpin.outputs.addresses import locate_all
from archpin.planning.attempts import context_for
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Package, Plan
from archpin.planning.sources import Sources
from archpin.target.installed import BUILD_RECORD, Installed
from archpin.target.interpreter import Interpreter
from archpin.wheels.recipes import has_device_source

if TYPE_CHECKING:
    from archpin.jobs.compilation import Compilation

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

    def install(packages: Sequence[Package]) -> Staged:
        return _install(_installer(session, packages, plan, sources, show), packages, folder, sources)

    try:
        builds = compilations(session, plan, sources)
        if ready := [each for each in plan.changes if each.name not in plan.recipes]:
            session.progress(
                Event("detail" if quiet else "step", f"Installing with {session.options.installer or 'uv'}")
            )
        staged = install(ready)
        for build in builds:
            present = {**plan.request.installed, **staged.packages}
            sites = dict.fromkeys(each.info.parent for each in (*staged.packages.values(), *present.values()))
            wheel = build.wheel(list(sites), present)
            _mark(install([wheel]).packages[wheel.name], build, sources)
            staged = Staged(folder, interpreter)
            plan = replace(
                plan, packages=tuple(wheel if each is build.package else each for each in plan.packages)
            )
    except (InstallError, FetchError) as error:
        raise InstallError(error.message, [*error.hints, NOT_CHANGED]) from None
    if added := [each.name for each in plan.changes if plan.libraries_of(each.name)]:
        _connect(added, staged, plan, sources, interpreter)
        return Staged(folder, interpreter)
    return staged


def compilations(session: Session, plan: Plan, sources: Sources) -> list[Compilation]:
    """Each after those that it needs, and with its tools checked before anything large is downloaded."""
    if not plan.recipes:
        return []
    from archpin.jobs.compilation import Compilation

    names = sorted(plan.recipes, key=lambda name: sum(need.name in plan.recipes for need in plan.needs[name]))
    builds = [Compilation(session, plan.by_name[name], plan, sources) for name in names]
    for build in builds:
        build.check()
    return builds


def _installer(
    session: Session, packages: Sequence[Package], plan: Plan, sources: Sources, show: bool
) -> Installer:
    """An unknown project with device source gets the common variables, whatever it makes of them."""
    reader, gpus = sources.reader, [each.gpu for each in plan.request.devices]
    has_kernels = gpus and any(
        each.needs_build and has_device_source(reader.source(each)) for each in packages
    )
    variables = gpus[0].vendor.build_variables({}, gpus, (), 1) if has_kernels else {}
    if session.options.installer != "pip":
        return Uv(sources.subprocesses, show, variables)
    wheels = (each for each in packages if not each.needs_build)
    misnamed = [each.name for each in wheels if parse_version(reader.metadata(each).version) != each.version]
    return Pip(sources.subprocesses, misnamed, variables)


def _install(installer: Installer, packages: Sequence[Package], folder: Path, sources: Sources) -> Staged:
    if located := locate_all(packages, sources.client):
        installer.install(located, folder)
    staged = Staged(folder, sources.subprocesses.interpreter)
    if missing := [package.name for package in packages if package.name not in staged.packages]:
        raise InstallError(f"The installer left out {', '.join(missing)}.")
    for each in located:
        state_origin(staged.packages[each.package.name], each)
    return staged


def _mark(staged: Installed, build: Compilation, sources: Sources) -> None:
    """Record what it was compiled against, and from where."""
    against = {build.framework.name: build.framework.version.public} if build.framework else {}
    write_metadata(staged, BUILD_RECORD, json.dumps({"format": 1, "against": against}))
    for located in locate_all([build.package] if build.package.link else [], sources.client):
        write_metadata(staged, "direct_url.json", json.dumps(origin_of(located)))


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

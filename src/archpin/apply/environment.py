"""Carry out a change to an environment, in an order that a kill at any point cannot make final."""

from __future__ import annotations

import csv
import io
import shutil
from collections.abc import Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from archpin.apply import journal as journals
from archpin.apply.installers import Installer
from archpin.apply.journal import Journal
from archpin.apply.pylock import Pinned
from archpin.errors import FetchError, InstallError, UsageError
from archpin.files import write_all
from archpin.target.installed import Installed, installed_in
from archpin.target.interpreter import Interpreter


def check_writable(
    interpreter: Interpreter, *, break_system_packages: bool, require_virtualenv: bool
) -> None:
    hint = "Make a virtual environment (python -m venv .venv) and activate it, or pass --python."
    if require_virtualenv and not interpreter.is_venv:
        raise UsageError(
            f"pip is set to require a virtual environment, and {interpreter.executable} is not in one.",
            [hint],
        )
    if interpreter.managed_by_system and not break_system_packages:
        message = f"{interpreter.executable} is externally managed by the operating system (PEP 668)."
        raise UsageError(message, [hint, "To install there all the same, pass --break-system-packages."])


def apply(
    pinned: Sequence[Pinned], remove: Sequence[str], interpreter: Interpreter, installer: Installer, undo: str
) -> None:
    """Install, then remove. `undo` is the command that restores the previous state."""
    installed = installed_in(interpreter)
    names = [each.package.name for each in pinned]
    journal = Journal(
        {name: journals.requirement_of(installed.get(name)) for name in (*names, *remove)},
        names,
        list(remove),
    )
    earlier = journals.load(interpreter)
    if earlier and not earlier.finished:
        journal.before.update(earlier.before)
        journal.install += [name for name in earlier.install if name not in names and name not in remove]
        _clear_debris(earlier, interpreter)
    journals.save(journal, interpreter)
    try:
        if pinned:
            installer.install(pinned, installed)
        installed = installed_in(interpreter)
        if leaving := [installed[name] for name in remove if name in installed and installed[name].local]:
            _disown_shared_files(leaving, installed)
            installer.uninstall([each.name for each in leaving])
        _confirm(pinned, installed)
    except (InstallError, FetchError) as error:
        if not journals.untouched(journal, installed_in(interpreter)):
            raise InstallError(
                error.message, [*error.hints, f"Run the command again to finish, or undo it with: {undo}"]
            ) from None
        journals.save(earlier, interpreter) if earlier else journals.discard(interpreter)
        raise InstallError(error.message, [*error.hints, "The environment was not changed."]) from None
    journal.finished = True
    journals.save(journal, interpreter)


def _clear_debris(journal: Journal, interpreter: Interpreter) -> None:
    """Remove what a killed installer left that no installer will: half a .dist-info, and pip's stashes."""
    for folder in interpreter.site_folders:
        for info in folder.glob("*.dist-info"):
            complete = (info / "RECORD").exists() and (info / "METADATA").exists()
            if not complete and canonicalize_name(info.name.partition("-")[0]) in journal.before:
                shutil.rmtree(info)
        for stash in folder.glob("~*"):
            if any(stash.name[1:].lower().startswith(name.replace("-", "_")[1:]) for name in journal.before):
                shutil.rmtree(stash, ignore_errors=True)


def _disown_shared_files(leaving: Iterable[Installed], installed: Mapping[str, Installed]) -> None:
    """Strike from each RECORD the files that a staying package has too, so that removal leaves them."""
    going = {each.name: each for each in leaving}
    tops = {path.partition("/")[0].encode() + b"/" for each in going.values() for path in each.record}
    staying = (each for name, each in installed.items() if name not in going and each.local)
    kept = {
        path for each in staying if any(top in each.read("RECORD") for top in tops) for path in each.record
    }
    for each in going.values():
        if not kept.isdisjoint(each.record):
            text = io.StringIO()
            csv.writer(text).writerows(
                (path, *rest) for path, rest in each.record.items() if path not in kept
            )
            write_all({each.info / "RECORD": text.getvalue().encode("utf-8", "surrogateescape")})


def _confirm(pinned: Iterable[Pinned], installed: Mapping[str, Installed]) -> None:
    for package in (each.package for each in pinned):
        found = installed.get(package.name)
        if package.link is None and (found is None or found.version.public != package.version.public):
            place = f"{found.version} in {found.info.parent} comes first" if found else "it is not there"
            raise InstallError(f"{package} was installed, but {place} when Python looks for it.")

"""Make and drop the spare copies that `archpin.libraries` describes."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archpin import libraries
from archpin.environment import ownership
from archpin.target.installed import Installed, copies_in, installed_in
from archpin.target.interpreter import Interpreter
from archpin.wheels.metadata import parse_metadata


def runs_from(interpreter: Interpreter) -> bool:
    """Whether this archpin is running in that environment."""
    return os.path.realpath(interpreter.prefix) == os.path.realpath(sys.prefix)


def follow(interpreter: Interpreter) -> None:
    """Use the spares that another archpin made while this one waited."""
    if runs_from(interpreter):
        libraries.prefer_spares()


def keep(
    interpreter: Interpreter, names: Collection[str], outgoing: Collection[str], stage: Callable[[], Path]
) -> None:
    """Copy each of archpin's libraries that is among the changing `names`, or that loses a file."""
    if not runs_from(interpreter):
        return
    spare = {each.name: each for each in copies_in(interpreter, [libraries.folder()])}
    for library in _needed_by_archpin(installed_in(interpreter) | spare, interpreter):
        files = ownership.listed_files(library, interpreter.site)
        if library.name not in spare and (library.name in names or any(path in outgoing for path in files)):
            _copy(library, stage())
    libraries.prefer_spares()


def _needed_by_archpin(installed: Mapping[str, Installed], interpreter: Interpreter) -> list[Installed]:
    found: dict[str, Installed] = {}
    pending = [installed["archpin"]] if "archpin" in installed else []
    while pending:
        for line in parse_metadata(pending.pop().metadata_bytes).requires:
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                continue
            name = canonicalize_name(requirement.name)
            if name in installed and name not in found and interpreter.python.applies(requirement.marker):
                found[name] = installed[name]
                pending.append(found[name])
    return list(found.values())


def _copy(library: Installed, stage: Path) -> None:
    for path in library.record:
        source = library.info.parent / path
        copy = stage / "bin" / source.name if path.startswith("..") else stage / path
        if source.is_file() and not os.path.isabs(path):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy)
    (libraries.folder() / "bin").mkdir(parents=True, exist_ok=True)
    # The metadata goes last: it marks the copy as whole.
    for entry in sorted(
        [*stage.glob("bin/*"), *stage.iterdir()], key=lambda each: each.name == library.info.name
    ):
        if not (destination := libraries.folder() / entry.relative_to(stage)).exists():
            entry.rename(destination)


def drop_if_unneeded(interpreter: Interpreter) -> None:
    """The spares go once the environment has each library whole, in the same version or a newer one."""
    if not (runs_from(interpreter) and libraries.folder().is_dir()):
        return
    installed = installed_in(interpreter)
    if all(
        (own := installed.get(spare.name)) and own.version >= spare.version and not own.altered()
        for spare in copies_in(interpreter, [libraries.folder()])
    ):
        trash = libraries.folder().with_name(f"stage-{os.urandom(4).hex()}")
        shutil.rmtree(libraries.folder().rename(trash), ignore_errors=True)

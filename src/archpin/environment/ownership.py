"""Which files belong to which package. Paths are relative to site-packages, with forward slashes."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from archpin.environment.moves import is_file
from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter


def relative(path: str | Path, site: Path) -> str:
    return os.path.relpath(path, site).replace(os.sep, "/")


def files_below(folder: Path) -> Iterator[str]:
    """Relative to `folder`. A link to a folder counts as a file."""
    pending = [""]
    while pending:
        inside = pending.pop()
        with os.scandir(f"{folder}/{inside}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{inside}{entry.name}/")
                else:
                    yield inside + entry.name


def listed_files(package: Installed, site: Path) -> list[str]:
    """What its installer recorded, whether or not that is still there."""
    base, info = relative(package.info.parent, site), package.info.name
    of_egg = os.fsdecode(package.read("installed-files.txt")).splitlines()
    paths = (*package.record, *(f"{info}/{path}" for path in of_egg))
    return [
        relative(path, site) if os.path.isabs(path) else posixpath.normpath(f"{base}/{path}")
        for path in paths
    ]


def files_of(package: Installed, interpreter: Interpreter) -> list[str]:
    """All that goes when it is removed: its recorded files, its metadata, and their bytecode."""
    site = interpreter.site
    info = relative(package.info, site)
    metadata = [f"{info}/{path}" for path in files_below(package.info)] if package.info.is_dir() else [info]
    # As in pip, a RECORD cannot claim a file outside the environment.
    listed = [
        path
        for path in listed_files(package, site)
        if not path.startswith("..") or Path(os.path.abspath(site / path)).is_relative_to(interpreter.prefix)
    ]
    present = [path for path in listed if is_file(f"{site}/{path}")]
    return list(dict.fromkeys([*metadata, *present, *_bytecode_of(listed, site)]))


def _bytecode_of(paths: Iterable[str], site: Path) -> Iterator[str]:
    modules = defaultdict(set)
    for path in paths:
        if path.endswith(".py"):
            folder, slash, name = path.rpartition("/")
            modules[f"{folder}{slash}__pycache__"].add(name[:-3])
    for cache, names in modules.items():
        with contextlib.suppress(OSError):
            for entry in os.listdir(f"{site}/{cache}"):
                if entry.partition(".")[0] in names:
                    yield f"{cache}/{entry}"


def owners(paths: Collection[str], packages: Iterable[Installed], site: Path) -> dict[str, Installed]:
    """For those of `paths` that one of `packages` lists, that package."""
    tops = {os.fsencode(path.partition("/")[0]) for path in paths}
    found = {}
    for package in packages if paths else ():
        # Parsing every RECORD of a large environment would take a second.
        starts = {line.partition(b"/")[0].partition(b",")[0] for line in package.read("RECORD").split(b"\n")}
        if not starts.isdisjoint(tops) or package.info.suffix == ".egg-info":
            found.update({path: package for path in listed_files(package, site) if path in paths})
    return found


def staged_files(stage: Path, site: Path) -> tuple[list[Path], dict[str, str]]:
    """The site-packages folders in a prefix that an installer has filled, and where each file is to go."""
    patterns = ("lib*/*/*-packages", "local/lib*/*/*-packages", "Lib/site-packages")
    real = stage.resolve()
    found = (folder.resolve().relative_to(real) for pattern in patterns for folder in stage.glob(pattern))
    folders = sorted({folder for folder in found if any((stage / folder).iterdir())})
    starts, root, files = [f"{folder.as_posix()}/" for folder in folders], relative(stage, site), {}
    for path in files_below(stage) if folders else ():
        if start := next(filter(path.startswith, starts), None):
            files[path.removeprefix(start)] = f"{root}/{path}"
        elif path not in (".lock", "lib64"):  # uv's own.
            files[posixpath.relpath(path, starts[0])] = f"{root}/{path}"
    return [stage / folder for folder in folders], files

"""Let a package's libraries find the vendor's, which other wheels hold, with no variable set.

Where a library already searches a folder of its own package, links go there. Where it searches none,
patchelf adds the other wheels' folders to its search path. Both are entered in the package's RECORD, so they
go when it is uninstalled.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from archpin import libraries, limits
from archpin.environment import records
from archpin.errors import InstallError
from archpin.model.linkage import plain_name
from archpin.plugins.packages import Binary
from archpin.target.installed import Installed
from archpin.wheels.elf import Elf, Loading
from archpin.wheels.installed import InstalledContents
from archpin.wheels.linkage import shared_libraries

#: A package that puts the names together as it runs does so in one of its largest libraries.
_LIKELY_OPENERS = 2
_LARGEST_PATCHED = 900 * limits.MIB


class Gap(NamedTuple):
    """A library that would not find some of the vendor's."""

    #: Its path below site-packages.
    library: str
    missing: tuple[str, ...]
    #: A folder of its own package that it searches, if there is one.
    folder: str | None
    #: Whether it names them. Otherwise it is only likely to open them.
    is_certain: bool
    #: Those of `missing` that a Python module names and does not link to. ctypes may open them for it.
    opened: tuple[str, ...] = ()


def library_files(providers: Iterable[tuple[Installed, Path]]) -> dict[str, Path]:
    """By file name, the libraries of some packages, each given with the folder that it is installed in."""
    return {
        name: base / path
        for provider, base in providers
        for path in provider.record
        if (name := path.rpartition("/")[2]).startswith("lib") and ".so" in name and "/lib/" in path
    }


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def gaps(package: Installed, binary: Binary, files: Mapping[str, Path], site: Path) -> Iterator[Gap]:
    """`files` are the libraries that it may need, and `site` is where it is, or will be, installed."""
    members = shared_libraries(InstalledContents(package))
    loading = {each.name: Elf.at(package.info.parent / each.name).loading for each in members}
    opens = {each.name: set(each.opens) for each in binary.linkage.libraries}
    for sample in binary.facts.survey.samples:
        opens.setdefault(plain_name(sample.library), set()).update(sample.names)
    named = {
        path: {
            name
            for name in files
            for each in (*own.needed, *opens.get(plain_name(path), ()))
            if _stem(each) == _stem(name)
        }
        for path, own in loading.items()
    }
    is_certain = any(named.values())
    if not is_certain:
        named = {path: set(files) for path in list(loading)[:_LIKELY_OPENERS]}
    own_folders = {site / path.rpartition("/")[0] for path in loading}
    for path, wanted in named.items():
        folders = list(_searched(path, loading, site))
        missing = tuple(
            name
            for name in sorted(wanted)
            if not any(
                files[name].parent == folder or _is_recorded(folder / name, package, site)
                for folder in folders
            )
        )
        if missing:
            folder = next((os.path.relpath(each, site) for each in folders if each in own_folders), None)
            is_module = plain_name(path) != path
            opened = tuple(name for name in missing if is_module and name in opens.get(plain_name(path), ()))
            yield Gap(path, missing, folder, is_certain, opened)


def _is_recorded(path: Path, package: Installed, site: Path) -> bool:
    relative = os.path.relpath(path, site)
    return relative in package.record and os.path.lexists(package.info.parent / relative)


def _searched(path: str, loading: Mapping[str, Loading], site: Path) -> Iterator[Path]:
    """Its own search path, and unless that is a RUNPATH, the RPATH of those that load it."""
    own, name = loading[path], path.rpartition("/")[2]
    for each in own.folders:
        if each.startswith(("$ORIGIN", "${ORIGIN}")):
            yield Path(os.path.normpath(f"{(site / path).parent}/{each.partition('/')[2]}"))
        elif os.path.isabs(each):
            yield Path(each)
    others = {other: each for other, each in loading.items() if other != path}
    for other, user in others.items() if own.is_rpath or not own.folders else ():
        if name in user.needed and (user.is_rpath or not user.folders):
            yield from _searched(other, others, site)


def close(package: Installed, found: Iterable[Gap], files: Mapping[str, Path], site: Path) -> None:
    """Change a staged package so that it has none of these gaps once it is in `site`."""
    root, changed = package.info.parent, []
    for gap in found:
        if gap.folder is not None:
            # Reached through a link, a library looks for its own needs beside the link. So all go there.
            for name, target in files.items():
                if not os.path.lexists(link := root / gap.folder / name):
                    link.symlink_to(_path_to(target, site / gap.folder, site))
                    changed.append(os.path.relpath(link, root))
        elif (path := root / gap.library).stat().st_size <= _LARGEST_PATCHED:
            origin = (site / gap.library).parent
            folders = dict.fromkeys(_path_to(files[name].parent, origin, site) for name in gap.missing)
            _patch(path, [os.path.join("$ORIGIN", each) for each in folders], gap.opened)
            changed.append(gap.library)
    if changed:
        records.record(package, changed)


def _path_to(target: Path, folder: Path, site: Path) -> str:
    """Relative within the environment, so that it can be moved or copied into an image."""
    return os.path.relpath(target, folder) if target.is_relative_to(site) else str(target)


def _patch(path: Path, folders: list[str], needed: Iterable[str]) -> None:
    loading, patched = Elf.at(path).loading, path.with_name(f"{path.name}.patched")
    options = ["--set-rpath", ":".join([*folders, *loading.folders]), *["--force-rpath"] * loading.is_rpath]
    options += (word for name in needed for word in ("--add-needed", name))
    # Into a new file: the staged one may be a link into uv's cache.
    command = [libraries.program("patchelf"), *options, "--output", str(patched), str(path)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InstallError(f"patchelf could not change {path.name}: {done.stderr.strip()}")
    shutil.copymode(path, patched)
    patched.replace(path)

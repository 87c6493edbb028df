"""Move files out of an environment and into it, so that the moves can be reversed from any point.

Each outgoing file first gets a hard link in archpin's own folder, so the old state is whole there throughout.
Nothing else writes to that folder, so an incoming file that is missing from it has been moved in.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from archpin.files import replacing


class Moves(NamedTuple):
    """Each maps a path in the environment to one in archpin's folder. All are relative to site-packages."""

    outgoing: dict[str, str]
    incoming: dict[str, str]


def save(moves: Moves, site: Path) -> None:
    """Keep the outgoing files. The environment is not changed."""
    for path, saved in moves.outgoing.items():
        _link(f"{site}/{path}", f"{site}/{saved}")


def carry_out(moves: Moves, site: Path) -> None:
    # Metadata leaves first and arrives last, so that no tool takes half a package for a whole one.
    for path in sorted(moves.outgoing, key=lambda path: "-info/" not in path):
        try:
            os.unlink(f"{site}/{path}")
        except FileNotFoundError:  # Through a link to a folder, one file can be listed twice.
            pass
        except PermissionError:  # Windows can rename a loaded library, and cannot delete it.
            os.rename(f"{site}/{path}", f"{site}/{moves.outgoing[path]}.loaded")
    _remove_empty_folders(moves.outgoing, site)
    whole: dict[str, bool] = {}
    for path in sorted(moves.incoming, key=lambda path: "-info/" in path):
        source, top = moves.incoming[path], path.partition("/")[0]
        # A folder that is new to the environment takes one rename, and not one for each of its files.
        if top != ".." and source.endswith(f"/{path}"):
            folder = source.removesuffix(path) + top
            if folder not in whole:
                whole[folder] = not os.path.lexists(f"{site}/{top}")
                if whole[folder]:
                    os.rename(f"{site}/{folder}", f"{site}/{top}")
            if whole[folder]:
                continue
        _move(f"{site}/{source}", f"{site}/{path}")


def reverse(moves: Moves, site: Path) -> None:
    """Undo as much of `moves` as has happened. If this is cut short too, it can be run again."""
    for path, source in moves.incoming.items():
        if not is_file(f"{site}/{path}"):
            continue
        if not os.path.lexists(f"{site}/{source}"):
            _move(f"{site}/{path}", f"{site}/{source}")
        elif path not in moves.outgoing:  # It was not there before.
            os.unlink(f"{site}/{path}")
    _remove_empty_folders(moves.incoming, site)
    for path, saved in moves.outgoing.items():
        if (present := _stamp(f"{site}/{path}")) != _stamp(f"{site}/{saved}"):
            if present:
                os.unlink(f"{site}/{path}")
            _link(f"{site}/{saved}", f"{site}/{path}")


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except (OSError, NotImplementedError):
        if not os.path.isdir(folder := os.path.normpath(os.path.dirname(destination))):
            os.makedirs(folder)
            _link(source, destination)
        else:  # Another file system, or one with no hard links.
            shutil.copy2(source, destination, follow_symlinks=False)


def is_file(path: str) -> bool:
    return os.path.isfile(path) or os.path.islink(path)


def _move(source: str, destination: str) -> None:
    try:
        os.replace(source, destination)
    except FileNotFoundError:
        if not os.path.lexists(source):
            raise
        os.makedirs(os.path.normpath(os.path.dirname(destination)))
        _move(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with replacing(Path(destination)) as temporary:  # Scripts may be on another file system.
            shutil.copy2(source, temporary, follow_symlinks=False)
        os.unlink(source)


def _remove_empty_folders(paths: Iterable[str], site: Path) -> None:
    """Python would import an empty folder as a namespace package."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    for folder in sorted(folders, key=len, reverse=True):
        if "/" in folder.lstrip("./") or not folder.startswith(".."):  # bin/ and include/ stay.
            with contextlib.suppress(OSError):
                os.rmdir(f"{site}/{folder}")

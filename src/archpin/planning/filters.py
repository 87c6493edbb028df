"""Which of a project's files the user's options and Python let in. No I/O."""

from __future__ import annotations

from enum import Enum

from archpin.index.pages import File
from archpin.planning.model import Request


class Exclusion(Enum):
    """Why a file is no candidate, whatever the GPU. Each value is said of one release."""

    PYTHON = "it is for another Python"
    HASH = "it has none of the given hashes"
    YANKED = "it has been yanked"
    FORMAT = "--only-binary or --no-binary rules it out"
    PRERELEASE = "--only-final rules it out"


def exclusion(name: str, file: File, request: Request, *, pinned: bool) -> Exclusion | None:
    """Only a requirement that is `pinned` takes a yanked file (PEP 592)."""
    if not request.python.accepts(file.requires_python):
        return Exclusion.PYTHON
    if name in request.hashes and file.sha256 and file.sha256 not in request.hashes[name]:
        return Exclusion.HASH
    if file.yanked and not pinned:
        return Exclusion.YANKED
    if not request.files.allows_format(name, file):
        return Exclusion.FORMAT
    if file.version.is_prerelease and request.files.forbids_prereleases(name):
        return Exclusion.PRERELEASE
    return None

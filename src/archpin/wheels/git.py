"""Check out a requirement that is in a git repository."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from archpin.errors import InstallError
from archpin.subprocesses import Subprocesses

_EVERYTHING = ("+HEAD:refs/heads/HEAD-of-origin", "+refs/heads/*:refs/heads/*")


def checkout(url: str, subprocesses: Subprocesses) -> tuple[Path, str]:
    """Fetch the revision after the last @ of a git URL, with no history. Gives its folder and commit."""
    origin, slash, path = re.split(r"(?<![:/])(/)|(?<=://)(?=/)", url, maxsplit=1)
    path, _, revision = path.partition("@")
    folder = subprocesses.scratch_file("checkout", "").with_name("tree")
    git = partial(subprocesses.git, folder)
    subprocesses.git(folder.parent, "init", "--quiet", str(folder))
    git("remote", "add", "origin", "--", f"{origin}{slash or ''}{path}")
    try:
        git("fetch", "--quiet", "--depth=1", "origin", "--", revision or "HEAD")
        revision = "FETCH_HEAD"
    except InstallError:  # A short commit, or a server that gives only whole histories.
        git("fetch", "--quiet", "--tags", "origin", *_EVERYTHING, "--update-head-ok")
    git("checkout", "--quiet", "--force", "--detach", revision.lstrip("-") or "HEAD-of-origin")
    return folder, (folder / ".git/HEAD").read_text().strip()


def add_submodules(folder: Path, subprocesses: Subprocesses) -> None:
    subprocesses.git(folder, "submodule", "update", "--quiet", "--init", "--recursive")

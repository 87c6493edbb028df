"""The changes that `restore` can undo. Each is a numbered folder in `site-packages/.archpin`:

7/change.json   which packages changed
7/files.json    the path and owner of each file that left the environment
7/old/0, 1...   those files, numbered by their place in that list
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from archpin.errors import UsageError
from archpin.files import write_all

#: Format 1 is the single journal that journal_v1.py reads.
FORMAT = 2
DISCARD_HINT = "To forget the earlier changes: archpin restore --discard"


class Source(NamedTuple):
    """A public wheel that has some of the saved files, so that they need not be kept."""

    name: str
    version: str
    filename: str
    url: str
    sha256: str
    #: For each of those files: its number, its hash as in a RECORD, its mode, and its time in nanoseconds.
    files: list[tuple[int, str, int, int]]


@dataclass
class Summary:
    #: The version of each package that the change touched. "" stands for not installed.
    before: dict[str, str]
    after: dict[str, str]
    #: The fingerprint of every package just after the change, to tell what others have installed since.
    present: dict[str, int]
    #: The bytes that the saved files take.
    size: int
    #: Whether it replaced, removed, overwrote or hid any package.
    displaced: bool
    #: None until the indexes have been asked which files they can give back.
    sources: list[Source] | None = None


class Change:
    """One change to an environment, with what it takes to undo it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def summary(self) -> Summary:
        try:
            data = json.loads((self.folder / "change.json").read_bytes())
            if data.pop("format") > FORMAT:
                raise UsageError(
                    f"{self.folder} was written by a newer archpin.", ["Upgrade archpin to read it."]
                )
            sources = data.pop("sources")
            return Summary(**data, sources=sources and [Source(*each) for each in sources])
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise self.damaged() from None

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """Each saved file's path, and the package that it belonged to, or "" if none."""
        try:
            return [(path, owner) for path, owner in json.loads((self.folder / "files.json").read_bytes())]
        except (OSError, ValueError, TypeError):
            raise self.damaged() from None

    @property
    def size(self) -> int:
        """A damaged record stops only its own undoing."""
        try:
            return self.summary.size
        except UsageError:
            return 0

    def saved(self, number: int) -> str:
        return os.path.join(self.folder, "old", str(number))

    def save(self) -> None:
        write_all(
            {self.folder / "change.json": json.dumps({"format": FORMAT, **asdict(self.summary)}).encode()}
        )

    def save_files(self) -> None:
        write_all({self.folder / "files.json": json.dumps(self.files).encode()})

    def damaged(self) -> UsageError:
        return UsageError(f"The record of a change in {self.folder} is damaged.", [DISCARD_HINT])


def changes_in(folder: Path) -> list[Change]:
    """Oldest first."""
    names = os.listdir(folder) if folder.is_dir() else []
    return [Change(folder / name) for name in sorted(filter(str.isdecimal, names), key=int)]

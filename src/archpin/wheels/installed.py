"""Read an installed package as if it were still a wheel."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from archpin import limits, registry
from archpin.index.cache import Cache
from archpin.model.facts import Survey
from archpin.target.installed import Installed
from archpin.tasks import Once
from archpin.wheels import elf, observations
from archpin.wheels.archive import LIBRARY, Contents, Member
from archpin.wheels.metadata import Metadata, parse_metadata
from archpin.wheels.observations import Observation

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Vendor

T = TypeVar("T")

#: Budgets count compressed bytes, and libraries compress to about a third.
_PACKING = 3
#: A library or a section of names up to this size is simply read.
_SMALL = 16 * limits.MIB


class InstalledContents:
    def __init__(self, installed: Installed, code_section: bytes = b"") -> None:
        self._code_section = code_section
        self._root = installed.info.parent
        self._record = b"\n" + (installed.read("RECORD") or _unrecorded(installed))

    def find(self, ending: re.Pattern[bytes]) -> list[Member]:
        members = []
        for match in re.finditer(ending.pattern + rb"(?=,)", self._record):
            name = os.fsdecode(self._record[self._record.rfind(b"\n", 0, match.start()) + 1 : match.end()])
            with contextlib.suppress(OSError, ValueError):
                # A link leads to another of its libraries, or to another package's.
                if not stat.S_ISLNK((status := os.lstat(self._root / name)).st_mode):
                    members.append(Member(name, status.st_size // _PACKING + 1, plain_size=status.st_size))
        return members

    def stream(self, member: Member, budget: int) -> Iterator[tuple[int, bytes]]:
        whole = any(each.declares_build_in(member.name) for each in registry.frameworks())
        for done, chunk in file_chunks(self._root / member.name, b"" if whole else self._code_section):
            yield done // _PACKING, chunk
            if done // _PACKING >= budget < member.size:
                return

    def reader(self, member: Member, budget: int = 0) -> elf.Read:
        return elf.file_reader(self._root / member.name)

    def fingerprint(self) -> str:
        """Changes when any of its libraries does."""
        found = ((member.name, os.stat(self._root / member.name)) for member in self.find(LIBRARY))
        return " ".join(
            f"{self._root / name}:{status.st_size}:{status.st_mtime_ns}" for name, status in found
        )


def _unrecorded(installed: Installed) -> bytes:
    """A RECORD for a package that conda or the system installed without one."""
    root = installed.info.parent
    names = installed.read("top_level.txt").decode(errors="replace").split() or [installed.name]
    paths = (path for name in names if name.isidentifier() for path in (root / name).rglob("*"))
    return b"".join(os.fsencode(path.relative_to(root).as_posix()) + b",,\n" for path in paths)


def file_chunks(path: Path, code: bytes) -> Iterator[tuple[int, bytes]]:
    """A library's bytes, with the count so far. On disk it can skip to the section `code`."""
    done = 0
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        spans = {code: (0, size)}
        sections = elf.Elf.at(path).sections if size > _SMALL and code else None
        # Some libraries have only a stub in that section, and their kernels among their data.
        if sections and not 0 < sections.get(code, (0, 0))[1] < size // 1000:
            names = (name for name in (b".dynstr", b".rodata") if sections.get(name, (0, size))[1] <= _SMALL)
            spans = {name: sections[name] for name in (*names, code) if name in sections}
        for name, (start, length) in spans.items():
            stream.seek(start)
            while chunk := stream.read(min(limits.MIB, start + length - stream.tell())):
                done += len(chunk) if name == code else 0
                yield done, chunk


def survey_library(path: Path, vendor: Vendor, *, whole: bool) -> Survey:
    """One library on disk: a sample of it, or the `whole`."""
    chunks = file_chunks(path, b"" if whole else vendor.code_section)
    return Survey(tuple(vendor.sample(path.name, chunks, whole=whole)))


class InstalledReader:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.metadata: Once[Installed, Metadata] = Once(
            lambda installed: parse_metadata(installed.metadata_bytes)
        )

    def survey(self, installed: Installed, vendor: Vendor) -> Survey:
        def read(contents: Contents) -> Survey:
            return vendor.survey(contents, hinted=self.metadata(installed).gpu_hint)

        return self.observe(installed, observations.survey(vendor, read), vendor.code_section)

    def observe(self, installed: Installed, observation: Observation[T], code_section: bytes = b"") -> T:
        contents = InstalledContents(installed, code_section)
        if not (key := contents.fingerprint()):
            return observation.nothing
        kind, key = f"installed-{observation.kind}", f"{installed.info} {key}"
        if (saved := self._cache.get_json(kind, key)) is not None:
            return observation.from_json(saved)
        found = observation.read(contents)
        self._cache.put_json(kind, key, found)
        return found

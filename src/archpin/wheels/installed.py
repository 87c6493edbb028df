"""Read an installed package as if it were still a wheel."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from archpin import limits
from archpin.index.cache import Cache
from archpin.target.installed import Installed
from archpin.tasks import Once
from archpin.wheels import elf, survey
from archpin.wheels.archive import Member
from archpin.wheels.metadata import Metadata, parse_metadata
from archpin.wheels.survey import LIBRARY, Survey

#: Budgets count compressed bytes, and libraries compress to about a third.
_PACKING = 3
#: A library or a section of names up to this size is simply read.
_SMALL = 16 * limits.MIB
_CODE = b".nv_fatbin"


class InstalledContents:
    def __init__(self, installed: Installed) -> None:
        self._root = installed.info.parent
        self._record = b"\n" + (installed.read("RECORD") or _unrecorded(installed))

    def find(self, ending: re.Pattern[bytes]) -> list[Member]:
        members = []
        for match in re.finditer(ending.pattern + rb"(?=,)", self._record):
            name = os.fsdecode(self._record[self._record.rfind(b"\n", 0, match.start()) + 1 : match.end()])
            with contextlib.suppress(OSError, ValueError):
                members.append(Member(name, os.stat(self._root / name).st_size // _PACKING + 1))
        return members

    def stream(self, member: Member, budget: int) -> Iterator[tuple[int, bytes]]:
        for done, chunk in file_chunks(self._root / member.name, whole="torch_python" in member.name):
            yield done // _PACKING, chunk
            if done // _PACKING >= budget < member.size:
                return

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


def file_chunks(path: Path, *, whole: bool) -> Iterator[tuple[int, bytes]]:
    """A library's bytes, with the count so far. On disk it can skip to the section that holds device code."""
    done = 0
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        spans = {_CODE: (0, size)}
        sections = elf.sections(stream) if size > _SMALL and not whole else None
        # cuFFT has only a stub in that section, and its kernels among its data.
        if sections is not None and not 0 < sections.get(_CODE, (0, 0))[1] < size // 1000:
            names = (name for name in (b".dynstr", b".rodata") if sections.get(name, (0, size))[1] <= _SMALL)
            spans = {name: sections[name] for name in (*names, _CODE) if name in sections}
        for name, (start, length) in spans.items():
            stream.seek(start)
            while chunk := stream.read(min(limits.MIB, start + length - stream.tell())):
                done += len(chunk) if name == _CODE else 0
                yield done, chunk


def survey_library(path: Path, *, whole: bool) -> Survey:
    """One library on disk: a sample of it, or the `whole`."""
    return Survey((survey.sample(path.name, file_chunks(path, whole=whole), whole=whole)[0],))


class InstalledReader:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.metadata: Once[Installed, Metadata] = Once(
            lambda installed: parse_metadata(installed.metadata_bytes)
        )
        self.survey: Once[Installed, Survey] = Once(self._survey)

    def _survey(self, installed: Installed) -> Survey:
        contents = InstalledContents(installed)
        if not (key := contents.fingerprint()):
            return Survey()
        kind, key = f"installed-{survey.FORMAT}", f"{installed.info} {key}"
        if saved := self._cache.get_json(kind, key):
            return Survey.from_json(saved)
        found = survey.survey(contents, hinted=self.metadata(installed).gpu_hint)
        self._cache.put_json(kind, key, found)
        return found

"""The little of ELF that archpin needs: sections, dynamic symbols, and how a library finds others."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from archpin import limits

#: Gives the bytes at an offset, or none if they cannot be had.
Read = Callable[[int, int], bytes]

_SECTION = struct.Struct("<II16xQQI")
_SYMBOL = struct.Struct("<IBxH16x")
_DYNAMIC, _DYNSYM = 6, 11
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_GNU_STACK, _WEAK = 0x6474E551, 2


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


class Loading(NamedTuple):
    """What a library tells the dynamic loader."""

    needed: list[str]
    folders: list[str]
    #: Whether `folders` is an RPATH. Unlike a RUNPATH, that comes before LD_LIBRARY_PATH, and also serves
    #: the libraries that this one loads.
    is_rpath: bool


class Elf:
    """A little-endian 64-bit ELF file. Anything else, or a damaged one, has no sections and no symbols."""

    def __init__(self, read: Read) -> None:
        self._read = read
        header = read(0, 64)
        self._header = header if len(header) == 64 and header.startswith(b"\x7fELF\x02\x01") else b""
        # Before Python 3.12, `cached_property` would make the threads that read other files wait.
        self._known_sections: list[_Section] | None = None
        self._known_names: bytes | None = None

    @classmethod
    def at(cls, path: Path) -> Elf:
        return cls(file_reader(path))

    def _table(self, where: str, least: int) -> list[bytes]:
        start, size, count = struct.unpack_from(where, self._header) if self._header else (0, 0, 0)
        data = self._read(start, size * count) if size >= least and size * count <= limits.MIB else b""
        return [data[at : at + size] for at in range(0, len(data), size)] if data else []

    @property
    def _sections(self) -> list[_Section]:
        if self._known_sections is None:
            rows = self._table("<40xQ10xHH", _SECTION.size)
            self._known_sections = [_Section(*_SECTION.unpack_from(row)) for row in rows]
        return self._known_sections

    def _contents(self, position: int | None) -> bytes:
        if position is None or position >= len(self._sections):
            return b""
        section = self._sections[position]
        return self._read(section.offset, section.size) if section.size <= limits.TABLE_BYTES else b""

    def _position(self, kind: int) -> int | None:
        return next((at for at, each in enumerate(self._sections) if each.kind == kind), None)

    @property
    def sections(self) -> dict[bytes, tuple[int, int]]:
        """Each section's offset and size, by name."""
        names = self._contents(int.from_bytes(self._header[62:], "little"))
        return {_string(names, each.name): (each.offset, each.size) for each in self._sections if names}

    @property
    def has_executable_stack(self) -> bool:
        segments = (struct.unpack_from("<II", row) for row in self._table("<32xQ14xHH", 8))
        return any(kind == _GNU_STACK and flags & 1 for kind, flags in segments)

    @property
    def names(self) -> bytes:
        """The strings that the dynamic loader uses: the names of symbols and of needed libraries."""
        if self._known_names is None:
            at = self._position(_DYNSYM)
            self._known_names = b"" if at is None else self._contents(self._sections[at].link)
        return self._known_names

    def symbols(self, pattern: re.Pattern[bytes], *, defined: bool) -> Iterator[bytes]:
        """Those that start with `pattern`: the ones it defines, or else the ones it cannot do without."""
        names = self.names
        table = self._contents(self._position(_DYNSYM)) if names else b""
        for name, info, section in _SYMBOL.iter_unpack(table[: len(table) - len(table) % _SYMBOL.size]):
            if (section if defined else not section and info >> 4 != _WEAK) and pattern.match(names, name):
                yield _string(names, name)

    @property
    def loading(self) -> Loading:
        table = self._contents(position := self._position(_DYNAMIC))
        entries = list(struct.iter_unpack("<qQ", table[: len(table) // 16 * 16]))

        def string(at: int) -> str:
            """Not from `names`, which can be far larger than the few that are wanted."""
            names = self._sections[self._sections[position or 0].link % len(self._sections)]
            text = self._read(names.offset + at, max(0, min(limits.MIB, names.size - at)))
            return _string(text, 0).decode(errors="replace")

        def strings(wanted: int) -> list[str]:
            return [string(at) for tag, at in entries if tag == wanted]

        runpath, rpath = strings(_RUNPATH), strings(_RPATH)
        folders = list(filter(None, ":".join(runpath or rpath).split(":")))
        return Loading(strings(_NEEDED), folders, bool(rpath and not runpath))


def _string(table: bytes, at: int) -> bytes:
    return table[at : table.find(b"\0", at)] if at < len(table) else b""


def file_reader(path: Path) -> Read:
    def read(start: int, length: int) -> bytes:
        if start + length > path.stat().st_size:
            return b""
        with path.open("rb") as stream:
            stream.seek(start)
            return stream.read(length)

    return read


def needed_by_rpath(library: Path) -> set[str] | None:
    """What it links to, if it has an RPATH."""
    loading = Elf.at(library).loading
    return set(loading.needed) if loading.is_rpath else None

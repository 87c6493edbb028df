"""The little of ELF that archpin needs: where sections are, and how a library finds others."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import BinaryIO

from archpin import limits

_SECTION = struct.Struct("<I20xQQ")
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29


def sections(stream: BinaryIO) -> dict[bytes, tuple[int, int]] | None:
    """Each section's offset and size, for a little-endian 64-bit ELF file."""
    header = stream.read(64)
    if not header.startswith(b"\x7fELF\x02\x01"):
        return None
    try:
        start, size, count, names_at = struct.unpack_from("<Q10xHHH", header, 40)
        stream.seek(start)
        table = stream.read(min(size * count, limits.MIB))
        rows = [_SECTION.unpack_from(table, position * size) for position in range(count)]
        stream.seek(rows[names_at][1])
    except (struct.error, IndexError, OSError, ValueError):
        return None
    names = stream.read(min(rows[names_at][2], limits.MIB))
    return {
        names[name:].partition(b"\0")[0]: (offset, length)
        for name, offset, length in rows
        if offset < 1 << 40
    }


def needed_by_rpath(library: Path) -> set[str] | None:
    """What it links to, if it has an RPATH. Unlike RUNPATH, that comes before LD_LIBRARY_PATH."""
    with library.open("rb") as stream:
        found = sections(stream) or {}

        def read(name: bytes) -> bytes:
            start, length = found.get(name, (0, 0))
            stream.seek(start)
            return stream.read(min(length, 64 * limits.MIB))

        table, names = read(b".dynamic"), read(b".dynstr")
    entries = list(struct.iter_unpack("<qQ", table[: len(table) // 16 * 16]))
    tags = {tag for tag, _ in entries}
    if _RPATH not in tags or _RUNPATH in tags:
        return None
    return {
        names[at : at + 256].partition(b"\0")[0].decode(errors="replace")
        for tag, at in entries
        if tag == _NEEDED
    }

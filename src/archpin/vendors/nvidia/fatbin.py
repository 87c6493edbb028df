"""Find the fatbins in a stream of bytes and list their targets. No payload is decompressed.

A fatbin is a 16-byte header (magic, version, header size, u64 size) and then entries, little-endian:
u16 kind at 0, u32 header size at 4, u64 payload size at 8, u16 minor and major at 24 and 26 (the ISA,
for PTX), u32 architecture at 28, u64 flags at 40. The tests check this layout against cuobjdump.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from archpin.model.numbers import Number
from archpin.vendors.nvidia.code import Target

MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _CUBIN = 1, 2
_ZSTD, _ARCH_SUFFIX, _FAMILY_SUFFIX = 0x8000, 0x100000, 0x200000
_LARGEST_HEADER = 1 << 16
_LARGEST_STUB = 2048


class Fatbin(NamedTuple):
    targets: tuple[Target, ...]
    isa: Number | None
    zstd: bool


class _Cursor:
    """Moves forward through chunks, holding one at a time."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._data = b""
        self._at = 0

    def _refill(self) -> bool:
        chunk = next(self._chunks, None)
        if chunk is None:
            return False
        self._data, self._at = self._data[self._at :] + chunk, max(0, self._at - len(self._data))
        return True

    def find(self, needle: bytes) -> bool:
        while (found := self._data.find(needle, self._at)) < 0:
            self._at = max(self._at, len(self._data) - len(needle) + 1)
            if not self._refill():
                return False
        self._at = found + len(needle)
        return True

    def peek(self, size: int) -> bytes | None:
        while len(self._data) < self._at + size:
            if not self._refill():
                return None
        return self._data[self._at : self._at + size]

    def skip(self, size: int) -> None:
        self._at += size


def fatbins(chunks: Iterable[bytes], begun: set[Target] | None = None) -> Iterator[Fatbin]:
    """Every whole fatbin in the stream. The magic also occurs by chance, and in CUDA's own loader.

    If the stream ends inside a fatbin, the targets seen so far are added to `begun`.
    """
    cursor = _Cursor(chunks)
    while cursor.find(MAGIC):
        if found := _read(cursor, set() if begun is None else begun):
            yield found


def _read(cursor: _Cursor, begun: set[Target]) -> Fatbin | None:
    remaining = int.from_bytes(cursor.peek(8) or b"", "little")
    if not _ENTRY.size <= remaining < 1 << 32:
        return None
    cursor.skip(8)
    targets: set[Target] = set()
    isas, zstd = [], False
    whole = remaining
    while remaining >= _ENTRY.size:
        header = cursor.peek(_ENTRY.size)
        if header is None:
            begun |= targets
            return None
        kind, header_size, payload_size, minor, major, arch, flags = _ENTRY.unpack(header)
        if not _ENTRY.size <= header_size <= _LARGEST_HEADER or header_size + payload_size > remaining:
            return None
        if header_size + payload_size == whole and _is_stub(cursor, header_size, payload_size):
            return None
        if kind in (_PTX, _CUBIN) and 10 <= arch < 1000:
            suffix = "a" if flags & _ARCH_SUFFIX else "f" if flags & _FAMILY_SUFFIX else ""
            targets.add(Target(kind == _PTX, divmod(arch, 10), suffix))
            # cuBLAS uses it only for Blackwell, whose drivers all read it.
            zstd |= bool(flags & _ZSTD) and arch < 100
            if kind == _PTX:
                isas.append((major, minor))
        cursor.skip(header_size + payload_size)
        remaining -= header_size + payload_size
    return Fatbin(tuple(sorted(targets)), max(isas, default=None), zstd) if targets else None


def _is_stub(cursor: _Cursor, header_size: int, payload_size: int) -> bool:
    """Device linking leaves a cubin with no kernel in it, for nvcc's default GPU."""
    entry = (payload_size <= _LARGEST_STUB and cursor.peek(header_size + payload_size)) or b""
    return entry.startswith(b"\x7fELF", header_size) and b"\0.symtab\0" in entry and b".text." not in entry

"""Inflate the end of a deflate stream without its start (RFC 1951). No I/O.

A library's section headers are at its end, and so are its symbols' names once patchelf has moved them.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from zlib_ng import zlib_ng as zlib

from archpin import limits

_WINDOW = 32768
_TRIES = 4
#: An empty block with fixed codes, as a number and its length in bits.
_EMPTY_BLOCK, _EMPTY_BITS = 0b010, 10


class End(NamedTuple):
    """The same bytes, inflated after two different guesses at what came before. They agree where exact."""

    one: bytes
    other: bytes

    def exact(self, from_end: int, length: int) -> bytes | None:
        start = len(self.one) - from_end
        part = self.one[start : start + length]
        return part if start >= 0 and self.other.startswith(part, start) else None


def inflate_end(data: bytes) -> End | None:
    """From the first block in `data` that leads exactly to the stream's end."""
    likely = (bit for bit in _block_starts(data) if _inflate(data, bit, 0x90, 1024) is not None)
    for bit in itertools.islice(likely, _TRIES):
        if one := _inflate(data, bit, 0x90):
            return End(one, _inflate(data, bit, 0xFF) or b"")
    return None


def _block_starts(data: bytes) -> Iterator[int]:
    """The bit offsets that look like the header of a block with its own codes."""
    sums = _code_space()
    for start in range(0, len(data), 4096):
        found = []
        for shift, pattern in enumerate(_first_bits()):
            for match in pattern.finditer(data, start, start + 4098):
                at = match.start()
                bits = int.from_bytes(data[at : at + 11], "little") >> shift
                lengths = bits >> 17 & (1 << 3 * (4 + (bits >> 13 & 15))) - 1
                used = sums[lengths & 4095] + sums[lengths >> 12 & 4095] + sums[lengths >> 24 & 4095]
                if used + sums[lengths >> 36 & 4095] + sums[lengths >> 48] == 128:
                    found.append(8 * at + shift)
        yield from sorted(found)


@cache
def _first_bits() -> list[re.Pattern[bytes]]:
    """For each position in a byte, a pattern for the first byte of a header, followed by its next two.

    It has its own codes, and lists 12 or more code lengths, as any block with a
    complete code for distances must.
    """
    mask, value = 0b110 | 1 << 16, 0b100 | 1 << 16

    def byte_at(place: int, shift: int) -> bytes:
        own, wanted = ((each << shift >> 8 * place) & 255 for each in (mask, value))
        return b"[%s]" % re.escape(bytes(byte for byte in range(256) if byte & own == wanted))

    return [
        re.compile(b"%s(?=%s%s)" % tuple(byte_at(place, shift) for place in range(3))) for shift in range(8)
    ]


@cache
def _code_space() -> list[int]:
    """How much of 128 four code lengths take. A header's lengths take exactly all of it."""
    single = [0, *(128 >> length for length in range(1, 8))]
    return [a + b + c + d for a in single for b in single for c in single for d in single]


def _inflate(data: bytes, bit: int, fill: int, trial: int = 0) -> bytes | None:
    """Inflate from `bit`, as though all earlier output were `fill`. A `trial` stops after so many bytes."""
    at, shift = divmod(bit, 8)
    # Stored blocks start on a byte, so the data cannot be shifted. Tiny blocks fill the bits before it.
    lead, length = 0, 0
    if shift % 2:
        literal = int(f"{0x100 + fill:09b}"[::-1], 2)
        lead, length = _EMPTY_BLOCK | literal << 3, _EMPTY_BITS + 9
    while length % 8 != shift:
        lead, length = lead | _EMPTY_BLOCK << length, length + _EMPTY_BITS
    first = (lead | data[at] >> shift << length).to_bytes(length // 8 + 1, "little")
    inflater = zlib.decompressobj(-15, zdict=bytes([fill]) * _WINDOW)
    try:
        inflated = inflater.decompress(
            first + data[at + 1 : at + trial if trial else None], 2 * limits.TABLE_BYTES
        )
    except zlib.error:  # type: ignore[misc]  # Its stubs are wrong.
        return None
    return inflated if trial or (inflater.eof and not inflater.unused_data) else None

"""Find clang's offload bundles in a library's bytes, and read each one's table of targets. No I/O.

Layout: clang's "Clang Offload Bundler" page. In a compressed bundle the table is inside the stream, of which
only the start is decompressed.
"""

from __future__ import annotations

import contextlib
import re
import struct
import zlib
from collections.abc import Iterable, Iterator

import zstandard

from archpin.vendors.amd.targets import SPIRV

PLAIN, COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_ENTRY = struct.Struct("<16xQ")
#: By version, the fields after the magic: method, and the total size where there is one.
_HEADERS = {1: struct.Struct("<6xH12x"), 2: struct.Struct("<6xHI12x"), 3: struct.Struct("<6xHQ16x")}
_ID = re.compile(
    rb"host-.*|hip(?:v4)?-(?:amdgcn|spirv64)-amd-amdhsa-(?:unknown)?-?(gfx[\w:+-]+|amdgcnspirv|)"
)
_MOST_ENTRIES, _TABLE_BYTES = 256, 32 * 1024
#: A table is in the stream's first block, which is at most 128 KiB.
_START_BYTES = 160 * 1024


def bundles(chunks: Iterable[bytes]) -> Iterator[tuple[str, ...]]:
    """The targets of each bundle, as soon as its table has come."""
    data, skip = b"", 0
    for chunk in _then_empty(chunks):
        data, skip = data + chunk[skip:], max(0, skip - len(chunk))
        at = 0
        for start in sorted((*_places(PLAIN, data), *_places(COMPRESSED, data))):
            if start < at:
                continue
            targets, size = _read(data[start : start + _START_BYTES])
            if not targets and chunk and len(data) - start < _START_BYTES:
                data = data[start:]  # The rest of its table may be in the next chunk.
                break
            at = start + max(size, 1)
            if targets:
                yield targets
        else:
            data, skip = data[max(at, len(data) - len(PLAIN)) :], skip + max(0, at - len(data))


def _then_empty(chunks: Iterable[bytes]) -> Iterator[bytes]:
    yield from filter(None, chunks)
    yield b""


def _places(magic: bytes, data: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(magic, at + 1)) >= 0:
        yield at


def _read(start: bytes) -> tuple[tuple[str, ...], int]:
    """The targets of the bundle that starts so, and how much of it is known to hold no other."""
    if start.startswith(PLAIN):
        return _table(start), 0
    header = _HEADERS.get(int.from_bytes(start[4:6], "little"))
    if header and len(start) > header.size:
        method, *total = header.unpack_from(start)
        with contextlib.suppress(zlib.error, zstandard.ZstdError):
            if targets := _table(_decompressed(start[header.size : total[0] if total else None], method)):
                return targets, total[0] if total else 0
    return (), 0


def _decompressed(stream: bytes, method: int) -> bytes:
    if method == 0:
        return zlib.decompressobj().decompress(stream, _TABLE_BYTES)
    return zstandard.ZstdDecompressor(max_window_size=1 << 30).stream_reader(stream).read(_TABLE_BYTES)


def _table(bundle: bytes) -> tuple[str, ...]:
    """Empty unless all of it is well formed: the magic is also a mere string in ROCm's own libraries."""
    count, at, targets = int.from_bytes(bundle[24:32], "little"), 32, []
    if not bundle.startswith(PLAIN) or count > _MOST_ENTRIES:
        return ()
    for _ in range(count):
        if len(bundle) < at + _ENTRY.size:
            return ()
        start = at + _ENTRY.size
        at = start + _ENTRY.unpack_from(bundle, at)[0]
        if not (match := at <= len(bundle) and _ID.fullmatch(bundle, start, at)):
            return ()
        if match[1] is not None:
            targets.append(match[1].decode() or SPIRV)
    return tuple(targets)

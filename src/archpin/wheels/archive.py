"""Read chosen members of a zip file from byte ranges.

`zipfile` builds an object for every member, which for a graph of wheels costs more than the network: 39 ms
for a large wheel, against 1 ms here. This looks up only the names that match a pattern.
Layout: PKWARE's APPNOTE, sections 4.3 and 4.5.3.
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from zlib_ng import zlib_ng as zlib

from archpin import limits
from archpin.errors import FetchError
from archpin.index.client import Client, NoRangesError
from archpin.index.pages import File
from archpin.tasks import Once, ahead
from archpin.wheels.deflate import End, inflate_end
from archpin.wheels.elf import Read

_TAIL = 96 * 1024
_ENTRY = struct.Struct("<10xH4xIIIHH10xI")
_ENTRY_MAGIC = b"PK\x01\x02"
_LOCAL = struct.Struct("<4s22xHH")
_STORED, _DEFLATED = 0, 8
#: How many pieces are fetched while one is inflated.
_READ_AHEAD = 3
_LARGE = 16 * limits.MIB
_FIRST_READ, _LARGEST_READ, _READ_WHOLE = 256 * 1024, 2 * limits.MIB, limits.MIB


#: The ending of a shared library's name.
LIBRARY = re.compile(rb"\.(?:so(?:\.\d+)*|dll|pyd)")


class BadArchiveError(Exception):
    """The bytes are not the zip file that they should be."""


class Member(NamedTuple):
    name: str
    #: What it costs to read: the compressed size in a wheel, the file's size on disk.
    size: int
    offset: int = 0
    #: How it is compressed, by the zip format's number.
    method: int = 0
    crc: int = 0
    #: Its size once it is installed.
    plain_size: int = 0


class Contents(Protocol):
    """A wheel, or an installed copy of one."""

    def find(self, ending: re.Pattern[bytes]) -> list[Member]:
        """The members in whose names `ending` matches up to the end."""

    def stream(self, member: Member, budget: int) -> Iterator[tuple[int, bytes]]:
        """The member's bytes, each chunk with the cost so far. Stops at `budget`."""

    def reader(self, member: Member, budget: int = ...) -> Read:
        """For parts of the member that lie within `budget` of its start or its end."""


class Bytes(Protocol):
    size: int

    def read(self, start: int, length: int) -> bytes: ...


class LocalBytes:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = path.stat().st_size

    def read(self, start: int, length: int) -> bytes:
        with self._path.open("rb") as stream:
            stream.seek(start)
            return stream.read(length)


class RemoteBytes:
    """A file on a server. Its end is fetched at once and kept, since the zip directory is there."""

    def __init__(self, client: Client, file: File) -> None:
        self._client, self._url = client, client.url_of(file)
        try:
            self._tail = client.range(self._url, max(0, file.size - _TAIL) if file.size else -1, _TAIL)
        except NoRangesError:
            if file.size:
                raise
            # Some servers refuse only ranges that count from the end.
            total = client.range(self._url, 0, 1).total
            self._tail = client.range(self._url, max(0, total - _TAIL), _TAIL)
        self.size = self._tail.total
        if file.size not in (None, self.size):
            raise FetchError(f"{file.url} has {self.size} bytes, and its index says {file.size}.")

    def read(self, start: int, length: int) -> bytes:
        kept_from = self.size - len(self._tail.data)
        kept = self._tail.data[max(0, start - kept_from) : max(0, start + length - kept_from)]
        if start >= kept_from or not length:
            return kept
        part = self._client.range(self._url, start, min(length, kept_from - start))
        if part.total != self.size or part.etag != self._tail.etag:
            raise FetchError(f"{self._url} changed while it was being read.", ["Try again."])
        return part.data + kept


class _Seekable(io.RawIOBase):
    def __init__(self, source: Bytes) -> None:
        self._source, self._at = source, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, (0, self._at, self._source.size)[whence] + offset)
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._source.size - self._at)
        data = self._source.read(self._at, left if size < 0 else min(size, left))
        self._at += len(data)
        return data


class Archive:
    """A zip file whose members are found by pattern and read in pieces."""

    def __init__(self, source: Bytes) -> None:
        self._source = source
        #: For each member that has been begun, the size of its header.
        self._skips: dict[Member, int] = {}
        tail = source.read(max(0, source.size - _TAIL), _TAIL)
        end = tail.rfind(b"PK\x05\x06")
        if end < 0 or len(tail) < end + 22:
            raise BadArchiveError("it is not a zip file")
        size, start = struct.unpack_from("<II", tail, end + 12)
        if end >= 76 and tail[end - 76 : end - 72] == b"PK\x06\x06":
            size, start = struct.unpack_from("<QQ", tail, end - 76 + 40)
        if size > limits.ZIP_DIRECTORY_BYTES:
            limit = limits.ZIP_DIRECTORY_BYTES // limits.MIB
            raise BadArchiveError(f"its zip directory is over the limit of {limit} MiB")
        if start + size > source.size:
            raise BadArchiveError("its zip directory is cut short")
        # Wheels list their metadata last, so this part is often all that is needed.
        split = min(start + size, max(start, source.size - _TAIL))
        self._last_entries = last = source.read(split, start + size - split)
        self._directory: Once[None, bytes] = Once(lambda _: source.read(start, split - start) + last)

    def find(self, ending: re.Pattern[bytes]) -> list[Member]:
        if not self._directory(None).startswith(_ENTRY_MAGIC):
            raise BadArchiveError("its zip directory is damaged")
        return _members(self._directory(None), ending)

    def find_near_end(self, ending: re.Pattern[bytes]) -> list[Member]:
        """Like `find`, among the entries that came with the end of the file."""
        return _members(self._last_entries, ending)

    def stream(self, member: Member, budget: int, *, eager: bool = True) -> Iterator[tuple[int, bytes]]:
        """An `eager` reader may have the next pieces fetched meanwhile."""
        if member.method not in (_STORED, _DEFLATED):
            yield from self._stream_rare(member, budget)
            return
        inflater = zlib.decompressobj(-15)
        inflated = crc = spent = 0
        for spent, chunk in self._packed(member, budget, eager):
            pending = chunk
            while True:
                try:
                    data = inflater.decompress(pending, limits.MIB) if member.method else pending
                except zlib.error:  # type: ignore[misc]  # Its stubs are wrong.
                    raise BadArchiveError(f"{member.name} is damaged") from None
                inflated, crc, pending = inflated + len(data), zlib.crc32(data, crc), inflater.unconsumed_tail
                if inflated > limits.INFLATED_BYTES:
                    limit = limits.INFLATED_BYTES // limits.MIB
                    raise BadArchiveError(f"{member.name} inflates past the limit of {limit} MiB")
                yield spent, data
                if not member.method or (not pending and len(data) < limits.MIB):
                    break
        if spent == member.size and crc != member.crc:
            raise BadArchiveError(f"{member.name} is damaged")

    def reader(self, member: Member, budget: int = limits.LIBRARY_END_BYTES) -> Read:
        return _Ends(self, member, budget).read

    def end_of(self, member: Member, length: int, known: bytes) -> bytes:
        """The last of its bytes as they are stored, of which the very last are `known`."""
        skip = self._skips.get(member) or _data_offset(self._source.read(member.offset, _LOCAL.size), member)
        start = member.offset + skip + member.size - length
        return self._source.read(start, length - len(known)) + known

    def _stream_rare(self, member: Member, budget: int) -> Iterator[tuple[int, bytes]]:
        """bzip2 and LZMA, which pip also reads, are left to `zipfile`."""
        import lzma
        import zipfile

        file, inflated = _Seekable(self._source), 0
        try:
            with zipfile.ZipFile(file) as archive, archive.open(member.name) as stream:
                while data := stream.read(_FIRST_READ):
                    if (inflated := inflated + len(data)) > limits.INFLATED_BYTES:
                        raise BadArchiveError(
                            f"{member.name} inflates past the limit of "
                            f"{limits.INFLATED_BYTES // limits.MIB} MiB"
                        )
                    yield (spent := min(member.size, file.tell() - member.offset)), data
                    if spent >= budget < member.size:
                        return
        except (zipfile.BadZipFile, lzma.LZMAError, OSError, EOFError, KeyError, ValueError, RuntimeError):
            raise BadArchiveError(f"{member.name} is damaged, or compressed in an unknown way") from None

    def _packed(self, member: Member, budget: int, eager: bool) -> Iterator[tuple[int, bytes]]:
        """The stored bytes in growing pieces, so that a reader who stops early wastes little."""
        size = min(budget, member.size)
        slack = _LOCAL.size + len(member.name.encode()) + 128
        head = self._source.read(member.offset, slack + min(size, _FIRST_READ))
        skip = self._skips[member] = _data_offset(head, member)
        first = head[skip : skip + min(size, _FIRST_READ)]
        yield (done := len(first)), first
        # Pieces that are fetched ahead may be wasted. That is little of a large member, and a small budget
        # is usually spent whole.
        is_worth_it = eager and isinstance(self._source, RemoteBytes) and not member.size <= _LARGE <= budget
        start, depth = member.offset + skip, _READ_AHEAD if is_worth_it else 0
        for length, chunk in ahead(
            lambda span: (span[1], self._source.read(start + span[0], span[1])), _spans(done, size), depth
        ):
            if len(chunk) < length:
                raise BadArchiveError(f"{member.name} is cut short")
            yield (done := done + length), chunk


def _members(directory: bytes, ending: re.Pattern[bytes]) -> list[Member]:
    members = {}
    for match in ending.finditer(directory):
        at = directory.rfind(_ENTRY_MAGIC, max(0, match.start() - 4096), match.start())
        if at < 0 or at + _ENTRY.size > match.start():
            continue
        method, crc, packed, plain, name_size, extra_size, offset = _ENTRY.unpack_from(directory, at)
        name_end = at + _ENTRY.size + name_size
        if match.start() < name_end and ending.fullmatch(directory, match.start(), name_end):
            extra = directory[name_end : name_end + extra_size]
            plain, packed, offset = _widen([plain, packed, offset], extra)
            name = directory[at + _ENTRY.size : name_end].decode("utf-8", "replace")
            members[name] = Member(name, packed, offset, method, crc, plain)
    return list(members.values())


def _spans(done: int, size: int) -> Iterator[tuple[int, int]]:
    while done < size:
        length = min(size - done, max(_FIRST_READ, min(done // 4, _LARGEST_READ)))
        yield done, length
        done += length


def _data_offset(head: bytes, member: Member) -> int:
    if len(head) < _LOCAL.size or not head.startswith(b"PK\x03\x04"):
        raise BadArchiveError(f"{member.name} is not where the zip directory says")
    return _LOCAL.size + int(sum(_LOCAL.unpack_from(head)[1:]))


class _Ends:
    """A member's start and its end, each inflated only as far as is asked for."""

    def __init__(self, archive: Archive, member: Member, budget: int) -> None:
        self._archive, self._member, self._budget = archive, member, budget
        self._chunks, self._start = archive.stream(member, budget, eager=False), bytearray()
        self._end: End | None = None
        self._fetched, self._stored = 0, b""

    def read(self, start: int, length: int) -> bytes:
        member = self._member
        from_end = member.plain_size - start
        if length > from_end:
            return b""
        is_near_start = start + length <= max(from_end, len(self._start)) or member.size <= _READ_WHOLE
        if not is_near_start and member.method in (_STORED, _DEFLATED):
            return self._from_end(from_end, length) or self._from_start(start, length)
        return self._from_start(start, length)

    def _from_start(self, start: int, length: int) -> bytes:
        while len(self._start) < start + length <= limits.TABLE_BYTES and (chunk := next(self._chunks, None)):
            self._start += chunk[1]
        return bytes(self._start[start : start + length]) if len(self._start) >= start + length else b""

    def _from_end(self, from_end: int, length: int) -> bytes:
        most = min(self._budget, self._member.size)
        while not (found := self._end and self._end.exact(from_end, length)) and self._fetched < most:
            further = self._fetched * (4 if self._fetched < limits.MIB else 2)
            # Tables of names compress to about a tenth.
            self._fetched = min(most, max(further, _FIRST_READ // 2, from_end // 10))
            self._end = None  # It may be large.
            data = self._stored = self._archive.end_of(self._member, self._fetched, self._stored)
            self._end = inflate_end(data) if self._member.method else End(data, data)
        return found or b""


def libraries_in(contents: Contents) -> list[Member]:
    """Largest first."""
    return sorted(contents.find(LIBRARY), key=lambda member: (-member.size, member.name))


def read_dist_info(contents: Contents, name: bytes) -> bytes:
    """A file of the wheel's own dist-info folder, and not of a package that it has inside."""
    found = (each for each in contents.find(re.compile(rb"\.dist-info/" + name)) if each.name.count("/") == 1)
    return next((read_small(contents, each, limits.METADATA_BYTES) for each in found), b"")


def read_small(contents: Contents, member: Member, limit: int) -> bytes:
    data = b""
    for _, chunk in contents.stream(member, member.size):
        data += chunk
        if len(data) > limit:
            raise BadArchiveError(f"{member.name} is over the limit of {limit // limits.MIB} MiB")
    return data


def _widen(values: list[int], extra: bytes) -> list[int]:
    """Replace the fields that overflowed 32 bits with their ZIP64 values."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == 1:
            wide = (int.from_bytes(extra[at : at + 8], "little") for at in range(4, 28, 8))
            return [next(wide) if value == 0xFFFFFFFF else value for value in values]
        extra = extra[4 + size :]
    return values

"""The shipped digest of the symbols that PyPI's torch releases for Linux on x86-64 export.

It is one line of JSON, then the gaps between the sorted 32-bit hashes, then for each hash the 16-bit
position of its mask of releases. The numbers are little-endian, and the whole is compressed with xz.
"""

from __future__ import annotations

import bisect
import itertools
import json
import lzma
import struct
from array import array
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from archpin.frameworks.torch.packages import TorchRules
from archpin.plugins.packages import Release
from archpin.tables import FOLDER
from archpin.target.python import Python
from archpin.tasks import Once

PATH = FOLDER / "torch-exports.xz"
_FORMAT = 1
#: The first release whose wheels on PyPI have the C++11 ABI.
_CXX11_FROM = (2, 7)


class _Digest(NamedTuple):
    releases: list[str]
    masks: list[int]
    hashes: Sequence[int]
    positions: Sequence[int]


class _Exports(Container[int]):
    def __init__(self, digest: _Digest, release: str) -> None:
        self._digest, self._bit = digest, 1 << digest.releases.index(release)

    def __contains__(self, symbol: object) -> bool:
        _, masks, hashes, positions = self._digest
        at = bisect.bisect_left(hashes, symbol) if isinstance(symbol, int) else len(hashes)
        return at < len(hashes) and hashes[at] == symbol and bool(masks[positions[at]] & self._bit)


def shipped(release: Release, python: Python) -> Container[int] | None:
    """Other CUDA variants of a release are taken to export the same, if they have the same C++ ABI."""
    abi, version = TorchRules().properties(release).cxx11_abi, release.version
    is_like_pypis = release.build in ("", "cpu") or abi == (version.release >= _CXX11_FROM)
    if not (is_like_pypis and python.platform.endswith("x86_64") and version.public in _read(PATH).releases):
        return None
    return _Exports(_read(PATH), version.public)


@cache
def releases_with(symbols: tuple[int, ...]) -> str:
    known = _read(PATH).releases
    having = [each for each in known if all(map(_Exports(_read(PATH), each).__contains__, symbols))]
    if not having:
        return "one particular build of torch"
    end = " and later" if having[-1] == known[-1] else f" to {having[-1]}" if having[1:] else ""
    return f"torch {having[0]}{end}"


@Once
def _read(path: Path) -> _Digest:
    line, _, data = lzma.decompress(path.read_bytes()).partition(b"\n")
    header, count = json.loads(line), len(data) // 6
    hashes = array("I", itertools.accumulate(struct.unpack_from(f"<{count}I", data)))
    positions = array("H", struct.unpack_from(f"<{count}H", data, 4 * count))
    return _Digest(header["releases"], header["masks"], hashes, positions)


def render(exports: Mapping[str, Iterable[int]]) -> bytes:
    """The digest, from the hashes of each release."""
    having: dict[int, int] = defaultdict(int)
    for position, hashes in enumerate(exports.values()):
        for each in hashes:
            having[each] |= 1 << position
    ordered = sorted(having)
    masks = {mask: position for position, mask in enumerate(sorted(set(having.values())))}
    header = json.dumps({"format": _FORMAT, "releases": list(exports), "masks": list(masks)})
    gaps = (later - earlier for earlier, later in itertools.pairwise([0, *ordered]))
    numbers = struct.pack(
        f"<{len(ordered)}I{len(ordered)}H", *gaps, *(masks[having[each]] for each in ordered)
    )
    return lzma.compress(f"{header}\n".encode() + numbers, preset=9 | lzma.PRESET_EXTREME)

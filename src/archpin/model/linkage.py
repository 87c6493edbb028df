"""What a wheel's libraries need from outside the wheel in order to load."""

from __future__ import annotations

import re
import zlib
from typing import Any, NamedTuple


class Library(NamedTuple):
    #: Its path in the wheel, as `plain_name` gives it.
    name: str
    #: The shared libraries that it links to, and others that it names and so may open.
    links: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()


class Linkage(NamedTuple):
    """The observation that the cache and the catalog keep."""

    #: Largest first. Those with nothing to say are left out.
    libraries: tuple[Library, ...] = ()
    #: The framework whose symbols it uses.
    framework: str = ""
    #: Those symbols, by the release series that their libraries are named for. Most are under "".
    symbols: tuple[tuple[str, tuple[str, ...]], ...] = ()
    #: Whether its largest library of its own uses them, and not only an optional plug-in.
    is_extension: bool = False

    @classmethod
    def from_json(cls, data: list[Any]) -> Linkage:
        libraries = tuple(Library(name, tuple(links), tuple(opens)) for name, links, opens in data[0])
        return cls(libraries, data[1], tuple((series, tuple(names)) for series, names in data[2]), data[3])


def plain_name(path: str) -> str:
    """A library's path without the Python that it is for."""
    return re.sub(r"\.(cpython-[\w-]+|abi3)(?=\.so$)", "", path)


def is_bundled(path: str) -> bool:
    """Whether a library is another project's, that auditwheel copied into the wheel."""
    return ".libs/" in path


def symbol_hash(name: bytes) -> int:
    return zlib.crc32(name)

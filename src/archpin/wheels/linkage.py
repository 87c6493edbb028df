"""Read what a wheel's libraries link to, which symbols they use and export, and how they ask to be loaded."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from archpin import limits, registry
from archpin.model.linkage import Library, Linkage, is_bundled, plain_name, symbol_hash
from archpin.model.numbers import dotted
from archpin.tasks import concurrently
from archpin.wheels.archive import Contents, Member, libraries_in
from archpin.wheels.elf import Elf

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Framework

_ENDING = re.compile(rb"\.so(?:\.\d+)*\0")
_STEM = re.compile(rb"lib[\w+.-]*$")
#: What every Linux system has (PEP 599).
_SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|util|nsl|resolv|gcc_s|stdc\+\+|z)\.so")
_MOST_LIBRARIES = 200
#: A library up to this size is read whole, so that the names that it may open are seen too.
_SMALL = limits.MIB
#: The largest few are the ones that a package cannot do without.
_MAIN_LIBRARIES = 4


def library_names(data: bytes) -> Iterator[str]:
    """The names of shared libraries among some bytes, apart from the system's own."""
    for ending in _ENDING.finditer(data):
        if stem := _STEM.search(data, max(0, ending.start() - 80), ending.start()):
            name = data[stem.start() : ending.end() - 1].decode()
            if not _SYSTEM.match(name):
                yield name


def shared_libraries(contents: Contents) -> list[Member]:
    """Those for Linux, largest first."""
    return [member for member in libraries_in(contents) if ".so" in member.name][:_MOST_LIBRARIES]


def without_copies(libraries: list[Member]) -> list[Member]:
    """A wheel holds a symbolic link as a copy, and may hold one module for each of several Pythons."""
    seen: set[object] = set()
    first = []
    for member in libraries:
        keys = {plain_name(member.name), (member.name.partition(".so")[0], member.crc, member.plain_size)}
        first += [member] * seen.isdisjoint(keys)
        seen |= keys
    return first


class _Read(NamedTuple):
    library: Library
    #: By framework, the symbols in its namespaces that the library uses and that it defines.
    uses: dict[str, set[bytes]]
    defines: set[bytes]


def read_linkage(contents: Contents) -> Linkage:
    members = shared_libraries(contents)
    inside = {name for member in members for name in _known_as(member.name.rpartition("/")[2])}
    read = concurrently(lambda member: _read(contents, member, inside), without_copies(members))
    own = [each for each in read if not is_bundled(each.library.name)] or read
    libraries = tuple(
        each.library
        for each in read
        if each.library.links or each.library.opens or each is own[0] or is_bundled(each.library.name)
    )
    defined = set().union(*(each.defines for each in read))
    for framework in registry.frameworks():
        symbols: dict[str, set[bytes]] = defaultdict(set)
        for each in read:
            if used := each.uses.get(framework.name, set()) - defined:
                symbols[dotted(framework.series_in(each.library.name))] |= used
        if symbols:
            listed = ((series, tuple(sorted(map(_text, names)))) for series, names in sorted(symbols.items()))
            is_extension = bool(own[0].uses.get(framework.name, set()) - defined)
            return Linkage(libraries, framework.name, tuple(listed), is_extension)
    return Linkage(libraries)


def _has_name(names: bytes, pattern: re.Pattern[bytes]) -> bool:
    """A search that starts with a fixed byte is far quicker."""
    return bool(re.search(b"\0(?:%s)" % pattern.pattern, names))


def _text(name: bytes) -> str:
    return name.decode("latin-1")


def _known_as(filename: str) -> Iterator[str]:
    """libz-1a2b3c4d.so.1.3 was libz.so.1 before it was bundled, and that name lingers in its users."""
    yield filename
    parts = re.sub(r"(-[0-9a-f]{8})+(?=[.])", "", filename).split(".")
    yield from (".".join(parts[:length]) for length in range(2, len(parts) + 1))


def _read(contents: Contents, member: Member, inside: set[str]) -> _Read:
    read = contents.reader(member)
    elf = Elf(read)
    # The list of needed libraries lies too deep to reach, and their names are among these.
    links = set(library_names(elf.names)) - inside
    opens = set(library_names(read(0, member.plain_size) if member.size <= _SMALL else b"")) - links - inside
    uses: dict[str, set[bytes]] = {}
    defines: set[bytes] = set()
    for framework in registry.frameworks():
        if (pattern := framework.symbols) and _has_name(elf.names, pattern):
            uses[framework.name] = set(elf.symbols(pattern, defined=False))
            defines.update(elf.symbols(pattern, defined=True))
    return _Read(Library(plain_name(member.name), tuple(sorted(links)), tuple(sorted(opens))), uses, defines)


def read_exports(contents: Contents, framework: Framework) -> list[int]:
    """The hashes of the symbols that a framework offers to extensions. None at all if any is unreadable."""
    pattern = framework.symbols

    def exports(member: Member) -> list[int] | None:
        elf = Elf(contents.reader(member))
        return list(map(symbol_hash, elf.symbols(pattern, defined=True))) if pattern and elf.names else None

    found = concurrently(
        exports,
        (each for each in shared_libraries(contents) if framework.exports_from(each.name.rpartition("/")[2])),
    )
    return [] if None in found else sorted({each for hashes in found for each in hashes or ()})


def executable_stacks(contents: Contents) -> list[str]:
    """Those of the main libraries that ask for an executable stack."""

    def asks(member: Member) -> bool:
        return Elf(contents.reader(member, 4096)).has_executable_stack

    members = shared_libraries(contents)[:_MAIN_LIBRARIES]
    return [
        plain_name(each.name)
        for each, found in zip(members, concurrently(asks, members), strict=True)
        if found
    ]

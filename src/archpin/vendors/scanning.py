"""The first steps of every vendor's survey: is a wheel worth reading, and what does it say of itself?"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from archpin import limits, registry
from archpin.model.facts import Survey
from archpin.model.linkage import is_bundled
from archpin.tasks import concurrently
from archpin.wheels.archive import Contents, Member
from archpin.wheels.elf import Elf

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Vendor

#: So few that a look into each stays within the budget for the wheel.
MOST_LIBRARIES = 24
LOOKS_AT_ONCE = 4
_SNIFF_BYTES = 96 * 1024
_MOST_TABLES, _TABLE_BYTES = 4, limits.MIB


def shows_signs(
    contents: Contents, libraries: Sequence[Member], names: re.Pattern[str], signs: Iterable[bytes]
) -> bool:
    """Whether it is a framework, a library's name matches, or the symbols at the start of the largest do."""
    frameworks = registry.frameworks()
    if any(
        names.search(each.name) or any(one.declares_build_in(each.name) for one in frameworks)
        for each in libraries
    ):
        return True
    small = sum(member.size for member in libraries) <= _SNIFF_BYTES
    own = [member for member in libraries if not is_bundled(member.name)]
    chunks = (
        chunk
        for member in (libraries if small else own[:1])
        for _, chunk in contents.stream(member, _SNIFF_BYTES)
    )
    return any(sign in chunk for chunk in chunks for sign in signs)


def declared(contents: Contents, libraries: Sequence[Member], vendor: Vendor) -> Survey:
    said = (each.declared_build(contents, libraries, vendor) for each in registry.frameworks())
    return next(filter(None, said), Survey())


def section_names(contents: Contents, library: Member) -> bytes:
    """Empty for a Windows library, and where the table is out of reach."""
    return b"\0".join(Elf(contents.reader(library, _TABLE_BYTES)).sections)


def by_vendor(contents: Contents, libraries: Sequence[Member], own: Vendor) -> dict[str, list[Member]]:
    """By runtime, the libraries that use it.

    Most name it at their start. The others may have been patched, which moves their names to the end. Then
    the table of sections decides: for the largest, and for all unless those are for another vendor alone.
    """
    vendors = [each for each in registry.vendors() if each.code_signs]

    def runtimes(library: Member, *, by_sections: bool) -> list[str]:
        seen = b"".join(chunk for _, chunk in contents.stream(library, _SNIFF_BYTES))
        has_sign = any(sign in seen for each in vendors for sign in each.code_signs)
        if by_sections and not has_sign and seen.startswith(b"\x7fELF"):
            seen = section_names(contents, library)
        return [each.runtime for each in vendors if any(sign in seen for sign in each.code_signs)]

    found = concurrently(partial(runtimes, by_sections=True), libraries[:_MOST_TABLES])
    rest = partial(runtimes, by_sections=not any(found) or any(own.runtime in each for each in found))
    found += concurrently(rest, libraries[_MOST_TABLES:MOST_LIBRARIES], LOOKS_AT_ONCE)
    grouped: dict[str, list[Member]] = {}
    for library, used in zip(libraries, found, strict=False):
        for runtime in used:
            grouped.setdefault(runtime, []).append(library)
    return grouped

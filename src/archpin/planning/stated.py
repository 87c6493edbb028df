"""What a package's metadata says about frameworks, and in its extras. No I/O."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from archpin import registry
from archpin.index import urls
from archpin.requirements.model import Wanted, from_standard
from archpin.resolver.model import Need
from archpin.target.python import Python
from archpin.wheels.metadata import Metadata

_EXTRA_MARKER = re.compile(r"""\bextra\s*==\s*['"]([^'"]+)['"]""")


@lru_cache(maxsize=16384)
def dependency(line: str) -> Wanted | None:
    """A line of Requires-Dist, or None if it is not valid."""
    try:
        wanted = from_standard(Requirement(line))
        if wanted.link:
            urls.origin(wanted.link.url)
    except (ValueError, RecursionError):
        return None
    return wanted


@lru_cache(maxsize=16384)
def extras_named_in(line: str) -> tuple[str, ...]:
    """Far quicker than parsing the requirement."""
    return tuple(map(canonicalize_name, _EXTRA_MARKER.findall(line)))


def extras_of(
    metadata: Metadata, python: Python, only: Collection[str] | None = None
) -> dict[str, list[Wanted]]:
    found = defaultdict(list)
    for line in metadata.requires:
        for extra in (each for each in extras_named_in(line) if only is None or each in only):
            if (wanted := dependency(line)) and python.applies(wanted.marker, extra):
                found[extra].append(wanted)
    return found


def framework_need(metadata: Metadata, python: Python) -> Need | None:
    """What it requires of a framework whose runtime it would share."""
    names = tuple(each.name for each in registry.frameworks() if each.lends_runtime)
    lines = (line for line in metadata.requires if line.startswith(names))
    stated = (each for each in map(dependency, lines) if each and each.name in names and not each.link)
    return next((Need(each.name, each.specifier) for each in stated if python.applies(each.marker)), None)

"""What a package's metadata says about frameworks, and in its extras. No I/O."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

from packaging.utils import canonicalize_name

from archpin import registry
from archpin.planning.reader import dependency
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.target.python import Python
from archpin.wheels.metadata import Metadata

_EXTRA_MARKER = re.compile(r"""\bextra\s*==\s*['"]([^'"]+)['"]""")


def extras_named_in(line: str) -> list[str]:
    """Far quicker than parsing the requirement."""
    return [canonicalize_name(each) for each in _EXTRA_MARKER.findall(line)]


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

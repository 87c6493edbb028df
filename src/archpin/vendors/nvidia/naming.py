"""How labels, extras and project names spell a CUDA version. No I/O."""

from __future__ import annotations

import re
from functools import cache

from archpin.model.numbers import Number

#: cu126 and cu.12.6 are 12.6, cu92 is 9.2, and cu12, cuda12x and cuda12-pip name only the major.
_VERSION = r"cu(?:da)?\.?(1\d|[89])\.?(\d)?(?!\d)"
_IN_LABEL = re.compile(rf"(?<![a-z]){_VERSION}")
_IN_PROJECT = re.compile(rf"-{_VERSION}x?(?=-|$)")


@cache
def cuda_in(label: str) -> Number | None:
    match = _IN_LABEL.search(label)
    return tuple(int(part) for part in match.groups() if part) if match else None


def major_in_name(project: str) -> int | None:
    match = _IN_PROJECT.search(project)
    return int(match[1]) if match else None


def name_without_major(project: str) -> str:
    return _IN_PROJECT.sub("-cu", project)

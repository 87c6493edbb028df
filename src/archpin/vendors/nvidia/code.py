"""Device code: what a library was compiled for."""

from __future__ import annotations

import re
from typing import NamedTuple

from archpin.model.numbers import Number

_TARGET = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


class Target(NamedTuple):
    """A cubin (`sm_90a`) or PTX (`compute_90`). Tuples sort cubins first, oldest first."""

    ptx: bool
    capability: Number
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Target:
        match = _TARGET.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not a CUDA target")
        return cls(match[1] == "compute", (int(match[2]), int(match[3])), match[4])

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.capability[0]}{self.capability[1]}{self.suffix}"


def parse_targets(text: str) -> tuple[Target, ...]:
    return tuple(sorted({Target.parse(word) for word in text.split()}))


def spell(targets: tuple[Target, ...]) -> str:
    return " ".join(map(str, targets))

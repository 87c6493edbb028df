"""Machines from the saved output of rocminfo. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator

from archpin.model.hardware import Driver, Gpu, Machine
from archpin.vendors.amd.targets import CHIP, gpu_from, is_integrated

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_AGENT = re.compile(rf"(?m)^[ \t]*Name:[ \t]+({CHIP})[ \t]*$")


def machines(text: str) -> Iterator[Machine]:
    """One for each run of the command. As in detection, an integrated GPU counts only where it is alone."""
    for output in _COLOUR.sub("", text).split("HSA System Attributes"):
        parts = _AGENT.split(output)[1:]
        gpus = list(filter(None, map(_gpu, parts[::2], parts[1::2])))
        if gpus:
            yield Machine(
                tuple([each for each in gpus if not is_integrated(each)] or gpus), Driver(maker="amd")
            )


def _gpu(chip: str, details: str) -> Gpu | None:
    name = re.search(r"Marketing Name:[ \t]*(?:AMD )?(.*)", details)
    isa = re.search(rf"amdhsa--({chip}(?::(?:sramecc|xnack)[+-])*)", details)
    return gpu_from(isa[1] if isa else chip, name[1].strip() if name else "")

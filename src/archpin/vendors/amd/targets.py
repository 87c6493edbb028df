"""AMD's names for GPUs and device code, such as `gfx90a:xnack-`, and which code a GPU runs. No I/O.

Sources: LLVM's AMDGPUUsage, and hip_fatbin.cpp in the HIP runtime.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, dotted, number
from archpin.tables import table

SPIRV = "amdgcnspirv"
#: The last two digits are hexadecimal.
CHIP = r"gfx\d{1,2}[\da-f]{2}"
_GPU = re.compile(rf"({CHIP})((?::(?:sramecc|xnack)[+-])*)")


def gfx(capability: Number) -> str:
    return "gfx{}{:x}{:x}".format(*capability, 0, 0)


def capability_of(chip: str) -> Number:
    return int(chip[3:-2]), int(chip[-2], 16), int(chip[-1], 16)


def gpu_from(target: str, name: str = "") -> Gpu | None:
    match = _GPU.fullmatch(target.lower())
    return match and Gpu(
        name or match[1], capability_of(match[1]), "amd", tuple(sorted(match[2].split(":")[1:]))
    )


@cache
def generations() -> dict[Number, str]:
    listed = table("rocm")["generations"].items()
    return {capability_of(chip): name for name, chips in listed for chip in chips.split()}


def is_integrated(gpu: Gpu) -> bool:
    return gpu.architecture in table("rocm")["integrated"].split()


def hip_of(rocm: Number) -> Number:
    """The version of the HIP runtime in a release of ROCm, as far as it is known."""
    known = table("rocm")["hip"]
    return number(own) if (own := known.get(dotted(rocm[:2])) or known.get(dotted(rocm[:1]))) else rocm[:2]


def serves(target: str, gpu: Gpu) -> bool:
    """A feature that the code leaves out matches both modes. xnack is off unless the user turns it on."""
    chip, *features = target.split(":")
    modes = {"xnack": "-", **{mode[:-1]: mode[-1] for mode in gpu.modes}}
    chips = table("rocm")["generic"].get(chip, chip.removesuffix("-strict")).split()
    return gpu.architecture in chips and all(
        modes.get(each[:-1], each[-1:]) == each[-1:] for each in features
    )


def best_for(targets: Iterable[str], gpu: Gpu) -> str | None:
    """The exact target, else a generic one, else SPIR-V."""
    usable = (each for each in targets if each == SPIRV or serves(each, gpu))
    return min(usable, key=lambda each: (each == SPIRV, "generic" in each, -len(each)), default=None)


def in_order(targets: Iterable[str]) -> tuple[str, ...]:
    def place(target: str) -> tuple[bool, int, str]:
        chip = re.match(CHIP, target)
        return not chip, len(chip[0]) if chip else 0, target

    return tuple(sorted(set(targets), key=place))

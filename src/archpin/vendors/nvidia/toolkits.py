"""What each CUDA toolkit and driver branch knows, from indexes/cuda.toml."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from archpin.model.hardware import Driver
from archpin.model.numbers import Number, dotted, number
from archpin.tables import table


def sm(capability: Number) -> str:
    return f"sm_{capability[0]}{capability[1]}"


class Toolkit(NamedTuple):
    cuda: Number
    branch: int
    isa: Number


class Architecture(NamedTuple):
    name: str
    first: Number
    last: Number | None
    last_driver: int | None
    tegra: bool


@cache
def toolkits() -> list[Toolkit]:
    rows = table("cuda")["toolkits"]
    return [Toolkit(number(cuda), row["branch"], number(row["isa"])) for cuda, row in rows.items()]


@cache
def generations() -> dict[Number, Architecture]:
    return {
        number(capability): Architecture(
            row["name"],
            number(row["first"]),
            number(row["last"]) if "last" in row else None,
            row.get("last_driver"),
            row.get("tegra", False),
        )
        for capability, row in table("cuda")["capabilities"].items()
    }


def is_tegra(capability: Number) -> bool:
    return capability in generations() and generations()[capability].tegra


def branch_of(version: str) -> int:
    """Windows numbers its drivers upwards within a branch: 581.80 is of 580, and 475.14 of 470."""
    major = number(version)[0]
    return max((kit.branch for kit in toolkits() if kit.branch <= major), default=major)


@cache
def cuda_of_branch(branch: int) -> Number:
    """The newest known CUDA that a driver branch supports natively."""
    return max((kit.cuda for kit in toolkits() if kit.branch <= branch), default=(0, 0))


# Past the table, both directions continue the pattern of CUDA 11 to 13: ISA 9.2 is CUDA 13.2.
def isa_of(cuda: Number) -> Number:
    return next((kit.isa for kit in toolkits() if kit.cuda == cuda), (cuda[0] - 4, *cuda[1:]))


def first_cuda_with(isa: Number) -> Number:
    beyond = (isa[0] + 4, *isa[1:])
    return next((kit.cuda for kit in toolkits() if kit.isa >= isa), beyond)


def lowest_driver(cuda: Number, *, windows: bool = False) -> str | None:
    """The first driver that offers `cuda`, or None past the table."""
    if floor := table("cuda")["floors"].get(dotted(cuda)):
        return str(floor["windows" if windows else "linux"])
    return next((str(kit.branch) for kit in toolkits() if kit.cuda >= cuda), None)


def can_target(cuda: Number, capability: Number) -> bool | None:
    """Whether the ptxas or NVRTC of `cuda` compiles for `capability`. None if no table says."""
    generation = generations().get(capability)
    if generation is None:
        return None
    return generation.first <= cuda[:2] and (generation.last is None or cuda[:2] <= generation.last)


@cache
def offers(driver: Driver, cuda: Number) -> bool | None:
    """Whether a driver supports `cuda` natively. None if both are newer than the table."""
    if driver.level is None:
        return True
    if driver.runtime or not driver.version:
        return driver.level >= cuda
    version, floor = number(driver.version), lowest_driver(cuda, windows=driver.windows)
    if floor is None:
        return None if version[0] > toolkits()[-1].branch else False
    # "525" alone names a branch, and so meets a floor within it.
    return version >= number(floor) if len(version) > 1 else driver.level >= cuda

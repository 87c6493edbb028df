"""GPUs, drivers and the machines that hold them."""

from __future__ import annotations

from typing import NamedTuple

from archpin.compat import toolkits
from archpin.compat.toolkits import Number, dotted, number


def sm(capability: Number) -> str:
    return f"sm_{capability[0]}{capability[1]}"


class Gpu(NamedTuple):
    name: str
    capability: Number

    def __str__(self) -> str:
        arch = sm(self.capability)
        return arch if self.name == arch else f"{self.name} ({arch})"


class Driver(NamedTuple):
    """A driver. With neither `version` nor `cuda` it stands for the newest that there will ever be."""

    version: str | None = None
    #: The CUDA level that it reported. On Jetson, and with forward compatibility, its version does not tell.
    cuda: Number | None = None
    windows: bool = False
    assumed: bool = False

    @classmethod
    def newest_for(cls, *gpus: Gpu, windows: bool = False) -> Driver:
        """The newest driver that can drive all of these."""
        known = (toolkits.generations().get(gpu.capability) for gpu in gpus)
        last = min((each.last_driver for each in known if each and each.last_driver), default=None)
        return cls(str(last) if last else None, windows=windows, assumed=True)

    @property
    def level(self) -> Number | None:
        """The newest CUDA that it is known to support natively."""
        if self.cuda or not self.version:
            return self.cuda
        return toolkits.cuda_of_branch(number(self.version)[0])

    def offers(self, cuda: Number) -> bool | None:
        """Whether it supports `cuda` natively. None if both are newer than the table."""
        if self.level is None:
            return True
        if self.cuda or not self.version:
            return self.level >= cuda
        version, floor = number(self.version), toolkits.lowest_driver(cuda, windows=self.windows)
        if floor is None:
            return None if version[0] > toolkits.toolkits()[-1].branch else False
        # "525" alone names a branch, and so meets a floor within it.
        return version >= number(floor) if len(version) > 1 else self.level >= cuda

    def __str__(self) -> str:
        if self.assumed:
            return f"driver {self.version} (assumed)" if self.version else "the newest driver (assumed)"
        return f"driver {self.version}" if self.version else f"a CUDA {dotted(self.cuda or ())} driver"


class Machine(NamedTuple):
    """GPUs under one driver. With no GPU, it is a CPU target."""

    gpus: tuple[Gpu, ...]
    driver: Driver
    #: A host or profile name, where there is one.
    name: str = ""
    #: Its wheel platform tag, where a profile gave one.
    platform: str = ""

    def has(self, gpu: Gpu) -> bool:
        """Whether it has a GPU that runs the same code."""
        return any(own.capability == gpu.capability for own in self.gpus)

    def __str__(self) -> str:
        if not self.gpus:
            return "no GPU"
        counted = {gpu: self.gpus.count(gpu) for gpu in self.gpus}
        gpus = " + ".join(f"{count} x {gpu}" if count > 1 else str(gpu) for gpu, count in counted.items())
        return f"{self.name + ': ' if self.name else ''}{gpus}, {self.driver}"


class Seat(NamedTuple):
    """One kind of GPU under one driver: the unit that a verdict is about."""

    gpu: Gpu
    driver: Driver
    #: Whether its machine has other GPUs, so that collective libraries matter.
    shared: bool = False


def seats(machines: tuple[Machine, ...]) -> tuple[Seat, ...]:
    """The distinct seats of a fleet, however many machines repeat them."""
    found = {
        (gpu.capability, machine.driver, len(machine.gpus) > 1): gpu
        for machine in machines
        for gpu in machine.gpus
    }
    return tuple(Seat(gpu, driver, shared) for (_, driver, shared), gpu in found.items())


def alike(machines: tuple[Machine, ...]) -> list[tuple[Machine, ...]]:
    """Group the machines that differ in nothing that a verdict depends on, oldest GPUs first."""
    groups: dict[object, list[Machine]] = {}
    for machine in sorted(machines, key=lambda machine: sorted(gpu.capability for gpu in machine.gpus)):
        essence = frozenset(
            (seat.gpu.capability, seat.driver.level, seat.shared) for seat in seats((machine,))
        )
        groups.setdefault(essence, []).append(machine)
    return [tuple(group) for group in groups.values()]

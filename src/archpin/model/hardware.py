"""GPUs, drivers and the machines that hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from archpin import registry
from archpin.model.numbers import Number, dotted

if TYPE_CHECKING:
    from archpin.model.findings import Finding
    from archpin.plugins.interfaces import Vendor


class Gpu(NamedTuple):
    name: str
    #: The number of its instruction set.
    capability: Number
    #: Its vendor's name. Empty for the default vendor.
    maker: str = ""
    #: Its settings that device code must match, such as "xnack+".
    modes: tuple[str, ...] = ()

    @property
    def vendor(self) -> Vendor:
        return registry.vendor(self.maker)

    @property
    def architecture(self) -> str:
        return self.vendor.architecture(self.capability)

    def __str__(self) -> str:
        return self.name if self.name == self.architecture else f"{self.name} ({self.architecture})"


class Driver(NamedTuple):
    """A driver. With neither `version` nor `runtime` it stands for the newest that there will ever be."""

    version: str | None = None
    #: The runtime level that it reported: its version does not always tell. For a vendor whose drivers limit
    #: nothing, the runtime that the system has.
    runtime: Number | None = None
    windows: bool = False
    assumed: bool = False
    maker: str = ""

    @classmethod
    def newest_for(cls, *gpus: Gpu, windows: bool = False) -> Driver:
        """The newest driver that can drive all of these."""
        maker = gpus[0].maker if gpus else ""
        vendor = registry.vendor(maker)
        return cls(vendor.newest_driver(gpus), None, windows, vendor.driver_matters, maker)

    @property
    def vendor(self) -> Vendor:
        return registry.vendor(self.maker)

    @property
    def level(self) -> Number | None:
        """The newest runtime that it is known to support natively."""
        return self.runtime if self.runtime or not self.version else self.vendor.driver_level(self.version)

    def __str__(self) -> str:
        if not self.vendor.driver_matters:
            return f"{self.vendor.runtime_title} {dotted(self.runtime)}" if self.runtime else ""
        if self.assumed:
            return f"driver {self.version} (assumed)" if self.version else "the newest driver (assumed)"
        if self.version:
            return f"driver {self.version}"
        return f"a {self.vendor.runtime_title} {dotted(self.runtime or ())} driver"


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
        return any(own.architecture == gpu.architecture for own in self.gpus)

    def __str__(self) -> str:
        if not self.gpus:
            return "no GPU"
        counted = {gpu: self.gpus.count(gpu) for gpu in self.gpus}
        gpus = " + ".join(f"{count} x {gpu}" if count > 1 else str(gpu) for gpu, count in counted.items())
        return f"{self.name + ': ' if self.name else ''}{gpus}, {self.driver}".removesuffix(", ")


class Detection(NamedTuple):
    machine: Machine
    notes: list[str]
    #: How many more GPUs there are, that the vendor's variable hides.
    hidden: int = 0
    #: What will stop programs from using them.
    faults: tuple[Finding, ...] = ()
    #: Whether they are all part of the processor.
    integrated: bool = False
    #: The variable that hides them, if not the vendor's usual one.
    variable: str = ""

    @property
    def hidden_by(self) -> str:
        return self.variable or self.machine.driver.vendor.hiding_variable


class Device(NamedTuple):
    """One kind of GPU under one driver: the unit that a verdict is about."""

    gpu: Gpu
    driver: Driver
    #: Whether its machine has other GPUs, so that collective libraries matter.
    shared: bool = False


def devices(machines: tuple[Machine, ...]) -> tuple[Device, ...]:
    """The distinct devices of a fleet, however many machines repeat them."""
    found = {
        ((gpu.capability, gpu.modes), machine.driver, len(machine.gpus) > 1): gpu
        for machine in machines
        for gpu in machine.gpus
    }
    return tuple(Device(gpu, driver, shared) for (_, driver, shared), gpu in found.items())


def vendor_of(targets: Sequence[Device]) -> Vendor:
    """One request is for one vendor's GPUs."""
    return targets[0].gpu.vendor if targets else registry.vendor()


def has_several_vendors(machines: Sequence[Machine]) -> bool:
    return len({gpu.maker for machine in machines for gpu in machine.gpus}) > 1


def example_device(vendor: Vendor, capability: Number) -> Device:
    """A GPU of this kind, under the newest driver that it can have."""
    gpu = Gpu(vendor.architecture(capability), capability, "" if vendor is registry.vendor() else vendor.name)
    return Device(gpu, Driver.newest_for(gpu))


def alike(machines: tuple[Machine, ...]) -> list[tuple[Machine, ...]]:
    """Group the machines that differ in nothing that a verdict depends on, oldest GPUs first."""
    groups: dict[object, list[Machine]] = {}
    for machine in sorted(
        machines, key=lambda machine: sorted((gpu.maker, gpu.capability) for gpu in machine.gpus)
    ):
        essence = frozenset(
            (gpu._replace(name=""), driver.level, shared) for gpu, driver, shared in devices((machine,))
        )
        groups.setdefault(essence, []).append(machine)
    return [tuple(group) for group in groups.values()]

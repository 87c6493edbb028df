"""The machines that the user named with --gpu, --driver and --machine."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from archpin import registry
from archpin.errors import UsageError
from archpin.files import read_text
from archpin.model.hardware import Detection, Driver, Machine
from archpin.target import profiles

NO_GPU = Machine((), Driver())


def saved(files: Iterable[Path]) -> list[Machine]:
    return [
        machine for path in files for machine in profiles.parse(read_text(path).text, str(path), path.stem)
    ]


def named(
    gpus: Sequence[str], driver: str | None, profiled: Iterable[Machine], *, windows: bool
) -> tuple[Machine, ...]:
    """Each GPU name is a machine of its own, with a card for each repeat. `A100@535` names its driver."""
    names = [name.strip() for value in gpus for name in re.split(r"[,;]", value) if name.strip()]
    counts = Counter(_from_name(name, driver, windows) for name in names)
    machines = [machine._replace(gpus=machine.gpus * count) for machine, count in counts.items()]
    for machine in profiled:
        if driver and machine.driver.assumed:
            machine = machine._replace(driver=stated_driver(driver, machine.driver._replace(windows=windows)))
        machines.append(machine)
    if NO_GPU in machines and any(machine.gpus for machine in machines):
        raise UsageError("--gpu none cannot be combined with a GPU.", ["A GPU build also runs on the CPU."])
    if len({gpu.maker for machine in machines for gpu in machine.gpus}) > 1:
        raise UsageError("One environment cannot serve the GPUs of several vendors.", ["Name one vendor's."])
    return tuple(dict.fromkeys(machines))


def stated_driver(version: str, like: Driver) -> Driver:
    """A driver of the same vendor and system as `like`."""
    return Driver(like.vendor.driver_version(version), windows=like.windows, maker=like.maker)


def detect() -> Detection:
    """The GPUs of the first vendor that has any here."""
    found = []
    for vendor in registry.vendors():
        found.append(vendor.detect())
        if found[-1].machine.gpus:
            return found[-1]
    return found[0]


def _from_name(text: str, driver: str | None, windows: bool) -> Machine:
    name, _, own = text.partition("@")
    if name.lower() in ("none", "cpu"):
        return NO_GPU
    gpu = next(filter(None, (vendor.gpu_named(name) for vendor in reversed(registry.vendors()))))
    version, newest = own or driver, Driver.newest_for(gpu, windows=windows)
    return Machine((gpu,), stated_driver(version, newest) if version else newest)

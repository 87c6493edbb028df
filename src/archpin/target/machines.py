"""The machines that the user named with --gpu, --driver and --machine."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from archpin import registry
from archpin.errors import DriverError, UsageError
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
    return tuple(dict.fromkeys(machines))


def stated_driver(version: str, like: Driver) -> Driver:
    """A driver of the same vendor and system as `like`."""
    if not like.vendor.driver_matters:
        return like
    return Driver(like.vendor.driver_version(version), windows=like.windows, maker=like.maker)


def detect() -> Detection:
    if isinstance(best := choose(detect_each()), DriverError):
        raise best
    return best


def detect_each() -> list[Detection | DriverError]:
    found: list[Detection | DriverError] = []
    for vendor in registry.vendors():
        try:
            found.append(vendor.detect())
        except DriverError as error:
            found.append(error)
    return found


def choose(found: Sequence[Detection | DriverError]) -> Detection | DriverError:
    """Of one answer for each vendor, the first with a discrete GPU.

    A discrete GPU that is hidden or out of order still beats an integrated one.
    """

    def rank(each: Detection | DriverError) -> int:
        if isinstance(each, DriverError):
            return 1
        if each.machine.gpus:
            return 2 if each.integrated else 0
        return 1 if each.hidden and not each.integrated else 3

    best, *others = sorted(found, key=rank)
    if isinstance(best, DriverError) or not best.machine.gpus:
        return best
    notes = [
        each.message
        if isinstance(each, DriverError)
        else f"This machine also has {each.machine.gpus[0]}. One environment serves one vendor's GPUs, so "
        f"this is for {best.machine.gpus[0]}. --gpu chooses the other."
        for each in others
        if isinstance(each, DriverError) or each.machine.gpus
    ]
    return best._replace(notes=[*best.notes, *notes])


def _from_name(text: str, driver: str | None, windows: bool) -> Machine:
    name, _, own = text.partition("@")
    if name.lower() in ("none", "cpu"):
        return NO_GPU
    gpu = next(filter(None, (vendor.gpu_named(name) for vendor in reversed(registry.vendors()))))
    version, newest = own or driver, Driver.newest_for(gpu, windows=windows)
    return Machine((gpu,), stated_driver(version, newest) if version else newest)

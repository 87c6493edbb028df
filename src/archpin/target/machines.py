"""The machines that the user named with --gpu, --driver and --machine."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from archpin.compat.hardware import Driver, Machine
from archpin.errors import UsageError
from archpin.files import read_text
from archpin.target import profiles
from archpin.target.names import driver_version, gpu_named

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
            machine = machine._replace(driver=stated_driver(driver, windows))
        machines.append(machine)
    if NO_GPU in machines and any(machine.gpus for machine in machines):
        raise UsageError("--gpu none cannot be combined with a GPU.", ["A GPU build also runs on the CPU."])
    return tuple(dict.fromkeys(machines))


def stated_driver(version: str, windows: bool) -> Driver:
    return Driver(driver_version(version), windows=windows)


def _from_name(text: str, driver: str | None, windows: bool) -> Machine:
    name, _, own = text.partition("@")
    if name.lower() in ("none", "cpu"):
        return NO_GPU
    gpu = gpu_named(name)
    version = own or driver
    return Machine(
        (gpu,), stated_driver(version, windows) if version else Driver.newest_for(gpu, windows=windows)
    )

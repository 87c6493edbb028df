"""Machine profiles: the JSON that `archpin detect` writes, and saved output of a vendor's tool. No I/O."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from archpin import registry
from archpin.errors import UsageError
from archpin.model.hardware import Driver, Gpu, Machine
from archpin.model.numbers import dotted, number

FORMAT = 1

_LABEL = re.compile(r" {0,8}(\d{1,6}):(?: |$)")
_JSON_START = re.compile(r"""(?:^|(?<=[}\]]))[ \t]*(?:\{|\[(?=\s*[{\]]))""", re.MULTILINE)
_KEYS = {
    "format",
    "gpus",
    "name",
    "platform",
    "driver",
    "vendor",
    "driver_assumed",
    "windows_driver",
    "capability",
}
_TELLING_KEY = re.compile(r"gpu|driver|compute|capab|device|^sm|^arch", re.IGNORECASE)


def to_json(machine: Machine) -> dict[str, Any]:
    """A machine as profiles, locks and pinned files store it. Unknown fields are left out."""
    driver = machine.driver
    fields = {
        "name": machine.name,
        "platform": machine.platform,
        "driver": driver.version,
        "vendor": driver.maker,
        driver.vendor.runtime: driver.runtime and dotted(driver.runtime),
        "driver_assumed": driver.assumed,
        "windows_driver": driver.windows,
    }
    gpus = [{"name": gpu.name, "capability": gpu.vendor.spell(gpu)} for gpu in machine.gpus]
    return {"gpus": gpus, **{key: value for key, value in fields.items() if value}}


def from_json(data: Any, where: str) -> Machine:
    try:
        if float(data.get("format", FORMAT)) > FORMAT:
            raise UsageError(f"{where} was written by a newer archpin.", ["Upgrade archpin to read it."])
        maker = _line(data.get("vendor", "")).lower().removeprefix(registry.vendor().name)
        vendor = registry.vendor(maker)
        for key in (
            key for table in (data, *data.get("gpus", ())) for key in table.keys() - _KEYS - {vendor.runtime}
        ):
            if _TELLING_KEY.search(key) or vendor.runtime in key.lower():
                hint = "A profile has gpus, each with a name and a capability, and may have driver and "
                hint += f"{vendor.runtime}."
                raise UsageError(f"{where} has the key {key!r}, which archpin would not read.", [hint])
        gpus = tuple(_gpu(_line(gpu["name"]), str(gpu["capability"]), maker) for gpu in data["gpus"])
        version = vendor.driver_version(str(data["driver"])) if data.get("driver") else None
        level = (*number(str(data[vendor.runtime])), 0)[:2] if data.get(vendor.runtime) else None
        assumed = vendor.driver_matters and bool(
            data.get("driver_assumed") or (gpus and not (version or level))
        )
        driver = Driver(version, level, bool(data.get("windows_driver")), assumed, maker)
        if assumed and gpus and not version:
            driver = Driver.newest_for(*gpus, windows=driver.windows)
        return Machine(gpus, driver, _line(data.get("name", "")), _line(data.get("platform", "")))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else "a value has the wrong form"
        raise UsageError(f"{where} is not a machine profile: {fault}.") from None


def _gpu(name: str, capability: str, maker: str) -> Gpu:
    gpu = registry.vendor(maker).gpu_named(capability)
    return gpu._replace(name=name) if gpu else Gpu(name, number(capability), maker)


def _line(value: object) -> str:
    return " ".join(str(value).split())


def parse(text: str, where: str, name: str) -> list[Machine]:
    """The machines in one file. `srun` leaves several profiles or tables one after another."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    # srun's messages, comments, and the fences of a paste.
    text = re.sub(r"(?m)^(?:srun:|```|#|//).*", "", text)
    machines = [machine for output in _by_task(text) for machine in _machines_in(output, where)]
    if not machines:
        commands = [each.listing_command for each in registry.vendors() if each.listing_command]
        hint = f"Save `archpin detect --format json`, or `{'` or `'.join(commands)}`."
        tools = " or ".join(f"{command.split()[0]}'s" for command in commands)
        raise UsageError(f"{where} names no GPU: it is not a profile or {tools} output.", [hint])
    return [machine._replace(name=machine.name or _line(name)) for machine in machines]


def _by_task(text: str) -> list[str]:
    """`srun -l` starts each line with the number of its task, and mixes the tasks' lines."""
    tasks: dict[str, list[str]] = defaultdict(list)
    for line in text.split("\n"):
        label = _LABEL.match(line)
        tasks[label[1] if label else ""].append(line[label.end() :] if label else line)
    return ["\n".join(lines) for lines in tasks.values()]


def _machines_in(text: str, where: str) -> Iterator[Machine]:
    rest, at, decoder = [], 0, json.JSONDecoder()
    while start := _JSON_START.search(text, at):
        rest.append(text[at : start.start()])
        try:
            data, at = decoder.raw_decode(text, start.end() - 1)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{where} is not valid JSON: {error}.") from None
        yield from (from_json(each, where) for each in (data if isinstance(data, list) else [data]))
    try:
        for vendor in registry.vendors():
            yield from vendor.machines_in("\n".join([*rest, text[at:]]))
    except UsageError as error:
        raise UsageError(f"{where}: {error.message}", error.hints) from None

"""Machine profiles: the JSON that `archpin detect` writes, and saved nvidia-smi output. No I/O."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator
from typing import Any

from archpin.compat.hardware import Driver, Gpu, Machine
from archpin.compat.toolkits import dotted, number
from archpin.errors import UsageError
from archpin.target.names import gpu_named

FORMAT = 1

_VERSION = r"\d{1,4}(?:\.\d{1,4}){0,3}"
_DRIVER = re.compile(rf"(?:Driver|KMD) Version[ \t]*:[ \t]*({_VERSION})")
_SMI = re.compile(rf"NVIDIA-SMI ({_VERSION})")
_CUDA = re.compile(r"CUDA (?:UMD )?Version[ \t]*:[ \t]*(\d{1,3}\.\d{1,2})")
_TABLE_ROW = re.compile(
    r"\| {1,4}\d{1,3} {2}([^|\n]{1,60}?) +(On|Off|TCC|WDDM|MCDM|N/A) *\| *(?:[0-9A-Fa-f]{4,8}:|N/A)"
)
_LISTED = re.compile(r"^(?:GPU \d+: (.{1,80}?) \(UUID|[ \t]{0,16}Product Name +: (.{1,80}))", re.MULTILINE)
_QUERY = "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"


def driver_version(text: str) -> str:
    match = re.fullmatch(rf"[Rr]?({_VERSION})", text.strip())
    if not match or int(match[1].partition(".")[0]) < 100:
        hint = "Give the driver's own number, such as 535 or 535.161.08, not a CUDA version."
        raise UsageError(f"{text!r} is not a driver version.", [hint])
    return match[1]


def to_json(machine: Machine) -> dict[str, Any]:
    """A machine as profiles, locks and pinned files store it. Unknown fields are left out."""
    driver = machine.driver
    fields = {
        "name": machine.name,
        "platform": machine.platform,
        "driver": driver.version,
        "cuda": driver.cuda and dotted(driver.cuda),
        "driver_assumed": driver.assumed,
        "windows_driver": driver.windows,
    }
    gpus = [{"name": gpu.name, "capability": dotted(gpu.capability)} for gpu in machine.gpus]
    return {"gpus": gpus, **{key: value for key, value in fields.items() if value}}


def from_json(data: Any, where: str) -> Machine:
    try:
        if float(data.get("format", FORMAT)) > FORMAT:
            raise UsageError(f"{where} was written by a newer archpin.", ["Upgrade archpin to read it."])
        gpus = tuple(
            Gpu(_line(gpu["name"]), gpu_named(str(gpu["capability"])).capability) for gpu in data["gpus"]
        )
        version = driver_version(str(data["driver"])) if data.get("driver") else None
        cuda = (*number(str(data["cuda"])), 0)[:2] if data.get("cuda") else None
        assumed = bool(data.get("driver_assumed")) or bool(gpus and not (version or cuda))
        driver = Driver(version, cuda, bool(data.get("windows_driver")), assumed)
        if assumed and gpus and not version:
            driver = Driver.newest_for(*gpus, windows=driver.windows)
        return Machine(gpus, driver, _line(data.get("name", "")), _line(data.get("platform", "")))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else "a value has the wrong form"
        raise UsageError(f"{where} is not a machine profile: {fault}.") from None


def _line(value: object) -> str:
    return " ".join(str(value).split())


def parse(text: str, where: str, name: str) -> list[Machine]:
    """The machines in one file. `srun` leaves several profiles or tables one after another."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    # srun's labels and messages, comments, and the fences of a paste.
    text = re.sub(r"(?m)^(?: {0,8}\d{1,6}: |(?:srun:|```|#|//).*)", "", text)
    if text.lstrip().startswith(("{", "[")) and not _SMI.search(text):
        machines = [from_json(data, where) for data in _documents(text, where)]
    else:
        try:
            machines = list(_nvidia_smi(text))
        except UsageError as error:
            raise UsageError(f"{where}: {error.message}", error.hints) from None
    if not machines:
        hint = f"Save `archpin detect --format json`, or `{_QUERY}`."
        raise UsageError(f"{where} names no GPU: it is not a profile or nvidia-smi's output.", [hint])
    return [machine._replace(name=machine.name or _line(name)) for machine in machines]


def _documents(text: str, where: str) -> Iterator[Any]:
    decoder, at, start = json.JSONDecoder(), 0, re.compile(r"\S")
    while found := start.search(text, at):
        try:
            data, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{where} is not valid JSON: {error}.") from None
        yield from data if isinstance(data, list) else [data]


def _nvidia_smi(text: str) -> Iterator[Machine]:
    if failure := re.search(r"Failed to initialize NVML.*|NVIDIA-SMI has failed.*", text):
        raise UsageError(f"nvidia-smi failed on that machine: {failure[0].strip()}")
    found = False
    for report in re.split(r"(?=NVIDIA-SMI \d|={4}NVSMI LOG)", text):
        rows = _TABLE_ROW.findall(report)
        names = [name for name, _ in rows] or [first or second for first, second in _LISTED.findall(report)]
        if names:
            found = True
            gpus = tuple(gpu_named(name) for name in names)
            version, cuda = _DRIVER.search(report) or _SMI.search(report), _CUDA.search(report)
            windows = any(mode in ("TCC", "WDDM", "MCDM") for _, mode in rows)
            if version:
                yield Machine(
                    gpus, Driver(driver_version(version[1]), number(cuda[1]) if cuda else None, windows)
                )
            else:
                yield Machine(gpus, Driver.newest_for(*gpus))
    if not found:
        yield from _query_rows(text)


def _query_rows(text: str) -> Iterator[Machine]:
    """`--query-gpu` output. Without its header row, columns are known by their looks."""
    header: list[str] = []
    by_driver: dict[str | None, list[Gpu]] = {}
    for line in text.split("\n"):
        if len(line) > 2000 or line.startswith("sep=") or "nvidia-smi" in line:
            continue
        delimiter = max(",;\t", key=line.count)
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
        titles = [cell.lower().replace(" ", "_").removeprefix("gpu_") for cell in cells]
        if {"name", "compute_cap"} & set(titles):
            header = titles
            continue
        if header and any(cells) and len(cells) < len(header):
            raise UsageError(f"the row {line!r} has fewer columns than the header.")
        row = (
            dict(zip(header, cells, strict=False))
            if header
            else {_column(cell): cell for cell in reversed(cells)}
        )
        if gpu := _gpu_in(row, named=bool(header) or "driver_version" in row):
            version = row.get("driver_version")
            by_driver.setdefault(driver_version(version) if version else None, []).append(gpu)
    for version, gpus in by_driver.items():
        yield Machine(tuple(gpus), Driver(version) if version else Driver.newest_for(*gpus))


def _gpu_in(row: dict[str, str], *, named: bool) -> Gpu | None:
    """By its capability, else by its name if the row is sure to hold one."""
    capability, name = row.get("compute_cap", "").replace(",", "."), row.get("name")
    if re.fullmatch(r"\d{1,2}(\.\d)?", capability):
        gpu = gpu_named(capability if "." in capability else f"{capability}.0")
        return gpu._replace(name=_line(name or gpu.name))
    return gpu_named(name) if name and named else None


def _column(cell: str) -> str:
    if re.fullmatch(r"\d{1,2}\.\d", cell):
        return "compute_cap"
    if re.fullmatch(r"\d{3,4}(\.\d{1,4}){1,2}", cell):
        return "driver_version"
    return "name" if cell[:1].isalpha() and not cell.startswith("GPU-") else ""

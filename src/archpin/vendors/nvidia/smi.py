"""Read saved output of nvidia-smi, in any mix of its forms.

A line that looks like a GPU is read or refused. No I/O.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from archpin.errors import UsageError
from archpin.model.hardware import Driver, Gpu, Machine
from archpin.model.numbers import number
from archpin.vendors.nvidia.names import QUERY, VERSION, driver_version, gpu_named

_REPORT = re.compile(rf"NVIDIA-SMI ({VERSION})|={{4}}NVSMI LOG")
_DRIVER = re.compile(rf"(?:Driver|KMD) Version[ \t]*:[ \t]*({VERSION})", re.IGNORECASE)
_CUDA = re.compile(r"CUDA (?:UMD )?Version[ \t]*:[ \t]*(\d{1,3}\.\d{1,2})", re.IGNORECASE)
_TABLE_ROW = re.compile(
    r"\| {1,4}\d{1,3} +([^|\n]{1,60}?) +(On|Off|TCC|WDDM|MCDM|N/A) *\| *(?:[0-9A-Fa-f]{4,8}:|N/A)"
)
_LISTED = re.compile(r"GPU (\d+): (.{1,80}?)(?: \(UUID.*)?$|Product Name +: (.{1,80})")
#: Lines of a report that name no GPU of their own: frames, details, MIG instances and the commands that were
#: typed.
_DETAIL = re.compile(r"[|+=]|\S.{0,80}  : |MIG \d|GPU [0-9A-Fa-f]{4,8}:|sep=|.*nvidia-smi")
_BUS = re.compile(r"\|.*\b[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d")
_TELLING = re.compile(
    r"\b(nvidia|tesla|geforce|quadro|titan|[rg]tx|sm_\d+|driver|(?-i:[AHVBKMP][1248]00?[SGg]?|[TL]4|L40S?|G[HB]\d+)|[3-9]\d\d\.\d\d+)\b",
    re.IGNORECASE,
)
_COLUMNS = {
    "name": r"name|model|product(_name)?|gpu|type|card",
    "compute_cap": r"compute(_?cap(ability)?)?|capability|cc|sm|arch",
    "driver_version": r"(nvidia_)?driver(_?ver(sion)?)?",
}
#: nvidia-smi's other columns whose titles could be taken for those.
_OTHER_COLUMN = re.compile(r"driver_model.*|compute_mode|vgpu_.*")


@dataclass
class _Report:
    """One run of nvidia-smi, nvidia-smi -q or nvidia-smi -L."""

    gpus: list[Gpu] = field(default_factory=list)
    version: str | None = None
    cuda: str | None = None
    windows: bool = False

    def machines(self) -> Iterator[Machine]:
        if self.version and not self.gpus:
            raise UsageError(f"no GPU could be read for driver {self.version}.", [f"Save `{QUERY}`."])
        if self.gpus and self.version:
            yield Machine(
                tuple(self.gpus),
                Driver(driver_version(self.version), number(self.cuda) if self.cuda else None, self.windows),
            )
        elif self.gpus:
            yield Machine(tuple(self.gpus), Driver.newest_for(*self.gpus))


def machines(text: str) -> Iterator[Machine]:
    if failure := re.search(
        r"Failed to initialize NVML.*|NVIDIA-SMI has failed.*|Unable to determine the device.*", text
    ):
        raise UsageError(f"nvidia-smi failed on that machine: {failure[0].strip()}")
    reports, rows = [_Report()], []
    for line in (line.strip()[:2000] for line in text.split("\n")):
        start, row, listed = _REPORT.search(line), _TABLE_ROW.search(line), _LISTED.match(line)
        driver, cuda, report = _DRIVER.search(line), _CUDA.search(line), reports[-1]
        if (
            start
            or (listed and listed[1] == "0" and report.gpus)
            or (driver and report.version and report.gpus)
        ):
            reports.append(report := _Report(version=start[1] if start else None))
        report.version = driver[1] if driver else report.version
        report.cuda = cuda[1] if cuda else report.cuda
        if row:
            report.gpus.append(gpu_named(row[1]))
            report.windows |= row[2] in ("TCC", "WDDM", "MCDM")
        elif listed:
            report.gpus.append(gpu_named(listed[2] or listed[3]))
        elif _BUS.match(line):
            raise _unread(line)
        elif not (start or driver or cuda or _DETAIL.match(line)):
            rows.append(line)
    for report in reports:
        yield from report.machines()
    yield from _query_rows(rows)


def _unread(line: str) -> UsageError:
    return UsageError(
        f"the line {line[:120]!r} looks like a GPU or a driver, and cannot be read.", [f"Save `{QUERY}`."]
    )


def _query_rows(lines: list[str]) -> Iterator[Machine]:
    """`--query-gpu` output. Without its header row, columns are known by their looks."""
    header: list[str] = []
    by_driver: dict[str | None, list[Gpu]] = {}
    for line in lines:
        delimiter = max(",;\t", key=line.count)
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
        titles = [_title(cell) for cell in cells]
        if {"name", "compute_cap"} & set(titles):
            header = _checked_header(titles, cells)
            continue
        if header and delimiter in line and any(cells) and len(cells) < len(header):
            raise UsageError(f"the row {line!r} has fewer columns than the header.")
        in_table = bool(header) and len(cells) >= len(header)
        row = (
            dict(zip(header, cells, strict=False))
            if in_table
            else {_column(cell): cell for cell in reversed(cells)}
        )
        if gpu := _gpu_in(row, named=in_table or "driver_version" in row):
            version = row.get("driver_version") or next(
                (cell for cell in cells if _column(cell) == "driver_version" and "." in cell), None
            )
            by_driver.setdefault(driver_version(version) if version else None, []).append(gpu)
        elif header and not in_table and _TELLING.search(line):
            raise UsageError(f"the row {line!r} has fewer columns than the header.")
        elif _TELLING.search(line):
            raise _unread(line)
    for version, gpus in by_driver.items():
        yield Machine(tuple(gpus), Driver(version) if version else Driver.newest_for(*gpus))


def _title(cell: str) -> str:
    word = re.sub(r"[ .-]+", "_", cell.lower()).removeprefix("gpu_")
    return next((column for column, pattern in _COLUMNS.items() if re.fullmatch(pattern, word)), word)


def _checked_header(titles: list[str], cells: list[str]) -> list[str]:
    for title, cell in zip(titles, cells, strict=True):
        unclear = (
            title not in _COLUMNS
            and re.search("driver|compute|capab", title)
            and not _OTHER_COLUMN.fullmatch(title)
        )
        if unclear or (title in _COLUMNS and titles.count(title) > 1):
            raise UsageError(
                f"it is unclear what the column {cell!r} holds.",
                ["Name the columns name, compute_cap and driver_version."],
            )
    return titles


def _gpu_in(row: dict[str, str], *, named: bool) -> Gpu | None:
    """By its capability, else by its name if the row is sure to hold one."""
    capability, name = row.get("compute_cap", "").replace(",", "."), " ".join(row.get("name", "").split())
    if re.fullmatch(r"\d{1,2}(\.\d)?|sm_\d{2,3}", capability):
        gpu = gpu_named(f"{capability}.0" if capability.isdigit() else capability)
        return gpu._replace(name=name or gpu.name)
    return gpu_named(name) if name and named else None


def _column(cell: str) -> str:
    if re.fullmatch(r"\d{1,2}\.\d", cell):
        return "compute_cap"
    if re.fullmatch(r"[3-9]\d\d(\.\d{1,4}){0,2}", cell):
        return "driver_version"
    return "name" if cell[:1].isalpha() and not cell.startswith("GPU-") else ""

"""`inspect` and `matrix` as text, within 80 columns. No I/O."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Collection, Iterator

from archpin.cli.render import size
from archpin.jobs.inspect import Inspection, Row
from archpin.model.numbers import Number, dotted
from archpin.model.verdicts import Status
from archpin.plugins.interfaces import Vendor

_CELLS = {Status.RUNS: "yes", Status.JIT: "jit", Status.UNKNOWN: "?", Status.CANNOT: "-", None: "cpu"}


def _field(label: str, value: str) -> str:
    return textwrap.fill(
        value, 79, initial_indent=f"  {label:<12}", subsequent_indent=" " * 14, break_on_hyphens=False
    )


def inspection(found: Inspection, *, verbose: bool) -> Iterator[str]:
    yield found.name
    yield from _device_code(found, verbose=verbose)
    for vendor, facts in found.others.items():
        yield _field(f"Also {vendor.title}", " ".join(map(str, facts.targets)))
    for (gpu, driver, _), verdict in found.yours.items():
        yield f"  On {gpu}{f' with {driver}' if str(driver) else ''}: {verdict.reason}."


def _device_code(found: Inspection, *, verbose: bool) -> Iterator[str]:
    facts, vendor, generations = found.facts, found.vendor, found.vendor.generations()
    if not facts.code:
        yield (
            "  Unknown: the device code that matters was not reached within the read budget."
            if facts.unsettled
            else f"  It has no {vendor.runtime_title} device code."
        )
        return
    version = dotted(facts.runtime) if facts.runtime else ", ".join(map(str, sorted(facts.majors)))
    yield (
        _field(vendor.runtime_title, version or "unknown")
        if vendor.majors()
        else _field("For", f"{vendor.title} GPUs")
    )
    yield _field("Targets", " ".join(map(str, facts.targets)))
    for label, status in (
        ("Runs on", Status.RUNS),
        ("By JIT on", Status.JIT),
        ("Unknown on", Status.UNKNOWN),
        ("Not on", Status.CANNOT),
    ):
        capabilities = [
            each
            for each, verdict in found.verdicts.items()
            if verdict.status is status and not generations[each].embedded
        ]
        groups = itertools.groupby(capabilities, lambda each: generations[each].name)
        if listed := ", ".join(
            f"{name} ({' '.join(map(vendor.architecture, group))})" for name, group in groups
        ):
            yield _field(label, listed)
    needs = min(
        (verdict.needs for verdict in found.verdicts.values() if verdict.status <= Status.JIT), default=()
    )
    if needs and vendor.driver_matters:
        yield _field(
            "Driver",
            f"{vendor.lowest_driver(needs) or f'one for {vendor.runtime_title} {dotted(needs)}'} or newer",
        )
    if found.bytes_read and found.size:
        yield _field("Read", f"{size(found.bytes_read)} of {size(found.size)}")
    for sample in facts.survey.samples:
        if verbose and sample.counts:
            yield f"  {sample.library}"
            yield from (f"  {number:>6} x {targets}" for targets, number in sample.counts.items())


def columns_for(own: Collection[Number], vendor: Vendor) -> list[Number]:
    """The usual columns, with each of the user's GPUs in place of its nearest kin."""
    columns = list(vendor.common_gpus)
    for capability in own:
        if capability not in columns and (others := [each for each in columns if each not in own]):
            columns.remove(
                min(others, key=lambda each: (abs(each[0] - capability[0]), abs(each[1] - capability[1])))
            )
            columns.append(capability)
    return sorted(columns)


def matrix(rows: list[Row], own: Collection[Number], vendor: Vendor, *, verbose: bool) -> Iterator[str]:
    """Unless `verbose`, releases of one build with the same results share a line."""

    def line(mark: str, version: str, runtime: str, driver: str, cells: dict[Number, str]) -> str:
        marked = (f"[{text}]" if capability in own and text else text for capability, text in cells.items())
        return (
            f"{mark} {version:<16.16}{runtime:>5}{driver:>7}" + "".join(f"{text:^5}" for text in marked)
        ).rstrip()

    groups: dict[object, list[Row]] = {}
    for row in rows:
        outcome = (row.release.version.local, row.needs, row.yours, *row.cells.values())
        groups.setdefault(row.release if verbose else outcome, []).append(row)
    columns = list(rows[0].cells)
    yield rows[0].release.name
    yield line(
        " ", "", "", "", {each: "" if each in own else vendor.common_gpus.get(each, "") for each in columns}
    )
    yield line(
        " ",
        "version",
        vendor.runtime_title,
        "driver" * vendor.driver_matters,
        {each: vendor.column_for(each) for each in columns},
    )
    for newest, *older in groups.values():
        version, runtime = str(newest.release.version), dotted(newest.runtime or ())
        if older:
            oldest = older[-1].release.version
            version = f"{dotted(oldest.release[: 2 if oldest.major else 3])}-{version}"
        version = version if len(version) <= 16 else version.partition("+")[0]
        if any(row.runtime != newest.runtime for row in older):
            runtime = f"{runtime.partition('.')[0]}.x"
        driver = (vendor.lowest_driver(newest.needs) or "newer").partition(".")[0] if newest.needs else ""
        cells = {capability: _CELLS[status] for capability, status in newest.cells.items()}
        yield line("*" if newest.yours in (Status.RUNS, Status.JIT) else " ", version, runtime, driver, cells)
    yield ""


def legend(vendor: Vendor, machines: str) -> Iterator[str]:
    yield f"Columns are {vendor.columns_are}. yes: native code. jit: compiled by the driver. -: fails."
    if machines:
        yield f"[ ] is your GPU. * runs on {machines}."

"""What no binary states about NVIDIA's GPUs: the floors, ceilings and faults in indexes/packages.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from archpin.model.numbers import number
from archpin.tables import rows_for
from archpin.vendors.nvidia.toolkits import sm

if TYPE_CHECKING:
    from archpin.model.hardware import Device, Gpu
    from archpin.plugins.packages import Release


def floor(release: Release, gpu: Gpu) -> str | None:
    for row in rows_for("floor", release.name, release.version):
        if gpu.capability < (lowest := number(row["capability"])):
            why = f": {row['why']}" if "why" in row else ""
            return f"it needs {sm(lowest)} or newer, not {gpu}{why} (source: {row['source']})"
    return None


def ceiling(release: Release, gpu: Gpu) -> str | None:
    rows = (
        row
        for row in rows_for("ceiling", release.name, release.version)
        if gpu.capability >= number(row["capability"])
    )
    return next((f"it predates {gpu}: {row['why']}" for row in rows), None)


def faults(release: Release, devices: Sequence[Device]) -> Iterator[tuple[str, str]]:
    for row in rows_for("fault", release.name, release.version):
        exposed = (each.gpu for each in devices if each.shared or not row.get("needs_several_gpus"))
        if gpu := next((gpu for gpu in exposed if re.search(row["gpus"], str(gpu))), None):
            yield f"{release} has a known fault on {gpu}: {row['symptom']}.", row["remedy"]

"""Triton compiles at run time. What each release can target is in indexes/triton.toml."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet

from archpin.model.hardware import Device
from archpin.model.numbers import dotted, number
from archpin.model.verdicts import Status
from archpin.plugins.packages import Context, PackageRules, Release, Role
from archpin.resolver.model import Need
from archpin.tables import table
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.rule import judge_runtime
from archpin.vendors.nvidia.toolkits import sm

FOR_OTHER_VENDORS: list[str] = table("packages")["torch"]["tritons"]
PROJECTS = ("triton", "pytorch-triton", "triton-windows", *FOR_OTHER_VENDORS)
_TABLE = table("triton")
FLOOR = number(_TABLE["floor"])
REQUIRED_BY = re.compile(_TABLE["required_by"])


class TritonRules(PackageRules):
    def role(self, name: str) -> Role:
        return "tool"

    def is_checked_by_trial(self, name: str) -> bool:
        return name == "triton"

    def comes_with_user(self, name: str) -> bool:
        return name in FOR_OTHER_VENDORS

    def replaces(self, name: str) -> str | None:
        return "triton" if name in FOR_OTHER_VENDORS else None

    def reads(self, release: Release, context: Context) -> bool:
        return False

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        return (bool(release.build),)


def supports(device: Device) -> bool:
    return device.gpu.vendor.runtime != "cuda" or device.gpu.capability >= FLOOR


def series_of(release: Release) -> str:
    return dotted(release.version.release[:2])


def limit(series: str, device: Device) -> str | None:
    """Why a Triton series such as "3.4" can compile nothing for this device."""
    if not (row := _TABLE["ptxas"].get(series)):
        return None
    cuda = number(row.get("blackwell", row["cuda"]) if device.gpu.capability >= (10, 0) else row["cuda"])
    if toolkits.can_target(cuda, device.gpu.capability) is False:
        return f"its ptxas {dotted(cuda)} does not know {device.gpu}"
    # Shown for CUDA 12 code on a CUDA 11 driver (pytorch/pytorch#119054). For CUDA 13 it is unconfirmed.
    if cuda[0] == 12 and judge_runtime(cuda, device.driver).status is Status.CANNOT:
        return f"{device.driver} cannot load what its ptxas {dotted(cuda)} produces"
    return None


def vouches_for(series: str, device: Device) -> bool:
    """Whether the table shows that this series compiles for this device."""
    known = series in _TABLE["ptxas"] and device.gpu.capability in toolkits.generations()
    return known and device.gpu.capability >= FLOOR and not limit(series, device)


def working(devices: tuple[Device, ...]) -> Need:
    """What a package that depends on Triton needs of it."""
    failing = {
        series: why for series in _TABLE["ptxas"] for device in devices if (why := limit(series, device))
    }
    clauses, reason = [f"!={series}.*" for series in failing], "those Tritons cannot compile for this machine"
    if any(device.gpu.capability < FLOOR for device in devices):
        clauses.append(_TABLE["aborts_below_floor"].replace("<", ">="))
        reason = f"an older Triton aborts below {sm(FLOOR)}"
    return Need("triton", SpecifierSet(",".join(clauses)), optional=True, why=reason)


def compile_notes(triton: Release | None, devices: Iterable[Device]) -> Iterator[str]:
    for device in devices:
        if device.gpu.capability < FLOOR:
            yield f"torch.compile will not work on {device.gpu}: it needs {sm(FLOOR)}. Eager mode works."
        elif triton and (why := limit(series_of(triton), device)):
            yield f"torch.compile will not work with {triton}: {why}. Eager mode works."

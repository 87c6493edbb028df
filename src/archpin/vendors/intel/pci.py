"""Detect Intel's GPUs by their PCI ids."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from archpin.model.findings import Finding
from archpin.model.hardware import Detection, Driver, Gpu, Machine
from archpin.vendors import names, system
from archpin.vendors.intel import rule

#: Every integrated GPU has this address.
_INTEGRATED = "0000:00:02.0"
#: Ids from here up are of chips that came after the table. Lower ones that it lacks are older than Xe.
_NEWER_IDS = 0xB000


def detect(devices: list[Path]) -> Detection:
    """`devices` are the folders of Intel's display devices."""
    found = {path: gpu for path in devices if (gpu := _gpu(path)) and not rule.is_too_old(gpu)}
    discrete = [gpu for path, gpu in found.items() if path.name != _INTEGRATED]
    gpus = discrete or list(found.values())  # As in torch.
    files = sorted((system.ROOT / "dev/dri").glob("renderD*"))
    if discrete and not files:
        raise system.unreachable(discrete[0], "--device /dev/dri")
    if gpus and files and not any(map(system.may_use, files)):
        raise system.forbidden(files[0], gpus[0])
    usable = gpus if files else []
    shown, variable = _visible(usable, os.environ)
    machine = Machine(tuple(shown), Driver(maker="intel"))
    faults = tuple(_faults()) if shown else ()
    return Detection(machine, [], len(usable) - len(shown), faults, not discrete, variable)


def _gpu(path: Path) -> Gpu | None:
    device = int(system.text(path / "device").strip() or "0", 16)
    if known := names.by_pci_id("intel", device):
        return Gpu(known[0], rule.chips()[known[1]], "intel")
    return Gpu(f"Intel GPU {device:04x}", rule.UNLISTED, "intel") if device >= _NEWER_IDS else None


def _visible(gpus: list[Gpu], environ: Mapping[str, str]) -> tuple[list[Gpu], str]:
    """Level Zero counts tiles as devices, so the numbers in a mask do not tell which card is meant."""
    terms = [term for term in environ.get("ONEAPI_DEVICE_SELECTOR", "").lower().split(";") if term.strip()]
    accepting = [term for term in terms if not term.startswith("!")]
    if accepting and not any(re.match(r"\s*(level_zero|\*):(?!cpu)", term) for term in accepting):
        return [], "ONEAPI_DEVICE_SELECTOR"
    mask = environ.get("ZE_AFFINITY_MASK", "")
    return (gpus, "") if re.match(r"\s*(\d|default|$)", mask) else ([], "ZE_AFFINITY_MASK")


def _faults() -> Iterator[Finding]:
    folders = ("usr/lib", "usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/local/lib")
    if not any((system.ROOT / each / "libze_intel_gpu.so.1").exists() for each in folders):
        message = "Intel's Level Zero driver, libze_intel_gpu.so.1, is not in the system's usual folders."
        yield Finding("warning", "driver", message, "apt-get install libze1 libze-intel-gpu1")

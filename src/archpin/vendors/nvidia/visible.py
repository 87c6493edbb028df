"""Which of NVML's GPUs CUDA_VISIBLE_DEVICES leaves to a program. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from archpin.model.hardware import Gpu


class Card(NamedTuple):
    gpu: Gpu
    uuid: str = ""
    mig_uuids: tuple[str, ...] = ()


def visible(devices: list[Card], environ: Mapping[str, str]) -> list[Card]:
    """The devices that CUDA may use. Where that cannot be known, all that it might."""
    value = environ.get("CUDA_VISIBLE_DEVICES")
    if value is None:
        return devices
    entries = [entry.strip() for entry in value.split(",")]
    by_uuid = entries[0].startswith(("GPU-", "MIG-"))
    chosen: list[int] = []
    for entry in entries:  # CUDA stops at the first entry that names nothing.
        position = _by_uuid(devices, entry) if by_uuid else _by_index(devices, entry)
        if position is None:
            if entry.startswith("MIG-") or (by_uuid and not all(device.uuid for device in devices)):
                return devices  # Listing instances needs privileges, and Jetson has no UUIDs.
            break
        if position in chosen and not entry.startswith("MIG-"):
            return []
        chosen.append(position)
    # CUDA counts fastest first, and NVML by bus. They agree only if told to, or if the GPUs are alike.
    mixed = len({device.gpu.capability for device in devices}) > 1
    if chosen and mixed and not by_uuid and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return devices
    return [devices[position] for position in dict.fromkeys(chosen)]


def _by_index(devices: list[Card], entry: str) -> int | None:
    match = re.match(r"\+?(\d{1,6})", entry)
    return int(match[1]) if match and int(match[1]) < len(devices) else None


def _by_uuid(devices: list[Card], entry: str) -> int | None:
    prefix = entry.removeprefix("MIG-").partition("/")[0] if entry.startswith("MIG-GPU-") else entry
    found = [
        position
        for position, device in enumerate(devices)
        if prefix and any(uuid.startswith(prefix) for uuid in (device.uuid, *device.mig_uuids))
    ]
    return found[0] if len(found) == 1 else None

"""Which of the kernel's GPUs ROCm's variables leave to a program, and as what. No I/O.

Sources: topology.c and amd_filter_device.cpp in ROCR, and rocdevice.cpp in the HIP runtime.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from archpin.model.hardware import Gpu

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class Node(NamedTuple):
    #: Its number among the kernel's nodes, of which the processors come first.
    number: int
    gpu: Gpu
    uuid: str
    #: The name of its device file in /dev/dri.
    render_file: str


def visible(nodes: list[Node], environ: Mapping[str, str]) -> tuple[list[Node], str]:
    """Also gives the last variable that hid any. HIP's counts among the GPUs that ROCR's leaves."""
    second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
    hider = ""
    for variable in (name for name in ("ROCR_VISIBLE_DEVICES", second) if name in environ):
        chosen = _chosen(nodes, environ[variable])
        nodes, hider = chosen, variable if len(chosen) < len(nodes) else hider
    return nodes, hider


def _chosen(nodes: list[Node], value: str) -> list[Node]:
    """The list ends at the first entry that names nothing, or nothing new."""
    chosen: list[Node] = []
    for entry in (each.strip().lower() for each in value.split(",")):
        if re.fullmatch(r"\d{1,6}", entry, re.ASCII):
            found = nodes[int(entry) : int(entry) + 1]
        else:
            found = [node for node in nodes if entry[4:] and node.uuid.lower().startswith(entry)]
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return chosen


def overridden(node: Node, environ: Mapping[str, str]) -> Gpu:
    """The GPU as programs see it. The kernel keeps showing the true one."""
    value = environ.get(f"{OVERRIDE}_{node.number}") or environ.get(OVERRIDE, "")
    match = re.fullmatch(r"\s*(\d{1,2})\.(1[0-5]|\d)\.(1[0-5]|\d)\s*", value, re.ASCII)
    return node.gpu._replace(capability=tuple(map(int, match.groups()))) if match else node.gpu

"""Detect AMD's GPUs from the kernel's KFD topology, as ROCR does. ROCm need not be installed."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from archpin.model.findings import Finding
from archpin.model.hardware import Detection, Driver, Gpu, Machine
from archpin.model.numbers import Number, number
from archpin.tables import table
from archpin.vendors import names, system
from archpin.vendors.amd import targets
from archpin.vendors.amd.visible import OVERRIDE, Node, overridden, visible

_SRAM_ECC = 1 << 26


def detect(topology: Path) -> Detection:
    environ = os.environ
    folders = sorted(
        (each for each in topology.glob("*") if each.name.isdigit()), key=lambda each: int(each.name)
    )
    nodes = [
        node for each in folders if (node := _node(int(each.name), system.text(each / "properties"), environ))
    ]
    usable = _usable(nodes)
    shown, variable = visible(usable, environ)
    discrete = [node for node in shown if not targets.is_integrated(node.gpu)]
    chosen = discrete or shown
    gpus = tuple(overridden(node, environ) for node in chosen)
    notes = [
        f"{OVERRIDE} makes {node.gpu} pass for {gpu.architecture}. It must be set wherever this runs."
        for node, gpu in zip(chosen, gpus, strict=True)
        if gpu != node.gpu
    ]
    faults = []
    for node in (each for each in shown if each not in chosen):
        fix = f"export ROCR_VISIBLE_DEVICES={','.join(str(usable.index(each)) for each in chosen)}"
        message = (
            f"The integrated {node.gpu} is left out. A build that has no code for it can fail on every GPU "
            "while it is visible."
        )
        faults.append(Finding("warning", "driver", message, fix))
        notes.append(f"{message} To hide it: {fix}")
    return Detection(
        Machine(gpus, Driver(runtime=system_rocm(environ), maker="amd")),
        list(dict.fromkeys(notes)),
        len(usable) - len(shown),
        tuple(faults),
        all(targets.is_integrated(node.gpu) for node in shown or usable),
        variable,
    )


def _node(position: int, text: str, environ: Mapping[str, str]) -> Node | None:
    """None for a processor, and for a GPU that is too old to say what it is."""
    said = {key: int(value) for key, value in re.findall(r"(?m)^(\w+) (\d{1,20})\s*$", text)}
    name, target = names.by_pci_id("amd", said.get("device_id", 0)) or ("", "")
    if version := said.get("gfx_target_version"):
        stated = targets.gfx((version // 10000, version // 100 % 100, version % 100))
        name, target = name if stated == target else "", stated
    if not (said.get("simd_count") and (gpu := targets.gpu_from(target, name))):
        return None
    gpu = gpu._replace(modes=_modes(gpu, said.get("capability", 0), environ))
    uuid = f"GPU-{said['unique_id']:016x}" if said.get("unique_id") else ""
    return Node(position, gpu, uuid, f"renderD{said.get('drm_render_minor', 0)}")


def _modes(gpu: Gpu, capability: int, environ: Mapping[str, str]) -> tuple[str, ...]:
    modes = []
    if gpu.architecture in table("rocm")["sramecc"].split():
        modes.append("sramecc+" if capability & _SRAM_ECC else "sramecc-")
    if gpu.capability[0] == 9 and environ.get("HSA_XNACK") == "1":
        modes.append("xnack+")
    return tuple(modes)


def _usable(nodes: list[Node]) -> list[Node]:
    """A container sees all of the host's nodes, and has device files only for its own."""
    kfd, files = system.ROOT / "dev/kfd", {node: system.ROOT / "dev/dri" / node.render_file for node in nodes}
    present = [node for node in nodes if files[node].exists()] if kfd.exists() else []
    if not present and not all(targets.is_integrated(node.gpu) for node in nodes):
        raise system.unreachable(nodes[0].gpu, "--device /dev/kfd --device /dev/dri")
    allowed = [node for node in present if system.may_use(kfd) and system.may_use(files[node])]
    if present and not allowed:
        raise system.forbidden(files[present[0]] if system.may_use(kfd) else kfd, present[0].gpu)
    return allowed


def system_rocm(environ: Mapping[str, str]) -> Number | None:
    home = Path(environ.get("ROCM_PATH") or system.ROOT / "opt/rocm")
    match = re.match(r"\d{1,3}\.\d{1,3}", system.text(home / ".info/version"))
    return number(match[0]) if match else None

"""Faults in the ptxas and nvlink that JAX would run."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from archpin.audit.scene import Finding, Scene
from archpin.compat import toolkits
from archpin.compat.hardware import Gpu, sm
from archpin.compat.toolkits import Number, dotted, number
from archpin.stacks import jax, nvidia
from archpin.validate.run import Result

#: Current XLA skips a ptxas older than this.
_OLDEST_ACCEPTED = (11, 8)
_NO_LINKING = "--xla_gpu_force_compilation_parallelism=1"


def _ask(tool: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [tool, *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
            stdin=subprocess.DEVNULL,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr


def _release(tool: Path) -> Number:
    match = re.search(r"release (\d+\.\d+)", _ask(tool, "--version"))
    return number(match[1]) if match else ()


def _knows(ptxas: Path, gpu: Gpu) -> bool:
    """Its own answer, and the table's for a wrapper that gives none."""
    if "is not defined for option" in _ask(ptxas, f"--gpu-name={sm(gpu.capability)}", "--version"):
        return False
    return not (cuda := _release(ptxas)) or toolkits.can_target(cuda, gpu.capability) is not False


def _jax_ptxas(scene: Scene, own: Path | None) -> tuple[Path, str] | None:
    """The ptxas that this JAX would run, and what puts it first."""
    environ = scene.environ
    flag = re.search(r"xla_gpu_cuda_data_dir=(\S+)", environ.get("XLA_FLAGS", ""))
    named = [(flag and flag[1], "XLA_FLAGS"), (environ.get("CUDA_ROOT"), "CUDA_ROOT")]
    data = [*((Path(root, "bin/ptxas"), source) for root, source in named if root), (own, "")]
    path = [(scene.on_path("ptxas"), "PATH")]
    system = [(Path(environ.get("CUDA_HOME") or "/usr/local/cuda", "bin/ptxas"), "CUDA_HOME")]
    old = scene.packages["jax"].version < jax.PATH_PTXAS_BEFORE
    for tool, source in [*path, *data, *system] if old else [*data, *path, *system]:
        if tool and os.access(tool, os.X_OK) and (old or _release(tool) >= _OLDEST_ACCEPTED):
            return tool, source
    return None


def _own_ptxas(scene: Scene) -> Path | None:
    wheel = next((name for name in scene.packages if nvidia.PTXAS.fullmatch(name)), None)
    return scene.file(wheel, "/ptxas") if wheel else None


def trials(scene: Scene) -> Iterator[Result]:
    """The GPUs that the installed ptxas accepts. `findings` reports the others."""
    ptxas = _own_ptxas(scene)
    if not (ptxas and (release := _release(ptxas))):
        return
    for gpu in dict.fromkeys(seat.gpu for seat in scene.seats):
        if _knows(ptxas, gpu):
            yield Result("ptxas", sm(gpu.capability), "target", True, f"ptxas {dotted(release)} knows it")


def findings(scene: Scene) -> Iterator[Finding]:
    if not (scene.jax_major and scene.seats):
        return
    own = _own_ptxas(scene)
    if found := _jax_ptxas(scene, own):
        tool, source = found
        strange = next((seat.gpu for seat in scene.seats if not _knows(tool, seat.gpu)), None)
        yield from [_too_old(scene, tool, source, strange, own)] if strange else _nvlink(scene, tool)


def _too_old(scene: Scene, tool: Path, source: str, gpu: Gpu, own: Path | None) -> Finding:
    found = f"{tool} (from {source})" if source else tool
    package, version = scene.packages["jax"], dotted(_release(tool))
    message = f"{package} would run {found}, which is ptxas {version} and does not know {gpu}."
    generation = toolkits.generations().get(gpu.capability)
    dropped = generation and generation.last and generation.last[0] < scene.jax_major
    # The wheel's own is too old or missing, or no ptxas of this CUDA major knows the GPU.
    if source in ("", "CUDA_HOME") or dropped:
        return scene.fault("jax", message)
    if source != "PATH":
        return Finding("error", "jax", message, f"unset {source}")
    wheel = "nvidia-cuda-nvcc" if scene.jax_major >= 13 else f"nvidia-cuda-nvcc-cu{scene.jax_major}"
    if package.version >= jax.PATH_PTXAS_BEFORE:  # It prefers the wheel's, once that is there.
        return Finding("error", "jax", message, scene.install("-U", wheel))
    folder = own.parent if own else scene.interpreter.site_folders[0] / "nvidia/cuda_nvcc/bin"
    fix = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
    if not (own and _knows(own, gpu)):
        fix = f"{scene.install('-U', wheel)} && {fix}"
    return Finding("error", "jax", message, fix)


def _nvlink(scene: Scene, ptxas: Path) -> Iterator[Finding]:
    """The CUDA 11 and 12 wheels have none, so an old XLA links with the one on PATH (jax-ml/jax#16063)."""
    package, nvlink = scene.packages["jax"], scene.on_path("nvlink")
    links = package.version < jax.PATH_PTXAS_BEFORE and _NO_LINKING not in scene.environ.get("XLA_FLAGS", "")
    if links and nvlink and () < (linker := _release(nvlink)) < (compiler := _release(ptxas)):
        versions = f"({dotted(linker)}), which rejects code from its ptxas {dotted(compiler)}"
        fix = f'export XLA_FLAGS="$XLA_FLAGS {_NO_LINKING}"'
        yield Finding("error", "jax", f"{package} would link with {nvlink} {versions}.", fix)

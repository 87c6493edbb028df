"""Faults in the ptxas and nvlink that JAX would run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from archpin.audit.environment import Environment
from archpin.frameworks.jax.audit import major_in_use
from archpin.frameworks.jax.packages import PATH_PTXAS_BEFORE
from archpin.model.findings import Finding
from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, dotted
from archpin.validate.run import Result
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.compilers import cuda_of_tool, said_by
from archpin.vendors.nvidia.packages import PTXAS
from archpin.vendors.nvidia.toolkits import sm

#: Current XLA skips a ptxas older than this.
_OLDEST_ACCEPTED = (11, 8)
_NO_LINKING = "--xla_gpu_force_compilation_parallelism=1"
_TIMEOUT = 20


def _release(tool: Path) -> Number:
    return cuda_of_tool(tool, _TIMEOUT)


def _knows(ptxas: Path, gpu: Gpu) -> bool:
    """Its own answer, and the table's for a wrapper that gives none."""
    said = said_by(ptxas, f"--gpu-name={sm(gpu.capability)}", "--version", timeout=_TIMEOUT)
    if "is not defined for option" in said:
        return False
    return not (cuda := _release(ptxas)) or toolkits.can_target(cuda, gpu.capability) is not False


def _jax_ptxas(env: Environment, own: Path | None) -> tuple[Path, str] | None:
    """The ptxas that this JAX would run, and what puts it first."""
    environ = env.environ
    flag = re.search(r"xla_gpu_cuda_data_dir=(\S+)", environ.get("XLA_FLAGS", ""))
    named = [(flag and flag[1], "XLA_FLAGS"), (environ.get("CUDA_ROOT"), "CUDA_ROOT")]
    data = [*((Path(root, "bin/ptxas"), source) for root, source in named if root), (own, "")]
    path = [(env.on_path("ptxas"), "PATH")]
    system = [(Path(environ.get("CUDA_HOME") or "/usr/local/cuda", "bin/ptxas"), "CUDA_HOME")]
    old = env.packages["jax"].version < PATH_PTXAS_BEFORE
    for tool, source in [*path, *data, *system] if old else [*data, *path, *system]:
        if tool and os.access(tool, os.X_OK) and (old or _release(tool) >= _OLDEST_ACCEPTED):
            return tool, source
    return None


def _own_ptxas(env: Environment) -> Path | None:
    wheel = next((name for name in env.packages if PTXAS.fullmatch(name)), None)
    return env.file(wheel, "/ptxas") if wheel else None


def trials(env: Environment) -> Iterator[Result]:
    """The GPUs that the installed ptxas accepts. `findings` reports the others."""
    ptxas = _own_ptxas(env)
    if not (ptxas and (release := _release(ptxas))):
        return
    for gpu in dict.fromkeys(device.gpu for device in env.devices):
        if _knows(ptxas, gpu):
            yield Result("ptxas", sm(gpu.capability), "target", True, f"ptxas {dotted(release)} knows it")


def findings(env: Environment) -> Iterator[Finding]:
    if not (major_in_use(env) and env.devices):
        return
    own = _own_ptxas(env)
    if found := _jax_ptxas(env, own):
        tool, source = found
        strange = next((device.gpu for device in env.devices if not _knows(tool, device.gpu)), None)
        yield from [_too_old(env, tool, source, strange, own)] if strange else _nvlink(env, tool)


def _too_old(env: Environment, tool: Path, source: str, gpu: Gpu, own: Path | None) -> Finding:
    found = f"{tool} (from {source})" if source else tool
    package, version = env.packages["jax"], dotted(_release(tool))
    message = f"{package} would run {found}, which is ptxas {version} and does not know {gpu}."
    generation = toolkits.generations().get(gpu.capability)
    dropped = generation and generation.last and generation.last[0] < major_in_use(env)
    # The wheel's own is too old or missing, or no ptxas of this CUDA major knows the GPU.
    if source in ("", "CUDA_HOME") or dropped:
        return env.fault("jax", message)
    if source != "PATH":
        return Finding("error", "jax", message, f"unset {source}")
    wheel = "nvidia-cuda-nvcc" if major_in_use(env) >= 13 else f"nvidia-cuda-nvcc-cu{major_in_use(env)}"
    if package.version >= PATH_PTXAS_BEFORE:  # It prefers the wheel's, once that is there.
        return Finding("error", "jax", message, env.install("-U", wheel))
    folder = own.parent if own else env.interpreter.site_folders[0] / "nvidia/cuda_nvcc/bin"
    fix = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
    if not (own and _knows(own, gpu)):
        fix = f"{env.install('-U', wheel)} && {fix}"
    return Finding("error", "jax", message, fix)


def _nvlink(env: Environment, ptxas: Path) -> Iterator[Finding]:
    """The CUDA 11 and 12 wheels have none, so an old XLA links with the one on PATH (jax-ml/jax#16063)."""
    package, nvlink = env.packages["jax"], env.on_path("nvlink")
    links = package.version < PATH_PTXAS_BEFORE and _NO_LINKING not in env.environ.get("XLA_FLAGS", "")
    if links and nvlink and () < (linker := _release(nvlink)) < (compiler := _release(ptxas)):
        versions = f"({dotted(linker)}), which rejects code from its ptxas {dotted(compiler)}"
        fix = f'export XLA_FLAGS="$XLA_FLAGS {_NO_LINKING}"'
        yield Finding("error", "jax", f"{package} would link with {nvlink} {versions}.", fix)

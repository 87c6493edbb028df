"""Faults in what compiles at run time: the ptxas and nvlink that JAX would run, and Triton."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from archpin.audit.scene import Finding, Scene
from archpin.compat import toolkits
from archpin.compat.hardware import Gpu, Seat, sm
from archpin.compat.toolkits import Number, dotted, number
from archpin.stacks import jax, nvidia, triton
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import Result, exercise

#: Current XLA skips a ptxas older than this.
_OLDEST_ACCEPTED = (11, 8)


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


def _on_path(scene: Scene, name: str) -> Path | None:
    found = shutil.which(name, path=scene.environ.get("PATH", ""))
    return Path(found) if found else None


def _jax_ptxas(scene: Scene, own: Path | None) -> tuple[Path, str] | None:
    """The ptxas that this JAX would run, and what puts it first."""
    environ = scene.environ
    flag = re.search(r"xla_gpu_cuda_data_dir=(\S+)", environ.get("XLA_FLAGS", ""))
    named = [(flag and flag[1], "XLA_FLAGS"), (environ.get("CUDA_ROOT"), "CUDA_ROOT")]
    data = [*((Path(root, "bin/ptxas"), source) for root, source in named if root), (own, "")]
    path = [(_on_path(scene, "ptxas"), "PATH")]
    system = [(Path(environ.get("CUDA_HOME") or "/usr/local/cuda", "bin/ptxas"), "CUDA_HOME")]
    old = scene.packages["jax"].version < jax.PATH_PTXAS_BEFORE
    for tool, source in [*path, *data, *system] if old else [*data, *path, *system]:
        if tool and os.access(tool, os.X_OK) and (old or _release(tool) >= _OLDEST_ACCEPTED):
            return tool, source
    return None


def _own_ptxas(scene: Scene) -> Path | None:
    wheel = next((name for name in scene.packages if nvidia.PTXAS.fullmatch(name)), None)
    return scene.file(wheel, "/ptxas") if wheel else None


def ptxas_trials(scene: Scene) -> Iterator[Result]:
    """The GPUs that the installed ptxas accepts. `jax_tools` reports the others."""
    ptxas = _own_ptxas(scene)
    for gpu in dict.fromkeys(seat.gpu for seat in scene.seats):
        if ptxas and _release(ptxas) and _knows(ptxas, gpu):
            yield Result(
                "ptxas", sm(gpu.capability), "target", True, f"ptxas {dotted(_release(ptxas))} knows it"
            )


def jax_tools(scene: Scene) -> Iterator[Finding]:
    majors = [
        major for name, each in scene.packages.items() if name.startswith("jax") for major in each.majors
    ]
    if "jax" not in scene.packages or not majors or not scene.seats:
        return
    package = scene.packages["jax"]
    own = _own_ptxas(scene)
    if not (found := _jax_ptxas(scene, own)):
        return
    tool, source = found
    if strange := next((seat.gpu for seat in scene.seats if not _knows(tool, seat.gpu)), None):
        message = f"{package} would run {tool}{f' (from {source})' if source else ''}, which is ptxas {dotted(_release(tool))} and does not know {strange}."
        if not source or (source == "CUDA_HOME" and not own):
            yield scene.fault("jax", message)
        elif source != "PATH":
            yield Finding("error", "jax", message, f"unset {source}")
        else:
            folder = own.parent if own else scene.interpreter.site_folders[0] / "nvidia/cuda_nvcc/bin"
            name = f"nvidia-cuda-nvcc-cu{majors[0]}" if majors[0] < 13 else "nvidia-cuda-nvcc"
            install = "" if own and _knows(own, strange) else f"archpin install -U {name}{scene.flags} && "
            yield Finding("error", "jax", message, f'{install}export PATH={shlex.quote(str(folder))}:"$PATH"')
        return
    # The CUDA 11 and 12 wheels have no nvlink, so an old XLA links with whichever is on PATH (jax-ml/jax#16063).
    serial = "--xla_gpu_force_compilation_parallelism=1"
    if package.version < jax.PATH_PTXAS_BEFORE and serial not in scene.environ.get("XLA_FLAGS", ""):
        if (nvlink := _on_path(scene, "nvlink")) and () < _release(nvlink) < _release(tool):
            message = f"{package} would link with {nvlink} ({dotted(_release(nvlink))}), which rejects code from its ptxas {dotted(_release(tool))}."
            yield Finding("error", "jax", message, f'export XLA_FLAGS="$XLA_FLAGS {serial}"')


def triton_trials(scene: Scene, *, thorough: bool) -> Iterator[tuple[Seat, Result]]:
    """Compile a kernel for each GPU. Unless `thorough`, only where the table cannot vouch for it."""
    if not (package := scene.packages.get("triton")):
        return
    series = dotted(package.version.release[:2])
    overridden = any(name.startswith("TRITON_PTXAS") for name in scene.environ)
    for seat in {seat.gpu.capability: seat for seat in scene.seats}.values():
        if thorough or overridden or not triton.vouches_for(series, seat):
            settings = {"capability": seat.gpu.capability}
            results = exercise(
                scene.interpreter.executable,
                "triton",
                "compile_triton",
                settings,
                scene.quiet,
                scene.cache.scratch,
            )
            yield from ((seat, result) for result in results)


def triton_findings(scene: Scene, trials: list[tuple[Seat, Result]]) -> Iterator[Finding]:
    if not (package := scene.packages.get("triton")):
        return
    users = [name for name in scene.neighbours.installed if triton.REQUIRED_BY.fullmatch(name)]
    series = dotted(package.version.release[:2])
    for seat, result in trials:
        if not result.ok:
            verb = "aborts" if "aborted" in result.detail else "fails"
            problem = f"{verb} when it compiles for {seat.gpu}: {diagnose(result.detail).evidence}"
        elif "TRITON_PTXAS_PATH" in scene.environ or not (why := triton.limit(series, seat)):
            continue
        else:
            problem = f"compiles for {seat.gpu}, but {why}"
        loses = (
            f"{' and '.join(users)} cannot work without it."
            if users
            else "Only torch.compile and Triton kernels need it."
        )
        if seat.gpu.capability < triton.FLOOR:
            fix = f"archpin install 'torch>=2.4'{scene.flags}"  # Its Triton 3 does not abort, though the GPU stays unsupported.
        else:
            fix = (
                f"archpin install -U torch{scene.flags}"
                if not result.ok
                else "export TRITON_PTXAS_PATH=<the ptxas of CUDA 11.8>"
            )
        yield Finding("error" if users else "warning", "triton", f"{package} {problem}. {loses}", fix)


def triton_toolchain(scene: Scene) -> Iterator[Finding]:
    if "triton" in scene.packages and any(seat.gpu.capability >= triton.FLOOR for seat in scene.seats):
        if not (scene.environ.get("CC") or _on_path(scene, "gcc") or _on_path(scene, "clang")):
            yield Finding(
                "warning",
                "triton",
                "There is no C compiler, which Triton and torch.compile need.",
                "apt-get install gcc",
            )
        if not (scene.interpreter.include / "Python.h").exists():
            message = (
                f"{scene.interpreter.include / 'Python.h'} is missing, which Triton and torch.compile need."
            )
            yield Finding(
                "warning", "triton", message, f"apt-get install python{scene.interpreter.python.series}-dev"
            )

"""Whether the installed Triton can compile for each GPU, tried in a child process."""

from __future__ import annotations

import re
from collections.abc import Iterator

from archpin.audit.environment import Environment
from archpin.frameworks.torch import triton
from archpin.frameworks.torch.audit import SCRIPTS
from archpin.model.findings import Finding
from archpin.model.hardware import Device
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import Result


def trials(env: Environment, *, thorough: bool) -> list[tuple[Device, Result]]:
    """Compile a kernel for each GPU. Unless `thorough`, only where the table cannot vouch for it."""
    if not (package := env.packages.get("triton")) or env.context.vendor.runtime != "cuda":
        return []
    overridden = any(name.startswith("TRITON_PTXAS") for name in env.environ)
    return [
        (device, result)
        for device in {device.gpu.capability: device for device in env.devices}.values()
        if thorough or overridden or not triton.vouches_for(triton.series_of(package.release), device)
        # A dry run tries this too, and must write nothing into the environment.
        for result in env.exercise(
            "triton",
            SCRIPTS / "compile_triton.py",
            {"capability": device.gpu.capability},
            PYTHONDONTWRITEBYTECODE="1",
        )
        # Triton 2 links a launcher to the driver, so without one it cannot be tried.
        if result.ok or not re.search(r"-lcuda\b|libcuda\.so", result.detail)
    ]


def findings(env: Environment, tried: list[tuple[Device, Result]]) -> Iterator[Finding]:
    users = " and ".join(filter(triton.REQUIRED_BY.fullmatch, env.present.installed))
    loses = f"{users} cannot work without it." if users else "Only torch.compile and Triton kernels need it."
    for device, result in tried:
        package = env.packages["triton"]
        if not result.ok:
            verb = "aborts" if result.aborted else "fails"
            problem = f"{verb} when it compiles for {device.gpu}: {diagnose(result.detail).evidence}"
            # torch 2.4 brings Triton 3, which does not abort on an old GPU, though it does not support it.
            fix = (
                env.install("torch>=2.4")
                if device.gpu.capability < triton.FLOOR
                else env.install("-U", "torch")
            )
        elif "TRITON_PTXAS_PATH" not in env.environ and (
            why := triton.limit(triton.series_of(package.release), device)
        ):
            problem, fix = (
                f"compiles for {device.gpu}, but {why}",
                "set TRITON_PTXAS_PATH to the ptxas of CUDA 11.8",
            )
        else:
            continue
        yield Finding("error" if users else "warning", "triton", f"{package} {problem}. {loses}", fix)


def toolchain(env: Environment) -> Iterator[Finding]:
    """Triton compiles its launcher from C at run time."""
    if not (env.packages.keys() & set(triton.PROJECTS) and any(map(triton.supports, env.devices))):
        return
    need = "which Triton and torch.compile need."
    if not (env.environ.get("CC") or env.on_path("gcc") or env.on_path("clang")):
        yield Finding("warning", "triton", f"There is no C compiler, {need}", "apt-get install gcc")
    if not (header := env.interpreter.include / "Python.h").exists():
        fix = f"apt-get install python{env.interpreter.python.series}-dev"
        yield Finding("warning", "triton", f"{header} is missing, {need}", fix)

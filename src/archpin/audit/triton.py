"""Whether the installed Triton can compile for each GPU, tried in a child process."""

from __future__ import annotations

from collections.abc import Iterator

from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Seat
from archpin.stacks import triton
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import Result


def trials(scene: Scene, *, thorough: bool) -> list[tuple[Seat, Result]]:
    """Compile a kernel for each GPU. Unless `thorough`, only where the table cannot vouch for it."""
    if not (package := scene.packages.get("triton")):
        return []
    overridden = any(name.startswith("TRITON_PTXAS") for name in scene.environ)
    return [
        (seat, result)
        for seat in {seat.gpu.capability: seat for seat in scene.seats}.values()
        if thorough or overridden or not triton.vouches_for(triton.series_of(package.release), seat)
        # A dry run tries this too, and must write nothing into the environment.
        for result in scene.exercise(
            "triton", "compile_triton", {"capability": seat.gpu.capability}, PYTHONDONTWRITEBYTECODE="1"
        )
    ]


def findings(scene: Scene, tried: list[tuple[Seat, Result]]) -> Iterator[Finding]:
    users = " and ".join(filter(triton.REQUIRED_BY.fullmatch, scene.neighbours.installed))
    loses = f"{users} cannot work without it." if users else "Only torch.compile and Triton kernels need it."
    for seat, result in tried:
        package = scene.packages["triton"]
        if not result.ok:
            verb = "aborts" if "aborted" in result.detail else "fails"
            problem = f"{verb} when it compiles for {seat.gpu}: {diagnose(result.detail).evidence}"
            # torch 2.4 brings Triton 3, which does not abort on an old GPU, though it does not support it.
            fix = (
                scene.install("torch>=2.4")
                if seat.gpu.capability < triton.FLOOR
                else scene.install("-U", "torch")
            )
        elif "TRITON_PTXAS_PATH" not in scene.environ and (
            why := triton.limit(triton.series_of(package.release), seat)
        ):
            problem, fix = (
                f"compiles for {seat.gpu}, but {why}",
                "set TRITON_PTXAS_PATH to the ptxas of CUDA 11.8",
            )
        else:
            continue
        yield Finding("error" if users else "warning", "triton", f"{package} {problem}. {loses}", fix)


def toolchain(scene: Scene) -> Iterator[Finding]:
    """Triton compiles its launcher from C at run time."""
    if "triton" not in scene.packages or all(seat.gpu.capability < triton.FLOOR for seat in scene.seats):
        return
    need = "which Triton and torch.compile need."
    if not (scene.environ.get("CC") or scene.on_path("gcc") or scene.on_path("clang")):
        yield Finding("warning", "triton", f"There is no C compiler, {need}", "apt-get install gcc")
    if not (header := scene.interpreter.include / "Python.h").exists():
        fix = f"apt-get install python{scene.interpreter.python.series}-dev"
        yield Finding("warning", "triton", f"{header} is missing, {need}", fix)

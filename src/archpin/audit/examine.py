"""Examine an environment: from its files, and by training in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from archpin.audit import compilers, loader, packages
from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Machine
from archpin.resolver.model import Request
from archpin.resolver.neighbours import Neighbours
from archpin.resolver.solver import context_for
from archpin.resolver.sources import Sources
from archpin.stacks import rules, torch
from archpin.target.interpreter import Interpreter
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import Result, exercise

FRAMEWORKS = ("torch", "jax")


def scene_of(
    interpreter: Interpreter,
    request: Request,
    sources: Sources,
    flags: str,
    only: Collection[str] | None = None,
) -> Scene:
    """Judge the packages in `request.installed`, or `only` some of them."""
    context = context_for(request, None)
    neighbours = Neighbours(
        request.installed, interpreter.python, sources, context, every_library=only is None
    )
    judged = {}
    for name in sorted(request.installed.keys() & only if only is not None else request.installed):
        package = neighbours.package(name)
        verdict = rules.judge(package.release, package.facts, context) if name != "jax" else None
        if verdict or rules.is_gpu_name(name):
            judged[name] = replace(package, verdict=verdict)
    return Scene(interpreter, neighbours, judged, context, os.environ, sources.client.cache, flags)


def from_files(scene: Scene, *, thorough: bool) -> tuple[list[Finding], list[Result]]:
    trials = list(compilers.triton_trials(scene, thorough=thorough))
    findings = [
        *packages.device_code(scene),
        *packages.jax_plugin(scene),
        *packages.one_cuda(scene),
        *packages.requirements(scene),
        *packages.bitsandbytes(scene),
        *loader.shadows(scene),
        *compilers.jax_tools(scene),
        *compilers.triton_findings(scene, trials),
        *compilers.triton_toolchain(scene),
    ]
    return list(dict.fromkeys(findings)), [result for _, result in trials]


def by_training(scene: Scene, here: Machine, *, full: bool) -> Iterator[Result]:
    """Train on those of this machine's GPUs that are targets, or else on the CPU."""
    present = sorted({gpu.capability for gpu in here.gpus} & {seat.gpu.capability for seat in scene.seats})
    for name in FRAMEWORKS:
        if name not in scene.packages:
            continue
        capabilities = [] if rules.wants_cpu(name, scene.context) else present
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **scene.quiet}
        if not capabilities:
            variables |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
        elif (platforms := scene.environ.get("JAX_PLATFORMS")) and "cpu" not in platforms:
            variables["JAX_PLATFORMS"] = f"{platforms},cpu"  # For the comparison.
        extensions = (
            each.name
            for each in scene.packages.values()
            if full and each.name in torch.FAMILY and each.majors
        )
        imports = sorted((scene.packages.keys() & torch.COMPANIONS | set(extensions)) - {"torch", "triton"})
        can_compile = (
            "triton" in scene.packages
            and scene.packages.get("torch")
            and scene.packages["torch"].version.major >= 2
        )
        settings = {
            "capabilities": capabilities,
            "full": full,
            "imports": [each.replace("-", "_") for each in imports],
            "compile": bool(can_compile),
        }
        yield from exercise(
            scene.interpreter.executable, name, f"train_{name}", settings, variables, scene.cache.scratch
        )


def finding_for(result: Result, scene: Scene) -> Finding:
    """The diagnosis of a check that failed."""
    diagnosis = diagnose(result.detail)
    name = (
        result.check.removeprefix("import ").replace("_", "-")
        if result.check.startswith("import ")
        else result.package
    )
    doing = "starting" if result.check == "start" else result.check
    where = f" on {result.device}" if result.device else ""
    message = f"{result.package}: {doing} failed{where}{': ' + diagnosis.cause if diagnosis.cause else ''}. The error was: {diagnosis.evidence}"
    if "no code" in diagnosis.cause and scene.environ.get("CUDA_FORCE_PTX_JIT") == "1":
        return Finding(
            "error",
            name,
            f"{message} (CUDA_FORCE_PTX_JIT=1 makes the driver ignore every cubin.)",
            "unset CUDA_FORCE_PTX_JIT",
        )
    finding = (
        Finding("error", name, message, diagnosis.fix) if diagnosis.external else scene.fault(name, message)
    )
    essential = result.check in ("start", "training") or name in torch.COMPANIONS
    return finding if essential else finding._replace(severity="warning")

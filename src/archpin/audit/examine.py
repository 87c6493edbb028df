"""Examine an environment: from its files, and by training in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from archpin.audit import loader, packages, ptxas, triton
from archpin.audit.scene import Finding, Scene
from archpin.compat.hardware import Machine
from archpin.planning.attempts import context_for
from archpin.planning.model import Request
from archpin.planning.neighbours import Neighbours
from archpin.planning.sources import Sources
from archpin.stacks import rules, torch
from archpin.target.interpreter import Interpreter
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import Result

FRAMEWORKS = ("torch", "jax")
#: The full check also imports these, to catch a build for another torch.
_EXTENSIONS = {"torchao", "torchcodec", "xformers", "bitsandbytes"}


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
    judged, hidden = {}, _serving_hidden_copies(neighbours)
    for name in sorted(
        (request.installed.keys() if only is None else request.installed.keys() & only) - hidden
    ):
        package = neighbours.package(name)
        verdict = rules.judge(package.release, package.facts, context) if name != "jax" else None
        if verdict or rules.is_gpu_name(name):
            judged[name] = replace(package, verdict=verdict)
    return Scene(interpreter, neighbours, judged, context, os.environ, sources.client.cache, flags)


def _serving_hidden_copies(neighbours: Neighbours) -> set[str]:
    """Libraries outside the environment that nothing needs: the package that they came with is hidden."""
    installed = neighbours.installed
    outside = {name for name, each in installed.items() if not each.local and not rules.stands_alone(name)}
    return outside - neighbours.brought_by(filter(rules.stands_alone, installed)) if outside else outside


def from_files(scene: Scene, *, thorough: bool) -> tuple[list[Finding], list[Result]]:
    tried = triton.trials(scene, thorough=thorough)
    findings = [
        *packages.hidden(scene),
        *packages.device_code(scene),
        *packages.jax_plugin(scene),
        *packages.overwritten(scene),
        *packages.other_major(scene),
        *packages.requirements(scene),
        *packages.bitsandbytes(scene),
        *loader.shadows(scene),
        *ptxas.findings(scene),
        *triton.findings(scene, tried),
        *triton.toolchain(scene),
    ]
    return list(dict.fromkeys(findings)), [result for _, result in tried]


def by_training(scene: Scene, here: Machine, *, full: bool) -> Iterator[Result]:
    """Train on those of this machine's GPUs that are targets, or else on the CPU."""
    present = sorted({seat.gpu.capability for seat in scene.seats if here.has(seat.gpu)})
    modules = torch.COMPANIONS.keys() | (_EXTENSIONS if full else set())
    settings = {
        "full": full,
        "imports": sorted(scene.packages.keys() & modules),
        "compile": "triton" in scene.packages,
    }
    for name in (name for name in FRAMEWORKS if name in scene.packages):
        capabilities = [] if rules.wants_cpu(name, scene.context) else present
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if not capabilities:
            variables |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
        elif (platforms := scene.environ.get("JAX_PLATFORMS")) and "cpu" not in platforms:
            variables["JAX_PLATFORMS"] = f"{platforms},cpu"  # For the comparison.
        yield from scene.exercise(
            name, f"train_{name}", settings | {"capabilities": capabilities}, **variables
        )


def finding_for(result: Result, scene: Scene) -> Finding:
    """The diagnosis of a check that failed."""
    diagnosis = diagnose(result.detail)
    imported = result.check.partition("import ")[2]
    name = imported or result.package
    doing = "to start" if result.check == "start" else "to import" if imported else f"at {result.check}"
    where = f" on {result.device}" if result.device else ""
    cause = f": {diagnosis.cause}" if diagnosis.cause else ""
    message = f"{name} failed {doing}{where}{cause}. The error was: {diagnosis.evidence}"
    forced = scene.environ.get("CUDA_FORCE_PTX_JIT") == "1"
    if forced and result.device.startswith("GPU") and not diagnosis.fix:
        message += " (CUDA_FORCE_PTX_JIT=1 makes the driver ignore every cubin.)"
        return Finding("error", name, message, "unset CUDA_FORCE_PTX_JIT")
    fix = diagnosis.fix
    if "fell back to the CPU" in diagnosis.evidence:
        fix = next((finding.fix for finding in packages.jax_kept_on_cpu(scene)), fix)
    finding = Finding("error", name, message, fix, busy=diagnosis.busy) if fix else scene.fault(name, message)
    essential = result.check in ("start", "training") or name in torch.COMPANIONS
    return finding if essential else finding._replace(severity="warning")

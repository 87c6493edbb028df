"""Faults in the installed packages themselves: their device code, and how they fit together."""

from __future__ import annotations

import re
from collections.abc import Iterator

from archpin.audit.scene import Finding, Scene
from archpin.compat.rule import Status
from archpin.resolver.candidates import allows
from archpin.resolver.neighbours import twins
from archpin.stacks import rules, torch


def device_code(scene: Scene) -> Iterator[Finding]:
    for name, package in scene.packages.items():
        verdict = package.verdict
        if why := rules.floor(package.release, scene.seats):
            finding = scene.fault(name, f"{package} is unsupported here: {why}.")
            if verdict is None or verdict.status is not Status.CANNOT:
                yield Finding("warning", name, finding.message, f"archpin install {name}{scene.flags}")
                continue
        if verdict and verdict.status is Status.CANNOT:
            evidence = (
                f" It was built for: {verdict.evidence}."
                if verdict.evidence and "no code" in verdict.reason
                else ""
            )
            yield scene.fault(name, f"{package} cannot use the GPU: {verdict.reason}.{evidence}")
        for message, remedy in rules.faults(package.release, scene.seats):
            yield Finding("warning", name, message, f"archpin install '{remedy}'{scene.flags}")


def requirements(scene: Scene) -> Iterator[Finding]:
    """Requirements between GPU packages, stated or not. `pip check` sees only the stated ones."""
    neighbours = scene.neighbours
    for name, package in scene.packages.items():
        if name == "cuda-toolkit":  # Its extras are not all meant to be on.
            continue
        stated = [need for need in neighbours.needs(name) if rules.is_gpu_name(need.name)]
        for need in (*stated, *neighbours.implied(name)):
            if need.name not in neighbours.installed:
                if not need.optional and not (
                    need.name == "triton" or package.installed and package.installed.owner
                ):
                    yield scene.fault(name, f"{package} needs {need}, which is not installed.")
            elif not allows(need, other := neighbours.package(need.name)) and need.name != "triton":
                build = f" ({other.release.build})" if other.release.build else ""
                why = f" ({need.why})" if need.why else ""
                finding = scene.fault(
                    name, f"{package} needs {need}{why}, and {other}{build} is installed.", need.name
                )
                # A newer library than the pinned one usually works, and is often there on purpose.
                yield (
                    finding._replace(severity="warning")
                    if rules.is_brought_along(need.name) and not need.why
                    else finding
                )


def one_cuda(scene: Scene) -> Iterator[Finding]:
    installed = scene.neighbours.installed
    for names in twins(installed):
        listed = " and ".join(names)
        if names[0].endswith("-plugin"):
            yield scene.fault(names[0], f"{listed} are both installed, and JAX can load only one.")
        elif lost := [(name, path) for name in names for path in installed[name].altered_libraries[:1]]:
            yield scene.fault(
                lost[0][0], f"{listed} share files, and one overwrote the other's {lost[0][1]}."
            )
    doubled = {name for names in twins(installed) for name in names}
    for name in scene.packages.keys() - doubled:
        if rules.stack_of(name).role(name) == "library" and (lost_files := installed[name].altered_libraries):
            yield scene.fault(
                name, f"{name} has lost {lost_files[0]}: another package overwrote or removed it."
            )
    anchor = scene.packages.get("torch")
    for name, package in scene.packages.items() if anchor and anchor.majors else ():
        assert anchor
        if (
            name in torch.COMPANIONS
            or rules.is_brought_along(name)
            or not package.majors
            or package.majors & anchor.majors
        ):
            continue
        major = max(package.majors)
        runtimes = (each for each in scene.packages.values() if each.name.startswith("nvidia-cuda-runtime"))
        if not any(major in each.majors for each in runtimes):
            message = f"{package} is built for CUDA {major} and {anchor} for CUDA {max(anchor.majors)}, so it will not find its libraries."
            yield scene.fault(name, message, "torch")


def jax_plugin(scene: Scene) -> Iterator[Finding]:
    packages = scene.packages
    if "jax" not in packages or not scene.seats or scene.context.system != "linux":
        return
    cuda_jaxlib = "jaxlib" in packages and packages["jaxlib"].majors
    if not cuda_jaxlib and not any(re.fullmatch(r"jax-cuda\d+-plugin", name) for name in packages):
        yield scene.fault("jax", f"{packages['jax']} has no CUDA plugin, so it computes on the CPU.")
    elif why := rules.ceiling(packages["jax"].release, scene.seats):
        yield scene.fault("jax", f"{packages['jax']} cannot use the GPU: {why}.")
    if (platforms := scene.environ.get("JAX_PLATFORMS") or scene.environ.get("JAX_PLATFORM_NAME")) == "cpu":
        yield Finding(
            "error",
            "jax",
            f"The environment sets JAX's platform to {platforms}, so it ignores the GPU.",
            "unset JAX_PLATFORMS JAX_PLATFORM_NAME",
        )
    if (
        any(seat.shared for seat in scene.seats)
        and len({seat.gpu.capability for seat in scene.seats if seat.shared}) > 1
    ):
        message = "JAX cannot run one program across different GPU models, and this machine has several."
        yield Finding("warning", "jax", message, "export CUDA_VISIBLE_DEVICES=<GPUs of one model>")


def bitsandbytes(scene: Scene) -> Iterator[Finding]:
    """It loads the library that is named after torch's CUDA. From 0.50 on it falls back to a near one."""
    package, anchor = scene.packages.get("bitsandbytes"), scene.packages.get("torch")
    if not (
        package
        and package.facts
        and package.facts.alternatives
        and anchor
        and (cuda := torch.cuda_of(anchor.release.build))
    ):
        return
    offered = sorted(code.cuda for code in package.facts.code if code.cuda and code.cuda[0] == cuda[0])
    if (
        offered
        and cuda not in offered
        and package.version.release < (0, 50)
        and "BNB_CUDA_VERSION" not in scene.environ
    ):
        nearest = max((each for each in offered if each < cuda), default=offered[0])
        message = f"{package} has no library for torch's CUDA {cuda[0]}.{cuda[1]}."
        yield Finding("warning", "bitsandbytes", message, f"export BNB_CUDA_VERSION={nearest[0]}{nearest[1]}")

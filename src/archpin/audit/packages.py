"""Faults in the installed packages themselves: their device code, and how they fit together."""

from __future__ import annotations

from collections.abc import Iterator

from archpin.audit.scene import Finding, Scene
from archpin.compat.rule import Status
from archpin.environment import hiding
from archpin.planning.candidates import allows
from archpin.planning.model import Package
from archpin.planning.neighbours import twins
from archpin.resolver.model import Need
from archpin.stacks import rules, torch

#: From this release bitsandbytes falls back to the library for a nearby CUDA (its cextension.py).
_BITSANDBYTES_FALLS_BACK = (0, 50)


def device_code(scene: Scene) -> Iterator[Finding]:
    for name, package in scene.packages.items():
        verdict = package.verdict
        if verdict and verdict.status is Status.CANNOT:
            evidence = f" It was built for: {verdict.evidence}." if "no code" in verdict.reason else ""
            yield scene.fault(name, f"{package} cannot use the GPU: {verdict.reason}.{evidence}")
        elif why := rules.floor(package.release, scene.seats):
            yield Finding("warning", name, f"{package} is unsupported here: {why}.", scene.install(name))
        for message, remedy in rules.faults(package.release, scene.seats):
            yield Finding("warning", name, message, scene.install(remedy))


def hidden(scene: Scene) -> Iterator[Finding]:
    for name in filter(rules.stands_alone, scene.packages):
        if path := hiding.hidden_by(scene.neighbours.installed[name], scene.interpreter):
            message = f"Python imports {path} in place of {scene.packages[name]}."
            yield Finding(
                "error", name, message, hiding.uncover(path, name, scene.interpreter, scene.environ)
            )


def requirements(scene: Scene) -> Iterator[Finding]:
    """Requirements between GPU packages, stated or not. `pip check` sees only the stated ones."""
    neighbours = scene.neighbours
    for name, package in scene.packages.items():
        if name == "cuda-toolkit":  # Its extras are not all meant to be on.
            continue
        stated = [need for need in neighbours.needs(name) if rules.is_gpu_name(need.name)]
        for need in (*stated, *neighbours.implied(name)):
            if need.name != "triton" and (
                finding := _unmet(package, need, scene)
            ):  # Triton is tried instead.
                yield finding


def _unmet(package: Package, need: Need, scene: Scene) -> Finding | None:
    if need.name not in scene.neighbours.installed:
        # conda and system packages get their libraries from outside site-packages.
        if need.optional or scene.neighbours.installed[package.name].owner:
            return None
        return scene.fault(package.name, f"{package} needs {need}, which is not installed.")
    if allows(need, other := scene.neighbours.package(need.name)):
        return None
    build = f" ({other.release.build})" if other.release.build else ""
    finding = scene.fault(
        package.name, f"{package} needs {need.explained}, and {other}{build} is installed.", need.name
    )
    # Another version of a library than the pinned one usually works, and is often there on purpose.
    return (
        finding._replace(severity="warning")
        if rules.is_brought_along(need.name) and not need.why
        else finding
    )


def overwritten(scene: Scene) -> Iterator[Finding]:
    installed = scene.neighbours.installed
    rivals = {name: " and ".join(names) for names in twins(installed) for name in names}
    if plugin := next((name for name in rivals if name.endswith("-plugin")), None):
        yield scene.fault(plugin, f"{rivals[plugin]} are both installed, and JAX can load only one.")
    for name in scene.packages:
        if name not in rivals and rules.stack_of(name).role(name) != "library":
            continue
        for lost in installed[name].altered_libraries[:1]:
            if name in rivals:
                yield scene.fault(name, f"{rivals[name]} share files, and one overwrote the other's {lost}.")
            else:
                yield scene.fault(name, f"{name} has lost {lost}: another package overwrote or removed it.")


def other_major(scene: Scene) -> Iterator[Finding]:
    """A package that counts on torch's CUDA libraries, and was built for others."""
    anchor = scene.packages.get("torch")
    if not (anchor and anchor.majors):
        return
    runtimes = (each for name, each in scene.packages.items() if name.startswith("nvidia-cuda-runtime"))
    present = anchor.majors.union(*(each.majors for each in runtimes))
    for name, package in scene.packages.items():
        judged_elsewhere = name in torch.COMPANIONS or rules.is_brought_along(name)
        if package.majors and not package.majors & present and not judged_elsewhere:
            own, other = max(package.majors), max(anchor.majors)
            builds = f"{package} is built for CUDA {own} and {anchor} for CUDA {other}"
            yield scene.fault(name, f"{builds}, so it will not find its libraries.", "torch")


def jax_plugin(scene: Scene) -> Iterator[Finding]:
    jax = scene.packages.get("jax")
    if not jax or not scene.seats or scene.context.system != "linux":
        return
    if not scene.jax_major:
        yield scene.fault("jax", f"{jax} has no CUDA plugin, so it computes on the CPU.")
    elif why := rules.ceiling(jax.release, scene.seats):
        yield scene.fault("jax", f"{jax} cannot use the GPU: {why}.")
    yield from jax_kept_on_cpu(scene)
    if len({seat.gpu.capability for seat in scene.seats if seat.shared}) > 1:
        message = "JAX cannot run one program across different GPU models, and this machine has several."
        yield Finding("warning", "jax", message, "set CUDA_VISIBLE_DEVICES to GPUs of one model")


def jax_kept_on_cpu(scene: Scene) -> Iterator[Finding]:
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if scene.environ.get(variable) == "cpu":
            yield Finding("error", "jax", f"{variable}=cpu makes JAX ignore the GPU.", f"unset {variable}")


def bitsandbytes(scene: Scene) -> Iterator[Finding]:
    """It loads the library that is named after torch's CUDA."""
    package, anchor = scene.packages.get("bitsandbytes"), scene.packages.get("torch")
    cuda = torch.cuda_of(anchor.release.build) if anchor else None
    if not (package and package.facts and cuda) or "BNB_CUDA_VERSION" in scene.environ:
        return
    offered = sorted(code.cuda for code in package.facts.code if code.cuda and code.cuda[0] == cuda[0])
    if len(offered) > 1 and cuda not in offered and package.version.release < _BITSANDBYTES_FALLS_BACK:
        major, minor = max((each for each in offered if each < cuda), default=offered[0])
        message = f"{package} has no library for torch's CUDA {cuda[0]}.{cuda[1]}."
        yield Finding("warning", "bitsandbytes", message, f"export BNB_CUDA_VERSION={major}{minor}")

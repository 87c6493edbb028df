"""Faults that are particular to an installed torch, and its trial."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from archpin.audit.environment import Environment
from archpin.frameworks.torch import triton
from archpin.frameworks.torch.packages import COMPANIONS, cuda_of
from archpin.model.findings import Finding
from archpin.model.numbers import Number
from archpin.plugins import rules
from archpin.tables import rows_for
from archpin.validate.run import Result
from archpin.wheels import elf

SCRIPTS = Path(__file__).parent / "scripts"


def train(env: Environment, capabilities: Sequence[Number], *, full: bool) -> list[Result]:
    vendor = env.context.vendor
    settings = {
        "full": full,
        "vision": "torchvision" in env.packages,
        "compile": bool(env.packages.keys() & set(triton.PROJECTS)),
        "runtime": vendor.runtime,
        "capabilities": capabilities,
        "architectures": list(map(vendor.architecture, capabilities)),
    }
    variables = {} if capabilities else vendor.without_gpus
    return env.exercise("torch", SCRIPTS / "train_torch.py", settings, **variables)


def own_libraries(env: Environment, libraries: Collection[str]) -> set[str] | None:
    if not ("torch" in env.packages and (main := env.file("torch", "/libtorch_cuda.so"))):
        return None
    # Newer releases find the wheels' runtime in their memory map, and then open nvJitLink by path.
    preloads = b"/proc/self/maps" in (main.parent.parent / "__init__.py").read_bytes()
    preloaded = {name for name in libraries if preloads and name.startswith("libnvJitLink")}
    return preloaded | (elf.needed_by_rpath(main) or set())


def other_major(env: Environment) -> Iterator[Finding]:
    """A package that counts on torch's CUDA libraries, and was built for others."""
    anchor = env.packages.get("torch")
    if not (anchor and anchor.majors) or anchor.build.runtime != env.context.vendor.runtime:
        return
    runtimes = (each for name, each in env.packages.items() if name.startswith("nvidia-cuda-runtime"))
    present = anchor.majors.union(*(each.majors for each in runtimes))
    for name, package in env.packages.items():
        judged_elsewhere = (
            name in COMPANIONS or rules.is_brought_along(name) or rules.is_foreign(name, env.context)
        )
        if package.majors and not package.majors & present and not judged_elsewhere:
            own, other = max(package.majors), max(anchor.majors)
            runtime = env.context.vendor.runtime_title
            builds = f"{package} is built for {runtime} {own} and {anchor} for {runtime} {other}"
            yield env.fault(name, f"{builds}, so it will not find its libraries.", "torch")


def bitsandbytes(env: Environment) -> Iterator[Finding]:
    """It loads the library that is named after torch's CUDA."""
    package, anchor = env.packages.get("bitsandbytes"), env.packages.get("torch")
    cuda = cuda_of(anchor.release.build) if anchor else None
    if not (package and package.facts and cuda) or "BNB_CUDA_VERSION" in env.environ:
        return
    offered = sorted(
        code.runtime for code in package.facts.code if code.runtime and code.runtime[0] == cuda[0]
    )
    if len(offered) > 1 and cuda not in offered and not rows_for("falls_back", package.name, package.version):
        major, minor = max((each for each in offered if each < cuda), default=offered[0])
        message = f"{package} has no library for torch's CUDA {cuda[0]}.{cuda[1]}."
        yield Finding("warning", "bitsandbytes", message, f"export BNB_CUDA_VERSION={major}{minor}")

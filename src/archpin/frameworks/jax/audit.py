"""Faults that are particular to an installed JAX, and its trial."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from archpin.audit.environment import Environment
from archpin.frameworks.jax.packages import has_code_for
from archpin.model.findings import Finding
from archpin.model.numbers import Number
from archpin.plugins import rules
from archpin.validate.run import Result
from archpin.vendors.nvidia.loader import ENTRY_POINTS

#: From this release the plugin opens the wheels' libraries by path.
_PRELOADS_FROM = Version("0.6.2")


def major_in_use(env: Environment) -> int:
    """The CUDA major of JAX's plugin or CUDA jaxlib, or 0 if it has neither."""
    is_cuda = "jax" in env.packages and env.context.vendor.runtime == "cuda"
    parts = (each for each in env.packages.values() if is_cuda and has_code_for(each, env.context.vendor))
    return max((major for each in parts for major in each.majors), default=0)


def train(env: Environment, capabilities: Sequence[Number], *, full: bool) -> list[Result]:
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    vendor = env.context.vendor
    if not capabilities or vendor.runtime == "mps":
        variables, capabilities = variables | vendor.without_gpus | {"JAX_PLATFORMS": "cpu"}, ()
    elif (platforms := env.environ.get("JAX_PLATFORMS")) and "cpu" not in platforms:
        variables["JAX_PLATFORMS"] = f"{platforms},cpu"  # For the comparison.
    script = Path(__file__).parent / "scripts/train_jax.py"
    return env.exercise(
        "jax", script, {"full": full, "capabilities": capabilities, "runtime": vendor.runtime}, **variables
    )


def own_libraries(env: Environment, libraries: Collection[str]) -> set[str] | None:
    if not major_in_use(env):
        return None
    by_path = env.packages["jax"].version >= _PRELOADS_FROM
    return {name for name in libraries if by_path and ENTRY_POINTS.fullmatch(name)}


def plugin(env: Environment) -> Iterator[Finding]:
    jax = env.packages.get("jax")
    if not jax or not env.devices or env.context.system != "linux":
        return
    vendor = env.context.vendor
    if not any(has_code_for(each, vendor) for each in env.packages.values()):
        yield env.fault("jax", f"{jax} has no {vendor.runtime_title} plugin, so it computes on the CPU.")
    elif why := rules.ceiling(jax.release, env.devices):
        yield env.fault("jax", f"{jax} cannot use the GPU: {why}.")
    yield from kept_on_cpu(env)
    if len({device.gpu.capability for device in env.devices if device.shared}) > 1:
        message = "JAX cannot run one program across different GPU models, and this machine has several."
        yield Finding("warning", "jax", message, f"set {vendor.hiding_variable} to GPUs of one model")


def kept_on_cpu(env: Environment) -> Iterator[Finding]:
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if env.environ.get(variable) == "cpu":
            yield Finding("error", "jax", f"{variable}=cpu makes JAX ignore the GPU.", f"unset {variable}")

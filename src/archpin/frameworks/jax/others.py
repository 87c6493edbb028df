"""JAX's plugins for AMD's and Intel's GPUs. No I/O.

jax's extras for ROCm come and go, and name plugins that were never published. So the build decides the
plugin, and an extra is turned on only to bring a runtime. Source: the metadata of each release.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from packaging.version import Version

from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.numbers import dotted
from archpin.model.verdicts import Status, Verdict
from archpin.plugins.packages import Context, Release

#: From this release, an extra can bring ROCm as wheels.
_WITH_ROCM_FROM = "0.12.1"
#: For each runtime, its builds from best to worst, each with its plugin and the first jax that has one.
#: A "-local" build takes ROCm from the system.
_BUILDS = {
    "rocm": {
        "rocm7": ("jax-rocm7-plugin", _WITH_ROCM_FROM),
        "rocm10": ("jax-rocm10-plugin", _WITH_ROCM_FROM),
        "rocm7-local": ("jax-rocm7-plugin", "0.6"),
        "rocm10-local": ("jax-rocm10-plugin", "0.11.1"),
        "rocm6-local": ("jax-rocm60-plugin", "0.4.35"),
    },
    "xpu": {"oneapi": ("jax-oneapi-plugin", "0.11")},
}


def builds(release: Release, context: Context, *, local: bool) -> list[str]:
    """Those whose plugin is installed or locked come first."""
    known = _BUILDS.get(context.vendor.runtime, {})
    fitting = [
        build
        for build, (_, first) in known.items()
        if release.version >= Version(first) and (not local or build.endswith("-local"))
    ]
    return sorted(fitting, key=lambda build: known[build][0] not in context.kept)


def plugin_of(build: str) -> str | None:
    return next((each[build][0] for each in _BUILDS.values() if build in each), None)


def plugins_for(runtime: str) -> list[str]:
    return list(dict.fromkeys(plugin for plugin, _ in _BUILDS.get(runtime, {}).values()))


def extras(build: str, offered: Collection[str], devices: Sequence[Device]) -> list[str] | None:
    if build.endswith("-local"):
        return []
    each_gpu = [f"{build}-device-{each.gpu.architecture}" for each in devices]
    wanted = list(dict.fromkeys(each_gpu)) if build.startswith("rocm") else [build]
    return wanted if all(extra in offered for extra in wanted) else None


def judge_jax(release: Release, device: Device, context: Context) -> Verdict | None:
    """A "-local" build needs the system's ROCm to be of its own major, where that is known."""
    vendor, system = context.vendor, device.driver.runtime
    if not builds(release, context, local=False):
        return Verdict(Status.CANNOT, f"it has no plugin for {vendor.title} GPUs")
    needed = release.properties.version[:1]
    if release.build.endswith("-local") and system and system[:1] != needed:
        return Verdict(Status.CANNOT, f"it needs ROCm {needed[0]} on the system, not {dotted(system)}")
    return Verdict(Status.RUNS, str(release.properties)) if release.build else None


def judge_plugin(release: Release, facts: Facts, device: Device) -> Verdict | None:
    from archpin.vendors.amd import rule

    system, is_local = device.driver.runtime, release.version < Version(_WITH_ROCM_FROM)
    if is_local and rule.needs_sdk(facts) and system and system < rule.SDK_FROM:
        needed = f"ROCm {dotted(rule.SDK_FROM)} or newer"
        return Verdict(
            Status.CANNOT, f"it links to libraries of {needed}, and the system has {dotted(system)}"
        )
    return facts.verdict(device.gpu, device.driver)

"""What a compiled extension needs of torch's build, beyond its symbols. No I/O."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from archpin.model.builds import Build
from archpin.model.facts import DeviceCode, Facts
from archpin.model.numbers import dotted
from archpin.model.verdicts import Status
from archpin.plugins.packages import Binary, Context
from archpin.resolver.model import Need
from archpin.tables import rows_for
from archpin.vendors.amd.targets import hip_of

if TYPE_CHECKING:
    from archpin.planning.model import Package

#: By runtime, torch's libraries that only those builds have.
_GPU_HALVES = {
    "cuda": {"libc10_cuda.so", "libtorch_cuda.so"},
    "rocm": {"libc10_hip.so", "libtorch_hip.so"},
    "xpu": {"libc10_xpu.so", "libtorch_xpu.so"},
}


def needs(binary: Binary, context: Context) -> Iterator[Need]:
    links = set(binary.linkage.libraries[0].links if binary.linkage.is_extension else ())
    for runtime in (each for each, half in _GPU_HALVES.items() if half & links):
        yield Need(
            "torch",
            condition=partial(_is_for, runtime),
            why=f"it links to the {Build(runtime)} half of torch",
        )
    facts, release, vendor = binary.facts, binary.release, context.vendor
    if not (facts.alternatives and len({each.runtime for each in facts.code}) > 1):
        return
    # It loads the library that is named for torch's runtime, or in some packages that of a nearby one.
    precision = 1 if rows_for("falls_back", release.name, release.version) else 2

    def runs(code: DeviceCode) -> bool:
        verdicts = (Facts((code,)).verdict(gpu, driver) for gpu, driver, _ in context.devices)
        return all(each and each.status is not Status.CANNOT for each in verdicts)

    usable = {code.runtime[:precision] for code in facts.code if code.runtime and runs(code)}

    def has_library(torch: Package) -> bool:
        build = torch.build
        version = hip_of(build.version) if build.runtime == "rocm" else build.version
        return build.runtime != vendor.runtime or version[:precision] in usable

    versions = ", ".join(map(dotted, sorted(usable)))
    why = f"it has libraries only for a torch with {vendor.runtime_title} {versions}"
    yield Need("torch", condition=has_library, why=why)


def _is_for(runtime: str, torch: Package) -> bool:
    return torch.build.runtime in ("", runtime)

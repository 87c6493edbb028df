"""What a compiled extension needs of torch's build, beyond its symbols. No I/O."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from archpin.model.numbers import dotted
from archpin.model.verdicts import Status
from archpin.plugins.packages import Binary, Context
from archpin.resolver.model import Need
from archpin.tables import rows_for
from archpin.vendors.nvidia import rule

if TYPE_CHECKING:
    from archpin.planning.model import Package

_CUDA_HALF = {"libc10_cuda.so", "libtorch_cuda.so"}


def needs(binary: Binary, context: Context) -> Iterator[Need]:
    if binary.linkage.is_extension and _CUDA_HALF & set(binary.linkage.libraries[0].links):
        yield Need("torch", condition=_has_cuda, why="it links to the CUDA half of torch")
    facts, release = binary.facts, binary.release
    if not (facts.alternatives and len({each.runtime for each in facts.code}) > 1):
        return
    # It loads the library that is named for torch's CUDA, or in some packages that of a nearby one.
    precision = 1 if rows_for("falls_back", release.name, release.version) else 2
    usable = {
        code.runtime[:precision]
        for code in facts.code
        if code.runtime
        and all(
            rule.judge(code, gpu, driver).status is not Status.CANNOT for gpu, driver, _ in context.devices
        )
    }

    def has_library(torch: Package) -> bool:
        return torch.build.runtime != "cuda" or torch.build.version[:precision] in usable

    versions = ", ".join(map(dotted, sorted(usable)))
    yield Need("torch", condition=has_library, why=f"it has libraries only for a torch with CUDA {versions}")


def _has_cuda(torch: Package) -> bool:
    return torch.build.runtime in ("", "cuda")

"""NVIDIA's own wheels: libraries are judged by their device code, and compilers by their version."""

from __future__ import annotations

import re

from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.verdicts import Status, Verdict
from archpin.plugins.packages import Context, PackageRules, Release, Role
from archpin.tables import table
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.rule import SERVER_CODE_ON_TEGRA_FROM, judge_runtime

TOOLS = re.compile(table("packages")["nvidia"]["tools"])
LIBRARIES = re.compile(table("packages")["nvidia"]["libraries"])
PTXAS = re.compile(r"nvidia-cuda-nvcc(-cu\d+)?")
NVRTC = re.compile(r"nvidia-cuda-nvrtc(-cu\d+)?")
_RUNTIME = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")


def _as_current(facts: Facts) -> Facts:
    """cuBLAS keeps the PTX of CUDA 13.0, which hides whether it serves Jetson. The framework decides."""
    if not facts.runtime or facts.runtime[0] != SERVER_CODE_ON_TEGRA_FROM[0]:
        return facts
    return facts._replace(code=tuple(code._replace(runtime=SERVER_CODE_ON_TEGRA_FROM) for code in facts.code))


class NvidiaRules(PackageRules):
    def role(self, name: str) -> Role:
        return "tool" if TOOLS.fullmatch(name) else "library"

    def is_metapackage(self, name: str) -> bool:
        return name == "cuda-toolkit"

    def is_vendor_library(self, name: str) -> bool:
        return name.startswith("nvidia-")

    def is_always_pinned(self, name: str) -> bool:
        return "cudnn" in name

    def major(self, release: Release) -> int | None:
        # From CUDA 13 on the names have no suffix.
        return super().major(release) or (release.version.major if _RUNTIME.fullmatch(release.name) else None)

    def reads(self, release: Release, context: Context) -> bool:
        return bool(context.devices) and self.role(release.name) == "library"

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        if facts is not None and facts.uses_gpu:
            return _as_current(facts).verdict(device.gpu, device.driver)
        if PTXAS.fullmatch(release.name):
            cuda = release.version.release[:2]
            if toolkits.can_target(cuda, device.gpu.capability) is False:
                return Verdict(Status.CANNOT, f"its ptxas does not know {device.gpu}")
        major = self.major(release)
        return judge_runtime((major,), device.driver) if major and major >= 11 else None

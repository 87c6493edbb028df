"""NVIDIA's own wheels: libraries are judged by their device code, and compilers by their version."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from archpin.compat import toolkits
from archpin.compat.hardware import Seat
from archpin.compat.rule import SERVER_CODE_ON_TEGRA_FROM, Status, Verdict, judge_runtime
from archpin.stacks.base import Context, Release, Role, Stack
from archpin.tables import table
from archpin.wheels.facts import Facts

TOOLS = re.compile(table("packages")["nvidia"]["tools"])
LIBRARIES = re.compile(table("packages")["nvidia"]["libraries"])
PTXAS = re.compile(r"nvidia-cuda-nvcc(-cu\d+)?")
_NVRTC = re.compile(r"nvidia-cuda-nvrtc(-cu\d+)?")
_RUNTIME = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")


def _as_current(facts: Facts) -> Facts:
    """cuBLAS keeps the PTX of CUDA 13.0, which hides whether it serves Jetson. The framework decides."""
    if not facts.cuda or facts.cuda[0] != SERVER_CODE_ON_TEGRA_FROM[0]:
        return facts
    return facts._replace(code=tuple(code._replace(cuda=SERVER_CODE_ON_TEGRA_FROM) for code in facts.code))


class NvidiaStack(Stack):
    def role(self, name: str) -> Role:
        return "tool" if TOOLS.fullmatch(name) else "library"

    def major(self, release: Release) -> int | None:
        # From CUDA 13 on the names have no suffix.
        return super().major(release) or (release.version.major if _RUNTIME.fullmatch(release.name) else None)

    def reads(self, release: Release, context: Context) -> bool:
        return bool(context.seats) and self.role(release.name) == "library"

    def judge(self, release: Release, facts: Facts | None, seat: Seat, context: Context) -> Verdict | None:
        if facts is not None and facts.is_cuda:
            return _as_current(facts).verdict(seat.gpu, seat.driver)
        if PTXAS.fullmatch(release.name):
            cuda = release.version.release[:2]
            if toolkits.can_target(cuda, seat.gpu.capability) is False:
                return Verdict(Status.CANNOT, f"its ptxas does not know {seat.gpu}")
        major = self.major(release)
        return judge_runtime((major,), seat.driver) if major and major >= 11 else None

    def notes(self, release: Release, plan: Mapping[str, Release], context: Context) -> Iterable[str]:
        if _NVRTC.fullmatch(release.name) and "torch" in plan:
            for seat in context.seats:
                if toolkits.can_target(release.version.release[:2], seat.gpu.capability) is False:
                    yield f"{release} does not know {seat.gpu}: a few torch operations will fail to compile."

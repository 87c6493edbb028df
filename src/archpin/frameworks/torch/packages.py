"""torch and its family: builds named by label, and companions that must share torch's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet

from archpin.frameworks.torch import triton
from archpin.model.builds import Build
from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.numbers import Number
from archpin.model.verdicts import CPU_BUILD, Status, Verdict
from archpin.plugins.packages import (
    Context,
    PackageRules,
    Release,
    Role,
    chosen_version,
    label_in,
    without_label,
)
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.tables import table
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.naming import cuda_in
from archpin.vendors.nvidia.packages import NVRTC
from archpin.vendors.nvidia.rule import judge_runtime

FAMILY: list[str] = table("packages")["torch"]["family"]
COMPANIONS: dict[str, str] = table("packages")["torch"]["companions"]
_OTHER_VENDOR = re.compile(r"rocm.*|xpu|cpu\..+|cu\d+\..+")


def cuda_of(build: str) -> Number | None:
    """The CUDA of an ordinary label such as `cu126`."""
    return cuda_in(build) if re.fullmatch(r"cu\d{2,3}", build) else None


def wants_cpu(context: Context) -> bool:
    """An explicit `+cpu` on any of the family is the user's decision for all of it."""
    return context.cpu_backend or any(
        wanted.name in FAMILY and label_in(chosen_version(wanted)) == "cpu" for wanted in context.typed
    )


class TorchRules(PackageRules):
    framework = "torch"

    def must_show_code(self, name: str) -> bool:
        return name == "torch"

    def role(self, name: str) -> Role:
        return "framework" if name == "torch" else "companion" if name in COMPANIONS else "other"

    def major(self, release: Release) -> int | None:
        cuda = cuda_of(release.build)
        return cuda[0] if cuda else None

    def reads(self, release: Release, context: Context) -> bool:
        if release.build == "cpu" or _OTHER_VENDOR.fullmatch(release.build) or context.system == "darwin":
            return False
        # Even on a CPU, a CUDA torchvision does not import beside a CPU torch.
        return bool(context.devices) or (self.role(release.name) != "other" and not release.build)

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        essential = self.role(release.name) != "other"
        if essential and wants_cpu(context):
            return None
        if _OTHER_VENDOR.fullmatch(release.build) and not cuda_of(release.build.partition(".")[0]):
            return Verdict(Status.CANNOT, "it is not a CUDA build")
        if essential and (release.build == "cpu" or context.system == "darwin" or (facts and facts.cpu)):
            return CPU_BUILD
        if facts is None:
            cuda = cuda_of(release.build)
            return judge_runtime(cuda, device.driver) if cuda else None
        if release.name == "torch" and not facts.code:
            if not facts.uses_gpu:
                return CPU_BUILD
            facts = facts._replace(unsettled=True)
        return facts.verdict(device.gpu, device.driver)

    def builds(self, release: Release, facts: Facts | None, context: Context) -> list[str]:
        if facts is None or cuda_of(release.build):
            return [release.build]
        if facts.runtime and facts.runtime[1:]:
            return [f"cu{facts.runtime[0]}{facts.runtime[1]}"]
        return ["cpu" if facts.cpu else release.build]

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        """The variant that was asked for, the default index's, the newest native CUDA, the nearest above."""
        asked = "cpu" if not context.devices or wants_cpu(context) else context.variants.get("torch")
        if not release.build or release.build == asked:
            return (1,) if not release.build else (0,)
        if not (cuda := cuda_of(release.build)):
            return (4,)
        native = all(toolkits.offers(device.driver, cuda) for device in context.devices)
        return (2, -cuda[0], -cuda[1]) if native else (3, *cuda)

    def properties(self, release: Release) -> Build:
        """Official builds took up the C++11 ABI in 2.7, and in 2.6 for CUDA 12.6 (its release notes)."""
        build, series = release.properties, release.version.release[:2]
        if release.name != "torch" or not cuda_of(release.build):
            return build
        return build._replace(cxx11_abi=series > (2, 6) or (series == (2, 6) and build.version >= (12, 6)))

    def only_on_request(self, release: Release) -> bool:
        return bool(_OTHER_VENDOR.fullmatch(release.build))

    def accepts_cpu_build(self, name: str) -> bool:
        return name != "xformers"

    def translate(self, wanted: Wanted, context: Context, *, typed: bool) -> tuple[Wanted, Build | None]:
        if not typed or context.as_typed or label_in(chosen := chosen_version(wanted)) in (None, "cpu"):
            return wanted, None
        return wanted._replace(specifier=without_label(chosen), link=None), None

    def needs(self, release: Release, context: Context) -> Iterable[Need]:
        if release.name in COMPANIONS and (cuda := cuda_of(release.build)):
            same_minor = SpecifierSet(COMPANIONS[release.name]).contains(release.version, prereleases=True)
            build = Build("cuda", cuda if same_minor else cuda[:1])
            yield Need("torch", build=build, why="it imports only beside a torch of its own CUDA")

    def notes(self, release: Release, plan: Mapping[str, Release], context: Context) -> Iterable[str]:
        if release.name == "torch" and release.build != "cpu" and release.version.major >= 2:
            yield from triton.compile_notes(plan.get("triton"), context.devices)
        for nvrtc in (
            each for name, each in plan.items() if release.name == "torch" and NVRTC.fullmatch(name)
        ):
            for gpu, _, _ in context.devices:
                if toolkits.can_target(nvrtc.version.release[:2], gpu.capability) is False:
                    yield f"{nvrtc} does not know {gpu}: a few torch operations will fail to compile."

"""torch and its family: builds named by label, and companions that must share torch's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from archpin.frameworks.torch import triton
from archpin.model.builds import Build
from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.numbers import Number, dotted
from archpin.model.verdicts import CPU_BUILD, Reason, Status, Verdict
from archpin.plugins.packages import (
    Context,
    PackageRules,
    Release,
    Role,
    chosen_version,
    foreign_build,
    label_in,
    without_label,
)
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.tables import table
from archpin.vendors.amd.targets import hip_of
from archpin.vendors.intel.rule import is_too_old, too_old
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.naming import cuda_in
from archpin.vendors.nvidia.packages import NVRTC
from archpin.vendors.nvidia.rule import judge_runtime
from archpin.wheels.metadata import Metadata

FAMILY: list[str] = table("packages")["torch"]["family"]
COMPANIONS: dict[str, str] = table("packages")["torch"]["companions"]
#: Retired editions, such as cpu.cxx11.abi and cu117.with.pypi.cudnn.
_SPECIAL = re.compile(r"cpu\..+|cu\d+\..+")


def cuda_of(build: str) -> Number | None:
    """The CUDA of an ordinary label such as `cu126`."""
    return cuda_in(build) if re.fullmatch(r"cu\d{2,3}", build) else None


def wants_cpu(context: Context) -> bool:
    """An explicit `+cpu` on any of the family is the user's decision for all of it."""
    return context.cpu_backend or any(
        wanted.name in FAMILY and label_in(chosen_version(wanted)) == "cpu" for wanted in context.typed
    )


def _on_apple(release: Release, context: Context) -> Verdict | None:
    if release.name != "torch":
        return None
    if context.system != "darwin":
        return Verdict(Status.CANNOT, "an Apple GPU needs macOS: see --platform")
    return Verdict(Status.RUNS, "MPS") if release.version.release >= (1, 12) else CPU_BUILD


def _by_label(release: Release, facts: Facts | None, device: Device) -> Verdict | None:
    """For ROCm and XPU builds, whose files may be laid out in a way that archpin has not met."""
    gpu, build = device.gpu, release.properties
    if build.runtime == "xpu" and is_too_old(gpu):
        return too_old(gpu)
    verdict = facts.verdict(gpu, device.driver) if facts and facts.code else None
    if not facts or build.runtime != gpu.vendor.runtime or (verdict and verdict.status is not Status.UNKNOWN):
        return verdict or (CPU_BUILD if facts and release.name == "torch" else None)
    if release.name != "torch" and not (verdict or facts.unsettled):
        return Verdict(Status.RUNS, str(build))
    why = f"it is a build for {build}, and its files did not show which GPUs it serves"
    return (
        verdict
        if verdict and verdict.code is Reason.LABEL
        else Verdict(Status.UNKNOWN, why, code=Reason.LABEL)
    )


class TorchRules(PackageRules):
    framework = "torch"

    def must_show_code(self, name: str) -> bool:
        return name == "torch"

    def role(self, name: str) -> Role:
        return "framework" if name == "torch" else "companion" if name in COMPANIONS else "other"

    def major(self, release: Release) -> int | None:
        build = release.properties
        version = hip_of(build.version) if build.runtime == "rocm" else cuda_of(release.build)
        return version[0] if version else None

    def reads(self, release: Release, context: Context) -> bool:
        if release.build == "cpu" or self.only_on_request(release, context) or context.system == "darwin":
            return False
        # Even on a CPU, a CUDA torchvision does not import beside a CPU torch.
        return bool(context.devices) or (self.role(release.name) != "other" and not release.build)

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        essential = self.role(release.name) != "other"
        if essential and wants_cpu(context):
            return None
        runtime, own = release.properties.runtime, context.vendor.runtime
        if own == "mps":
            return _on_apple(release, context)
        if other := (runtime if runtime not in ("", "cpu", own) else facts and facts.survey.foreign):
            return foreign_build(other)
        if essential and (runtime == "cpu" or context.system == "darwin" or (facts and facts.cpu)):
            return CPU_BUILD
        if own != "cuda":
            return _by_label(release, facts, device)
        if facts is None:
            cuda = cuda_of(release.build)
            return judge_runtime(cuda, device.driver) if cuda else None
        if release.name == "torch" and not facts.code:
            if not facts.uses_gpu:
                return CPU_BUILD
            facts = facts._replace(unsettled=True)
        return facts.verdict(device.gpu, device.driver)

    def builds(self, release: Release, facts: Facts | None, context: Context) -> list[str]:
        if facts is None or cuda_of(release.build) or release.properties.runtime in ("rocm", "xpu"):
            return [release.build]
        if context.vendor.runtime != "cuda" and facts.survey.stated and not facts.cpu:
            return [f"{context.vendor.runtime}{dotted(facts.runtime or ())}"]
        if facts.runtime and facts.runtime[1:]:
            return [f"cu{facts.runtime[0]}{facts.runtime[1]}"]
        return ["cpu" if facts.cpu else release.build]

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        """The variant that was asked for, the default index's, the newest native CUDA, the nearest above.

        For another vendor, its newest runtime.
        """
        asked = "cpu" if not context.devices or wants_cpu(context) else context.variants.get("torch")
        if release.build == asked:
            return (0,)
        if context.devices and context.vendor.runtime != "cuda":
            build = release.properties
            return (
                (1, *(-part for part in build.version)) if build.runtime == context.vendor.runtime else (2,)
            )
        if not release.build:
            return (1,)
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

    def only_on_request(self, release: Release, context: Context) -> bool:
        is_foreign = release.properties.runtime not in ("", "cpu", context.vendor.runtime)
        return is_foreign or bool(_SPECIAL.fullmatch(release.build))

    def extras(self, release: Release, metadata: Metadata, devices: Sequence[Device]) -> list[str] | None:
        """AMD's split builds bring each GPU's kernels through an extra."""
        wanted = dict.fromkeys(f"device-{each.gpu.architecture}" for each in devices)
        return [extra for extra in wanted if extra in metadata.extras]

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
        elif release.name != "torch" and (own := release.properties).runtime in ("rocm", "xpu"):
            build = Build(own.runtime, own.version[:2])
            yield Need(
                "torch", build=build, why="it was built for that", optional=release.name not in COMPANIONS
            )

    def notes(self, release: Release, plan: Mapping[str, Release], context: Context) -> Iterable[str]:
        if context.vendor.runtime != "cuda":
            return
        if release.name == "torch" and release.build != "cpu" and release.version.major >= 2:
            yield from triton.compile_notes(plan.get("triton"), context.devices)
        for nvrtc in (
            each for name, each in plan.items() if release.name == "torch" and NVRTC.fullmatch(name)
        ):
            for gpu, _, _ in context.devices:
                if toolkits.can_target(nvrtc.version.release[:2], gpu.capability) is False:
                    yield f"{nvrtc} does not know {gpu}: a few torch operations will fail to compile."

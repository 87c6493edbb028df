"""torch and its family: builds named by label, and companions that must share torch's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet

from archpin.compat.builds import Build
from archpin.compat.hardware import Seat
from archpin.compat.rule import Status, Verdict, judge_runtime
from archpin.compat.toolkits import Number
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.stacks import triton
from archpin.stacks.base import Context, Release, Role, Stack, chosen_version, label_in, without_label
from archpin.tables import table
from archpin.wheels.facts import Facts

FAMILY: list[str] = table("packages")["torch"]["family"]
COMPANIONS: dict[str, str] = table("packages")["torch"]["companions"]
CPU_BUILD = Verdict(Status.CANNOT, "it is a CPU build")
_OTHER_VENDOR = re.compile(r"rocm.*|xpu|cpu\..+|cu\d+\..+")


def cuda_of(build: str) -> Number | None:
    match = re.fullmatch(r"cu(\d{1,2})(\d)", build)
    return (int(match[1]), int(match[2])) if match else None


def wants_cpu(context: Context) -> bool:
    """An explicit `+cpu` on any of the family is the user's decision for all of it."""
    return context.cpu_torch or any(
        wanted.name in FAMILY and label_in(chosen_version(wanted)) == "cpu" for wanted in context.typed
    )


class TorchStack(Stack):
    def role(self, name: str) -> Role:
        return "framework" if name == "torch" else "companion" if name in COMPANIONS else "other"

    def major(self, release: Release) -> int | None:
        cuda = cuda_of(release.build)
        return cuda[0] if cuda else None

    def reads(self, release: Release, context: Context) -> bool:
        if release.build == "cpu" or _OTHER_VENDOR.fullmatch(release.build) or context.system == "darwin":
            return False
        # Even on a CPU, a CUDA torchvision does not import beside a CPU torch.
        return bool(context.seats) or (self.role(release.name) != "other" and not release.build)

    def judge(self, release: Release, facts: Facts | None, seat: Seat, context: Context) -> Verdict | None:
        essential = self.role(release.name) != "other"
        if essential and wants_cpu(context):
            return None
        if _OTHER_VENDOR.fullmatch(release.build) and not cuda_of(release.build.partition(".")[0]):
            return Verdict(Status.CANNOT, "it is not a CUDA build")
        if essential and (release.build == "cpu" or context.system == "darwin" or (facts and facts.cpu)):
            return CPU_BUILD
        if facts is None:
            cuda = cuda_of(release.build)
            return judge_runtime(cuda, seat.driver) if cuda else None
        if release.name == "torch" and not facts.code:
            if not facts.is_cuda:
                return CPU_BUILD
            facts = facts._replace(unsettled=True)
        return facts.verdict(seat.gpu, seat.driver)

    def builds(self, release: Release, facts: Facts | None, context: Context) -> list[str]:
        if facts is None or cuda_of(release.build):
            return [release.build]
        if facts.cuda and facts.cuda[1:]:
            return [f"cu{facts.cuda[0]}{facts.cuda[1]}"]
        return ["cpu" if facts.cpu else release.build]

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        """The variant that was asked for, the default index's, the newest native CUDA, the nearest above."""
        asked = "cpu" if not context.seats or wants_cpu(context) else context.variant
        if not release.build or release.build == asked:
            return (1,) if not release.build else (0,)
        if not (cuda := cuda_of(release.build)):
            return (4,)
        native = all(seat.driver.offers(cuda) for seat in context.seats)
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
            yield from triton.compile_notes(plan.get("triton"), context.seats)

"""AMD as a vendor. Every command loads this, so the rest is imported when it is asked for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from archpin.model.numbers import Number, dotted, number
from archpin.plugins.interfaces import Generation, Toolchain, Vendor
from archpin.tables import table
from archpin.vendors import names, system
from archpin.vendors.amd import targets

if TYPE_CHECKING:
    from archpin.audit.environment import Environment
    from archpin.model.builds import Build
    from archpin.model.facts import Facts, Sample, Survey
    from archpin.model.hardware import Detection, Driver, Gpu, Machine
    from archpin.model.verdicts import Verdict
    from archpin.planning.model import Plan
    from archpin.plugins.packages import Context, PackageRules
    from archpin.validate.diagnosis import Diagnosis
    from archpin.validate.run import Result
    from archpin.wheels.archive import Contents

_OWN_NAME = (
    r"(?i)amd|radeon|instinct|ryzen|strix|vega|navi|steam deck|raphael|^(rx|mi|gfx)[ _-]?\d"
    r"|\d[ _-]?(xtx?|gre)$|^(pro[ _-]?)?(w\d{4}|v[5-7]\d0|r9[67]00)|^([678][2-9]0m|80[56]0s)$"
)
_RUNTIME_PACKAGES = re.compile(r"rocm(-sdk-.+|-bootstrap)?|amd-torch[a-z]*-device-.+")
#: jax-rocm60-plugin, jax-rocm10-pjrt, cupy-rocm-7-0.
_IN_PROJECT = re.compile(r"-rocm-?(1\d|[4-9])-?\d?(?=-|$)")
_HOW_ELSE = "A target always works, such as --gpu gfx1100. rocminfo shows it."


class Amd(Vendor):
    """Answers the `Vendor` interface from this package's modules."""

    name, title = "amd", "AMD"
    runtime, runtime_title = "rocm", "ROCm"
    hiding_variable = "ROCR_VISIBLE_DEVICES"
    code_section = b".hip_fatbin"
    #: Windows cuts the name of a section to eight letters.
    code_signs = (b"__hipRegisterFatBinary", b".hip_fat")
    unread = _RUNTIME_PACKAGES
    #: torch turns CUDA sources into HIP.
    source_languages = ("hip", "cu")
    driver_matters = False
    index_hosts = re.compile(r".+\.amd\.com|repo\.radeon\.com")
    listing_command = "rocminfo"
    columns_are = "gfx targets"
    cache_variables = ("MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH")
    common_gpus: ClassVar = {
        (9, 0, 6): "MI50",
        (9, 0, 8): "M100",
        (9, 0, 10): "M250",
        (9, 4, 2): "M300",
        (10, 3, 0): "6800",
        (10, 3, 1): "6700",
        (11, 0, 0): "7900",
        (11, 0, 2): "7600",
        (11, 5, 1): "Halo",
        (12, 0, 1): "9070",
    }

    # GPUs

    def detect(self) -> Detection:
        if not (topology := system.ROOT / "sys/class/kfd/kfd/topology/nodes").is_dir():
            return super().detect()
        from archpin.vendors.amd import kfd

        return kfd.detect(topology)

    def gpu_named(self, text: str) -> Gpu | None:
        typed = names.without_gres(text)
        if (gpu := targets.gpu_from(typed)) or not re.search(_OWN_NAME, typed):
            return gpu
        name, target = names.by_name(self.name, typed, _HOW_ELSE)
        return targets.gpu_from(target, name)

    def architecture(self, capability: Number) -> str:
        return targets.gfx(capability)

    def column_for(self, capability: Number) -> str:
        return targets.gfx(capability).removeprefix("gfx")

    def spell(self, gpu: Gpu) -> str:
        return ":".join([gpu.architecture, *gpu.modes])

    def generations(self) -> Mapping[Number, Generation]:
        return {capability: Generation(name) for capability, name in targets.generations().items()}

    def machines_in(self, text: str) -> Iterable[Machine]:
        from archpin.vendors.amd import rocminfo

        return rocminfo.machines(text)

    def imitation(self, gpu: Gpu, system: str) -> tuple[Gpu, str] | None:
        other = targets.gpu_from(table("rocm")["passes_for"].get(gpu.architecture, ""), gpu.name)
        if other and system == "linux":
            return other, f"export HSA_OVERRIDE_GFX_VERSION={dotted(other.capability)}"
        return None

    # Device code

    def hints_at_gpu(self, description: str, requires: Sequence[str]) -> bool:
        return "rocm" in description.lower()

    def survey(self, contents: Contents, *, hinted: bool) -> Survey:
        from archpin.vendors.amd import scan

        return scan.survey(contents, hinted=hinted)

    def sample(self, library: str, chunks: Iterable[tuple[int, bytes]], *, whole: bool) -> Iterable[Sample]:
        from archpin.vendors.amd import scan

        return [scan.sample(library, chunks, whole=whole)]

    def conclude(self, survey: Survey) -> Facts:
        from archpin.vendors.amd import rule

        return rule.conclude(survey)

    def judge(self, facts: Facts, gpu: Gpu, driver: Driver) -> Verdict | None:
        from archpin.vendors.amd import rule

        return rule.judge_facts(facts, gpu)

    # Packages

    def rules_for(self, package: str) -> PackageRules | None:
        if not _RUNTIME_PACKAGES.fullmatch(package):
            return None
        from archpin.vendors.amd.packages import RocmRules

        return RocmRules()

    def read_label(self, label: str, build: Build) -> Build:
        match = re.search(r"(?<![a-z])rocm(?:sdk)?(\d{1,3}(?:\.\d{1,3}){0,2}(?!\d))?", label)
        return (
            build._replace(runtime=self.runtime, version=number(match[1]) if match[1] else ())
            if match
            else build
        )

    def majors(self) -> Sequence[int]:
        return (7, 6)

    def major_in(self, package: str) -> int | None:
        """That of the HIP runtime, which is what libraries link to."""
        match = _IN_PROJECT.search(package)
        return targets.hip_of((int(match[1]),))[0] if match else None

    def without_major(self, package: str) -> str:
        return _IN_PROJECT.sub("-rocm", package)

    def plan_notes(self, plan: Plan, context: Context) -> Iterable[str]:
        from archpin.vendors.amd import packages

        return packages.notes(plan)

    # Source builds

    def build_variables(
        self, own: Mapping[str, str], gpus: Sequence[Gpu], runtime: Number, jobs: int
    ) -> dict[str, str]:
        from archpin.wheels.recipes import filled_variables

        chips = targets.in_order(gpu.architecture for gpu in gpus)
        return filled_variables(self.name, own, targets=";".join(chips), commas=",".join(chips), jobs=jobs)

    def toolchain(
        self, runtime: Number, gpus: Sequence[Gpu], environ: Mapping[str, str], folder: Path
    ) -> Toolchain:
        from archpin.vendors.compilers import SystemToolchain

        hint = f"Fix: install ROCm {dotted(runtime[:2])} with its HIP SDK, in /opt/rocm or in ROCM_PATH."
        return SystemToolchain(
            "hipcc", ("ROCM_HOME", "ROCM_PATH"), system.ROOT / "opt/rocm", runtime, environ, hint=hint
        )

    # Audits

    def explain_failure(self, result: Result, diagnosis: Diagnosis, env: Environment) -> Diagnosis:
        """Where the files have code for the GPU, what lacks it is an integrated one."""
        if diagnosis.code != "hip-no-code" or not result.device.startswith("GPU"):
            return diagnosis
        if fault := next(iter(self.detect().faults), None):
            return diagnosis._replace(cause=f"{diagnosis.cause}, or for the integrated one", fix=fault.fix)
        return diagnosis


PLUGIN = Amd()

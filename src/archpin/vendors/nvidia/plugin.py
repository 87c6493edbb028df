"""NVIDIA as a vendor. What only some commands need is imported when they ask for it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from archpin.model.numbers import Number, number
from archpin.plugins.interfaces import Generation, Toolchain, Vendor
from archpin.tables import rows_named, table
from archpin.vendors.nvidia import names, naming, rule, support, toolkits

if TYPE_CHECKING:
    from archpin.audit.environment import Environment
    from archpin.model.builds import Build
    from archpin.model.facts import Facts, Sample, Survey
    from archpin.model.findings import Finding
    from archpin.model.hardware import Detection, Device, Driver, Gpu, Machine
    from archpin.model.verdicts import Verdict
    from archpin.planning.model import Plan
    from archpin.plugins.packages import Binary, Context, PackageRules, Release
    from archpin.resolver.model import Need
    from archpin.validate.diagnosis import Diagnosis
    from archpin.validate.run import Result
    from archpin.wheels.archive import Contents

_GPU_WORDS = re.compile(r"cuda|nvidia|\bcu1\d\b", re.IGNORECASE)
_GPU_DEPENDENCY = re.compile(r"cupy|cuda[-_]|nvidia[-_](?!ml)", re.IGNORECASE)


class Nvidia(Vendor):
    """Answers the `Vendor` interface from this package's modules."""

    name, title = "nvidia", "NVIDIA"
    runtime, runtime_title = "cuda", "CUDA"
    hiding_variable = "CUDA_VISIBLE_DEVICES"
    survey_version = 3
    code_section = b".nv_fatbin"
    code_signs = (b"__cudaRegisterFatBinary", b".nv_fatb")
    source_languages = ("cu",)
    portable_code = "PTX"
    columns_are = "sm numbers"
    listing_command = names.QUERY
    no_cache_variables: ClassVar = {"CUDA_CACHE_DISABLE": "1"}
    common_gpus: ClassVar = {
        (3, 7): "K80",
        (5, 2): "M60",
        (6, 0): "P100",
        (7, 0): "V100",
        (7, 5): "T4",
        (8, 0): "A100",
        (8, 9): "4090",
        (9, 0): "H100",
        (10, 0): "B200",
        (12, 0): "5090",
    }

    # GPUs and drivers

    def detect(self) -> Detection:
        from archpin.vendors.nvidia import nvml

        return nvml.detect()

    def gpu_named(self, text: str) -> Gpu:
        return names.gpu_named(text)

    def architecture(self, capability: Number) -> str:
        return toolkits.sm(capability)

    def column_for(self, capability: Number) -> str:
        return toolkits.sm(capability).removeprefix("sm_")

    def generations(self) -> Mapping[Number, Generation]:
        return {each: Generation(row.name, row.tegra) for each, row in toolkits.generations().items()}

    def machines_in(self, text: str) -> Iterable[Machine]:
        from archpin.vendors.nvidia import smi

        return smi.machines(text)

    def driver_version(self, text: str) -> str:
        return names.driver_version(text)

    def newest_driver(self, gpus: Sequence[Gpu]) -> str | None:
        known = filter(None, (toolkits.generations().get(gpu.capability) for gpu in gpus))
        last = min((each.last_driver for each in known if each.last_driver), default=None)
        return str(last) if last else None

    def driver_level(self, version: str) -> Number:
        return toolkits.cuda_of_branch(number(version)[0])

    def lowest_driver(
        self, runtime: Number, gpus: Sequence[Gpu] = (), *, windows: bool = False
    ) -> str | None:
        known = (toolkits.generations().get(gpu.capability) for gpu in gpus)
        first = min((each.first if each else () for each in known), default=())
        return toolkits.lowest_driver(max(runtime, first), windows=windows)

    # Device code

    def hints_at_gpu(self, description: str, requires: Sequence[str]) -> bool:
        # Only GPU packages have an extra for NVIDIA's libraries.
        needed = (line for line in requires if "extra" not in line or line.startswith("nvidia"))
        return bool(_GPU_WORDS.search(description)) or any(map(_GPU_DEPENDENCY.match, needed))

    def survey(self, contents: Contents, *, hinted: bool) -> Survey:
        from archpin.vendors.nvidia import scan

        return scan.survey(contents, hinted=hinted)

    def glance(self, contents: Contents, *, hinted: bool) -> Survey:
        from archpin.vendors.nvidia import scan

        return scan.survey(contents, hinted=hinted, reach=scan.GLANCE_BYTES)

    def sample(self, library: str, chunks: Iterable[tuple[int, bytes]], *, whole: bool) -> Iterable[Sample]:
        from archpin.vendors.nvidia import scan

        return scan.sample(library, chunks, math.inf if whole else scan.SAMPLE_BYTES)[:1]

    def conclude(self, survey: Survey) -> Facts:
        from archpin.vendors.nvidia import baseline

        return baseline.conclude(survey)

    def judge(self, facts: Facts, gpu: Gpu, driver: Driver) -> Verdict | None:
        return rule.judge_facts(facts, gpu, driver)

    # Packages

    def rules_for(self, package: str) -> PackageRules | None:
        from archpin.vendors.nvidia import packages

        is_own = packages.TOOLS.fullmatch(package) or packages.LIBRARIES.fullmatch(package)
        return packages.NvidiaRules() if is_own else None

    def read_label(self, label: str, build: Build) -> Build:
        cuda = naming.cuda_in(label)
        return build._replace(runtime=self.runtime, version=cuda) if cuda else build

    def majors(self) -> Sequence[int]:
        return range(toolkits.toolkits()[-1].cuda[0], 10, -1)

    def major_in(self, package: str) -> int | None:
        return naming.major_in_name(package)

    def without_major(self, package: str) -> str:
        return naming.name_without_major(package)

    def edition_template(self, package: str) -> str | None:
        templates: list[str] = table("packages")["nvidia"]["per_major"]
        return next((each for each in templates if re.fullmatch(each.format(r"\d\d"), package)), None)

    def has_floor(self, package: str) -> bool:
        return bool(rows_named("floor", package))

    def floor(self, release: Release, gpu: Gpu) -> str | None:
        return support.floor(release, gpu)

    def ceiling(self, release: Release, gpu: Gpu) -> str | None:
        return support.ceiling(release, gpu)

    def faults(self, release: Release, devices: Sequence[Device]) -> Iterable[tuple[str, str]]:
        return support.faults(release, devices)

    def library_needs(self, binary: Binary, requires: Sequence[str], context: Context) -> Iterable[Need]:
        if not (
            binary.facts.survey.samples or binary.facts.uses_gpu or any("nvrtc" in line for line in requires)
        ):
            return ()
        from archpin.vendors.nvidia import libraries

        return libraries.needs(binary, requires, context)

    def library_file(self, need: Need) -> str | None:
        from archpin.vendors.nvidia import libraries

        return libraries.file_for(need)

    def finds_libraries(self, requires: Sequence[str]) -> bool:
        return any(line.startswith("cuda-pathfinder") for line in requires)

    def operation(self, module: str) -> Path | None:
        script = Path(__file__).parent / "scripts" / f"run_{module}.py"
        return script if script.is_file() else None

    def plan_notes(self, plan: Plan, context: Context) -> Iterator[str]:
        for gpu, driver, _ in context.devices:
            last = self.newest_driver([gpu])
            if last and driver.version and toolkits.branch_of(driver.version) > int(last):
                yield f"Drivers after {last} do not support {gpu}. Do not upgrade past it."

    # Source builds

    def libraries_named(self, names: Iterable[str], major: int) -> Iterable[Need]:
        from archpin.vendors.nvidia import libraries

        return [libraries.need_for(name, major) for name in names]

    def label_for(self, major: int) -> str:
        return f"cu{major}"

    def build_variables(
        self, own: Mapping[str, str], gpus: Sequence[Gpu], runtime: Number, jobs: int
    ) -> dict[str, str]:
        from archpin.vendors.nvidia import toolchain

        return toolchain.variables(own, gpus, runtime, jobs)

    def toolchain(
        self, runtime: Number, gpus: Sequence[Gpu], environ: Mapping[str, str], folder: Path
    ) -> Toolchain:
        from archpin.vendors.nvidia.toolchain import CudaToolchain

        return CudaToolchain(runtime, gpus, environ, folder)

    # Audits

    def audit(self, env: Environment, *, thorough: bool) -> Iterable[Finding]:
        from archpin.vendors.nvidia import loader

        return loader.shadows(env)

    def explain_failure(self, result: Result, diagnosis: Diagnosis, env: Environment) -> Diagnosis:
        from archpin.vendors.nvidia import libcuda

        if diagnosis.code == "driver-mismatch" and (stale := libcuda.stale_copy(env.driver_version)):
            return diagnosis._replace(cause=stale[0], fix=stale[1])
        if (
            env.environ.get("CUDA_FORCE_PTX_JIT") == "1"
            and result.device.startswith("GPU")
            and not diagnosis.fix
        ):
            evidence = f"{diagnosis.evidence} (CUDA_FORCE_PTX_JIT=1 makes the driver ignore every cubin.)"
            return diagnosis._replace(evidence=evidence, fix="unset CUDA_FORCE_PTX_JIT", always_error=True)
        return diagnosis


PLUGIN = Nvidia()

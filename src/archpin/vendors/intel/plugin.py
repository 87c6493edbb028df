"""Intel as a vendor. Every command loads this, so the rest is imported when it is asked for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from archpin.errors import UsageError
from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, dotted
from archpin.plugins.interfaces import Generation, Toolchain, Vendor
from archpin.tables import table
from archpin.vendors import names, system

if TYPE_CHECKING:
    from archpin.model.builds import Build
    from archpin.model.facts import Facts, Sample, Survey
    from archpin.model.hardware import Detection, Driver
    from archpin.model.verdicts import Verdict
    from archpin.wheels.archive import Contents

_OWN_NAME = (
    r"(?i)intel|(?<![a-z])(arc|iris|uhd)|data center gpu|^(max|flex)[ _-]?\d"
    r"|^(a[357][13-8]0[me]?|b[57][78]0)$"
    r"|^(xpu|dg\d|pvc|bmg|mtl|arl|lnl|ptl|wcl|nvl-|cri$|tgl|rkl|adl)"
)
_HOW_ELSE = "A chip always works, such as --gpu bmg-g21, and --gpu xpu stands for any new one."


class Intel(Vendor):
    """Answers the `Vendor` interface from this package's modules."""

    name, title = "intel", "Intel"
    runtime, runtime_title = "xpu", "XPU"
    hiding_variable = "ZE_AFFINITY_MASK"
    code_signs = (b"__sycl_register_lib", b"__CLANG_OFFLOAD_BUNDLE__sycl", b"OFFLOAD_DEVICE_CODE", b".tgtimg")
    unread = re.compile(
        r"intel-(sycl|cmplr|opencl|openmp|pti).*|one(mkl|ccl).*|mkl|dpcpp-cpp-rt|impi-rt|tbb|umf"
    )
    source_languages = ("sycl",)
    driver_matters = False
    columns_are = "IP versions"
    no_cache_variables: ClassVar = {"NEO_CACHE_PERSISTENT": "0"}
    common_gpus: ClassVar = {
        (12, 55): "A770",
        (12, 60): "Max",
        (12, 71): "MTL",
        (12, 74): "140T",
        (20, 1): "B580",
        (20, 4): "140V",
        (30, 0): "B390",
    }

    def detect(self) -> Detection:
        """GPUs have PCI class 3, with or without a display."""
        bus = system.ROOT / "sys/bus/pci/devices"
        displays = (each for each in bus.glob("*") if system.text(each / "class").startswith("0x03"))
        if not (
            own := sorted(each for each in displays if system.text(each / "vendor").startswith("0x8086"))
        ):
            return super().detect()
        from archpin.vendors.intel import pci

        return pci.detect(own)

    def gpu_named(self, text: str) -> Gpu | None:
        if not re.search(_OWN_NAME, typed := names.without_gres(text)):
            return None
        from archpin.vendors.intel import rule

        chip = table("xpu")["families"].get(typed.lower(), typed.lower()).split()[0]
        name, chip = (chip, chip) if chip in rule.chips() and " " not in typed else self._looked_up(typed)
        return Gpu(name, rule.chips()[chip], self.name)

    def _looked_up(self, typed: str) -> tuple[str, str]:
        """An Arc model that the table lacks still gets the XPU builds."""
        is_model = re.search(r"(?i)arc\W*(\(tm\))?\W*(pro\W*)?[a-z]\d{2,3}[a-z]?\b", typed)
        try:
            return names.by_name(self.name, typed, _HOW_ELSE)
        except UsageError:
            if is_model:
                return typed, "xpu"
            raise

    def architecture(self, capability: Number) -> str:
        from archpin.vendors.intel import rule

        return rule.chip_of(capability) or dotted(capability)

    def column_for(self, capability: Number) -> str:
        return "".join(map(str, capability))

    def spell(self, gpu: Gpu) -> str:
        return gpu.architecture

    def generations(self) -> Mapping[Number, Generation]:
        from archpin.vendors.intel import rule

        listed = table("xpu")["generations"].items()
        return {rule.chips()[chip]: Generation(name) for name, chips in listed for chip in chips}

    def survey(self, contents: Contents, *, hinted: bool) -> Survey:
        from archpin.vendors.intel import scan

        return scan.survey(contents, hinted=hinted)

    def sample(self, library: str, chunks: Iterable[tuple[int, bytes]], *, whole: bool) -> Iterable[Sample]:
        from archpin.vendors.intel import scan

        return [scan.sample(library, chunks)]

    def conclude(self, survey: Survey) -> Facts:
        from archpin.vendors.intel import rule

        return rule.conclude(survey)

    def judge(self, facts: Facts, gpu: Gpu, driver: Driver) -> Verdict | None:
        from archpin.vendors.intel import rule

        return rule.judge(facts, gpu)

    def read_label(self, label: str, build: Build) -> Build:
        return build._replace(runtime=self.runtime) if re.search(r"(?<![a-z])(xpu|oneapi)", label) else build

    def build_variables(
        self, own: Mapping[str, str], gpus: Sequence[Gpu], runtime: Number, jobs: int
    ) -> dict[str, str]:
        """With an empty list, torch compiles to SPIR-V alone."""
        from archpin.wheels.recipes import filled_variables

        chips = sorted({gpu.architecture for gpu in gpus} - {"xpu"})
        return filled_variables(self.name, own, commas=",".join(chips), jobs=jobs)

    def toolchain(
        self, runtime: Number, gpus: Sequence[Gpu], environ: Mapping[str, str], folder: Path
    ) -> Toolchain:
        from archpin.vendors.compilers import SystemToolchain

        hint = "Fix: install oneAPI's DPC++ compiler, of the release that torch's intel-sycl-rt has."
        usual = system.ROOT / "opt/intel/oneapi/compiler/latest"
        return SystemToolchain("icpx", ("CMPLR_ROOT",), usual, runtime, environ, hint=hint)


PLUGIN = Intel()

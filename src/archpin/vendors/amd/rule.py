"""From a survey to facts, and from facts to a verdict for one GPU. No I/O."""

from __future__ import annotations

import re

from archpin.model.facts import DeviceCode, Facts, Sample, Survey
from archpin.model.hardware import Gpu
from archpin.model.linkage import is_bundled
from archpin.model.numbers import Number, number
from archpin.model.verdicts import UNREAD, Reason, Status, Verdict, native, worst
from archpin.vendors.amd.targets import SPIRV, best_for, gpu_from, hip_of, in_order

#: Samples that stand for lists of files and of extras, and not for libraries.
BLAS_FILES, DEVICE_WHEELS = "rocBLAS files", "device wheels"
#: Only the builds of ROCm from 7.9 on have libraries with this prefix.
SDK_LIBRARY, SDK_FROM = "librocm_sysdeps_", (7, 9)
#: libbitsandbytes_rocm64.so is for 6.4, and rocm714 for 7.14.
_NAMED_FOR = re.compile(r"rocm([5-9])(\d\d?)(?!\d)[^/]*$")


def conclude(survey: Survey) -> Facts:
    if survey.stated == "cpu" or survey.is_empty:
        return Facts(cpu=survey.stated == "cpu", survey=survey)
    lists = [each for each in survey.samples if each.library in (BLAS_FILES, DEVICE_WHEELS)]
    libraries = [each for each in survey.samples if each.counts and each not in lists]
    libraries = [each for each in libraries if not is_bundled(each.library)] or libraries
    named = {each.library: version for each in libraries if (version := _named_for(each))}
    if len(set(named.values())) > 1:
        code = tuple(_code(each, named[each.library]) for each in libraries if each.library in named)
        targets = in_order(target for each in code for target in each.targets)
        return Facts(code, alternatives=True, linked=True, targets=targets, survey=survey)
    links = max((each.links for each in libraries), default=0)
    runtime = hip_of(number(survey.stated)) if survey.stated[:1].isdigit() else (links,) if links else None
    own = [DeviceCode(in_order(survey.declared.split()))] if survey.declared else []
    code = (*own, *(_code(each, runtime) for each in (*libraries, *lists)))
    has_kernels = any(each.library != BLAS_FILES for each in code)
    return Facts(
        code,
        runtime=runtime,
        linked=bool(runtime),
        unsettled=survey.unsettled or bool(code and not has_kernels),
        targets=_common(code) if has_kernels else (),
        survey=survey,
    )


def _named_for(sample: Sample) -> Number:
    match = _NAMED_FOR.search(sample.library)
    return (int(match[1]), int(match[2])) if match else ()


def _code(sample: Sample, runtime: Number | None) -> DeviceCode:
    """The targets of most of its bundles. A few files of a project may be built for some GPUs only."""
    usual = max(sample.counts, key=lambda spelled: (sample.counts[spelled], len(spelled)))
    return DeviceCode(tuple(usual.split()), runtime, library=sample.library)


def _common(code: tuple[DeviceCode, ...]) -> tuple[str, ...]:
    def is_served(target: str, by: DeviceCode) -> bool:
        return target in by.targets or bool((gpu := gpu_from(target)) and best_for(by.targets, gpu))

    listed = (target for each in code if each.library != BLAS_FILES for target in each.targets)
    return in_order(target for target in listed if all(is_served(target, each) for each in code))


def judge(code: DeviceCode, gpu: Gpu) -> Verdict:
    evidence, target = " ".join(code.targets), best_for(code.targets, gpu)
    if target is None:
        modes = any(each.startswith(f"{gpu.architecture}:") for each in code.targets)
        subject = f"{gpu} in the mode {':'.join(gpu.modes) or 'xnack-'}" if modes else gpu
        lack = {
            BLAS_FILES: f"its rocBLAS has no files for {subject}, so matrix products abort",
            DEVICE_WHEELS: f"it has no device wheel for {subject}",
        }
        return Verdict(
            Status.CANNOT, lack.get(code.library, f"no code for {subject}"), (), evidence, Reason.NO_CODE
        )
    if target == SPIRV:
        return Verdict(Status.JIT, "SPIR-V, compiled on first use", (), evidence)
    return native(target, evidence=evidence)


def judge_facts(facts: Facts, gpu: Gpu) -> Verdict | None:
    verdicts = [judge(code, gpu) for code in facts.code]
    if facts.alternatives:
        return min(verdicts, key=lambda verdict: verdict.status)
    if facts.unsettled:
        verdicts.append(UNREAD)
    if facts.runtime and not verdicts:
        return Verdict(Status.RUNS, f"ROCm {facts.runtime[0]}")
    return worst(verdicts) if verdicts else None


def needs_sdk(facts: Facts) -> bool:
    return any(SDK_LIBRARY in sample.names for sample in facts.survey.samples)

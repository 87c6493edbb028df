"""From a survey to the baseline that a verdict rests on. No I/O.

A wheel mixes ordinary kernels, built for the project's whole list of GPUs, with optional ones for a few
GPUs and with leftovers from other builds. The baseline is what the ordinary kernels have:

1. A library's baseline is the commonest of its widest sets of targets. Width counts GPU generations
   with a plain cubin. A set that nine in ten of many fatbins have is the baseline though a few are wider.
   A library with no set as wide as two is a specialist, and has all its targets.
2. Specialists are ignored if any library is not one. So are libraries that start at sm_80 while at
   least half start lower (flash attention), vendored libraries, and libraries in which the baseline is
   the exception (cuDNN's engines), each time only if others remain.
3. All the remaining libraries must run. But specialists, and copies of one library for several CUDA
   versions (bitsandbytes), are alternatives: one is enough.
4. An ignored library of the wheel's own is still used on the GPUs that it has code for, so its PTX counts.
5. If a much larger library than these went unread, they decide nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from archpin.model.facts import DeviceCode, Facts, Sample, Survey
from archpin.model.linkage import is_bundled
from archpin.model.numbers import Number, number
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.code import Target, parse_targets
from archpin.vendors.nvidia.naming import cuda_in
from archpin.vendors.nvidia.rule import serves

_MANY = 100


class _Library(NamedTuple):
    sample: Sample
    targets: tuple[Target, ...]
    width: int
    #: Whether most of its fatbins are as wide as its baseline.
    uniform: bool


def conclude(survey: Survey) -> Facts:
    return _conclude(survey)._replace(survey=survey)


def _conclude(survey: Survey) -> Facts:
    if survey.stated == "cpu" or survey.is_empty:
        return Facts(cpu=survey.stated == "cpu")
    stated = number(survey.stated) if survey.stated else None
    if survey.declared:
        bundled = (_library(sample) for sample in survey.samples if sample.counts)
        own = DeviceCode(parse_targets(survey.declared), stated)
        code = (own, *(DeviceCode(each.targets, stated, library=each.sample.library) for each in bundled))
        return Facts(code, runtime=stated, linked=True, targets=min(code, key=_reach).targets)
    libraries = [_library(sample) for sample in survey.samples if sample.counts]
    per_cuda = _one_for_each_cuda(libraries)
    kept = libraries if per_cuda else _ordinary(libraries)
    # Without device code, the name of an NVIDIA library is only a string that it may never use.
    links = (
        max((sample.links for sample in survey.samples), default=0) if libraries or survey.unsettled else 0
    )
    cuda = None if per_cuda else stated or _built_with([each.sample for each in kept], links)

    def code_of(each: _Library) -> DeviceCode:
        sample = each.sample
        isa = number(sample.isa) if sample.isa else None
        return DeviceCode(each.targets, cuda or _named_cuda(sample.library), isa, sample.zstd, sample.library)

    if survey.unsettled:
        return Facts(runtime=cuda, linked=bool(stated or links), unsettled=True)
    code = tuple(map(code_of, kept))
    others = (each for each in libraries if each not in kept and each.uniform)
    partial = tuple(code_of(each) for each in others if not is_bundled(each.sample.library))
    alternatives = per_cuda or (len(kept) > 1 and kept[0].width < 2)
    own_runtime = any("cudart" in sample.library for sample in survey.samples)
    linked = bool(stated or (links and not own_runtime))
    every = tuple(sorted({target for each in code for target in each.targets}))
    targets = every if alternatives or not code else min(code, key=_reach).targets
    return Facts(code, alternatives, cuda, linked=linked, targets=targets, partial=partial)


@lru_cache(maxsize=1024)
def _generations(spelled: str) -> frozenset[int]:
    return frozenset(
        each.capability[0] for each in parse_targets(spelled) if not each.ptx and not each.suffix
    )


def serves_several_generations(sample: Sample) -> bool:
    return _library(sample).width >= 2


def _library(sample: Sample) -> _Library:
    usual, count = max(sample.counts.items(), key=lambda item: item[1])
    if len(_generations(usual)) >= 2 and count >= max(_MANY, 0.9 * sum(sample.counts.values())):
        return _Library(sample, parse_targets(usual), len(_generations(usual)), True)
    width = max(len(_generations(spelled)) for spelled in sample.counts)
    if width < 2:
        return _Library(sample, parse_targets(" ".join(sample.counts)), width, True)
    widest = {
        spelled: count for spelled, count in sample.counts.items() if len(_generations(spelled)) == width
    }
    commonest = max(widest, key=lambda spelled: (widest[spelled], len(spelled)))
    # Some projects compile the same kernels separately for older and newer generations.
    apart = [spelled for spelled in widest if not _generations(spelled) & _generations(commonest)]
    uniform = 2 * sum(widest.values()) >= sum(sample.counts.values())
    return _Library(sample, parse_targets(" ".join([commonest, *apart])), width, uniform)


def _ordinary(libraries: list[_Library]) -> list[_Library]:
    def prefer(test: Callable[[_Library], bool]) -> list[_Library]:
        return [each for each in libraries if test(each)] or libraries

    def starts_early(library: _Library) -> bool:
        return library.targets[0].capability < (8, 0)

    libraries = prefer(lambda each: each.width >= 2)
    if libraries and libraries[0].width >= 2 and 2 * sum(map(starts_early, libraries)) >= len(libraries):
        libraries = prefer(starts_early)
    libraries = prefer(lambda each: not is_bundled(each.sample.library))
    return prefer(lambda each: each.uniform)


def _named_cuda(library: str) -> Number | None:
    cuda = cuda_in(library.rpartition("/")[2])
    return cuda if cuda and cuda[1:] else None


def _one_for_each_cuda(libraries: list[_Library]) -> bool:
    versions = {_named_cuda(each.sample.library) for each in libraries}
    return len(versions) > 1 and None not in versions


def _built_with(samples: list[Sample], links: int) -> Number | None:
    """The toolkit, from the ISA of its PTX. cuFFT keeps PTX from older majors, so what it links decides."""
    isa = max((number(sample.isa) for sample in samples if sample.isa), default=None)
    if isa is None:
        return (links,) if links else None
    cuda = max(
        (kit.cuda for kit in toolkits.toolkits() if kit.isa == isa), default=toolkits.first_cuda_with(isa)
    )
    return cuda if links in (0, cuda[0]) else (links,)


def _reach(code: DeviceCode) -> int:
    return sum(any(serves(target, device) for target in code.targets) for device in toolkits.generations())

"""Sample a wheel for AMD device code, within a budget of bytes. `rule` draws the conclusions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from archpin import limits, registry
from archpin.model.facts import Sample, Survey
from archpin.tasks import concurrently
from archpin.vendors import scanning
from archpin.vendors.amd.bundles import bundles
from archpin.vendors.amd.rule import BLAS_FILES, DEVICE_WHEELS, SDK_LIBRARY
from archpin.vendors.amd.targets import CHIP, in_order
from archpin.wheels.archive import Contents, Member, libraries_in, read_dist_info

_NAMES = re.compile(r"rocm|(?<![a-z])hip|amdgpu", re.IGNORECASE)
_LINKED = re.compile(rb"amdhip64(?:(?:-[0-9a-f]{8})?\.so\.|_)(\d+)")
#: ROCm's own libraries, inside a framework. They are built for more GPUs than it is.
_ROCM_LIBRARY = re.compile(r"(^|/)(lib)?(roc|hip|MIOpen|rccl|amd|hsa|aotriton|magma)[^/]*$")
_BLAS_FILE = re.compile(rb"rocblas/library/[\w/.+-]*gfx[\w/.+-]*")
_BLAS_TARGET = re.compile(rf"(gfx[\d-]+generic|{CHIP}(?![\da-z]))(?:-(xnack[+-]))?")
_DEVICE_EXTRA = re.compile(rf"(?im)^Provides-Extra: *device-({CHIP})\s*$")

_FIRST_LOOK_BYTES = 4 * limits.MIB
#: How far a sample goes past the first bundle.
_SAMPLE_BYTES = limits.MIB


def survey(contents: Contents, *, hinted: bool) -> Survey:
    libraries, vendor = libraries_in(contents), registry.vendor("amd")
    if not (hinted or scanning.shows_signs(contents, libraries, _NAMES, vendor.code_signs)):
        return Survey()
    said = scanning.declared(contents, libraries, vendor)
    if said.stated == "cpu" or said.foreign:
        return said
    listed = [*_blas(contents), *_device_wheels(contents)] if said.stated else []
    has_blas = any(each.library == BLAS_FILES for each in listed)
    lacks_blas = not has_blas and any(re.search(r"/(lib)?rocblas\.", each.name) for each in libraries)
    said = said._replace(samples=tuple(listed), unsettled=bool(said.stated and lacks_blas))
    if said.declared or any(each.library == DEVICE_WHEELS for each in listed):
        return said
    own = [each for each in libraries if not (said.stated and _ROCM_LIBRARY.search(each.name))]
    grouped = scanning.by_vendor(contents, own, vendor)
    if not (said.stated or vendor.runtime in grouped):
        return Survey(foreign=next(iter(grouped), ""))
    found = _sample_all(contents, grouped.get(vendor.runtime, []))
    return said._replace(samples=(*found.samples, *listed), unsettled=said.unsettled or found.unsettled)


def _listing(what: str, targets: Iterable[str]) -> list[Sample]:
    spelled = " ".join(in_order(targets))
    return [Sample(what, {spelled: 1})] if spelled else []


def _blas(contents: Contents) -> list[Sample]:
    """rocBLAS aborts without a GPU's index file, whatever other files it has for it."""
    names = [each.name.partition("rocblas/library/")[2] for each in contents.find(_BLAS_FILE)]
    indexes = [name for name in names if "TensileLibrary_lazy_" in name] or names
    found = filter(None, map(_BLAS_TARGET.search, indexes))
    return _listing(BLAS_FILES, (":".join(filter(None, match.groups())) for match in found))


def _device_wheels(contents: Contents) -> list[Sample]:
    """A split build has no kernels of its own, and an extra for each GPU that brings them."""
    text = read_dist_info(contents, b"METADATA")
    return _listing(DEVICE_WHEELS, _DEVICE_EXTRA.findall(text.decode(errors="replace")))


def _sample_all(contents: Contents, libraries: list[Member]) -> Survey:
    """The largest is read until it shows its device code, and the others only as far as a first look."""

    def look(member: Member) -> tuple[Sample, bool]:
        budget = limits.SURVEY_BYTES if member is libraries[0] else _FIRST_LOOK_BYTES
        found = sample(member.name, contents.stream(member, budget))
        return found, member is libraries[0] and not found.counts and budget < member.size

    looks = concurrently(look, libraries, scanning.LOOKS_AT_ONCE)
    return Survey(tuple(found for found, _ in looks if found.counts), unsettled=any(cut for _, cut in looks))


def sample(library: str, stream: Iterable[tuple[int, bytes]], *, whole: bool = False) -> Sample:
    """Count the first bundles of a library, or all of them."""
    counts: Counter[str] = Counter()
    links, spent, stop_at, needs_sdk = 0, 0, float("inf"), False

    def chunks() -> Iterator[bytes]:
        nonlocal links, spent, needs_sdk
        for spent, chunk in stream:
            links = links or int(match[1] if (match := _LINKED.search(chunk)) else 0)
            needs_sdk = needs_sdk or SDK_LIBRARY.encode() in chunk
            yield chunk
            if spent >= stop_at:
                return

    for targets in bundles(chunks()):
        counts[" ".join(in_order(targets))] += 1
        stop_at = stop_at if whole else min(stop_at, spent + _SAMPLE_BYTES)
    return Sample(library, dict(counts), links=links, names=(SDK_LIBRARY,) * needs_sdk)

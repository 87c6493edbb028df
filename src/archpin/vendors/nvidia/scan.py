"""Sample a wheel's libraries for device code, within a budget of bytes.

`baseline` draws the conclusions.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from archpin import limits, registry
from archpin.model.facts import Sample, Survey
from archpin.model.linkage import is_bundled
from archpin.model.numbers import Number, dotted
from archpin.tasks import Once, concurrently
from archpin.vendors import scanning
from archpin.vendors.nvidia.baseline import serves_several_generations
from archpin.vendors.nvidia.code import Target, parse_targets, spell
from archpin.vendors.nvidia.fatbin import MAGIC, fatbins
from archpin.vendors.nvidia.naming import cuda_in
from archpin.wheels.archive import Contents, Member, libraries_in, read_small
from archpin.wheels.linkage import library_names, without_copies

#: The part of a bundled cuDNN that every network uses. Its list of GPUs is not the framework's.
_BUNDLED_CUDNN = re.compile(r"cudnn_ops(_infer)?(64_\d+\.dll|\.so\.\d+)$")
_CUDA_NAME = re.compile(r"cuda|cudnn|cublas|nvrtc|gpu|^nvidia/", re.IGNORECASE)
_CUDA_SIGNS = (MAGIC, b"libcudart", b"libcuda.so", b"__cudaRegisterFatBinary", b".nv_fatb")
#: Libraries whose version is the CUDA major's, as Linux and Windows name them.
_LINKED = re.compile(rb"(?:cudart|cublas|cublasLt|nvrtc)(?:(?:[-.][0-9a-f]{8})?\.so\.|64_)(1\d)")
#: Past the table of linked names: a library that opens cuBLAS by name at run time, as CTranslate2 does.
_OPENED = re.compile(rb"cublas(?:\.so\.|64_)(1\d)")
_OWN_LIBRARY = re.compile(r"lib(cu(?!da\.|rl)|nv(?!idia)|nccl|npp)\w+\.so\.\d|libnccl\.so\.\d")
_TOOLKIT_LIBRARY = re.compile(r"nvidia/(.*/)?(lib)?(cu|nccl|npp)[^/]*$")
#: Where TensorFlow says what it is.
_BUILD_INFO = re.compile(rb"/build_info\.py")
_NO_CUDA = re.compile(rb"""is_cuda_build['"]?\s*[,:=]\s*False""")
_BUILT_FOR = re.compile(rb"cuda_compute_capabilities\W+\[([^]]*)\].*?cuda_version\W+(?:64_)?(1\d)\.?(\d)")

_FIRST_LOOK_BYTES = 4 * limits.MIB
_MAIN_LIBRARY_BYTES = 32 * limits.MIB
_LINK_TABLE_BYTES = 8 * limits.MIB
#: How far a sample and a glance go past the first fatbin. The toolkit's libraries get no glance: cuSPARSE
#: opens with 9 MB of kernels from another CUDA, and for other GPUs than the rest.
SAMPLE_BYTES = 16 * limits.MIB
GLANCE_BYTES = limits.MIB // 2


def survey(contents: Contents, *, hinted: bool, reach: int = SAMPLE_BYTES) -> Survey:
    """Survey a wheel. Unless its metadata `hinted` at GPUs, a cheap look decides whether to go on.

    `reach` is how far to read past each library's first fatbin.
    """
    libraries = libraries_in(contents)
    if not (hinted or scanning.shows_signs(contents, libraries, _CUDA_NAME, _CUDA_SIGNS)):
        return Survey()
    said = scanning.declared(contents, libraries, registry.vendor("nvidia"))
    if said.stated == "cpu" or said.foreign:
        return said
    info = b"".join(
        read_small(contents, each, limits.MIB) for each in contents.find(_BUILD_INFO) if each.size < 8192
    )
    if _NO_CUDA.search(info):
        return Survey(stated="cpu", has_gpu_builds=True)
    if said.declared:
        bundled = (each for each in libraries if _BUNDLED_CUDNN.search(each.name))
        return said._replace(
            samples=tuple(sample(each.name, contents.stream(each, _FIRST_LOOK_BYTES))[0] for each in bundled)
        )
    if libraries and _TOOLKIT_LIBRARY.match(libraries[0].name):
        reach = SAMPLE_BYTES
    libraries = without_copies(libraries) if reach < SAMPLE_BYTES else libraries
    found = _sample_all(contents, libraries[: scanning.MOST_LIBRARIES], reach)
    if found.unsettled and (built := _BUILT_FOR.search(info)):
        targets = re.findall(r"(?:sm|compute)_\d+[af]?", built[1].decode())
        return Survey(stated=f"{int(built[2])}.{int(built[3])}", declared=" ".join(targets))
    return found._replace(stated=said.stated)


def _sample_all(contents: Contents, libraries: list[Member], reach: int) -> Survey:
    """Look into every library, and far into the largest. Then read on in those that may matter more."""
    begun: dict[Member, set[Target]] = {member: set() for member in libraries}

    has_section: Once[Member, bool | None] = Once(partial(_has_section, contents))

    def budget(member: Member) -> int:
        """Past the first look. A library that nvcc had no part in, such as a compiler, gets no more."""
        if member is not libraries[0] or has_section(member) is False:
            return _FIRST_LOOK_BYTES
        decides = has_section(member) and all(member.size > 2 * each.size for each in libraries[1:])
        return limits.SURVEY_BYTES if decides else _MAIN_LIBRARY_BYTES

    def chunks(member: Member) -> Iterator[tuple[int, bytes]]:
        """Most glances end before the table of sections is worth a read."""
        most = member.size if member is libraries[0] else _FIRST_LOOK_BYTES
        for spent, chunk in contents.stream(member, min(most, limits.SURVEY_BYTES)):
            yield spent, chunk
            if _FIRST_LOOK_BYTES <= spent < member.size and spent >= budget(member):
                return

    def look(member: Member) -> tuple[Sample, int]:
        return sample(member.name, chunks(member), reach, begun[member])

    # Each look is a chain of small requests, so they are made side by side.
    looks = dict(zip(libraries, concurrently(look, libraries, scanning.LOOKS_AT_ONCE), strict=True))
    samples = {member: found for member, (found, _) in looks.items() if found.counts or found.links}
    unfinished = [
        member
        for member, (found, spent) in looks.items()
        if not found.counts
        and min(_FIRST_LOOK_BYTES, limits.SURVEY_BYTES) <= spent < member.size
        and has_section(member) is not False
    ]
    left = limits.SURVEY_BYTES - sum(spent for _, spent in looks.values())

    def matters(member: Member) -> bool:
        if begun[member] and cuda_in(member.name.rpartition("/")[2]):
            return True  # One of several alternatives, each for its own CUDA.
        return _may_decide(member, samples) and not _starts_alike(begun[member], samples.values())

    # With no device code yet, the smallest is the quickest way to some.
    for member in unfinished[:: 1 if any(each.counts for each in samples.values()) else -1]:
        is_likely = samples or has_section(member) or _CUDA_NAME.search(member.name)
        if left > 0 and matters(member) and (is_likely or member.size <= _MAIN_LIBRARY_BYTES):
            found, spent = sample(member.name, contents.stream(member, left), reach)
            if found.counts:
                samples[member] = found
            if found.counts or spent < left:
                unfinished.remove(member)
            left -= spent
    return Survey(
        tuple(samples[member] for member in libraries if member in samples),
        unsettled=any(map(matters, unfinished)),
        brief=reach < SAMPLE_BYTES and any(each.counts and at.size > reach for at, each in samples.items()),
    )


def _has_section(contents: Contents, library: Member) -> bool | None:
    """Whether a large library has one for device code. None if that is unknown.

    NVIDIA's own are taken to: they may keep their kernels among their data, as cuFFT does.
    """
    if library.size <= 2 * _FIRST_LOOK_BYTES:
        return None
    if _OWN_LIBRARY.match(library.name.rpartition("/")[2]):
        return True
    names = scanning.section_names(contents, library)
    return b"nv_" in names if names else None


def _starts_alike(begun: set[Target], samples: Iterable[Sample]) -> bool:
    """One fatbin can be 90 MB. If it starts with the cubins of another library's, both are of one build."""
    own = sorted(each for each in begun if not each.ptx)
    sets = (parse_targets(spelled) for each in samples for spelled in each.counts)
    return len(own) > 1 and any(list(each[: len(own)]) == own for each in sets)


def _may_decide(member: Member, samples: Mapping[Member, Sample]) -> bool:
    """Whether a library is much larger than all those that a verdict would rest on without it."""
    with_code = [each for each, found in samples.items() if found.counts]
    deciding = [each for each in with_code if serves_several_generations(samples[each])] or with_code
    if deciding and is_bundled(member.name) and not all(is_bundled(each.name) for each in deciding):
        return False
    return all(member.size > 2 * each.size for each in deciding)


def _major_in(library: str, chunk: bytes, pattern: re.Pattern[bytes]) -> int:
    """Looking for the ending first is ten times quicker."""
    match = (b".so.1" if ".so" in library else b"64_1") in chunk and pattern.search(chunk)
    return int(match[1]) if match else 0


def sample(
    library: str,
    stream: Iterable[tuple[int, bytes]],
    reach: float = SAMPLE_BYTES,
    begun: set[Target] | None = None,
) -> tuple[Sample, int]:
    """Count the fatbins of a library, as far as `reach` past the first. Also gives the bytes spent."""
    counts: Counter[str] = Counter()
    names: set[str] = set()
    isa: Number = ()
    links, zstd, spent, stop_at = 0, False, 0, float("inf")

    def chunks() -> Iterator[bytes]:
        nonlocal spent, links
        seen = 0
        for spent, chunk in stream:
            links = links or _major_in(library, chunk, _LINKED if seen < _LINK_TABLE_BYTES else _OPENED)
            seen += len(chunk)
            if not counts:  # Names come before the device code.
                names.update(filter(_OWN_LIBRARY.match, library_names(chunk)))
            yield chunk
            if spent >= stop_at:
                return

    for fatbin in fatbins(chunks(), begun):
        counts[spell(fatbin.targets)] += 1
        isa, zstd = max(isa, fatbin.isa or ()), zstd or fatbin.zstd
        stop_at = min(stop_at, spent + reach)
    return Sample(library, dict(counts), dotted(isa), zstd, links, tuple(sorted(names))), spent

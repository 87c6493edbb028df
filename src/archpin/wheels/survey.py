"""Sample a wheel's libraries for device code, within a budget of bytes.

A survey is the raw observation, and is what the cache and the catalog keep. `facts` draws the conclusions.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from archpin import limits
from archpin.compat.code import spell
from archpin.compat.toolkits import Number, dotted
from archpin.wheels.archive import Contents, Member, read_small
from archpin.wheels.fatbin import MAGIC, fatbins

#: Raise this when a survey of the same wheel would come out differently.
FORMAT = 1

LIBRARY = re.compile(rb"\.(?:so(?:\.\d+)*|dll|pyd)")
_VERSION_FILE = re.compile(rb"/version\.py")
_TORCH_BINDINGS = re.compile(r"torch/lib/(libtorch_python\.so|torch_python\.dll)")
#: What `torch.cuda.get_arch_list()` returns. It ends with a NUL, and in torch 2.8 and 2.9 follows other text.
_ARCH_LIST = re.compile(rb"((?:sm|compute)_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)*)\0")
_CUDA_NAME = re.compile(r"cuda|cudnn|cublas|nvrtc|gpu|^nvidia/", re.IGNORECASE)
_CUDA_SIGNS = (MAGIC, b"libcudart", b"libcuda.so", b"__cudaRegisterFatBinary", b".nv_fatb")
#: Libraries whose version is the CUDA major's, as Linux and Windows name them.
_LINKED = re.compile(rb"(?:cudart|cublas|cublasLt|nvrtc)(?:(?:[-.][0-9a-f]{8})?\.so\.|64_)(1\d)")
#: Past the table of linked names: a library that opens cuBLAS by name at run time, as CTranslate2 does.
_OPENED = re.compile(rb"cublas(?:\.so\.|64_)(1\d)")

_MOST_LIBRARIES = 24
_SNIFF_BYTES = 96 * 1024
_FIRST_LOOK_BYTES = 4 * limits.MIB
_MAIN_LIBRARY_BYTES = 32 * limits.MIB
_LINK_TABLE_BYTES = 8 * limits.MIB
#: How far a sample goes past the first fatbin. cuSPARSE opens with 9 MB of kernels for sm_70 and up.
_SAMPLE_BYTES = 16 * limits.MIB


class Sample(NamedTuple):
    library: str
    #: How many fatbins carry each set of targets.
    counts: dict[str, int]
    isa: str = ""
    zstd: bool = False
    #: The CUDA major of the NVIDIA libraries that it loads.
    links: int = 0


class Survey(NamedTuple):
    samples: tuple[Sample, ...] = ()
    #: The build that the package states for itself: a CUDA version such as "12.6", or "cpu".
    stated: str = ""
    #: The targets that torch states for itself.
    declared: str = ""
    #: Whether it shows signs of CUDA and the budget ran out before any device code.
    unsettled: bool = False

    @classmethod
    def from_json(cls, data: list[Any]) -> Survey:
        return cls(tuple(Sample(*sample) for sample in data[0]), *data[1:])


def survey(contents: Contents, *, hinted: bool) -> Survey:
    """Survey a wheel. Unless its metadata `hinted` at GPUs, a cheap look decides whether to go on."""
    libraries = sorted(contents.find(LIBRARY), key=lambda member: (-member.size, member.name))
    bindings = next((member for member in libraries if _TORCH_BINDINGS.fullmatch(member.name)), None)
    if not (hinted or bindings or _shows_cuda(contents, libraries)):
        return Survey()
    stated = _stated_build(contents)
    if stated == "cpu":
        return Survey(stated=stated)
    if bindings and stated and (declared := _declared_targets(contents, bindings)):
        return Survey(stated=stated, declared=declared)
    return _sample_all(contents, libraries[:_MOST_LIBRARIES])._replace(stated=stated)


def _shows_cuda(contents: Contents, libraries: list[Member]) -> bool:
    """Whether a library's name says CUDA, or the symbols at the start of the largest do."""
    if any(_CUDA_NAME.search(member.name) for member in libraries):
        return True
    small = sum(member.size for member in libraries) <= _SNIFF_BYTES
    own = [member for member in libraries if ".libs/" not in member.name]
    chunks = (
        chunk
        for member in (libraries if small else own[:1])
        for _, chunk in contents.stream(member, _SNIFF_BYTES)
    )
    return any(sign in chunk for chunk in chunks for sign in _CUDA_SIGNS)


def _stated_build(contents: Contents) -> str:
    """torch and its companions say in `version.py` what PyPI's file names leave out."""
    for member in contents.find(_VERSION_FILE):
        if member.name.count("/") != 1 or member.size > 16384:
            continue
        text = read_small(contents, member, limits.MIB).decode("utf-8", "replace")
        match = re.search(r"""^cuda\b[^=\n]*= *(?:['"](\d+\.\d+)|None)""", text, re.MULTILINE)
        if match and (match[1] or member.name == "torch/version.py"):
            return match[1] or "cpu"
        if match := re.search(r"""^__version__ *= *['"][^+\n]+\+(?:cu(\d+)(\d)|cpu)""", text, re.MULTILINE):
            return f"{match[1]}.{match[2]}" if match[1] else "cpu"
    return ""


def _declared_targets(contents: Contents, bindings: Member) -> str:
    previous, lone = b"", ""
    for _, chunk in contents.stream(bindings, limits.SURVEY_BYTES):
        window = previous + chunk
        for match in _ARCH_LIST.finditer(window) if b"sm_" in window else ():
            if b" " in match[1]:
                return match[1].decode()
            if not lone and window[match.start() - 1] == 0:
                lone = match[1].decode()  # A build for one GPU, unless a list follows.
        previous = window[-512:]
    return lone


def _sample_all(contents: Contents, libraries: list[Member]) -> Survey:
    """Look into every library, and far into the largest.

    If that finds no device code, and a library loads CUDA or is named for it, spend the rest of the budget.
    """
    left = limits.SURVEY_BYTES
    samples, unfinished = [], []
    for position, member in enumerate(libraries):
        budget = min(left, _FIRST_LOOK_BYTES if position else _MAIN_LIBRARY_BYTES)
        found, spent = sample(member.name, contents.stream(member, budget))
        left -= spent
        if found.counts or found.links:
            samples.append(found)
        if not found.counts and spent >= budget and budget < member.size:
            unfinished.append(member)
    for member in reversed(unfinished[:]):
        if left <= 0 or any(found.counts for found in samples):
            break
        if not samples and not _CUDA_NAME.search(member.name):
            continue
        found, spent = sample(member.name, contents.stream(member, left))
        if found.counts:
            samples = [*(other for other in samples if other.library != member.name), found]
        if spent < left:
            unfinished.remove(member)
        left -= spent
    return Survey(tuple(samples), unsettled=bool(unfinished) and not any(found.counts for found in samples))


def sample(library: str, stream: Iterable[tuple[int, bytes]], *, whole: bool = False) -> tuple[Sample, int]:
    """Count the fatbins at the start of a library, or in the `whole` of it. Also gives the bytes spent."""
    counts: Counter[str] = Counter()
    isa: Number = ()
    links, zstd, spent, stop_at = 0, False, 0, float("inf")

    def chunks() -> Iterator[bytes]:
        nonlocal spent, links
        seen = 0
        for spent, chunk in stream:
            if not links and (match := (_LINKED if seen < _LINK_TABLE_BYTES else _OPENED).search(chunk)):
                links = int(match[1])
            seen += len(chunk)
            yield chunk
            if spent >= stop_at:
                return

    for fatbin in fatbins(chunks()):
        counts[spell(fatbin.targets)] += 1
        isa, zstd = max(isa, fatbin.isa or ()), zstd or fatbin.zstd
        if not whole:
            stop_at = min(stop_at, spent + _SAMPLE_BYTES)
    return Sample(library, dict(counts), dotted(isa), zstd, links), spent

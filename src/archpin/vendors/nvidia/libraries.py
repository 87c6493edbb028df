"""From the NVIDIA libraries that a wheel links or opens to needs on the packages that hold them. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.specifiers import SpecifierSet

from archpin.model.hardware import Device
from archpin.model.linkage import Library, is_bundled, plain_name
from archpin.model.numbers import dotted, number
from archpin.plugins import rules
from archpin.plugins.packages import Binary, Context
from archpin.requirements.model import Wanted
from archpin.resolver.model import ANY, Need
from archpin.tables import rows_for, table
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.naming import major_in_name, name_without_major
from archpin.vendors.nvidia.packages import NVRTC

_PROVIDERS: dict[str, dict[str, Any]] = table("packages")["nvidia"]["providers"]
_NAME = re.compile(r"lib(\w+?)(?:-[0-9a-f]{8})?\.so(?:\.(\d+))?")
#: From this CUDA on, most of the packages' names have no major in them.
_FIRST_MAJOR, _BARE_NAMES_FROM = 11, 13
_BUNDLED_NVRTC = re.compile(r"libnvrtc-builtins[-\w]*\.so\.(\d+\.\d+)")


def needs(binary: Binary, requires: Sequence[str], context: Context) -> Iterator[Need]:
    found = list(_providers(binary, context))
    stated = (match[0] for line in requires if "extra" not in line and (match := NVRTC.match(line)))
    yield from found
    yield from _compiler_limits(
        [*(need.name for need in found if not need.optional), *stated], context.devices
    )
    if why := _bundled_compiler_fault(binary, context.devices):
        yield Need.ruling_out(binary.release.name, binary.release.version, why)


def _providers(binary: Binary, context: Context) -> Iterator[Need]:
    named = _named(binary)
    major = _cuda_major(binary, named)
    if (
        major is None
        or major < _FIRST_MAJOR
        or any(toolkits.is_tegra(each.gpu.capability) for each in context.devices)
    ):
        return
    floors = dict(_offered(binary, major))
    for key in sorted(named.keys() | floors.keys()):
        need = need_for(key, major, named.get(key, ()))
        if not all(
            rules.is_optional(need.name, each, context) for each in context.devices
        ) or _is_linked_by_main(binary, key):
            is_there = binary.has_framework and _PROVIDERS[key].get("comes_with_frameworks", True)
            yield replace(need, specifier=need.specifier & floors.get(key, ANY), optional=is_there)


def need_for(key: str, major: int, named: Iterable[int] = ()) -> Need:
    """`named` are the library's own major versions, where the CUDA major does not decide."""
    row = _PROVIDERS[key]
    known = row.get("majors", {}).get(str(major))
    versions = [known] if known else sorted(named)
    limit = SpecifierSet(f">={versions[0]},<{versions[-1] + 1}") if versions else ANY
    is_bare = major >= _BARE_NAMES_FROM and not row.get("keeps_suffix")
    return Need(
        row["package"] if is_bare else f"{row['package']}-cu{major}", limit, why=f"it loads {row['title']}"
    )


def _compiler_limits(names: Sequence[str], devices: Sequence[Device]) -> Iterator[Need]:
    """Of the packages that something needs, a run-time compiler must know every GPU."""
    known = list(filter(None, (toolkits.generations().get(each.gpu.capability) for each in devices)))
    for name in (each for each in names if known and NVRTC.fullmatch(each)):
        limits = [f">={dotted(max(each.first for each in known))}"]
        limits += [f"<{each.last[0]}.{each.last[1] + 1}" for each in known if each.last]
        yield Need(name, SpecifierSet(",".join(limits)), optional=True, why="its NVRTC must know the GPU")


def _bundled_compiler_fault(binary: Binary, devices: Sequence[Device]) -> str | None:
    found = filter(None, (_BUNDLED_NVRTC.search(each.name) for each in binary.linkage.libraries))
    versions = [number(match[1]) for match in found]
    for gpu, _, _ in devices if versions else ():
        if all(toolkits.can_target(each, gpu.capability) is False for each in versions):
            return f"the NVRTC {dotted(versions[0])} inside it does not know {gpu}"
    return None


def file_for(need: Need) -> str | None:
    bare = name_without_major(need.name).removesuffix("-cu")
    keys = (
        key
        for key, row in _PROVIDERS.items()
        if row["package"] == bare and (row.get("computes") or key == "cudart")
    )
    lowest = max((number(each.version)[0] for each in need.specifier if each.operator == ">="), default="")
    return next((f"lib{key}.so.{lowest}" for key in keys), None)


def _provider(library: str) -> tuple[str, int | None] | None:
    """The table's key for a library's file name, and the major version in that name."""
    if not (match := _NAME.match(library.rpartition("/")[2])):
        return None
    key = next(
        (key for key, row in _PROVIDERS.items() if re.fullmatch(row.get("libraries", key), match[1])), None
    )
    return (key, int(match[2]) if match[2] else None) if key else None


def _named(binary: Binary) -> dict[str, set[int]]:
    """The providers whose libraries it names, each with the major versions in those names.

    A side library, such as an optional binding, brings in parts of the toolkit and never a separate product.
    A string counts only in a wheel with device code, and only for libraries that compute.
    """
    facts, libraries = binary.facts, binary.linkage.libraries
    samples = {plain_name(each.library): each for each in facts.survey.samples}
    inside = {found[0] for each in libraries if (found := _provider(each.name)) and not _is_stub(each)}
    deep = [Library(name, opens=sample.names) for name, sample in samples.items()]
    named: dict[str, set[int]] = {}
    for library in (*libraries, *deep):
        sample = samples.get(library.name)
        is_main = is_bundled(library.name) or bool(sample and sample.counts) or library in libraries[:1]
        own = _provider(library.name)
        for name in (*library.links, *library.opens) if facts.uses_gpu else library.links if is_main else ():
            if not (found := _provider(name)) or found[0] in inside:
                continue
            key, version = found[0], found[1] or (own[1] if own and own[0] == found[0] else None)
            row = _PROVIDERS[key]
            if version and (is_main or "majors" in row) and (name in library.links or row.get("computes")):
                named.setdefault(key, set()).add(version)
    return named


def _is_stub(library: Library) -> bool:
    """cuDNN's entry point holds no code, and opens its other parts."""
    own = _provider(library.name)
    return bool(own) and any(
        (found := _provider(name)) and own and found[0] == own[0] for name in library.opens
    )


def _is_linked_by_main(binary: Binary, key: str) -> bool:
    links = (name for library in binary.linkage.libraries[:1] for name in library.links)
    return any((found := _provider(name)) and found[0] == key for name in links)


def _cuda_major(binary: Binary, named: Mapping[str, set[int]]) -> int | None:
    """None for a wheel that has libraries for several, and picks among them as it runs."""
    in_extras = {major_in_name(each.name) or 0 for listed in binary.extras.values() for each in listed} - {0}
    majors = binary.facts.majors or named.get("cudart", set()) | named.get("cublas", set()) or in_extras
    return min(majors) if len(majors) == 1 else None


def _offered(binary: Binary, major: int) -> Iterator[tuple[str, SpecifierSet]]:
    """Libraries whose names it puts together as it runs. Its extras list them, or else our table does.

    An extra's exact pins would clash with a framework's, so only cuDNN's lowest version is kept:
    TensorFlow refuses a cuDNN older than the one that it was built with.
    """
    if not binary.facts.uses_gpu or binary.has_framework:
        return
    for row in rows_for("opens", binary.release.name, binary.release.version):
        yield from ((key, SpecifierSet(limit)) for key, limit in row["libraries"].items())
    for requirements in binary.extras.values():
        found = [[(key, wanted) for key in _keys_for(wanted, major)] for wanted in requirements]
        if 2 * sum(map(bool, found)) > len(found):
            for key, wanted in (each for listed in found for each in listed):
                yield key, ANY if "majors" in _PROVIDERS[key] else _same_major_from(wanted.specifier)


def _keys_for(wanted: Wanted, major: int) -> list[str]:
    stated = major_in_name(wanted.name)
    if wanted.name == "cuda-toolkit":
        fits = any(wanted.specifier.contains(f"{major}.{minor}") for minor in range(10))
        return [key for key in wanted.extras if key in _PROVIDERS and fits]
    bare = name_without_major(wanted.name).removesuffix("-cu")
    fits = stated == major or (stated is None and major >= _BARE_NAMES_FROM)
    return [key for key, row in _PROVIDERS.items() if row["package"] == bare and fits]


def _same_major_from(specifier: SpecifierSet) -> SpecifierSet:
    lowest = (each.version for each in specifier if each.operator in ("==", ">=", "~="))
    found = next(filter(None, (re.match(r"(\d+)(\.\d+)?", each) for each in lowest)), None)
    return SpecifierSet(f">={found[0]},<{int(found[1]) + 1}") if found else ANY

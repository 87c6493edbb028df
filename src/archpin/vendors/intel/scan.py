"""Look for SYCL device code in a wheel.

A native image is an `ar` archive, often in zstd, with a member for each chip: 64.12.60.7, 64.bmg.
Some libraries also keep the compiler's `-device` option. Source: the wheels.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator

import zstandard

from archpin import limits, registry
from archpin.model.facts import Sample, Survey
from archpin.model.numbers import number
from archpin.tasks import concurrently
from archpin.vendors import scanning
from archpin.vendors.intel.rule import SPIRV, chip_of
from archpin.wheels.archive import Contents, libraries_in

_NAMES = re.compile(r"xpu|sycl|oneapi", re.IGNORECASE)
_AR_MEMBER = re.compile(rb"64\.(?:(\d{1,2}\.\d{1,2})\.\d+|([a-z][a-z\d-]+))/[ \d]{40,}`\n")
_OPTION = re.compile(rb"-device ([a-z][a-z\d,-]+)")
_ZSTD_FRAME, _SPIRV_MAGIC = re.compile(re.escape(zstandard.FRAME_HEADER)), b"\x03\x02\x23\x07\x00"
_LOOK_BYTES, _PLAIN_BYTES, _MOST_FRAMES = 4 * limits.MIB, 16 * limits.MIB, 8


def survey(contents: Contents, *, hinted: bool) -> Survey:
    libraries, vendor = libraries_in(contents), registry.vendor("intel")
    if not (hinted or scanning.shows_signs(contents, libraries, _NAMES, vendor.code_signs)):
        return Survey()
    said = scanning.declared(contents, libraries, vendor)
    if said.stated == "cpu" or said.foreign or said.declared:
        return said
    grouped = scanning.by_vendor(contents, libraries, vendor)
    if not (said.stated or vendor.runtime in grouped):
        return Survey(foreign=next(iter(grouped), ""))
    samples = concurrently(
        lambda member: sample(member.name, contents.stream(member, _LOOK_BYTES)),
        grouped.get(vendor.runtime, []),
        scanning.LOOKS_AT_ONCE,
    )
    return said._replace(samples=tuple(each for each in samples if each.counts))


def sample(library: str, stream: Iterable[tuple[int, bytes]]) -> Sample:
    data = bytearray()
    for _, chunk in stream:
        data += chunk
        if len(data) >= _PLAIN_BYTES:
            break
    targets, has_spirv = [], False
    for image in _images(bytes(data)) if b"sycl" in data else ():
        targets += [
            chip_of(number(ip.decode())) or ip.decode() if ip else name.decode()
            for ip, name in _AR_MEMBER.findall(image)
        ]
        targets += [name for listed in _OPTION.findall(image) for name in listed.decode().split(",")]
        has_spirv = has_spirv or b"generic_ir/" in image or _SPIRV_MAGIC in image
    spelled = " ".join([*sorted(set(targets)), *[SPIRV] * has_spirv])
    return Sample(library, {spelled: 1} if spelled else {})


def _images(data: bytes) -> Iterator[bytes]:
    yield data
    for frame in itertools.islice(_ZSTD_FRAME.finditer(data), _MOST_FRAMES):
        with contextlib.suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().stream_reader(data[frame.start() :]).read(_PLAIN_BYTES)

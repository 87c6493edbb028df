"""A build's properties, from the label in a version such as `2.7.1+cu126` or `1.6+pt24cu124`."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from archpin.compat.toolkits import Number, dotted, number


class Build(NamedTuple):
    """What a file was built for. In a need, the properties that are set are the ones that must match."""

    #: The runtime: "cuda", "rocm", "xpu" or "cpu". Empty if the build does not say.
    runtime: str | None = None
    #: The runtime's version, as far as it is known.
    version: Number = ()
    #: The release series of the framework that an extension was compiled against.
    series: Number = ()
    #: Whether it uses the C++11 ABI of libstdc++.
    cxx11_abi: bool | None = None

    def admits(self, other: Build) -> bool:
        return (
            self.runtime in (None, other.runtime)
            and other.version[: len(self.version)] == self.version
            and (None in (self.cxx11_abi, other.cxx11_abi) or self.cxx11_abi == other.cxx11_abi)
        )

    def __str__(self) -> str:
        runtime = "" if self.runtime is None else f"{self.runtime or 'no runtime'} {dotted(self.version)}"
        abi = {True: "the C++11 ABI", False: "the pre-C++11 ABI", None: ""}[self.cxx11_abi]
        return " and ".join(filter(None, [runtime.strip().replace("cuda", "CUDA"), abi]))


@cache
def parse_label(label: str) -> Build:
    series = re.search(r"torch(\d)\.(\d+)|pt(\d)(\d+)", label)
    abi = re.search(r"cxx11abi(true|false)", label)
    build = Build(
        "",
        series=tuple(int(part) for part in series.groups() if part) if series else (),
        cxx11_abi=abi and abi[1] == "true",
    )
    # cu126 is 12.6, cu92 is 9.2, and cu12 and cuda12x name only the major.
    if cuda := re.search(r"(?<![a-z])cu(?:da)?(1\d|[89])\.?(\d)?(?!\d)", label):
        return build._replace(runtime="cuda", version=tuple(int(part) for part in cuda.groups() if part))
    if other := re.search(r"(?<![a-z])(cpu|xpu|rocm)(?:(?<=rocm)(\d+(?:\.\d+)*))?", label):
        return build._replace(runtime=other[1], version=number(other[2]) if other[2] else ())
    return build

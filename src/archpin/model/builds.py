"""A build's properties, from the label in a version such as `2.7.1+cu126` or `1.6+pt24cu124`."""

from __future__ import annotations

import re
from typing import NamedTuple

from archpin import registry
from archpin.model.numbers import Number, dotted


class Build(NamedTuple):
    """What a file was built for. In a need, the properties that are set are the ones that must match."""

    #: A vendor's runtime, or "cpu". Empty if the build does not say.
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
        titles = {"": "no runtime", **{each.runtime: each.runtime_title for each in registry.vendors()}}
        runtime = (
            "" if self.runtime is None else f"{titles.get(self.runtime, self.runtime)} {dotted(self.version)}"
        )
        abi = {True: "the C++11 ABI", False: "the pre-C++11 ABI", None: ""}[self.cxx11_abi]
        return " and ".join(filter(None, [runtime.strip(), abi]))


@registry.cached
def parse_label(label: str) -> Build:
    abi = re.search(r"cxx11abi(true|false)", label)
    build = Build("", cxx11_abi=abi and abi[1] == "true")
    if re.search(r"(?<![a-z])cpu", label):
        build = build._replace(runtime="cpu")
    for plugin in registry.plugins():
        build = plugin.read_label(label, build)
    return build

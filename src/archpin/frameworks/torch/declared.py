"""What torch and its companions say about their own build, which PyPI's file names leave out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from archpin import limits
from archpin.model.builds import Build, parse_label
from archpin.model.facts import Survey
from archpin.model.numbers import dotted, number
from archpin.plugins.interfaces import Vendor
from archpin.wheels.archive import Contents, Member, read_small

BINDINGS = re.compile(r"torch/lib/(libtorch_python\.so|torch_python\.dll)")
_VERSION_FILE = re.compile(rb"/version\.py")


class _ArchList(NamedTuple):
    """What `get_arch_list()` returns. It ends with a NUL, and in torch 2.8 and 2.9 follows other text."""

    #: What it is sure to hold.
    sign: bytes
    target: bytes
    separator: bytes

    @property
    def pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"(%s(?:%s%s)*)\0" % (self.target, self.separator, self.target))


_ARCH_LISTS = {
    "cuda": _ArchList(b"sm_", rb"(?:sm|compute)_\d{2,3}[af]?", b" "),
    "rocm": _ArchList(b"gfx", rb"(?:gfx[\d-]+generic|gfx[\da-f]{3,4}(?::\w+[+-])*|amdgcnspirv)", b"[ ;]"),
    "xpu": _ArchList(b",", rb"(?:pvc|bmg|dg2|mtl|arl|lnl|ptl|ats|xe|wcl|nvl|cri)(?:-[a-z\d]+)?", b","),
}


def declared_build(contents: Contents, libraries: Sequence[Member], vendor: Vendor) -> Survey | None:
    if not (build := _stated_build(contents)):
        return None
    if build.runtime != vendor.runtime:
        return Survey(stated="cpu") if build.runtime == "cpu" else Survey(foreign=build.runtime or "")
    bindings = next((member for member in libraries if BINDINGS.fullmatch(member.name)), None)
    kind = _ARCH_LISTS.get(vendor.runtime)
    targets = _declared_targets(contents, bindings, kind) if bindings and kind else ""
    return Survey(stated=dotted(build.version[:2]) or vendor.runtime, declared=targets)


def _stated_build(contents: Contents) -> Build | None:
    """torch and its companions say in `version.py` what PyPI's file names leave out."""
    for member in contents.find(_VERSION_FILE):
        if member.name.count("/") != 1 or member.size > 16384:
            continue
        text = read_small(contents, member, limits.MIB).decode("utf-8", "replace")
        said = dict(
            re.findall(r"""(?m)^(__version__|cuda|hip|xpu)\b[^=\n]*= *(?:['"]([^'"\n]*)|None)""", text)
        )
        label = parse_label(said.get("__version__", "").partition("+")[2])
        for name, runtime in (("cuda", "cuda"), ("hip", "rocm")):
            if match := re.match(r"\d+\.\d+", said.get(name, "")):
                return Build(runtime, number(match[0]))
        if said.get("xpu") or label.runtime == "xpu":
            return Build("xpu")
        if label.runtime == "cpu" or (label.runtime and label.version[1:]):
            return label
        if "cuda" in said and member.name == "torch/version.py":
            return Build("cpu")
    return None


def _declared_targets(contents: Contents, bindings: Member, kind: _ArchList) -> str:
    """A lone name is the whole list of a CUDA build. Other builds name single GPUs for other reasons too."""
    previous, lone, pattern = b"", "", kind.pattern
    for _, chunk in contents.stream(bindings, limits.SURVEY_BYTES):
        window = previous + chunk
        for match in pattern.finditer(window) if kind.sign in window else ():
            if len(targets := re.split(kind.separator, match[1])) > 1:
                return b" ".join(targets).decode()
            if not lone and window[match.start() - 1] == 0 and kind is _ARCH_LISTS["cuda"]:
                lone = match[1].decode()
        previous = window[-512:]
    return lone

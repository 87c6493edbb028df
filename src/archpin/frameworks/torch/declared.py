"""What torch and its companions say about their own build, which PyPI's file names leave out."""

from __future__ import annotations

import re
from collections.abc import Sequence

from archpin import limits
from archpin.model.facts import Survey
from archpin.wheels.archive import Contents, Member, read_small

BINDINGS = re.compile(r"torch/lib/(libtorch_python\.so|torch_python\.dll)")
_VERSION_FILE = re.compile(rb"/version\.py")
#: What `torch.cuda.get_arch_list()` returns. It ends with a NUL, and in torch 2.8 and 2.9 follows other text.
_ARCH_LIST = re.compile(rb"((?:sm|compute)_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)*)\0")


def declared_build(contents: Contents, libraries: Sequence[Member]) -> Survey | None:
    if not (stated := _stated_build(contents)):
        return None
    bindings = next((member for member in libraries if BINDINGS.fullmatch(member.name)), None)
    return Survey(
        stated=stated, declared=_declared_targets(contents, bindings) if bindings and stated != "cpu" else ""
    )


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

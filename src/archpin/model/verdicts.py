"""Whether a build runs on a GPU, and why."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from archpin.model.numbers import Number


class Status(IntEnum):
    """From best to worst."""

    RUNS = 0
    JIT = 1
    UNKNOWN = 2
    CANNOT = 3


class Reason(Enum):
    """What a verdict rests on, for code to branch on."""

    NATIVE_CODE = auto()
    NO_CODE = auto()
    CPU_BUILD = auto()
    #: The framework that it is tied to cannot run. Its own code was not read.
    FRAMEWORK = auto()
    #: A need that archpin worked out, and that pip and uv do not know of.
    INFERRED = auto()
    #: It is a build for this vendor's GPUs, and nothing shows that it fails on this one.
    LABEL = auto()
    #: It is a build for another vendor's GPUs.
    FOREIGN = auto()
    OTHER = auto()


class Verdict(NamedTuple):
    status: Status
    #: A phrase for the user.
    reason: str
    #: The runtime version that the driver must offer.
    needs: Number = ()
    #: The targets that the reason rests on.
    evidence: str = ""
    code: Reason = Reason.OTHER
    #: With `Reason.NATIVE_CODE`, the targets whose kernels are used.
    used: tuple[str, ...] = ()
    #: What will fail, though the rest runs.
    flaw: str = ""


CPU_BUILD = Verdict(Status.CANNOT, "it is a CPU build", code=Reason.CPU_BUILD)
UNREAD = Verdict(Status.UNKNOWN, "the device code that matters was not reached within the read budget")


def native(*targets: str, evidence: str = "") -> Verdict:
    return Verdict(Status.RUNS, f"{', '.join(targets)} kernels", (), evidence, Reason.NATIVE_CODE, targets)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict for something that needs all of these to hold."""
    listed = list(verdicts)
    flaw = next((each.flaw for each in listed if each.flaw), "")
    return max(listed, key=lambda each: each.status)._replace(
        needs=max(each.needs for each in listed), flaw=flaw
    )


def for_all_gpus(verdicts: list[Verdict]) -> Verdict:
    """The worst of one verdict for each GPU. If all is well, it names the kernels of each."""
    overall = worst(verdicts)
    if overall.code is not Reason.NATIVE_CODE:
        return overall
    used = dict.fromkeys(target for verdict in verdicts for target in verdict.used)
    return native(*used, evidence=overall.evidence)._replace(needs=overall.needs, flaw=overall.flaw)

"""Intel's names for chips and device code, and which code a GPU runs. No I/O.

The driver takes code for the chip, then code for its family, and else compiles SPIR-V.
"""

from __future__ import annotations

from functools import cache

from archpin.model.facts import DeviceCode, Facts, Survey
from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, number
from archpin.model.verdicts import Reason, Status, Verdict, native, worst
from archpin.tables import table

SPIRV = "spirv"
#: A chip that is newer than the table.
UNLISTED = (99, 0)


@cache
def chips() -> dict[str, Number]:
    """Each chip's IP version."""
    listed = {chip: number(ip) for each in table("xpu")["generations"].values() for chip, ip in each.items()}
    return {**listed, "xpu": UNLISTED}


def chip_of(capability: Number) -> str | None:
    return next((chip for chip, ip in chips().items() if ip == capability), None)


def is_too_old(gpu: Gpu) -> bool:
    return gpu.capability < number(table("xpu")["floor"])


def conclude(survey: Survey) -> Facts:
    own = [DeviceCode(tuple(survey.declared.split()))] if survey.declared else []
    found = (
        DeviceCode(tuple(next(iter(each.counts)).split()), library=each.library)
        for each in survey.samples
        if each.counts
    )
    code = (*own, *found)
    return Facts(code, cpu=survey.stated == "cpu", targets=code[0].targets if code else (), survey=survey)


def judge(facts: Facts, gpu: Gpu) -> Verdict | None:
    return worst(_judge(code, gpu) for code in facts.code) if facts.code else None


def _judge(code: DeviceCode, gpu: Gpu) -> Verdict:
    evidence, families = " ".join(code.targets), table("xpu")["families"]
    usable = (each for each in code.targets if gpu.architecture in families.get(each, each).split())
    if target := next(usable, None):
        return native(target, evidence=evidence)
    if is_too_old(gpu):
        return too_old(gpu)._replace(evidence=evidence)
    if SPIRV in code.targets:
        return Verdict(Status.JIT, "SPIR-V, compiled on first use", (), evidence)
    why = f"it does not list {gpu}, and may compile for it on first use"
    return Verdict(Status.UNKNOWN, why, (), evidence, Reason.LABEL)


def too_old(gpu: Gpu) -> Verdict:
    return Verdict(Status.CANNOT, f"XPU builds start at Arc, and {gpu} is older", code=Reason.NO_CODE)

"""The compatibility rule: does this device code run on this GPU under this driver?

Sources: the CUDA programming guide on binary and PTX compatibility, NVIDIA's guide to minor-version
compatibility, and torch/cuda/__init__.py for Tegra.
"""

from __future__ import annotations

from archpin.model.facts import DeviceCode, Facts
from archpin.model.hardware import Driver, Gpu
from archpin.model.linkage import plain_name
from archpin.model.numbers import Number, dotted
from archpin.model.verdicts import UNREAD, Reason, Status, Verdict, native, worst
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.code import Target, spell
from archpin.vendors.nvidia.toolkits import sm

_THOR = {(10, 1), (11, 0)}  # One chip, renumbered by CUDA 13.
_ZSTD_FROM = (12, 4)
SERVER_CODE_ON_TEGRA_FROM = (13, 2)


def serves(target: Target, capability: Number, cuda: Number | None = None) -> bool:
    """Whether the GPU can run `target`, given a driver that is new enough."""
    built = target.capability
    if built == capability or {built, capability} == _THOR:
        return True
    if target.suffix == "a":
        return False
    if target.ptx and not target.suffix:
        return built < capability
    if toolkits.is_tegra(built):
        return False
    if toolkits.is_tegra(capability) and (cuda or ()) < SERVER_CODE_ON_TEGRA_FROM:
        return False
    return built[0] == capability[0] and built < capability


def judge(code: DeviceCode, gpu: Gpu, driver: Driver) -> Verdict:
    evidence = spell(code.targets)
    usable = [target for target in code.targets if serves(target, gpu.capability, code.runtime)]
    if not usable:
        return Verdict(Status.CANNOT, _gap(code.targets, gpu), (), evidence, Reason.NO_CODE)
    target = max(usable, key=lambda each: (not each.ptx, each.capability))
    demands = [_runtime(code.runtime)] if code.runtime else []
    if code.zstd:
        demands.append((_ZSTD_FROM, "its kernels are compressed in a way that needs"))
    if not target.ptx:
        return _under(driver, demands, native(str(target), evidence=evidence))
    isa = code.isa or (toolkits.isa_of(code.runtime) if code.runtime and code.runtime[1:] else None)
    if isa is None:
        unread = f"only PTX for {gpu}, of an unknown version"
        return _under(driver, demands, Verdict(Status.UNKNOWN, unread, evidence=evidence))
    demands.append((toolkits.first_cuda_with(isa), f"it has only PTX for {gpu}, which needs"))
    return _under(driver, demands, Verdict(Status.JIT, f"{target} PTX, compiled on first use", (), evidence))


def judge_facts(facts: Facts, gpu: Gpu, driver: Driver) -> Verdict | None:
    """None if it has nothing to do with CUDA."""
    verdicts = [judge(code, gpu, driver) for code in facts.code]
    if facts.alternatives:
        return min(verdicts, key=lambda verdict: (verdict.status, verdict.needs))
    if facts.unsettled:
        verdicts.append(UNREAD)
    if facts.runtime:
        verdicts.append(judge_runtime(facts.runtime, driver))
    if not verdicts:
        return None
    for code in facts.partial:
        verdicts.append(_with_part(verdicts[0], code, judge(code, gpu, driver)))
    return worst(verdicts)


def _with_part(verdict: Verdict, code: DeviceCode, part: Verdict) -> Verdict:
    """A library that has code for this GPU will be used on it, so the driver must be able to load that."""
    if part.status is Status.CANNOT and part.code is not Reason.NO_CODE:
        name = plain_name(code.library).rpartition("/")[2]
        return verdict._replace(flaw=f"the kernels in its {name} will fail: {part.reason}")
    return verdict._replace(needs=part.needs) if part.status is Status.JIT else verdict


def judge_runtime(cuda: Number, driver: Driver) -> Verdict:
    """The verdict on a build of which only the CUDA version is known, or matters."""
    return _under(driver, [_runtime(cuda)], Verdict(Status.RUNS, f"CUDA {dotted(cuda)}"))


def driver_for(cuda: Number, *, windows: bool = False) -> str:
    """Name the lowest driver that offers `cuda`."""
    floor = toolkits.lowest_driver(cuda, windows=windows)
    return f"driver {floor} or newer" if floor else f"a driver for CUDA {dotted(cuda)}"


def _runtime(cuda: Number) -> tuple[Number, str]:
    # From CUDA 11 on, any driver of a major runs the cubins of all its minors.
    return (cuda[0], 0) if cuda[0] >= 11 else cuda, f"CUDA {cuda[0]} needs"


def _under(driver: Driver, demands: list[tuple[Number, str]], verdict: Verdict) -> Verdict:
    if not demands:
        return verdict
    needs, why = max(demands)
    offered = toolkits.offers(driver, needs)
    if offered:
        return verdict._replace(needs=needs)
    demand = f"{why} {driver_for(needs, windows=driver.windows)}"
    if offered is None:
        return Verdict(Status.UNKNOWN, f"{demand}, which {driver} may be", needs, verdict.evidence)
    return Verdict(Status.CANNOT, f"{demand}, not {driver}", needs, verdict.evidence)


def _gap(targets: tuple[Target, ...], gpu: Gpu) -> str:
    built = sorted(target.capability for target in targets)
    if built and gpu.capability < built[0]:
        return f"no code for {gpu}: it starts at {sm(built[0])}"
    if built and gpu.capability > built[-1]:
        return f"no code for {gpu}: it ends at {sm(built[-1])}"
    return f"no code for {gpu}: it has {spell(targets)}"

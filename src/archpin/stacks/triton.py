"""Triton compiles at run time. What each release can target is in indexes/triton.toml."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet

from archpin.compat import toolkits
from archpin.compat.hardware import Seat, sm
from archpin.compat.rule import Status, judge_runtime
from archpin.compat.toolkits import dotted, number
from archpin.resolver.model import Need
from archpin.stacks.base import Context, Release, Role, Stack
from archpin.tables import table

PROJECTS = ("triton", "pytorch-triton", "triton-windows")
_TABLE = table("triton")
FLOOR = number(_TABLE["floor"])
REQUIRED_BY = re.compile(_TABLE["required_by"])


class TritonStack(Stack):
    def role(self, name: str) -> Role:
        return "tool"

    def reads(self, release: Release, context: Context) -> bool:
        return False

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        return (bool(release.build),)


def series_of(release: Release) -> str:
    return dotted(release.version.release[:2])


def limit(series: str, seat: Seat) -> str | None:
    """Why a Triton series such as "3.4" can compile nothing for this seat."""
    if not (row := _TABLE["ptxas"].get(series)):
        return None
    cuda = number(row.get("blackwell", row["cuda"]) if seat.gpu.capability >= (10, 0) else row["cuda"])
    if toolkits.can_target(cuda, seat.gpu.capability) is False:
        return f"its ptxas {dotted(cuda)} does not know {seat.gpu}"
    # Shown for CUDA 12 code on a CUDA 11 driver (pytorch/pytorch#119054). For CUDA 13 it is unconfirmed.
    if cuda[0] == 12 and judge_runtime(cuda, seat.driver).status is Status.CANNOT:
        return f"{seat.driver} cannot load what its ptxas {dotted(cuda)} produces"
    return None


def vouches_for(series: str, seat: Seat) -> bool:
    """Whether the table shows that this series compiles for this seat."""
    known = series in _TABLE["ptxas"] and seat.gpu.capability in toolkits.generations()
    return known and seat.gpu.capability >= FLOOR and not limit(series, seat)


def working(seats: tuple[Seat, ...]) -> Need:
    """What a package that depends on Triton needs of it."""
    failing = {series: why for series in _TABLE["ptxas"] for seat in seats if (why := limit(series, seat))}
    clauses, reason = [f"!={series}.*" for series in failing], "those Tritons cannot compile for this machine"
    if any(seat.gpu.capability < FLOOR for seat in seats):
        clauses.append(_TABLE["aborts_below_floor"].replace("<", ">="))
        reason = f"an older Triton aborts below {sm(FLOOR)}"
    return Need("triton", SpecifierSet(",".join(clauses)), optional=True, why=reason)


def compile_notes(triton: Release | None, seats: Iterable[Seat]) -> Iterator[str]:
    for seat in seats:
        if seat.gpu.capability < FLOOR:
            yield f"torch.compile will not work on {seat.gpu}: it needs {sm(FLOOR)}. Eager mode works."
        elif triton and (why := limit(series_of(triton), seat)):
            yield f"torch.compile will not work with {triton}: {why}. Eager mode works."

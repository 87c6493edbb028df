"""Apply a package's stack together with the floors, ceilings and caps in indexes/packages.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from archpin.compat.hardware import Seat, sm
from archpin.compat.rule import Status, Verdict, worst
from archpin.compat.toolkits import number
from archpin.resolver.model import Need
from archpin.stacks import jax, nvidia, torch, triton
from archpin.stacks.base import Context, Release, Stack
from archpin.tables import table
from archpin.wheels.facts import Facts


@cache
def stack_of(name: str) -> Stack:
    if name in triton.PROJECTS:
        return triton.TritonStack()
    if name in torch.FAMILY:
        return torch.TorchStack()
    if jax.PROJECTS.fullmatch(name):
        return jax.JaxStack()
    if nvidia.TOOLS.fullmatch(name) or nvidia.LIBRARIES.fullmatch(name):
        return nvidia.NvidiaStack()
    return Stack()


def wants_cpu(framework: str, context: Context) -> bool:
    """Whether the user asked for the CPU build of torch or jax in so many words."""
    return torch.wants_cpu(context) if framework == "torch" else jax.wants_cpu(context)


def is_brought_along(name: str) -> bool:
    """Whether it is there for a framework's sake, so that it comes and goes with that framework's build."""
    return stack_of(name).role(name) in ("library", "tool") or (
        name != "jaxlib" and name.startswith("jax-cuda")
    )


def is_framework(name: str) -> bool:
    return stack_of(name).role(name) == "framework"


def stands_alone(name: str) -> bool:
    """Whether it is more than a framework's baggage. A JAX plugin is: it says which CUDA jax uses."""
    return name.endswith("-plugin") or not is_brought_along(name)


def is_gpu_name(name: str) -> bool:
    """Whether the name alone marks a GPU package."""
    stated = name in torch.FAMILY or _named("floor", name) or per_major_template(name)
    return bool(stated) or stack_of(name).role(name) != "other"


def per_major_template(name: str) -> str | None:
    """For a project whose name carries the CUDA major, that name with `{}` in its place."""
    templates: list[str] = table("packages")["nvidia"]["per_major"]
    return next((each for each in templates if re.fullmatch(each.format(r"\d\d"), name)), None)


@cache
def _named(kind: str, name: str) -> list[dict[str, Any]]:
    return [row for row in table("packages")[kind] if re.fullmatch(row["package"], name)]


def _rows(kind: str, release: Release) -> list[dict[str, Any]]:
    rows = _named(kind, release.name)
    return [
        row
        for row in rows
        if SpecifierSet(row.get("versions", "")).contains(release.version, prereleases=True)
    ]


def _is_optional(name: str, seat: Seat) -> bool:
    return any(not (seat.shared and row.get("needed_with_several_gpus")) for row in _named("optional", name))


def reads(release: Release, context: Context) -> bool:
    if context.plain:
        return False
    if context.seats and all(_is_optional(release.name, seat) for seat in context.seats):
        return False
    return stack_of(release.name).reads(release, context)


def floor(release: Release, seats: tuple[Seat, ...]) -> str | None:
    """Why the package's own authors rule out one of these GPUs."""
    for gpu in (seat.gpu for seat in seats):
        for row in _rows("floor", release):
            if gpu.capability < number(row["capability"]):
                why = f": {row['why']}" if "why" in row else ""
                lowest = sm(number(row["capability"]))
                return f"it needs {lowest} or newer, not {gpu}{why} (source: {row['source']})"
        if gpu.capability < triton.FLOOR and triton.REQUIRED_BY.fullmatch(release.name):
            return f"it cannot work without Triton, which needs {sm(triton.FLOOR)} or newer, not {gpu}"
    return None


def ceiling(release: Release, seats: tuple[Seat, ...]) -> str | None:
    """Why the release's GPU builds fail on a GPU that came after it."""
    rows = _rows("ceiling", release)
    newer = (
        (row, seat.gpu) for row in rows for seat in seats if seat.gpu.capability >= number(row["capability"])
    )
    return next((f"it predates {gpu}: {row['why']}" for row, gpu in newer), None)


def judge_seat(release: Release, facts: Facts | None, seat: Seat, context: Context) -> Verdict | None:
    if release.build and (why := ceiling(release, (seat,))):
        return Verdict(Status.CANNOT, why)
    if _is_optional(release.name, seat):
        return None
    return stack_of(release.name).judge(release, facts, seat, context)


def judge(release: Release, facts: Facts | None, context: Context) -> Verdict | None:
    """The verdict for every seat together. None if it has nothing to do with the GPU."""
    verdicts = [verdict for seat in context.seats if (verdict := judge_seat(release, facts, seat, context))]
    if not verdicts:
        return None
    overall = worst(verdicts)
    if overall.status is Status.RUNS and overall.reason.endswith(" kernels"):
        targets = dict.fromkeys(verdict.reason.removesuffix(" kernels") for verdict in verdicts)
        return overall._replace(reason=f"{', '.join(targets)} kernels")
    return overall


def needs(release: Release, context: Context) -> Iterator[Need]:
    """What the release requires and does not say."""
    yield from stack_of(release.name).needs(release, context)
    for row in _rows("cap", release):
        for added in map(Requirement, row["adds"]):
            yield Need(added.name, added.specifier, optional=True, why=row["source"])
    if context.seats and triton.REQUIRED_BY.fullmatch(release.name):
        yield triton.working(context.seats)


def faults(release: Release, seats: tuple[Seat, ...]) -> Iterator[tuple[str, str]]:
    """What users report of this release on these GPUs, each with the requirement that avoids it."""
    for row in _rows("fault", release):
        exposed = (seat for seat in seats if seat.shared or not row.get("needs_several_gpus"))
        if seat := next((seat for seat in exposed if re.search(row["gpus"], str(seat.gpu))), None):
            yield f"{release} has a known fault on {seat.gpu}: {row['symptom']}.", row["remedy"]


def majors(release: Release, facts: Facts | None) -> frozenset[int]:
    """The CUDA majors that it can share an environment with. Empty if any.

    A wheel that has its CUDA runtime inside it, and loads none of NVIDIA's libraries, does not mind.
    """
    stack = stack_of(release.name)
    known = stack.role(release.name) != "other"
    if not (known or per_major_template(release.name) or (facts and facts.linked)):
        return frozenset()
    named = stack.major(release)
    return frozenset([named]) if named else facts.majors if facts else frozenset()

"""When nothing fits: say what is in the way, and try what would work instead."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from archpin.compat.hardware import Driver, Machine, seats
from archpin.errors import ArchpinError, NothingFitsError
from archpin.index import urls
from archpin.index.pages import split_filename
from archpin.resolver import remarks
from archpin.resolver.model import Plan, Request
from archpin.resolver.solver import Cause, Solver, StuckError
from archpin.resolver.sources import Sources
from archpin.stacks import rules, torch
from archpin.stacks.base import without_label
from archpin.target.python import Python

_MOST_LINES = 6
_WHAT_IF_ROUNDS = 1500


def explain(stuck: StuckError, request: Request, sources: Sources) -> NothingFitsError:
    asked = ", ".join(dict.fromkeys(map(str, request.requirements[:3]))) + (
        ", ..." if request.requirements[3:] else ""
    )
    where = "; ".join(dict.fromkeys(map(str, request.machines[:4]))) + (
        "; ..." if request.machines[4:] else ""
    )
    subject = "This lock cannot run" if request.locked else f"Nothing fits {asked}"
    obstacles = list(dict.fromkeys(_obstacles(stuck, request, sources)))
    lines = [f"  {line}" for line in obstacles[:_MOST_LINES]]
    lines += [f"  and {len(obstacles) - _MOST_LINES} more reasons"] * (len(obstacles) > _MOST_LINES)
    remedies = list(_remedies(stuck, request, sources))
    lines += ["What would work:", *(f"  {line}" for line in remedies)] if remedies else []
    if (
        any(each.release.name in torch.FAMILY and each.kind == "gpu" for each in stuck.rejections)
        and not request.locked
    ):
        if not sources.finder.settings.torch_index:
            lines.append("The PyTorch index, which has more builds, was not used. See --torch-index.")
    return NothingFitsError(f"{subject} on {where}, {request.python}.", lines)


def _obstacles(stuck: StuckError, request: Request, sources: Sources) -> Iterator[str]:
    by_major = {
        max(package.majors): package
        for package in reversed(stuck.mixed)
        if not rules.is_brought_along(package.name)
    }
    if stuck.mixed:
        by_major = {max(package.majors): package for package in stuck.mixed} | by_major
        builds = " and ".join(
            f"{package} is built for CUDA {major}" for major, package in sorted(by_major.items())
        )
        yield f"{builds}, but an environment can hold only one CUDA major"
        return
    grouped: dict[str, list[Cause]] = {}
    for cause in stuck.causes:
        grouped.setdefault(cause[0].name, []).append(cause)
    refusals = [each for each in stuck.rejections if each.kind != "conflict"]
    asked = {wanted.name for wanted in request.requirements}
    # A GPU's objection is the root cause, even where the resolver got stuck on its consequences.
    yield from remarks.summarize(each for each in refusals if each.release.name in grouped.keys() | asked)
    yield from remarks.summarize(each for each in refusals if each.kind in ("gpu", "floor"))
    for name, causes in list(grouped.items())[:3]:
        refused = any(each.release.name == name for each in refusals)
        if not refused or len(causes) > 1 or causes[0][1]:
            yield from _demands(causes, request)
        if (
            not refused
            and not any(need.link for need, _ in causes)
            and name not in {*request.locked, *request.held}
        ):
            yield from _supply(name, causes, request.python, sources)


def _demands(causes: list[Cause], request: Request) -> Iterator[str]:
    latest: dict[object, Cause] = {}
    for need, parent in causes:  # A package that was tried in many versions speaks through its first.
        latest.setdefault((parent.name if parent else str(need), need.build, need.optional), (need, parent))
    for need, parent in latest.values():
        if need.exactly is None:
            who = (
                f"{parent} needs" if parent else "a constraint demands" if need.optional else "you asked for"
            )
            yield f"{who} {need}" + (f" ({need.why})" if need.why else "")
    name = causes[0][0].name
    if name in request.held:
        yield f"{name} {request.installed[name].version} belongs to {request.installed[name].owner}, so archpin leaves it alone"


def _supply(name: str, causes: list[Cause], python: Python, sources: Sources) -> Iterator[str]:
    """Why the indexes have nothing to offer, if that is the trouble."""
    settings = sources.finder.settings
    if name == "jaxlib" and any(need.build for need, _ in causes) and not settings.jax_page:
        yield "a CUDA jaxlib comes only from JAX's page, which was not used (see --jax-index)"
        return
    files = sources.finder.files(name, lambda tags: True)
    if name in torch.FAMILY:
        files += sources.finder.torch_files(name, lambda tags: True)
    if not files:
        places = ", ".join(
            map(urls.public, (*settings.first_indexes, *settings.indexes, *settings.find_links))
        )
        yield f"{name} was not found in {places or 'any index: none is configured'}"
        return
    for need, _ in causes:
        matching = [file for file in files if need.specifier.contains(file.version, prereleases=True)]
        if not matching:
            newest = sorted({file.version for file in files if not file.version.is_prerelease})[-4:]
            yield f"no release of {name} matches {need.specifier}; the newest are {', '.join(map(str, newest))}"
            return
        tags = ((file, (split_filename(file.filename) or "")[2]) for file in matching)
        if not any(
            python.accepts(file.requires_python) and (not tag or python.fits(tag)) for file, tag in tags
        ):
            yield f"{name}{need.specifier} has no wheel for {python} on {python.platform}"
            return


def _remedies(stuck: StuckError, request: Request, sources: Sources) -> Iterator[str]:
    solver = Solver(sources, _WHAT_IF_ROUNDS)
    kinds = {each.kind for each in stuck.rejections}

    def works(changed: Request) -> Plan | None:
        with contextlib.suppress(StuckError, ArchpinError):
            return solver.solve(changed)
        return None

    if "floor" in kinds:
        yield "--allow-unsupported, which goes on with the best stack there is. Parts of it may not work"
        return
    if request.locked:
        yield "locking again for this machine, or for all of them with several --gpu or --machine options"
    elif (
        not request.relax
        and (kinds & {"gpu", "major"} or stuck.mixed)
        and (plan := works(replace(request, relax=True)))
    ):
        typed = (*request.requirements, *request.constraints)
        pins = ((plan.by_name.get(wanted.name), without_label(wanted.specifier)) for wanted in typed)
        moved = [
            f"{package.name}=={package.version}"
            for package, pin in pins
            if package and not pin.contains(package.version)
        ]
        yield f"{' '.join(list(dict.fromkeys(moved))[:4]) or 'other versions of the NVIDIA packages'}, the nearest that runs (--relax takes it)"
    if "gpu" in kinds or stuck.mixed:
        newest = tuple(map(_with_newest_driver, request.machines))
        if seats(newest) != request.seats and (plan := works(replace(request, machines=newest))):
            yield f"driver {plan.lowest_driver} or newer" if plan.lowest_driver else "a newer driver"
    if 1 < len(request.seats) <= 8 and "gpu" in kinds and not request.locked:
        alone = [
            (seat, works(replace(request, machines=(Machine((seat.gpu,), seat.driver),))))
            for seat in request.seats
        ]
        for seat, plan in alone:
            if plan:
                builds = (
                    ", ".join(str(each) for each in plan.packages if each.name in ("torch", "jax"))
                    or "it resolves"
                )
                yield f"for {seat.gpu} alone: {builds}"
        if all(plan for _, plan in alone):
            several = len(request.machines) > 1
            yield (
                "one lock for each group of machines: archpin lock --split"
                if several
                else "hiding a GPU with CUDA_VISIBLE_DEVICES"
            )
    if not request.locked and not request.installed.keys() & request.held:
        yield from _other_python(request, works)


def _with_newest_driver(machine: Machine) -> Machine:
    oldest = min(machine.gpus, key=lambda gpu: gpu.capability, default=None)
    if oldest is None or machine.driver.assumed:
        return machine
    return machine._replace(driver=Driver.newest_for(oldest, windows=machine.driver.windows))


def _other_python(request: Request, works: Callable[[Request], Plan | None]) -> Iterator[str]:
    python = request.python
    minor = python.version[1]
    for other in sorted(range(8, max(minor, 14) + 1), key=lambda each: (abs(each - minor), -each))[1:]:
        changed = Python((3, other, 99), python.platform, observed=python.observed)
        if works(
            replace(request, python=changed, installed={}, held=frozenset(), only_binary=frozenset([":all:"]))
        ):
            yield str(changed)
            return

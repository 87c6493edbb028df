"""When nothing fits: find what would work, by trying it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from packaging.version import Version

from archpin.errors import ArchpinError
from archpin.model.hardware import Driver, Machine, alike, devices, vendor_of
from archpin.model.verdicts import Reason
from archpin.planning.attempts import NoPlanError, solve
from archpin.planning.conflicts import is_contradiction
from archpin.planning.model import Plan, Request
from archpin.planning.repository import RUNTIME
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import rules_for, without_label
from archpin.resolver.model import ANY
from archpin.target.python import Python

_ROUNDS = 1500
_MOST_CHANGES = 6

Attempt = Callable[[Request], Plan | None]


def remedies(failed: NoPlanError, request: Request, sources: Sources) -> Iterator[str]:
    """Each has been solved, and has the GPU packages that were in the way."""
    kinds = {each.kind for each in failed.rejections}
    hardware = "gpu" in kinds or RUNTIME in failed.names
    inferring = failed.inferring
    refused = dict.fromkeys(
        each.release.name
        for each in failed.rejections
        if each.is_for_gpu and each.code is not Reason.FRAMEWORK
    )
    frameworks = set(filter(rules.is_framework, failed.names))

    def attempt(changed: Request) -> Plan | None:
        if changed.is_past_limit(sources.client.received):
            return None
        with contextlib.suppress(NoPlanError, ArchpinError):
            plan = solve(changed, sources, _ROUNDS)
            return plan if frameworks <= plan.by_name.keys() else None
        return None

    # It is the only way past a floor, so it is tried whatever that costs.
    if "floor" in kinds and attempt(replace(request.with_leeway(allow_unsupported=True), stop_at_bytes=None)):
        yield "--allow-unsupported, which goes on with the best stack there is. Parts of it may not work"
        return
    if request.held & failed.names:
        return  # The caller knows what to do about a package that archpin may not replace.
    if request.locked:
        yield from smallest_change(request, sources)
    elif (hardware or inferring) and not request.leeway.relax:
        yield from _other_versions(request, attempt)
    if hardware:
        yield from _newer_driver(request, attempt)
        yield from _imitating(request, attempt)
    for name in [name for name in refused if not rules.is_gpu_name(name)][:2]:
        if attempt(request.with_leeway(accepted=request.leeway.accepted | {name})):
            yield f"--accept {name}, which takes it although its GPU code will not run"
    for name in [
        name
        for name in refused
        if not (request.locked or rules_for(name).framework or rules.is_brought_along(name))
    ][:2]:
        files = replace(
            request.files,
            no_binary=request.files.no_binary | {name},
            only_binary=request.files.only_binary - {name},
        )
        plan = attempt(replace(request, files=files))
        if plan and name in plan.by_name and sources.reader.recipe(plan.by_name[name]):
            yield f"--no-binary {name}, which compiles {plan.by_name[name]} for this GPU"
    for name in inferring[:2]:
        if attempt(request.with_leeway(accepted=request.leeway.accepted | {name})):
            yield f"--accept {name}, which takes it although it may not load"
    if request.locked:
        return
    apart = list(_apart(request, attempt)) if hardware and len(request.devices) > 1 else []
    yield from apart or _other_python(failed, request, sources, attempt)


def smallest_change(request: Request, sources: Sources) -> Iterator[str]:
    locked = {name: file.version for name, file in request.locked.items()}
    plan = _nearest_to_lock(request, locked, sources)
    listed = (each for each in plan.changes if each.file and not each.link) if plan else ()
    moved = [each for each in listed if each.version != locked.get(each.name)]
    named = [each for each in moved if rules.stands_alone(each.name) and (each.name in locked or each.is_gpu)]
    words = [
        f"{each.name} {locked[each.name]} to {each.version}" if each.name in locked else f"adding {each}"
        for each in (named or moved)[:_MOST_CHANGES]
    ]
    if words:
        rest = f", with {len(moved) - len(words)} more that follow" if moved[len(words) :] else ""
        yield f"the smallest change: {', '.join(words)}{rest}"


def _nearest_to_lock(request: Request, locked: Mapping[str, Version], sources: Sources) -> Plan | None:
    """Other builds, else the nearest versions of its GPU packages, else of the others too."""
    own = [each._replace(hashes=()) for each in request.requirements if not rules.is_brought_along(each.name)]
    loose = [each if rules.is_gpu_name(each.name) else each._replace(specifier=ANY) for each in own]
    free = replace(request, preferred=locked, locked={}, no_deps=False, installed={}, held=frozenset())
    for listed in (own, loose):
        with contextlib.suppress(NoPlanError, ArchpinError):
            return solve(replace(free, requirements=tuple(listed)).with_leeway(relax=True), sources, _ROUNDS)
    return None


def _other_versions(request: Request, attempt: Attempt) -> Iterator[str]:
    if not (plan := attempt(request.with_leeway(relax=True))):
        return
    moved = {
        f"{package.name}=={package.version}": None
        for wanted in (*request.requirements, *request.constraints)
        if (package := plan.by_name.get(wanted.name))
        and not without_label(wanted.specifier).contains(package.version, prereleases=True)
    }
    pins = " ".join(list(moved)[:4]) or f"other versions of {vendor_of(request.devices).title}'s packages"
    yield f"{pins}, the nearest that runs (--relax takes it)"


def _newer_driver(request: Request, attempt: Attempt) -> Iterator[str]:
    def updated(machine: Machine) -> Machine:
        if machine.driver.assumed or not machine.driver.vendor.driver_matters:
            return machine
        return machine._replace(driver=Driver.newest_for(*machine.gpus, windows=machine.driver.windows))

    newest = tuple(map(updated, request.machines))
    if devices(newest) != request.devices and (plan := attempt(replace(request, machines=newest))):
        yield f"driver {plan.lowest_driver} or newer" if plan.lowest_driver else "a newer driver"


def _imitating(request: Request, attempt: Attempt) -> Iterator[str]:
    offers = {
        gpu: offer
        for gpu, _, _ in request.devices
        if (offer := gpu.vendor.imitation(gpu, request.python.system))
    }
    machines = tuple(
        machine._replace(gpus=tuple(offers[gpu][0] if gpu in offers else gpu for gpu in machine.gpus))
        for machine in request.machines
    )
    if offers and (plan := attempt(replace(request, machines=machines))):
        builds = ", ".join(str(each) for each in plan.packages if rules.is_framework(each.name))
        for other, setting in dict.fromkeys(offers.values()):
            gets = f", which gets {builds}" if builds else ""
            target = other.architecture
            yield f"{setting} wherever it runs, to pass for {target} (--gpu {target}){gets}"


def _apart(request: Request, attempt: Attempt) -> Iterator[str]:
    """Name the fewest machines, or GPUs of one machine, that no set covers together."""
    several = len(request.machines) > 1
    first = request.machines[0]
    units = [group[0] for group in alike(request.machines)]
    if not several:
        units = [first._replace(gpus=(device.gpu,), name="") for device in request.devices]
    for unit in list(units):
        rest = [other for other in units if other is not unit]
        if rest and not attempt(replace(request, machines=tuple(rest))):
            units = rest
    names = [unit.name or str(unit.gpus[0]) for unit in units]
    if len(units) == 1:
        yield f"leaving out {names[0]}, which is the one that nothing fits"
        return
    for name, unit in zip(names, units, strict=True):
        plan = attempt(replace(request, machines=(unit,)))
        builds = [str(each) for each in plan.packages if rules.is_framework(each.name)] if plan else []
        yield f"for {name} alone: {', '.join(builds) or 'the request as it is'}"
    how = (
        "archpin lock --split writes a lock for each group"
        if several
        else f"{first.driver.vendor.hiding_variable} hides one"
    )
    yield f"keeping {' and '.join(names)} apart, since they conflict: {how}"


def _other_python(failed: NoPlanError, request: Request, sources: Sources, attempt: Attempt) -> Iterator[str]:
    """Each try reads every page again, so it takes a Python with another release for some dead end."""

    @cache
    def releases(python: Python) -> set[tuple[str, Version]]:
        dead_ends = (each for each in failed.conflicts if is_contradiction(each) and each.name != RUNTIME)
        return {
            (each.name, version)
            for each in dead_ends
            for version, files in sources.listings.of(each.name, python).items()
            if all(need.specifier.contains(version, prereleases=True) for need, _ in each.demands)
            and any(file.is_wheel and python.accepts(file.requires_python) for file in files)
        }

    python, own = request.python, request.python.version[1]
    files = replace(request.files, only_binary=frozenset([":all:"]))
    wheels_only = replace(request, installed={}, held=frozenset(), files=files)
    for other in sorted(
        python.other_series(), key=lambda each: (abs(each.version[1] - own), -each.version[1])
    ):
        if releases(other) - releases(python) and attempt(replace(wheels_only, python=other)):
            yield str(other)
            return

"""Decide what a user's file must pin so that plain pip and uv arrive at the plan's GPU builds. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from archpin.index.settings import IndexSettings
from archpin.model.verdicts import Reason
from archpin.outputs.addresses import framework_pages, needs_own_url
from archpin.planning.model import Package, Plan
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.requirements.pins import Pin, PinSet, marked
from archpin.resolver.model import is_exact
from archpin.target.python import Python
from archpin.wheels.metadata import Metadata

CONSTRAINTS_TITLE = "# Written by `archpin pin`."


def pins_for(
    plan: Plan, settings: IndexSettings, metadata: Mapping[str, Metadata], hashes: Mapping[str, str | None]
) -> PinSet:
    """`metadata` is that of the GPU packages."""
    pins = {
        each.name: _pin(each, metadata.get(each.name), hashes.get(each.name), plan, settings)
        for each in plan.packages
        if not each.link
    }
    for_lines: dict[str, Pin | None] = {
        name: pin for name, pin in pins.items() if needs_pin(plan.by_name[name])
    }
    for wanted in plan.request.requirements:
        if wanted.name not in plan.by_name:  # Corrected to another major, or dropped by --relax.
            other = plan.other_edition(wanted.name)
            for_lines[wanted.name] = pins.get(other.name) if other else None
    essential = [
        pins[name]
        for name in pins
        if needs_pin(plan.by_name[name]) and _is_essential(plan.by_name[name], plan)
    ]
    bounds = (re.search(r">=?\s*3\.(\d+)", metadata[pin.name].requires_python) for pin in essential)
    return PinSet(
        for_lines,
        essential,
        caps=sorted(set(_caps(plan))),
        everything=list(pins.values()),
        find_links=framework_pages(plan.packages),
        is_stale=lambda url: bool(url) and any(each.is_replaced_by_pins(url) for each in settings.frameworks),
        selects_build=lambda name, extra: rules_for(name).selects_build(name, extra),
        system=plan.request.python.system,
        needs={
            name: [need.name for need in needs if not need.optional] for name, needs in plan.needs.items()
        },
        oldest_python=max((int(bound[1]) for bound in bounds if bound), default=0),
    )


def needs_pin(package: Package) -> bool:
    """What comes from a framework's index does too, since the line for that index is switched off."""
    return package.is_gpu or bool(package.build.series) or bool(package.file and package.file.from_framework)


def _pin(
    package: Package, metadata: Metadata | None, sha256: str | None, plan: Plan, settings: IndexSettings
) -> Pin:
    file, name = package.file, package.name
    chosen = (
        rules_for(name).extras(package.release, metadata, plan.request.devices) if metadata else None
    ) or []
    # pip before 23.3 takes an extra only as its metadata spells it.
    extras = tuple(each for each in metadata.extras if each.replace("_", "-") in chosen) if metadata else ()
    pin = Pin(
        name,
        package.version,
        sha256,
        extras,
        platform_only=rules.is_brought_along(name)
        or (rules_for(name).planned_through(name) != name and bool(package.majors)),
    )
    if not (file and file.from_framework):
        return pin._replace(url=file.url) if file and needs_own_url(package) else pin
    sources = (each.source_for(file, name, package.release.build) for each in settings.frameworks)
    address, title = next(filter(None, sources))
    flat = address == file.source
    own_url = file.url if not flat and needs_own_url(package) else ""
    return pin._replace(index_url=address, index_name=title, flat=flat, url=own_url)


def _is_essential(package: Package, plan: Plan) -> bool:
    """A library needs no pin of its own where a framework has one for it, or where any version would do."""
    name = package.name
    if (
        not rules.is_brought_along(name)
        or rules_for(name).framework
        or (package.file and package.file.from_framework)
    ):
        return True
    needs = [need for listed in plan.needs.values() for need in listed if need.name == name]
    if any(is_exact(need.specifier) and not need.optional for need in needs):
        return False
    limited = any(need.optional and need.specifier for need in needs)
    return (
        limited
        or any(need.inferred and not need.optional for need in needs)
        or rules_for(name).is_always_pinned(name)
        or any(each.release.name == name for each in plan.rejected)
    )


def _caps(plan: Plan) -> Iterator[str]:
    for name in {
        each.release.name for each in plan.rejected if each.code is Reason.INFERRED
    } & plan.by_name.keys():
        if not plan.by_name[name].is_gpu:
            yield f"{name}<={plan.by_name[name].version}"
    for needs in plan.needs.values():
        for need in needs:
            if (
                need.optional
                and need.specifier
                and need.name in plan.by_name
                and not plan.by_name[need.name].is_gpu
            ):
                yield f"{need.name}{need.specifier}"


def for_several(listed: Sequence[PinSet], pythons: Sequence[Python]) -> list[PinSet]:
    """Keep each system's pins to it. All share the pages, since a file's options hold everywhere."""
    if len(listed) == 1:
        return list(listed)
    pages = list(dict.fromkeys(page for pins in listed for page in pins.find_links))
    systems = [each.system for each in pythons]
    return [
        replace(
            pins,
            guard=tuple(python.platform_marker.split(" and ")[: systems.count(python.system)]),
            find_links=pages,
            is_stale=partial(_is_stale_unless, pins.is_stale, pages),
        )
        for pins, python in zip(listed, pythons, strict=True)
    ]


def _is_stale_unless(is_stale: Callable[[str], bool], pages: list[str], url: str) -> bool:
    return is_stale(url) and url not in pages


def as_constraints(listed: Sequence[PinSet], header: str) -> str:
    """A file for `pip install -c`, which keeps a later install from replacing these builds."""
    lines = [
        f"{CONSTRAINTS_TITLE} Use it with `pip install -c`, or in PIP_CONSTRAINT and UV_CONSTRAINT.",
        header,
        *(f"--find-links {url}" for url in listed[0].find_links),
    ]
    for pins in listed:
        lines += (
            marked(each, pins.guard) for each in (*(pin.spelled() for pin in pins.essential), *pins.caps)
        )
    return "\n".join(lines) + "\n"

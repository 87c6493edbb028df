"""`archpin inspect` and `archpin matrix`: what builds were compiled for, and which GPUs that serves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from archpin import registry
from archpin.errors import NothingFitsError, UsageError
from archpin.events import Event
from archpin.index.pages import File
from archpin.jobs.session import Session
from archpin.model.facts import Facts
from archpin.model.hardware import Device, devices, example_device, vendor_of
from archpin.model.numbers import Number
from archpin.model.verdicts import Status, Verdict, worst
from archpin.planning.judging import release_of
from archpin.planning.model import Package
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.interfaces import Vendor
from archpin.plugins.packages import Context, Release, foreign_build, framework_of, label_in, rules_for
from archpin.requirements.model import Wanted, parse_wanted
from archpin.resolver.model import is_exact
from archpin.target.python import Python
from archpin.tasks import concurrently
from archpin.wheels.installed import survey_library

_MOST_ROWS = 48


class Inspection(NamedTuple):
    name: str
    vendor: Vendor
    facts: Facts
    #: For each known GPU with the newest driver that it can have. Empty if it has no device code.
    verdicts: dict[Number, Verdict]
    size: int | None
    bytes_read: int
    #: The verdict for each of the user's GPUs.
    yours: dict[Device, Verdict]
    #: The other vendors that it has device code for.
    others: dict[Vendor, Facts]


def target_vendor(session: Session) -> Vendor:
    return vendor_of(devices(session.targets.machines))


def _any_driver(vendor: Vendor, capability: Number) -> Device:
    return example_device(vendor, capability)._replace(shared=True)


def inspect(session: Session, subject: str) -> Inspection:
    """It is about the targets' vendor, unless the subject has code only for another's GPUs."""
    session.progress(Event("detail", "Reading"))
    sources, python = session.connect(), session.targets.python
    context = Context(devices(session.targets.machines), python.system)
    is_library = os.path.isfile(subject) and not subject.endswith(".whl")
    file = None if is_library else _file(subject, python, sources, context)
    before, wheels = sources.client.received, sources.reader.wheels

    def facts_for(vendor: Vendor, *, thorough: bool) -> Facts:
        if file is None:
            return vendor.conclude(survey_library(Path(subject), vendor, whole=True))
        return vendor.conclude((wheels.thorough_survey if thorough else wheels.quick_survey)(file, vendor))

    found = {context.vendor: (first := facts_for(context.vendor, thorough=True))}
    received = sources.client.received - before
    for other in (each for each in registry.vendors() if each not in found and not first.survey.stated):
        if (facts := facts_for(other, thorough=not first.uses_gpu)).code:
            found[other] = facts
    vendor = next((each for each in found if found[each].uses_gpu), context.vendor)
    facts = found.pop(vendor)
    known = (_any_driver(vendor, each) for each in vendor.generations() if facts.code)
    verdicts = {
        gpu.capability: verdict for gpu, driver, _ in known if (verdict := facts.verdict(gpu, driver))
    }
    yours = {
        each: first.verdict(each.gpu, each.driver)
        if vendor is context.vendor
        else foreign_build(vendor.runtime)
        for each in context.devices
    }
    return Inspection(
        file.filename if file else subject,
        vendor,
        facts,
        verdicts,
        file.size if file else None,
        received if vendor is context.vendor else 0,
        {device: verdict for device, verdict in yours.items() if verdict},
        {other: each for other, each in found.items() if each.code},
    )


def _file(subject: str, python: Python, sources: Sources, context: Context) -> File:
    if re.search(r"\.(so(\.\d+)*|dll|pyd)$", subject):
        raise UsageError(f"{subject} does not exist.")
    wanted = sources.reader.named([parse_wanted(subject)._replace(marker=None)], python)[0]
    if wanted.link:
        if file := sources.reader.linked(wanted.link).file:
            return file
        raise UsageError(f"{subject} is not a wheel, so it holds no device code yet.")
    files = next(_builds(wanted, python, sources, context))
    own = (
        each for each in files if release_of(wanted.name, each).properties.runtime == context.vendor.runtime
    )
    return files[0] if context.vendor is registry.vendor() else next(own, files[0])


def _builds(wanted: Wanted, python: Python, sources: Sources, context: Context) -> Iterator[list[File]]:
    """For each version that matches, newest first, one wheel of each build, the default index's first."""
    found, name = False, wanted.name
    named = bool(label_in(wanted.specifier))
    for version, files in sources.listings.of(name, python, build_named=named).items():
        best: dict[str, File] = {}
        wheels = (
            file
            for file in files
            if file.is_wheel and wanted.specifier.contains(file.version, prereleases=True)
        )
        for file in sorted(wheels, key=lambda file: (file.from_framework, python.rank(file.tags) or 0)):
            release = release_of(name, file)
            released = is_exact(wanted.specifier) or not (file.yanked or version.is_prerelease)
            if released and (named or not rules_for(name).only_on_request(release, context)):
                best.setdefault(release.build, file)
        if best:
            found = True
            yield list(best.values())
    if not found and name in sources.finder.outages:
        raise sources.finder.outages[name]
    if not found:
        raise NothingFitsError(
            f"No wheel matches {wanted} for {python} on {python.platform}.",
            ["See --python-version and --platform."],
        )


class Row(NamedTuple):
    release: Release
    runtime: Number | None
    #: The runtime level that the driver must offer.
    needs: Number
    cells: dict[Number, Status | None]
    #: The verdict for the user's own GPUs and driver.
    yours: Status | None


def matrix(session: Session, subjects: list[str], columns: list[Number]) -> Iterator[list[Row]]:
    """One table for each package: the newest release of each series, in each of its builds."""
    sources, python = session.connect(), session.targets.python
    yours = Context(devices(session.targets.machines), python.system)
    vendor = yours.vendor
    examples = {capability: _any_driver(vendor, capability) for capability in columns}

    gpus = [each.gpu for each in (*examples.values(), *yours.devices)]

    def row(name: str, file: File) -> Row | None:
        release = release_of(name, file)
        facts = (
            Facts(cpu=True)
            if release.build == "cpu"
            else sources.reader.facts(Package(release, file), vendor, gpus) or Facts()
        )
        if facts.survey.foreign:
            return None

        def status(context: Context) -> Status | None:
            verdict = rules.judge(release, facts, context) or (
                facts.uses_gpu
                and worst(
                    filter(None, (facts.verdict(device.gpu, device.driver) for device in context.devices))
                )
            )
            return (
                Status.CANNOT
                if rules.floor(release, context.devices)
                else verdict.status
                if verdict
                else None
            )

        cells = {
            capability: status(replace(yours, devices=(examples[capability],))) for capability in columns
        }
        verdicts = (facts.verdict(device.gpu, device.driver) for device in examples.values())
        needs = min((each.needs for each in verdicts if each and each.status <= Status.JIT), default=())
        return Row(
            release,
            release.properties.version[:2] or facts.runtime,
            needs,
            cells,
            status(yours) if yours.devices else None,
        )

    for wanted, required in _subjects(subjects, vendor):
        series: dict[tuple[Number, str], File] = {}
        try:
            for files in _builds(wanted, python, sources, yours):
                for file in files:
                    depth = 2 if file.version.major else 3
                    series.setdefault(
                        (file.version.release[:depth], release_of(wanted.name, file).build), file
                    )
        except NothingFitsError:
            if required:
                raise
        chosen = [file for (_, build), file in series.items() if build != "cpu"][:_MOST_ROWS]
        if rows := list(filter(None, concurrently(partial(row, wanted.name), chosen))):
            yield rows
    for error in {error.message: error for error in sources.finder.outages.values()}.values():
        session.note(f"{error.message} Its builds are not shown.")


def _subjects(subjects: list[str], vendor: Vendor) -> Iterator[tuple[Wanted, bool]]:
    """The packages to show, each with whether the user named it."""
    for wanted in map(parse_wanted, subjects):
        framework = framework_of(wanted.name) if rules.is_framework(wanted.name) else None
        yield from (
            (each, each is wanted)
            for each in (framework.matrix_subjects(wanted, vendor) if framework else [wanted])
        )

"""`archpin inspect` and `archpin matrix`: what builds were compiled for, and which GPUs that serves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from archpin.errors import NothingFitsError, UsageError
from archpin.index.pages import File
from archpin.jobs.session import Session
from archpin.model.facts import Facts, Survey
from archpin.model.hardware import Device, devices, example_device, vendor_of
from archpin.model.numbers import Number
from archpin.model.verdicts import Status, Verdict, worst
from archpin.planning.judging import release_of
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.interfaces import Vendor
from archpin.plugins.packages import Context, Release, framework_of, label_in, rules_for
from archpin.requirements.model import Wanted, parse_wanted
from archpin.resolver.model import is_exact
from archpin.target.python import Python
from archpin.tasks import concurrently
from archpin.wheels.installed import survey_library

_MOST_ROWS = 48


class Inspection(NamedTuple):
    name: str
    vendor: Vendor
    survey: Survey
    facts: Facts
    #: For each known GPU with the newest driver that it can have. Empty if it has no device code.
    verdicts: dict[Number, Verdict]
    size: int | None
    bytes_read: int


def target_vendor(session: Session) -> Vendor:
    return vendor_of(devices(session.targets.machines))


def _any_driver(vendor: Vendor, capability: Number) -> Device:
    return example_device(vendor, capability)._replace(shared=True)


def inspect(session: Session, subject: str) -> Inspection:
    sources, size, vendor = session.connect(), None, target_vendor(session)
    before = 0
    if os.path.isfile(subject) and not subject.endswith(".whl"):
        name, survey = subject, survey_library(Path(subject), vendor, whole=True)
    else:
        file = _file(subject, session.targets.python, sources)
        before = sources.client.received
        name, size, survey = file.filename, file.size, sources.reader.wheels.thorough_survey(file, vendor)
    facts = vendor.conclude(survey)
    known = (_any_driver(vendor, each) for each in vendor.generations() if facts.code)
    verdicts = {
        gpu.capability: verdict for gpu, driver, _ in known if (verdict := facts.verdict(gpu, driver))
    }
    return Inspection(name, vendor, survey, facts, verdicts, size, sources.client.received - before)


def _file(subject: str, python: Python, sources: Sources) -> File:
    if re.search(r"\.(so(\.\d+)*|dll|pyd)$", subject):
        raise UsageError(f"{subject} does not exist.")
    wanted = sources.reader.named([parse_wanted(subject)._replace(marker=None)], python)[0]
    if wanted.link:
        if file := sources.reader.linked(wanted.link).file:
            return file
        raise UsageError(f"{subject} is not a wheel, so it holds no device code yet.")
    return next(_builds(wanted, python, sources))[0]


def _builds(wanted: Wanted, python: Python, sources: Sources) -> Iterator[list[File]]:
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
            if released and (named or not rules_for(name).only_on_request(release)):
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

    def row(name: str, file: File) -> Row:
        release = release_of(name, file)
        facts = (
            Facts(cpu=True)
            if release.build == "cpu"
            else vendor.conclude(sources.reader.wheels.survey(file, vendor))
        )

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
        return Row(release, facts.runtime, needs, cells, status(yours) if yours.devices else None)

    for wanted, required in _subjects(subjects):
        series: dict[tuple[Number, str], File] = {}
        try:
            for files in _builds(wanted, python, sources):
                for file in files:
                    depth = 2 if file.version.major else 3
                    series.setdefault(
                        (file.version.release[:depth], release_of(wanted.name, file).build), file
                    )
        except NothingFitsError:
            if required:
                raise
        chosen = [file for (_, build), file in series.items() if build != "cpu"][:_MOST_ROWS]
        if chosen:
            yield concurrently(partial(row, wanted.name), chosen)
    for error in {error.message: error for error in sources.finder.outages.values()}.values():
        session.note(f"{error.message} Its builds are not shown.")


def _subjects(subjects: list[str]) -> Iterator[tuple[Wanted, bool]]:
    """The packages to show, each with whether the user named it."""
    for wanted in map(parse_wanted, subjects):
        framework = framework_of(wanted.name) if rules.is_framework(wanted.name) else None
        yield from (
            (each, each is wanted) for each in (framework.matrix_subjects(wanted) if framework else [wanted])
        )

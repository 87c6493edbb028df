"""`archpin inspect` and `archpin matrix`: what builds were compiled for, and which GPUs that serves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from archpin.compat import toolkits
from archpin.compat.hardware import Driver, Gpu, Seat, seats, sm
from archpin.compat.rule import Status, Verdict, worst
from archpin.compat.toolkits import Number
from archpin.errors import NothingFitsError, UsageError
from archpin.index.pages import File
from archpin.jobs.session import Session
from archpin.planning.judging import release_of
from archpin.planning.sources import Sources
from archpin.requirements.model import Wanted, parse_wanted
from archpin.resolver.model import is_exact
from archpin.stacks import rules
from archpin.stacks.base import Context, Release, label_in
from archpin.target.python import Python
from archpin.tasks import concurrently
from archpin.wheels.facts import Facts, conclude
from archpin.wheels.installed import survey_library
from archpin.wheels.survey import Survey

_MOST_ROWS = 48


class Inspection(NamedTuple):
    name: str
    survey: Survey
    facts: Facts
    #: For each known GPU with the newest driver that it can have. Empty if it is not a CUDA build.
    verdicts: dict[Number, Verdict]
    size: int | None
    bytes_read: int


def _any_driver(capability: Number) -> Seat:
    gpu = Gpu(sm(capability), capability)
    return Seat(gpu, Driver.newest_for(gpu), shared=True)


def inspect(session: Session, subject: str) -> Inspection:
    sources, size = session.connect(), None
    before = 0
    if os.path.isfile(subject) and not subject.endswith(".whl"):
        name, survey = subject, survey_library(Path(subject), whole=True)
    else:
        file = _file(subject, session.targets.python, sources)
        before = sources.client.received
        name, size, survey = file.filename, file.size, sources.wheels.thorough_survey(file)
    facts = conclude(survey)
    known = map(_any_driver, toolkits.generations())
    verdicts = {
        seat.gpu.capability: verdict for seat in known if (verdict := facts.verdict(seat.gpu, seat.driver))
    }
    return Inspection(
        name, survey, facts, verdicts if facts.code else {}, size, sources.client.received - before
    )


def _file(subject: str, python: Python, sources: Sources) -> File:
    if re.search(r"\.(so(\.\d+)*|dll|pyd)$", subject):
        raise UsageError(f"{subject} does not exist.")
    wanted = sources.named([parse_wanted(subject)._replace(marker=None)], python)[0]
    if wanted.link:
        if file := sources.linked(wanted.link).file:
            return file
        raise UsageError(f"{subject} is not a wheel, so it holds no device code yet.")
    return next(_builds(wanted, python, sources))[0]


def _builds(wanted: Wanted, python: Python, sources: Sources) -> Iterator[list[File]]:
    """For each version that matches, newest first, one wheel of each build, the default index's first."""
    found, name = False, wanted.name
    named = bool(label_in(wanted.specifier))
    for version, files in sources.listing(name, python, jax_page=name == "jaxlib" and named).items():
        best: dict[str, File] = {}
        wheels = (
            file
            for file in files
            if file.is_wheel and wanted.specifier.contains(file.version, prereleases=True)
        )
        for file in sorted(wheels, key=lambda file: (file.vendor, python.rank(file.tags) or 0)):
            release = release_of(name, file)
            released = is_exact(wanted.specifier) or not (file.yanked or version.is_prerelease)
            if released and (named or not rules.stack_of(name).only_on_request(release)):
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
    cuda: Number | None
    #: The CUDA level that the driver must offer.
    needs: Number
    cells: dict[Number, Status | None]
    #: The verdict for the user's own GPUs and driver.
    yours: Status | None


def matrix(session: Session, subjects: list[str], columns: list[Number]) -> Iterator[list[Row]]:
    """One table for each package: the newest release of each series, in each of its builds."""
    sources, python = session.connect(), session.targets.python
    yours = Context(seats(session.targets.machines), python.system)

    def row(name: str, file: File) -> Row:
        release = release_of(name, file)
        facts = Facts(cpu=True) if release.build == "cpu" else conclude(sources.wheels.survey(file))

        def status(context: Context) -> Status | None:
            verdict = rules.judge(release, facts, context) or (
                facts.is_cuda
                and worst(filter(None, (facts.verdict(seat.gpu, seat.driver) for seat in context.seats)))
            )
            return (
                Status.CANNOT if rules.floor(release, context.seats) else verdict.status if verdict else None
            )

        cells = {
            capability: status(replace(yours, seats=(_any_driver(capability),))) for capability in columns
        }
        verdicts = (facts.verdict(seat.gpu, seat.driver) for seat in map(_any_driver, columns))
        needs = min((each.needs for each in verdicts if each and each.status <= Status.JIT), default=())
        return Row(release, facts.cuda, needs, cells, status(yours) if yours.seats else None)

    for wanted in _subjects(subjects):
        series: dict[tuple[Number, str], File] = {}
        try:
            for files in _builds(wanted, python, sources):
                for file in files:
                    depth = 2 if file.version.major else 3
                    series.setdefault(
                        (file.version.release[:depth], release_of(wanted.name, file).build), file
                    )
        except NothingFitsError:
            if wanted.where != "jax":
                raise
        chosen = [file for (_, build), file in series.items() if build != "cpu"][:_MOST_ROWS]
        if chosen:
            yield concurrently(partial(row, wanted.name), chosen)
    for error in {error.message: error for error in sources.finder.outages.values()}.values():
        session.note(f"{error.message} Its builds are not shown.")


def _subjects(subjects: list[str]) -> Iterator[Wanted]:
    """jax has no device code of its own. Its plugins and cuDNN decide."""
    for wanted in map(parse_wanted, subjects):
        if wanted.name != "jax":
            yield wanted
            continue
        for major in range(toolkits.toolkits()[-1].cuda[0], 11, -1):
            yield Wanted(f"jax-cuda{major}-plugin", wanted.specifier, where="jax")
            yield Wanted(f"nvidia-cudnn-cu{major}", where="jax")

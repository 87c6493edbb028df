"""`archpin catalog build`: read the wheels that the catalog lacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from archpin import registry
from archpin.errors import FetchError
from archpin.events import Event
from archpin.files import write_all
from archpin.index.client import Client
from archpin.index.finder import Finder
from archpin.index.pages import File
from archpin.model.hardware import example_device
from archpin.planning.judging import has_checked_stack, release_of
from archpin.planning.loading import has_linkage
from archpin.planning.model import Package
from archpin.planning.stated import framework_need
from archpin.plugins import rules
from archpin.plugins.interfaces import Vendor
from archpin.plugins.packages import Context, Release, rules_for
from archpin.tables import table
from archpin.target.python import Python, platform_named
from archpin.tasks import concurrently
from archpin.wheels import observations
from archpin.wheels.catalog import Catalog, Entry, render
from archpin.wheels.observations import Observation
from archpin.wheels.reader import WheelReader

#: Tags for CPython 3.8 and newer, or for any Python 3.
_PYTHONS = re.compile(r"(py2\.)?py3|cp3([89]|\d\d)-(cp\d+t?|abi3|none)-|cp3\d-abi3")


class Built(NamedTuple):
    project: str
    wheels: int
    read: int
    #: Why some wheels could not be read. The next run tries them again.
    failures: list[str]


def build(
    finder: Finder, client: Client, folder: Path, projects: list[str], platforms: str | None
) -> list[Built]:
    """Bring each project's file in `folder` up to date. Entries from an index that is off are kept."""
    settings = table("packages")["catalog"]
    platform = re.compile(platforms or settings["platforms"])
    popular = settings["popular"]
    recent = {name: int(count) for count, names in popular["releases"].items() for name in names}
    catalog = Catalog(folder)
    reader = WheelReader(client, catalog)

    def wanted(tags: str) -> bool:
        return bool(_PYTHONS.match(tags) and platform.search(tags))

    def update(project: str) -> Built:
        entries = {
            sha256: entry for sha256 in catalog.hashes(project) if (entry := catalog.entry(project, sha256))
        }
        files = _wheels(finder, project, wanted)
        if project in recent:
            files = _recent(files, popular["wheels"], recent[project])
        missing = {file.sha256: file for file in files if file.sha256 not in entries}
        client.progress(Event("step", f"{project}: {len(entries)} catalogued, {len(missing)} to read"))
        failures = []

        def read(file: File) -> None:
            try:
                observed = {
                    each.kind: reader.observe(file, each) for each in _observations(project, file, reader)
                }
                entries[file.key] = Entry(file.filename, reader.metadata(file), observed)
            except FetchError as error:
                failures.append(error.message)

        concurrently(read, missing.values())
        if entries:
            write_all({folder / f"{project}.json": render(entries)})
        return Built(project, len(entries), len(missing) - len(failures), sorted(failures))

    return [update(project) for project in projects or (*settings["projects"], *recent)]


def _observations(project: str, file: File, reader: WheelReader) -> Iterator[Observation[Any]]:
    """All that a plan may ask about a wheel."""
    vendor, metadata = _vendor_of(release_of(project, file)), reader.metadata(file)
    yield reader.survey_of(file, vendor)
    if "linux" in file.tags:
        package = Package(
            Release(project, file.version), file, facts=vendor.conclude(reader.survey(file, vendor))
        )
        if has_checked_stack(project, metadata):
            yield observations.EXECUTABLE_STACKS
        if has_linkage(package, framework_need(metadata, Python((3, 12, 0), platform_named("linux")))):
            yield observations.LINKAGE


def _recent(files: list[File], wheels: str, releases: int) -> list[File]:
    files = [file for file in files if re.search(wheels, file.filename)]
    newest = sorted({file.version for file in files})[-releases:]
    return [file for file in files if file.version in newest]


def _vendor_of(release: Release) -> Vendor:
    by_label = registry.vendor_for(release.properties.runtime)
    return by_label or rules.vendor_named_in(release.name) or registry.vendor()


def _is_ever_read(release: Release) -> bool:
    vendor = _vendor_of(release)
    return rules_for(release.name).reads(release, Context((example_device(vendor, min(vendor.common_gpus)),)))


def _wheels(finder: Finder, project: str, wanted: Callable[[str], bool]) -> list[File]:
    files = finder.files(project, wanted, build_named=True)
    if project in finder.outages:
        raise finder.outages[project]
    releases = (file for file in files if file.is_wheel and not file.version.is_prerelease)
    return [file for file in releases if file.sha256 and _is_ever_read(release_of(project, file))]

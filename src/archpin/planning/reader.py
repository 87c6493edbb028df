"""A package's metadata and device code, wherever the package is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from packaging.utils import canonicalize_name

from archpin import registry
from archpin.errors import UsageError
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.pages import File, parse_version, split_filename
from archpin.model.facts import Facts, Survey
from archpin.model.hardware import Gpu
from archpin.planning.model import Package
from archpin.plugins.interfaces import Vendor
from archpin.plugins.packages import Release
from archpin.requirements.model import Link, Wanted
from archpin.target.installed import Installed, Record
from archpin.target.python import Python
from archpin.tasks import Once
from archpin.wheels.builds import Builder, Described, Fetched
from archpin.wheels.catalog import Catalog
from archpin.wheels.installed import InstalledReader
from archpin.wheels.metadata import Metadata
from archpin.wheels.observations import Observation
from archpin.wheels.reader import WheelReader, is_native
from archpin.wheels.recipes import Recipe, recipe_for
from archpin.wheels.source import Source

T = TypeVar("T")


class PackageReader:
    """Reads wheels, sdists, links and installed packages, each once."""

    def __init__(self, client: Client, builder: Builder, catalog: Catalog) -> None:
        self._client, self._builder = client, builder
        self.wheels = WheelReader(client, catalog)
        self.on_disk = InstalledReader(client.cache)
        self._conclusions: Once[tuple[File | Installed, Vendor, bool], Facts] = Once(
            lambda key: self._conclude(*key)
        )
        #: For a VCS link, the link to the commit that it is to stay at.
        self.locked_commits: dict[Link, Link] = {}
        self.linked: Once[Link, Package] = Once(self._linked)

    def metadata(self, package: Package) -> Metadata:
        if package.installed:
            return self.on_disk.metadata(package.installed)
        for entry in self._builder.subprocesses.options.dependency_metadata:
            if entry["name"] == package.name and parse_version(entry.get("version", "")) in (
                None,
                package.version,
            ):
                requires, extras = (
                    tuple(entry.get("requires-dist", ())),
                    tuple(entry.get("provides-extra", ())),
                )
                return Metadata(
                    package.name,
                    str(package.version),
                    entry.get("requires-python", ""),
                    requires,
                    extras,
                    True,
                )
        if package.file:
            return (self.wheels.metadata if package.file.is_wheel else self._builder.sdist)(package.file)
        assert package.link
        return self._described(package.link).metadata

    def facts(self, package: Package, vendor: Vendor, gpus: Iterable[Gpu] = ()) -> Facts | None:
        """None for what has yet to be compiled. A glance will do if it shows native code for all `gpus`."""
        source = package.installed or (package.file if package.file and package.file.is_wheel else None)
        if not source:
            return None
        facts = self._conclusions((source, vendor, True))
        is_enough = not facts.survey.brief or (facts.majors and all(map(facts.has_native_code, gpus)))
        return facts if is_enough else self._conclusions((source, vendor, False))

    def observe(self, package: Package, observation: Observation[T]) -> T:
        if package.installed:
            return self.on_disk.observe(package.installed, observation)
        file = package.file
        return self.wheels.observe(file, observation) if file and is_native(file) else observation.nothing

    def record(self, package: Package) -> Record:
        if package.installed:
            return package.installed.record
        return self.wheels.record(package.file) if package.file and package.file.is_wheel else {}

    def _conclude(self, source: File | Installed, vendor: Vendor, briefly: bool) -> Facts:
        """What the catalog shows to be tied to the usual vendor's runtime needs no read for another."""
        usual = registry.vendor()
        if vendor is not usual and isinstance(source, File) and self.wheels.is_catalogued(source, usual):
            known = self._conclusions((source, usual, briefly))
            if known.cpu or (known.linked and not known.alternatives):
                return vendor.conclude(Survey(stated="cpu") if known.cpu else Survey(foreign=usual.runtime))
        if isinstance(source, File):
            return vendor.conclude(self.wheels.survey(source, vendor, briefly=briefly))
        return vendor.conclude(self.on_disk.survey(source, vendor))

    def named(self, requirements: Iterable[Wanted], python: Python) -> tuple[Wanted, ...]:
        """The requirements that apply to `python`, with a name for each link that had none."""
        applying = [wanted for wanted in requirements if python.applies(wanted.marker)]
        self._client.credentials.remember(
            wanted.link.url.removeprefix("git+") for wanted in applying if wanted.link
        )
        return tuple(
            each._replace(name=self.linked(each.link).name) if each.link and not each.name else each
            for each in applying
        )

    def _described(self, link: Link) -> Described:
        return self._builder.described(self.locked_commits.get(link, link))

    def fetched(self, link: Link) -> Fetched:
        return self._builder.fetched(self.locked_commits.get(link, link))

    def source(self, package: Package) -> Source:
        """Of a package that needs a build."""
        if package.link:
            return self.fetched(package.link).source
        assert package.file
        return self._builder.source(package.file)

    def recipe(self, package: Package) -> Recipe | None:
        """None unless archpin is to compile it itself."""
        return recipe_for(package.name, self.source(package)) if package.needs_build else None

    def _linked(self, link: Link) -> Package:
        parts = (
            None if link.is_vcs or link.fragment("subdirectory") else split_filename(urls.file_name(link.url))
        )
        if parts and parts[2] and (version := parse_version(parts[1])):
            file = File.at(link.url, version, link.fragment("sha256"))
            return Package(Release(parts[0], version, version.local or ""), file, link)
        metadata, commit = self._described(link)
        if not (version := parse_version(metadata.version)):
            raise UsageError(f"{urls.public(link.url)} has the invalid version {metadata.version!r}.")
        return Package(Release(canonicalize_name(metadata.name), version), link=link, commit=commit)

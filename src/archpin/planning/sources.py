"""Everything that resolution reads, fetched once however many times it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.errors import FetchError, UsageError
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.finder import Finder
from archpin.index.pages import File, parse_version, split_filename
from archpin.planning.model import Package
from archpin.requirements.model import Link, Wanted, from_standard
from archpin.stacks.base import Release
from archpin.target.installed import Installed
from archpin.target.python import Python
from archpin.tasks import Background, Once
from archpin.wheels.builds import Builder, Described
from archpin.wheels.catalog import Catalog
from archpin.wheels.facts import Facts, conclude
from archpin.wheels.installed import InstalledReader
from archpin.wheels.metadata import Metadata
from archpin.wheels.reader import WheelReader

#: A project's files by version without its label, newest first.
Listing = dict[Version, list[File]]


class Sources:
    def __init__(self, client: Client, finder: Finder, builder: Builder, catalog: Catalog) -> None:
        self.client = client
        self.finder = finder
        self.wheels = WheelReader(client, catalog)
        self.on_disk = InstalledReader(client.cache)
        self.background = Background(16)
        self._builder = builder
        self.children = builder.children
        self._listings = Once(self._list)
        self._conclusions: Once[File | Installed, Facts] = Once(self._conclude)
        #: For a VCS link, the link to the commit that it is to stay at.
        self.locked_commits: dict[Link, Link] = {}
        self.linked: Once[Link, Package] = Once(self._linked)

    def listing(self, name: str, python: Python, *, jax_page: bool = False) -> Listing:
        return self._listings((name, python, jax_page))

    def give_up_on_torch_index(self, error: FetchError) -> None:
        self.finder.give_up_on_torch_index(error)
        self._listings = Once(self._list)

    def _list(self, key: tuple[str, Python, bool]) -> Listing:
        name, python, jax_page = key
        settings = self.finder.settings
        # macOS has one build, and the default index has it.
        vendors = (
            python.system != "darwin"
            or "/nightly" in (settings.torch_index or "")
            or name in dict(settings.torch_ties)
        )
        listing = defaultdict(list)
        for file in self.finder.files(name, python.fits, vendors=vendors, jax_page=jax_page):
            listing[public(file.version)].append(file)
        newest_first = sorted(listing.items(), key=lambda item: item[0], reverse=True)
        if not any(file.tier for files in listing.values() for file in files):
            return dict(newest_first)
        tiered = sorted(newest_first, key=lambda item: min(file.tier for file in item[1]))
        return {version: _of_best_tier(files) for version, files in tiered}

    def metadata(self, package: Package) -> Metadata:
        if package.installed:
            return self.on_disk.metadata(package.installed)
        for entry in self.children.options.dependency_metadata:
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

    def facts(self, package: Package) -> Facts | None:
        """None for what has yet to be compiled."""
        source = package.installed or (package.file if package.file and package.file.is_wheel else None)
        return self._conclusions(source) if source else None

    def _conclude(self, source: File | Installed) -> Facts:
        return conclude(
            self.wheels.survey(source) if isinstance(source, File) else self.on_disk.survey(source)
        )

    def named(self, requirements: Iterable[Wanted], python: Python) -> tuple[Wanted, ...]:
        """The requirements that apply to `python`, with a name for each link that had none."""
        applying = [wanted for wanted in requirements if python.applies(wanted.marker)]
        self.client.credentials.remember(
            wanted.link.url.removeprefix("git+") for wanted in applying if wanted.link
        )
        return tuple(
            each._replace(name=self.linked(each.link).name) if each.link and not each.name else each
            for each in applying
        )

    def _described(self, link: Link) -> Described:
        return self._builder.source(self.locked_commits.get(link, link))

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


def _of_best_tier(files: list[File]) -> list[File]:
    """Labelled builds from a vendor's index stand beside the others, whichever index those are from."""
    best = min((file.tier for file in files if file.tier or not file.vendor), default=0)
    return [file for file in files if file.tier == best or (file.vendor and not file.tier)]


def public(version: Version) -> Version:
    return parse_version(version.public) or version if version.local else version


@lru_cache(maxsize=16384)
def dependency(line: str) -> Wanted | None:
    """A line of Requires-Dist, or None if it is not valid."""
    try:
        wanted = from_standard(Requirement(line))
        if wanted.link:
            urls.origin(wanted.link.url)
    except (ValueError, RecursionError):
        return None
    return wanted

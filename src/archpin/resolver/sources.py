"""Everything that resolution reads, fetched once however many times it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.errors import UsageError
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.finder import Finder
from archpin.index.pages import File, parse_version, split_filename
from archpin.requirements.model import Link, Wanted, from_standard
from archpin.resolver.model import Package
from archpin.stacks import torch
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
        self._torch_files = Once(self._list_torch_files)
        self._conclusions: Once[File | Installed, Facts] = Once(self._conclude)
        #: For a VCS link, the link to the commit that it is to stay at.
        self.locked_commits: dict[Link, Link] = {}
        self.linked: Once[Link, Package] = Once(self._linked)

    def listing(self, name: str, python: Python, *, jax_page: bool = False) -> Listing:
        return self._listings((name, python, jax_page))

    def _list(self, key: tuple[str, Python, bool]) -> Listing:
        name, python, jax_page = key
        if name in torch.FAMILY:
            self.background.start(lambda: self._torch_files((name, python)))
        files = self.finder.files(name, python.fits)
        if name in torch.FAMILY:
            files += self._torch_files((name, python))
        if jax_page:
            files += self.finder.jax_files(name, python.fits)
        listing = defaultdict(list)
        for file in files:
            listing[public(file.version)].append(file)
        return dict(sorted(listing.items(), key=lambda item: item[0], reverse=True))

    def _list_torch_files(self, key: tuple[str, Python]) -> list[File]:
        name, python = key
        if python.system == "darwin" and "/nightly" not in (self.finder.settings.torch_index or ""):
            return []  # macOS has one build, and the default index has it.
        return self.finder.torch_files(name, python.fits)

    def metadata(self, package: Package) -> Metadata:
        if package.installed:
            return self.on_disk.metadata(package.installed)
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
        self.client.remember_credentials(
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

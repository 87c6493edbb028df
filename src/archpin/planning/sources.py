"""The connections and readers that one set of index settings gives a command."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from archpin import registry
from archpin.index.client import Client
from archpin.index.finder import Finder, variant_of
from archpin.index.pages import File
from archpin.planning.listings import Listings
from archpin.planning.model import Package
from archpin.planning.reader import PackageReader
from archpin.plugins.packages import Context, Release, rules_for
from archpin.tasks import Background, concurrently
from archpin.wheels.builds import Builder
from archpin.wheels.catalog import Catalog


class Sources:
    def __init__(self, client: Client, finder: Finder, builder: Builder, catalog: Catalog) -> None:
        self.client, self.finder, self.subprocesses = client, finder, builder.subprocesses
        self.listings = Listings(finder)
        self.reader = PackageReader(client, builder, catalog)
        #: For reads that may be needed soon.
        self.background = Background(16)
        finder.fill = self._addresses

    def _addresses(self, template: str) -> Iterator[str]:
        """One for each of a framework's builds, whatever the GPU: the resolver chooses among their wheels."""
        for framework in (each for each in registry.frameworks() if each.placeholder):
            files = self.finder.files(framework.name, lambda tags: "linux" in tags and "x86_64" in tags)
            builds = {
                (file.version, variant_of(file)): file
                for file in files
                if file.is_wheel and not file.version.is_prerelease
            }
            for release in concurrently(partial(self._release, framework.name), builds.values()):
                for each in (release, release._replace(build="cpu")):
                    yield from framework.pages_for(template, each)

    def _release(self, name: str, file: File) -> Release:
        """The default index's files have no label, and say inside what they are."""
        release = Release(name, file.version, variant_of(file) or "")
        facts = None if release.build else self.reader.facts(Package(release, file), registry.vendor())
        return release._replace(build=rules_for(name).builds(release, facts, Context(()))[0])

"""The connections and readers that one set of index settings gives a command."""

from __future__ import annotations

from archpin.index.client import Client
from archpin.index.finder import Finder
from archpin.planning.listings import Listings
from archpin.planning.reader import PackageReader
from archpin.tasks import Background
from archpin.wheels.builds import Builder
from archpin.wheels.catalog import Catalog


class Sources:
    def __init__(self, client: Client, finder: Finder, builder: Builder, catalog: Catalog) -> None:
        self.client, self.finder, self.subprocesses = client, finder, builder.subprocesses
        self.listings = Listings(finder)
        self.reader = PackageReader(client, builder, catalog)
        #: For reads that may be needed soon.
        self.background = Background(16)

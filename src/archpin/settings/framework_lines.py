"""Users' lines for the frameworks' own indexes, which archpin reads in its own way. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from archpin import registry
from archpin.errors import UsageError
from archpin.index.frameworks import FrameworkIndex
from archpin.index.settings import Index, IndexSettings
from archpin.index.urls import checked


def _is_vendors(index: Index) -> bool:
    host = urlsplit(index.url).hostname or ""
    return any(each.index_hosts and each.index_hosts.fullmatch(host) for each in registry.vendors())


class FrameworkLines:
    """Hands each such line to its framework's index, and leaves the others."""

    def __init__(self, given: Mapping[str, str | None], as_written: bool) -> None:
        """`given` has a mirror or "off" by framework. With `as_written`, a line means what it does to pip."""
        self._as_written = as_written
        self._indexes = list(
            filter(None, (each.index(given.get(each.name)) for each in registry.frameworks()))
        )

    def _owner(self, url: str) -> FrameworkIndex | None:
        return next((each for each in self._indexes if url and each.recognizes(url)), None)

    def add_backend(self, backend: str) -> None:
        for each in self._indexes:
            each.add_backend(backend)

    def others(self, indexes: Iterable[Index]) -> list[Index]:
        return list(filter(None, map(self.take, indexes)))

    def take(self, index: Index, *, for_all: bool = True) -> Index | None:
        """Gives back the index if it is to be searched like any other."""
        index = index._replace(url=index.url and checked(index.url))
        if not (owner := self._owner(index.url)):
            return (
                index._replace(ignored_statuses=(*index.ignored_statuses, 403))
                if _is_vendors(index)
                else index
            )
        if self._as_written:
            return owner.mirrored(index)
        owner.add_line(index.url, for_all=for_all)
        return None

    def tie(self, project: str, index: Index) -> Index | None:
        url = index.url and checked(index.url)
        if (owner := self._owner(url)) and not self._as_written and not owner.tie(project, url):
            if not owner.url:
                hint = f"See --{owner.framework}-index."
                raise UsageError(f"{project} is tied to {owner.title}, which is off.", [hint])
            return owner.mirrored(index._replace(url=url))
        return self.take(index, for_all=False)

    def added_to(self, settings: IndexSettings, *, private: bool) -> IndexSettings:
        if self._as_written:
            return settings
        for each in self._indexes:
            each.close(private=private)
        return replace(settings, frameworks=tuple(self._indexes))

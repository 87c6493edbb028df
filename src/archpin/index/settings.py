"""Where packages come from and how to reach them."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple
from urllib.parse import urljoin

from archpin import registry
from archpin.index.frameworks import FrameworkIndex


@cache
def pypi() -> str:
    from distlib.index import DEFAULT_INDEX

    return urljoin(str(DEFAULT_INDEX), "/simple")


@dataclass(frozen=True)
class Network:
    timeout: float = 15
    #: For connecting to a host that archpin can do without. A firewall that drops packets costs this much.
    optional_timeout: float = 5
    retries: int = 3
    offline: bool = False
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    #: Values that take the place of the variables `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`.
    proxy_variables: tuple[tuple[str, str], ...] = ()
    keyring: bool = False


class Index(NamedTuple):
    #: It may hold credentials.
    url: str
    name: str = ""
    #: Whether it is one page or folder of files, and not a page for each project.
    flat: bool = False
    #: Whether it takes the place of PyPI, and whether it serves only the packages that are tied to it.
    default: bool = False
    explicit: bool = False
    #: The versions of "pooled" indexes compete, as in pip. A "first" index that has a project is its only
    #: source, as in uv. A "preferred" one comes before the pool and a "fallback" after it, whatever their
    #: versions.
    priority: Literal["first", "preferred", "pooled", "fallback"] = "pooled"
    #: The HTTP statuses that mean only that it lacks a project.
    ignored_statuses: tuple[int, ...] = ()
    #: Its own dates, by project, with "" for all the others.
    exclude_newer: tuple[tuple[str, str], ...] = ()
    #: Patterns for the projects that come only from here, and for those that never do.
    includes: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    #: The key of uv's that named it, after a $ if it was a variable.
    key: str = ""


@dataclass(frozen=True)
class IndexSettings:
    """URLs here may hold credentials."""

    #: In the order in which they are searched. An empty URL stands for PyPI.
    indexes: tuple[Index, ...] = (Index("", default=True),)
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    #: The projects that come from one index alone.
    ties: tuple[tuple[str, Index], ...] = ()
    #: Dates by project, with "" for all the others.
    exclude_newer: tuple[tuple[str, str], ...] = ()
    frameworks: tuple[FrameworkIndex, ...] = ()
    network: Network = Network()

    @property
    def templates(self) -> list[str]:
        """The pages of links whose address depends on a framework's build."""
        patterns = [each.placeholder for each in registry.frameworks() if each.placeholder]
        return [url for url in self.find_links if any(each.search(url) for each in patterns)]

    @property
    def plain_links(self) -> list[str]:
        return [url for url in self.find_links if url not in self.templates]

    def index_of(self, project: str) -> FrameworkIndex | None:
        """The framework's index whose own project this is."""
        return next((each for each in self.frameworks if each.owns(project)), None)

    @property
    def framework_ties(self) -> dict[str, str]:
        return {project: variant for each in self.frameworks for project, variant in each.ties.items()}

    def only_sources(self, project: str) -> list[Index]:
        """The indexes that the project is tied to, if any."""
        tied = [index for name, index in self.ties if name == project]
        return tied or [index for index in self.indexes if _matches(project, index.includes)]

    def searched_for(self, project: str) -> list[Index]:
        return self.only_sources(project) or [
            each for each in self.indexes if not _matches(project, each.excludes)
        ]

    def date_for(self, project: str, index: Index | None = None) -> str | None:
        """As in uv: the project's own date, then the index's, then the general one."""
        dates, own = dict(self.exclude_newer[::-1]), dict(index.exclude_newer if index else ())
        return dates.get(project) or own.get(project) or own.get("") or dates.get("")

    @property
    def configured_urls(self) -> tuple[str, ...]:
        indexes = (*self.indexes, *(index for _, index in self.ties))
        return tuple(
            filter(
                None,
                (*(each.url for each in indexes), *(each.url for each in self.frameworks), *self.find_links),
            )
        )


def _matches(project: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(project, pattern) for pattern in patterns)

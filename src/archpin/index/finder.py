"""List a project's files across the user's indexes and the frameworks' own."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from archpin import registry
from archpin.errors import FetchError, UsageError
from archpin.events import Event
from archpin.index import dates, urls
from archpin.index.client import Client, StatusError
from archpin.index.frameworks import FrameworkIndex
from archpin.index.pages import File, Page, files_of, split_filename
from archpin.index.settings import Index, IndexSettings, pypi
from archpin.tasks import Once, concurrently

_VARIANT_FOLDER = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")


def variant_of(file: File) -> str | None:
    """The build that a file's label names, or its page's address, or its folder on a framework's index."""
    if file.version.local or not file.from_framework:
        return (
            file.version.local
            or (
                file.is_wheel
                and "-any." not in file.filename
                and _label_of_page(file.source, file.filename.partition("-")[0])
            )
            or None
        )
    folder = file.url.rsplit("/", 2)[-2]
    return folder if _VARIANT_FOLDER.fullmatch(folder) else None


def is_page_for_one_build(file: File) -> bool:
    return bool(_label_of_page(file.source, ""))


@registry.cached
def _label_of_page(address: str, project: str) -> str | None:
    """A framework's own wheels may lie beside its extensions."""
    labels = (
        each.label_in_address(address)
        for each in registry.frameworks()
        if project not in (each.name, *each.companions)
    )
    return next(filter(None, labels), None)


#: Whether a wheel with these tags is of interest.
TagFilter = Callable[[str], bool]
_FALLBACK = 1000


class _Place(NamedTuple):
    owner: FrameworkIndex
    page: str


class _Found(NamedTuple):
    files: list[File]
    #: Whether the user's settings allow no other source for the project.
    final: bool


class Finder:
    """Knows which indexes may serve a project, and gathers its files from them."""

    def __init__(self, settings: IndexSettings, client: Client) -> None:
        self.settings = settings
        self._client = client
        self._flat = Once(self._read_flat)
        self._framework_page: Once[_Place, Page | None] = Once(self._read_framework_page)
        self._filled = Once(self._read_filled)
        #: Gives the addresses that a template may stand for.
        self.fill: Callable[[str], Iterable[str]] = lambda template: ()
        #: Why a framework's index could not be read, by the project that was asked for.
        self.outages: dict[str, FetchError] = {}
        #: The projects that have files which are too new for exclude-newer.
        self.too_new: set[str] = set()
        self._downloads_down: FetchError | None = None
        client.credentials.remember(settings.configured_urls)

    def files(
        self, project: str, wanted: TagFilter, *, frameworks: bool = True, build_named: bool = False
    ) -> list[File]:
        """A project's files from all that may serve it. One of the user's indexes that fails is an error."""
        settings = self.settings
        places = self._framework_pages(project, build_named=build_named) if frameworks else []
        if (
            not places
            or settings.only_sources(project)
            or any(index.priority == "first" for index in settings.indexes)
        ):
            own = self._own_files(project, wanted)  # The name goes to no other host until that is allowed.
            final = own.final and project not in settings.framework_ties
            offered = (
                []
                if final
                else concurrently(lambda each: self._framework_files(each, project, wanted), places)
            )
        else:
            jobs: list[Any] = concurrently(
                lambda each: (
                    self._framework_files(each, project, wanted) if each else self._own_files(project, wanted)
                ),
                [None, *places],
            )
            own, *offered = jobs
        return [*own.files, *self._admitted(project, itertools.chain(*offered), own.files)]

    def root_of(self, file: File, project: str, build: str) -> str:
        """The index or page that lists a file. On a framework's index, the folder of its build."""
        folders = (each.source_for(file, project, build) for each in self.settings.frameworks)
        folder = next(filter(None, folders), None) if file.from_framework else None
        return folder[0] if folder else file.source.removesuffix(f"/{project}/")

    def files_beside(self, project: str, wanted: TagFilter, root: str) -> list[File]:
        """A project's files in a folder of a framework's index, which `files` does not look into."""
        owners = (each for each in self.settings.frameworks if each.url and each.recognizes(root))
        places = (_Place(each, f"{root}/{project}/") for each in owners)
        return [file for place in places for file in self._framework_files(place, project, wanted)]

    def _framework_pages(self, project: str, *, build_named: bool) -> list[_Place]:
        indexes = self.settings.frameworks
        return [
            _Place(each, page) for each in indexes for page in each.pages(project, build_named=build_named)
        ]

    def lists_builds_apart(self, project: str) -> bool:
        """Whether some of its builds are on a page that is read only when a need names one."""
        return self._framework_pages(project, build_named=True) != self._framework_pages(
            project, build_named=False
        )

    def give_up_on_download_host(self, error: FetchError) -> None:
        """From now on, an index with a page for each project counts as down."""
        self._downloads_down = error

    def _own_files(self, project: str, wanted: TagFilter) -> _Found:
        settings = self.settings
        tied, indexes = bool(settings.only_sources(project)), settings.searched_for(project)
        links = [] if tied else [self._flat(url).get(project) for url in settings.plain_links]
        if (
            settings.templates
            and not tied
            and not any(each.name == project for each in registry.frameworks())
        ):
            links += (each.get(project) for template in settings.templates for each in self._filled(template))
        files = self._old_enough(project, list(files_of(project, filter(None, links), wanted)), None)
        for index in (each for each in indexes if each.priority == "first" and not tied):
            if isinstance(page := self._page(index, project), Page) and page.entries:
                return _Found(files + self._files_on(page, project, wanted, index, 0), True)
        rest = [each for each in indexes if each.priority != "first" or tied]
        pages = concurrently(lambda index: self._page(index, project), rest)
        for at, (index, page) in enumerate(zip(rest, pages, strict=True)):
            tier = {"preferred": at - len(rest), "fallback": at + 1}.get(index.priority, 0)
            if isinstance(page, Page):
                files += self._files_on(page, project, wanted, index, tier)
            elif page and not (files or any(isinstance(each, Page) for each in pages)) and not index.name:
                raise page
            elif page and not index.name:
                message = (
                    f"{urls.public(index.url)} answers HTTP {page.status} for "
                    "some packages, and was passed over for those."
                )
                self._client.progress(Event("note", message))
        return _Found(files, tied)

    def _page(self, index: Index, project: str) -> Page | StatusError | None:
        if index.flat:
            return self._flat(index.url).get(project)
        try:
            return self._read_page(f"{(index.url or pypi()).rstrip('/')}/{project}/")
        except StatusError as error:
            if error.status in index.ignored_statuses:
                return error
            raise

    def _files_on(self, page: Page, project: str, wanted: TagFilter, index: Index, tier: int) -> list[File]:
        return self._old_enough(project, list(files_of(project, [page], wanted, tier=tier)), index)

    def _old_enough(self, project: str, files: list[File], index: Index | None) -> list[File]:
        """Apply exclude-newer. Folders and pages of links have no dates, and are exempt as in pip."""
        cutoff = dates.cutoff(self.settings.date_for(project, index) or "false")
        if not (cutoff and files and index) or index.flat or urls.local_path(index.url):
            return files
        if not any(file.uploaded for file in files):
            hint = "For a uv index, `exclude-newer = false` in its table exempts it."
            raise UsageError(
                f"exclude-newer cannot be followed: {files[0].source} gives no upload times.", [hint]
            )
        kept = [file for file in files if file.uploaded and file.uploaded < cutoff]
        if len(kept) < len(files):
            self.too_new.add(project)
        return kept

    def _framework_files(self, place: _Place, project: str, wanted: TagFilter) -> list[File]:
        down = self._downloads_down or self.outages.get(place.owner.framework)
        try:
            if down and place.page.endswith(f"/{project}/"):  # Do not wait again.
                raise down
            page = self._framework_page(place)
        except FetchError as error:
            self.outages[project] = error
            return []
        return list(
            filter(place.owner.lists, files_of(project, filter(None, [page]), wanted, from_framework=True))
        )

    def _admitted(self, project: str, offered: Iterable[File], own: list[File]) -> Iterator[File]:
        cutoff = dates.cutoff(self.settings.date_for(project) or "false")
        # These hosts give the time of the last copy, or none. A release is as old as it is on the user's
        # index.
        released = {file.version.public for file in own} if cutoff else set()
        for file in offered:
            if (
                cutoff
                and file.version.public not in released
                and not (file.uploaded and file.uploaded < cutoff)
            ):
                continue
            # Such an index also has stale copies of ordinary packages, which must not beat the real ones.
            is_copy = not (self.settings.index_of(project) or file.version.local)
            yield replace(file, tier=_FALLBACK) if is_copy else file

    def _read_page(self, url: str, *, from_framework: bool = False) -> Page | None:
        page = self._client.page(url, from_framework=from_framework)
        return page and replace(page, source=urls.public(url))

    def _read_framework_page(self, place: _Place) -> Page | None:
        page = self._read_page(place.page, from_framework=True)
        if page is None and place.owner.must_exist(place.page):
            raise FetchError(f"Cannot read {urls.public(place.page)}: the server denies that it exists.")
        return page

    def _read_filled(self, template: str) -> list[dict[str, Page]]:
        """Most of the addresses have no page, which a storage bucket answers with 403."""

        def read(url: str) -> Page | None:
            try:
                return self._read_page(url)
            except StatusError as error:
                if error.status != 403:
                    raise
                return None

        pages = list(filter(None, concurrently(read, dict.fromkeys(self.fill(template)), 16)))
        if not pages:
            raise FetchError(
                f"Cannot read the find-links page {urls.public(template)}: there is none for any build."
            )
        return [_by_project(page, page.source) for page in pages]

    def _read_flat(self, url: str) -> dict[str, Page]:
        """A find-links page or folder, split by project."""
        name = urls.file_name(url)
        page = Page("", [{"filename": name, "url": url}]) if split_filename(name) else self._read_page(url)
        if page is None:
            if urls.local_path(url):
                return {}  # As in pip: machine-wide settings often name a folder that is not there.
            raise FetchError(f"Cannot read the find-links page {urls.public(url)}: there is no such page.")
        return _by_project(page, urls.public(url))


def _by_project(page: Page, source: str) -> dict[str, Page]:
    entries: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for entry in page.entries:
        if parts := split_filename(entry["filename"]):
            entries[parts[0]].append(entry)
    return {project: Page(page.url, listed, source) for project, listed in entries.items()}

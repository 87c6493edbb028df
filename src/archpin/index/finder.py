"""List a project's files across the user's indexes, the PyTorch index and the JAX page."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from archpin.errors import FetchError, UsageError
from archpin.events import Event
from archpin.index import dates, urls
from archpin.index.client import Client, StatusError
from archpin.index.pages import File, Page, files_of, split_filename
from archpin.index.settings import Index, IndexSettings, pypi
from archpin.tables import table
from archpin.tasks import Once, concurrently

_VARIANT_FOLDER = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")


def variant_of(file: File) -> str | None:
    """The build that a file's label names, or failing that its folder on the PyTorch index."""
    if file.version.local or not file.vendor:
        return file.version.local
    folder = file.url.rsplit("/", 2)[-2]
    return folder if _VARIANT_FOLDER.fullmatch(folder) else None


#: Whether a wheel with these tags is of interest.
Wanted = Callable[[str], bool]
_FALLBACK = 1000


class _Found(NamedTuple):
    files: list[File]
    #: Whether the user's settings allow no other source for the project.
    final: bool


class Finder:
    def __init__(self, settings: IndexSettings, client: Client) -> None:
        self.settings = settings
        self._client = client
        self._flat = Once(self._read_flat)
        self._vendor_page = Once(self._read_vendor_page)
        #: Why a vendor's index could not be read, by the project that was asked for.
        self.outages: dict[str, FetchError] = {}
        #: The projects that have files which are too new for exclude-newer.
        self.too_new: set[str] = set()
        self._torch_down: FetchError | None = None
        client.credentials.remember(settings.configured_urls)

    def files(
        self, project: str, wanted: Wanted, *, vendors: bool = True, jax_page: bool = False
    ) -> list[File]:
        """A project's files from all that may serve it. One of the user's indexes that fails is an error."""
        settings = self.settings
        pages = list(self._vendor_pages(project, jax_page=jax_page)) if vendors else []
        if settings.only_sources(project) or any(index.priority == "first" for index in settings.indexes):
            own = self._own_files(project, wanted)  # The name goes to no other host until that is allowed.
            final = own.final and project not in dict(settings.torch_ties)
            offered = (
                [] if final else concurrently(lambda url: self._vendor_files(url, project, wanted), pages)
            )
        else:
            jobs: list[Any] = concurrently(
                lambda url: (
                    self._vendor_files(url, project, wanted) if url else self._own_files(project, wanted)
                ),
                ["", *pages],
            )
            own, *offered = jobs
        return [*own.files, *self._admitted(project, itertools.chain(*offered), own.files)]

    def give_up_on_torch_index(self, error: FetchError) -> None:
        self._torch_down = error

    def _own_files(self, project: str, wanted: Wanted) -> _Found:
        settings = self.settings
        tied, indexes = bool(settings.only_sources(project)), settings.searched_for(project)
        links = [] if tied else [self._flat(url).get(project) for url in settings.find_links]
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

    def _files_on(self, page: Page, project: str, wanted: Wanted, index: Index, tier: int) -> list[File]:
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

    def _vendor_pages(self, project: str, *, jax_page: bool) -> Iterator[str]:
        settings = self.settings
        if _in_torch_family(project):  # One page lists every variant.
            roots = [settings.torch_index] if settings.torch_index else []
        else:
            roots = list(settings.torch_lines)
        yield from (f"{root.rstrip('/')}/{project}/" for root in roots)
        yield from [settings.jax_page] if jax_page and settings.jax_page else []
        yield from settings.jax_links if project.startswith(("jax", "libtpu")) else ()

    def _vendor_files(self, url: str, project: str, wanted: Wanted) -> list[File]:
        on_torch_index = url.endswith(f"/{project}/")
        try:
            if on_torch_index and (
                down := self._torch_down or self.outages.get("torch")
            ):  # Do not wait again.
                raise down
            page = self._vendor_page(url)
        except FetchError as error:
            self.outages[project] = error
            return []
        files = files_of(project, filter(None, [page]), wanted, vendor=True)
        # Retired folders such as cu121_full repeat the file names of the real ones.
        return [file for file in files if not re.search(r"/(cu\d+|cpu)[_-][\w-]+/[^/]*$", file.entry["url"])]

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
            # The PyTorch index also has stale copies of ordinary packages, which must not beat the real ones.
            is_copy = not (_in_torch_family(project) or file.version.local or project.startswith("jax"))
            yield replace(file, tier=_FALLBACK) if is_copy else file

    def _read_page(self, url: str, *, vendor: bool = False) -> Page | None:
        page = self._client.page(url, vendor=vendor)
        return page and replace(page, source=urls.public(url))

    def _read_vendor_page(self, url: str) -> Page | None:
        page = self._read_page(url, vendor=True)
        if page is None and (url == self.settings.jax_page or url.endswith("/torch/")):
            raise FetchError(f"Cannot read {urls.public(url)}: the server denies that it exists.")
        return page

    def _read_flat(self, url: str) -> dict[str, Page]:
        """A find-links page or folder, split by project."""
        name = urls.file_name(url)
        page = Page("", [{"filename": name, "url": url}]) if split_filename(name) else self._read_page(url)
        if page is None:
            if urls.local_path(url):
                return {}  # As in pip: machine-wide settings often name a folder that is not there.
            raise FetchError(f"Cannot read the find-links page {urls.public(url)}: there is no such page.")
        entries: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for entry in page.entries:
            if parts := split_filename(entry["filename"]):
                entries[parts[0]].append(entry)
        return {project: Page(page.url, listed, urls.public(url)) for project, listed in entries.items()}


def _in_torch_family(project: str) -> bool:
    return project in table("packages")["torch"]["family"]

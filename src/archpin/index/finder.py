"""List a project's files across the user's indexes, the PyTorch index and the JAX page."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from archpin.errors import FetchError
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.pages import File, Page, files_of, split_filename
from archpin.index.settings import IndexSettings
from archpin.tasks import Once, concurrently

_VARIANT_FOLDER = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]+")


def variant_of(file: File) -> str | None:
    """The build that a file's label names, or failing that its folder on the PyTorch index."""
    if file.version.local or not file.vendor:
        return file.version.local
    folder = file.url.rsplit("/", 2)[-2]
    return folder if _VARIANT_FOLDER.fullmatch(folder) else None


class Finder:
    def __init__(self, settings: IndexSettings, client: Client) -> None:
        self.settings = settings
        self._client = client
        self._flat = Once(self._read_flat)
        self._vendor_page = Once(self._read_vendor_page)
        #: Why a vendor's index could not be read, by the project that was asked for.
        self.outages: dict[str, FetchError] = {}
        client.remember_credentials(settings.configured_urls)

    def files(self, project: str, wanted: Callable[[str], bool]) -> list[File]:
        """Files from the user's own indexes. An index that fails is an error, never an empty list."""
        settings = self.settings
        if pinned := dict(settings.pinned_indexes).get(project):
            return list(files_of(project, filter(None, [self._project_page(pinned, project)]), wanted))
        found = [self._flat(url).get(project) for url in settings.find_links]
        for index in () if settings.no_index else settings.first_indexes:
            if (page := self._project_page(index, project)) and page.entries:
                found.append(page)
                break
        else:
            found += concurrently(lambda index: self._project_page(index, project), settings.indexes)
        return list(files_of(project, filter(None, found), wanted))

    def torch_files(self, project: str, wanted: Callable[[str], bool]) -> list[File]:
        """Every variant on the PyTorch index, which lists them all on one page."""
        root = self.settings.torch_index
        files = self._vendor_files(root and f"{root.rstrip('/')}/{project}/", project, wanted)
        # Retired folders such as cu121_full repeat the file names of the real ones.
        return [file for file in files if not re.search(r"/(cu\d+|cpu)[_-][\w-]+/[^/]*$", file.entry["url"])]

    def jax_files(self, project: str, wanted: Callable[[str], bool]) -> list[File]:
        return self._vendor_files(self.settings.jax_page, project, wanted)

    def _vendor_files(self, url: str | None, project: str, wanted: Callable[[str], bool]) -> list[File]:
        try:
            if project != "jaxlib" and "torch" in self.outages:  # Do not wait for it again.
                raise self.outages["torch"]
            page = self._vendor_page(url) if url else None
        except FetchError as error:
            self.outages[project] = error
            return []
        return list(files_of(project, filter(None, [page]), wanted, vendor=True))

    def _read_page(self, url: str, *, vendor: bool = False) -> Page | None:
        page = self._client.page(url, vendor=vendor)
        return page and replace(page, source=urls.public(url))

    def _read_vendor_page(self, url: str) -> Page | None:
        page = self._read_page(url, vendor=True)
        if page is None and (url == self.settings.jax_page or url.endswith("/torch/")):
            raise FetchError(f"Cannot read {urls.public(url)}: the server denies that it exists.")
        return page

    def _project_page(self, index: str, project: str) -> Page | None:
        return self._read_page(f"{index.rstrip('/')}/{project}/")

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

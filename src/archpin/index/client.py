"""Pages, byte ranges and whole files, from the web or from disk, through the cache."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin, urlsplit

from archpin import limits
from archpin.errors import FetchError
from archpin.events import Event, Progress
from archpin.files import replacing, sha256_of
from archpin.index import pages, urls
from archpin.index.cache import Cache
from archpin.index.credentials import Credentials
from archpin.index.pages import File, Page
from archpin.index.settings import Network
from archpin.tasks import Once

if TYPE_CHECKING:
    from requests import Response

    from archpin.index.http import Http

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_AS_STORED = {"Accept-Encoding": "identity"}


class NoRangesError(Exception):
    """The server does not answer range requests properly."""


class StatusError(FetchError):
    """The server answered, with a status that is of no use."""

    status = 0


class DownloadHostError(FetchError):
    """A framework's index lists its files on another host, and neither that nor its own serves them."""


class Range(NamedTuple):
    data: bytes
    #: The size of the whole file and its ETag, which together show whether it changed between reads.
    total: int
    etag: str


class Download(NamedTuple):
    path: Path
    sha256: str


class Client:
    """Fetches pages, byte ranges and whole files, through the cache."""

    def __init__(self, network: Network, cache: Cache, progress: Progress, keeps_pages: bool = False) -> None:
        self.network = network
        self.cache = cache
        self.progress = progress
        self.credentials = Credentials(use_keyring=network.keyring)
        #: For each download host of a framework's index, whether it serves its files.
        self._serving: dict[urls.Origin, Once[None, str | None]] = {}
        self._session: Once[None, Http] = Once(self._connect)
        self._opened: Http | None = None
        self._downloads: dict[str, Once[None, Download]] = {}
        self._on_disk: dict[str, Path] = {}
        #: With `keeps_pages`, how to give each page again. It is parsed anew, since that takes less memory.
        self._kept: dict[tuple[str, bool], Callable[[], Page | None]] = {}
        self._keeps_pages = keeps_pages
        self._sha256 = Once(sha256_of)

    @property
    def received(self) -> int:
        return self._opened.received if self._opened else 0

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _connect(self, _: None) -> Http:
        from archpin.index.http import Http  # Importing requests is most of a satisfied install's time.

        self._opened = Http(self.network, self.credentials)
        return self._opened

    def _http(self, url: str) -> Http:
        if self.network.offline:
            raise FetchError(f"{urls.public(url)} is not in the cache.", ["Run once without --offline."])
        return self._session(None)

    def page(self, url: str, *, from_framework: bool = False) -> Page | None:
        """The files that `url` lists, or None if there is no such page."""
        if kept := self._kept.get((url, from_framework)):
            return kept()
        key = urls.public(url)
        if path := urls.local_path(url):
            return _local_page(path)
        head, _, body = (self.cache.get("pages", key) or b"{}").partition(b"\n")
        saved = json.loads(head)
        if self.network.offline and saved:
            return pages.parse_page(body, saved["type"], saved["url"]) if saved["url"] else None
        http = self._http(url)

        def keeping(give: Callable[[], Page | None]) -> Page | None:
            page = give()
            if self._keeps_pages:
                self._kept[url, from_framework] = give
            return page

        def read(response: Response) -> Page | None:
            status = response.status_code
            if status == 304 and saved.get("etag"):
                return keeping(partial(pages.parse_page, body, saved["type"], saved["url"]))
            # A framework's index is a storage bucket, which denies what it lacks. A firewall's 403 is HTML.
            kind = response.headers.get("Content-Type", "")
            if status in (404, 410) or (status == 403 and from_framework and "html" not in kind):
                self.cache.put("pages", key, b'{"url": null}')
                return keeping(lambda: None)
            _expect(response, 200)
            fresh = http.body(response, limits.PAGE_BYTES)
            page = keeping(partial(pages.parse_page, fresh, kind, response.url))
            about = {"url": response.url, "type": kind, "etag": response.headers.get("ETag")}
            if not (b"@" in fresh and re.search(rb"://[^/\s\"'<>]+@", fresh)):  # Links may hold credentials.
                self.cache.put("pages", key, json.dumps(about).encode() + b"\n", fresh)
            self.credentials.remember(str(entry["url"]) for entry in (page.entries[:1] if page else ()))
            return page

        headers = {"Accept": pages.ACCEPT, **({"If-None-Match": saved["etag"]} if saved.get("etag") else {})}
        return http.get(url, read, headers, patient=not from_framework)

    def small(self, url: str, limit: int) -> bytes | None:
        """The whole of a small file, or None if the server has none to give."""
        http = self._http(url)
        return http.get(url, lambda answer: http.body(answer, limit) if answer.status_code == 200 else None)

    def range(self, url: str, start: int, length: int) -> Range:
        """`length` bytes from `start`, or with a negative `start` the last `length` bytes."""
        http = self._http(url)

        def read(response: Response) -> Range:
            if response.status_code in (200, 400, 405, 416, 501):
                raise NoRangesError
            _expect(response, 206)
            match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if not match:
                raise NoRangesError
            first, last, total = map(int, match.groups())
            expected = max(0, total - length) if start < 0 else start
            if (first, last + 1) != (expected, min(expected + length, total)):
                raise NoRangesError
            data = bytearray()
            for chunk in http.chunks(response):
                data += chunk
                if len(data) > length:
                    break
            if len(data) != last + 1 - first:
                raise NoRangesError
            return Range(bytes(data), total, response.headers.get("ETag", ""))

        wanted = f"-{length}" if start < 0 else f"{start}-{start + length - 1}"
        return http.get(url, read, {"Range": f"bytes={wanted}", **_AS_STORED})

    def url_of(self, file: File) -> str:
        """Where to get a file.

        Firewalls often let a framework's index through and block its download host.
        """
        if not file.from_framework or self.network.offline or urls.origin(file.url) == urls.origin(file.page):
            return file.url
        check = self._serving.setdefault(urls.origin(file.url), Once(lambda _: self._stand_in_host(file)))
        host = check(None)
        return (
            urlsplit(file.url)._replace(scheme=urlsplit(host).scheme, netloc=urlsplit(host).netloc).geturl()
            if host
            else file.url
        )

    def _stand_in_host(self, file: File) -> str | None:
        """None if the listed host works."""
        first = {"Range": "bytes=0-0", **_AS_STORED}

        def read(response: Response) -> None:
            if response.status_code not in (200, 206):
                _expect(response, 206)

        try:
            return self._http(file.url).get(file.url, read, first, patient=False)
        except FetchError as error:
            try:
                self._http(file.page).get(
                    urljoin(file.page, urlsplit(file.url).path), read, first, patient=False
                )
            except FetchError:
                raise DownloadHostError(error.message) from None
        return file.page

    def on_disk(self, file: File) -> Path | None:
        """Where the whole file already is, if anywhere."""
        if path := urls.local_path(file.url) or self._on_disk.get(file.key):
            return path
        kept = self.cache.kept_path(file.key, file.filename)
        if kept and kept.is_file() and self._trusts_kept(file, kept):
            self._on_disk[file.key] = kept
            return kept
        return None

    def _trusts_kept(self, file: File, path: Path) -> bool:
        # With no hash to check, the server may have another file under that name by now.
        return self._sha256(path) == file.sha256 if file.sha256 else self.network.offline

    def download(self, file: File) -> Download:
        """Fetch the whole file once, and check it against the hash that the index gave."""
        return self._downloads.setdefault(file.key, Once(lambda _: self._download(file)))(None)

    def _download(self, file: File) -> Download:
        try:
            done = self.download_to(file, self.cache.download_path(file.key, file.filename))
        except OSError:  # The cache's disk may be full.
            if self.cache.folder is None or urls.local_path(file.url):
                raise
            done = self.download_to(file, self.cache.scratch_path(file.key, file.filename))
        self._on_disk[file.key] = done.path
        return done

    def download_to(self, file: File, path: Path) -> Download:
        """Like `download`, to `path` unless the file is on disk already."""
        if present := self.on_disk(file):
            return Download(present, _verified(file, self._sha256(present)))
        http = self._http(file.url)
        self.progress(Event("detail", f"Downloading {file.filename}"))

        def read(response: Response) -> str:
            _expect(response, 200)
            with replacing(path) as temporary:
                return _verified(file, _save(http.chunks(response), temporary))

        return Download(path, http.get(self.url_of(file), read, _AS_STORED))


def _save(chunks: Iterable[bytes], path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as stream:
        for chunk in chunks:
            digest.update(chunk)
            stream.write(chunk)
    return digest.hexdigest()


def _verified(file: File, sha256: str) -> str:
    if file.sha256 and sha256 != file.sha256:
        raise FetchError(f"{file.filename} has the wrong hash: sha256 {sha256}, not {file.sha256}.")
    return sha256


def _expect(response: Response, status: int) -> None:
    if response.status_code != status:
        hint = (
            "Check this host's credentials: archpin takes them from "
            "the index URL, netrc or --keyring-provider."
        )
        error = StatusError(
            f"Cannot read {response.url}: HTTP {response.status_code}.",
            [hint] * (response.status_code in (401, 403)),
        )
        error.status = response.status_code
        raise error


def _local_page(path: Path) -> Page | None:
    """An HTML file, a folder with an index.html, or a folder of wheels."""
    listing = path / "index.html" if path.is_dir() else path
    if listing.is_file():
        return pages.parse_page(listing.read_bytes(), "text/html", listing.as_uri())
    if not path.is_dir():
        return None
    entries = [{"filename": each.name, "url": each.as_uri()} for each in sorted(path.iterdir())]
    return Page(path.as_uri(), entries)

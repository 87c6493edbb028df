"""Parse project pages (PEP 503 and PEP 691) and flat find-links pages. No I/O."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urljoin

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from archpin.errors import FetchError
from archpin.index import dates, urls

ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"

_SDIST_ENDINGS = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz")
_SAFE_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]*", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")
_BASE = re.compile(r"""<base\s[^<>]*?href=["']([^"'<>]+)""", re.IGNORECASE)
_UPLOAD_TIME = re.compile(r"""data-upload-time=["']([^"'<>]+)["'][^<>]*>([^<>]+)<""")
_PAGE_SIGNS = re.compile(r"links for|pypi:repository-version|index of|directory listing", re.IGNORECASE)
# Fragments that are no hash, and newer minor API versions, trouble only the HTML parser.
_PLAIN_FRAGMENT = re.compile(r"""#[\w-]*(?=["'])""")
warnings.filterwarnings("ignore", message=".*API minor version.*")


@dataclass(frozen=True, eq=False)
class File:
    """A wheel or sdist that an index lists. Its fields are worked out only if it is considered."""

    filename: str
    version: Version
    #: What its link is relative to, and the address that was asked for. Neither has credentials.
    page: str
    source: str
    entry: Mapping[str, Any]
    #: Whether it comes from a framework's own index, and not from the user's indexes.
    from_framework: bool = False
    #: A file of a lower tier is preferred, whatever its version.
    tier: int = 0

    @classmethod
    def at(cls, url: str, version: Version, sha256: str | None = None, filename: str | None = None) -> File:
        """A file that was named directly."""
        entry = {"url": urls.public(url), "hashes": {"sha256": sha256} if sha256 else {}}
        return cls(filename or urls.file_name(url), version, "", "", entry)

    @cached_property
    def url(self) -> str:
        try:
            url = urljoin(self.page, urls.address(str(self.entry["url"])))
            urls.origin(url)
        except ValueError:
            raise FetchError(f"The link to {self.filename} is not a valid URL.") from None
        if self.page.startswith("http") and not url.startswith(("http:", "https:")):
            raise FetchError(f"{self.page} links to {url}, which is not a web address.")
        return re.sub(r"\s", lambda space: f"%{ord(space[0]):02X}", url)

    @cached_property
    def sha256(self) -> str | None:
        return _sha256(self.entry.get("hashes"))

    @property
    def key(self) -> str:
        return self.sha256 or self.url

    @property
    def size(self) -> int | None:
        size = self.entry.get("size")
        return size if isinstance(size, int) and size > 0 else None

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def tags(self) -> str:
        """Such as cp312-cp312-win_amd64. Empty for an sdist."""
        return "-".join(self.filename[:-4].split("-")[-3:]) if self.is_wheel else ""

    @cached_property
    def uploaded(self) -> datetime | None:
        try:
            return dates.instant(str(self.entry.get("upload-time")))
        except (ValueError, OverflowError):
            return None

    @property
    def yanked(self) -> bool:
        return bool(self.entry.get("yanked"))

    @property
    def requires_python(self) -> str:
        return str(self.entry.get("requires-python") or "")

    @property
    def sidecar(self) -> object:
        """What the index says of PEP 658 metadata: false, true, or its hashes."""
        return self.entry.get("core-metadata") or self.entry.get("dist-info-metadata")

    @property
    def sidecar_sha256(self) -> str | None:
        return _sha256(self.sidecar)


def _sha256(hashes: object) -> str | None:
    value = str(hashes.get("sha256")).lower() if isinstance(hashes, dict) else ""
    return value if _SHA256.fullmatch(value) else None


@dataclass(frozen=True)
class Page:
    url: str
    entries: list[dict[str, Any]]
    source: str = ""


def parse_page(body: bytes, content_type: str, url: str) -> Page:
    try:
        if "json" in content_type:
            data = json.loads(body)
            if not str(data.get("meta", {}).get("api-version", "1.")).startswith("1."):
                raise FetchError(f"{url} uses an index API version that archpin does not know.")
            if not all(isinstance(entry["filename"], str) and entry["url"] for entry in data["files"]):
                raise ValueError
            return Page(url, data["files"])
        return _parse_html(body.decode("utf-8", "replace"), url)
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError):
        raise not_an_index(url) from None


def not_an_index(url: str) -> FetchError:
    hint = "A captive portal, a proxy or a login page may be answering in its place."
    return FetchError(f"{url} did not answer with a list of packages.", [hint])


def _parse_html(text: str, url: str) -> Page:
    from mousebender import simple

    try:
        details = simple.from_project_details_html(_PLAIN_FRAGMENT.sub("", text), "page")
    except simple.UnsupportedAPIVersion:
        raise FetchError(f"{url} uses an index API version that archpin does not know.") from None
    entries: list[Any] = details["files"]
    lists_files = any(entry["filename"].endswith((".whl", ".egg", *_SDIST_ENDINGS)) for entry in entries)
    has_prose = re.sub(r"<[^<>]*>", "", text).strip() or re.search(r"<script|<form|refresh", text, re.I)
    if not lists_files and has_prose and not _PAGE_SIGNS.search(text):
        raise not_an_index(url)
    if "data-upload-time" in text:  # The parser does not know it.
        times = {name.strip(): time for time, name in _UPLOAD_TIME.findall(text)}
        entries = [{**entry, "upload-time": times.get(entry["filename"])} for entry in entries]
    base = _BASE.search(text)
    return Page(urljoin(url, base[1]) if base else url, entries)


@lru_cache(maxsize=16384)
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


_canonical = lru_cache(maxsize=4096)(canonicalize_name)


def split_filename(filename: str) -> tuple[str, str, str] | None:
    """The project, version and tags in a file's name. An sdist has no tags.

    `packaging` takes 22 ms for a page of 5,000 wheels, against 3 ms here, and most are for other systems.
    """
    if filename.endswith(".whl"):
        parts = filename[:-4].split("-")
        # A sixth part is a build number. Anything else there is a wheel variant, which pip cannot install.
        if len(parts) == 5 or (len(parts) == 6 and parts[2][:1].isdigit()):
            return _canonical(parts[0]), parts[1], "-".join(parts[-3:])
        return None
    for ending in _SDIST_ENDINGS:
        if filename.endswith(ending):
            name, _, version = filename[: -len(ending)].rpartition("-")
            return _canonical(name), version, ""
    return None


def files_of(
    project: str,
    pages: Iterable[Page],
    wanted: Callable[[str], bool],
    *,
    from_framework: bool = False,
    tier: int = 0,
) -> Iterator[File]:
    """The project's files on these pages. Wheels whose tags are not `wanted` are dropped unparsed."""
    unwanted: set[str] = set()
    for page in pages:
        for entry in page.entries:
            filename = entry["filename"]
            # Nine in ten of a large page's wheels are for other systems, and a few endings tell which.
            if (ending := filename.split("-", 2)[-1]) in unwanted:
                continue
            parts = split_filename(filename)
            if parts and parts[2] and not wanted(parts[2]):
                unwanted.add(ending)
            elif (
                parts
                and parts[0] == project
                and _SAFE_NAME.fullmatch(filename)
                and (version := parse_version(parts[1]))
            ):
                yield File(filename, version, page.url, page.source, entry, from_framework, tier)

"""URLs, their credentials, and local paths."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

Origin = tuple[str, str, int]


def is_url(text: str) -> bool:
    return "://" in text or text.startswith("file:")


def as_url(location: str, base: Path | None = None) -> str:
    """A URL for something that pip accepts as either a URL or a path."""
    if is_url(location):
        return location
    return Path(os.path.abspath((base or Path()) / os.path.expanduser(location))).as_uri()


def local_path(url: str) -> Path | None:
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(url).path))


def origin(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def credentials(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    return None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))


def public(url: str) -> str:
    """The URL without its credentials. The `git` of `git@host` is none."""
    if "@" not in url:
        return url
    parts = urlsplit(url)
    if "ssh" in parts.scheme and not parts.password:
        return url
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)


def file_name(url: str) -> str:
    """The last part of the URL's path. It never holds a separator."""
    path = unquote(url.partition("#")[0].partition("?")[0])
    return path.replace("\\", "/").rpartition("/")[2]

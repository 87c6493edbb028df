"""URLs, their credentials, and local paths."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from archpin.errors import UsageError
from archpin.secrets import redact_broken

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

    _, host, path, _, _ = urlsplit(url)
    if host in ("", "localhost"):
        return Path(url2pathname(path))
    if os.name != "nt":
        raise UsageError(
            f"{url} is on another host, and only Windows can open such a path.",
            ["A local path has three slashes: file:///..."],
        )
    return Path(f"//{host}{unquote(path)}")


def origin(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def credentials(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    return None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))


def with_credentials(url: str, user: str, password: str) -> str:
    if not (user or password):
        return url
    return public(url).replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def public(url: str) -> str:
    """The URL without its credentials. The `git` of `git@host` is none."""
    if "@" not in url:
        return url
    parts = urlsplit(url)
    if "ssh" in parts.scheme and not parts.password:
        return url
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)


def address(url: str) -> str:
    """The URL without its credentials and its fragment."""
    return public(url).partition("#")[0]


def file_name(url: str) -> str:
    """The last part of the URL's path. It never holds a separator."""
    path = unquote(url.partition("#")[0].partition("?")[0])
    return path.replace("\\", "/").rpartition("/")[2]


def checked(location: str) -> str:
    """The URL of an index or a file that the user named."""
    url = as_url(location)
    try:
        scheme, host, _ = origin(url)
    except ValueError:
        scheme = host = ""
    if scheme != "file" and not (scheme in ("http", "https") and host):
        shown = redact_broken(url)  # The usual cause is a password with a slash in it.
        raise UsageError(f"{shown} is not a valid URL.", ["Percent-encode any /, #, ? or @ in a password."])
    return url

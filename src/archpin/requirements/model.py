"""What the user asked for."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archpin.errors import UsageError
from archpin.index import urls
from archpin.index.pages import split_filename
from archpin.secrets import redact_broken
from archpin.settings.options import PipOptions

_NAMED_URL = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@\s*[\w+]+:")
_NAMED_PATH = re.compile(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*([./~].*)")
_LOCATION = re.compile(
    r"[\w+]+://|file:|[.~]|[^\s;@]*[/\\]|[^\s;@]*\.(whl|zip|tgz|tar\.\w+)(\[[^\]]*\])?\s*(;|$)"
)
_ANY = SpecifierSet()


class Link(NamedTuple):
    """A wheel, sdist, folder or VCS checkout that was named directly."""

    url: str
    editable: bool = False

    @property
    def is_vcs(self) -> bool:
        return bool(re.match(r"(git|hg|svn|bzr)\+", self.url))

    @property
    def is_folder(self) -> bool:
        path = urls.local_path(self.url)
        return bool(path and path.is_dir())

    def fragment(self, key: str) -> str | None:
        match = re.search(rf"[#&]{key}=([^&]+)", self.url)
        return match[1] if match else None


class Wanted(NamedTuple):
    """One requirement or constraint. A link's `name` is empty until its metadata has been read."""

    name: str
    specifier: SpecifierSet = _ANY
    extras: tuple[str, ...] = ()
    marker: Marker | None = None
    link: Link | None = None
    hashes: tuple[str, ...] = ()
    #: The file and line, for messages.
    where: str = ""

    def __str__(self) -> str:
        named = self.name + (f"[{','.join(self.extras)}]" if self.extras else "")
        return f"{named} @ {urls.public(self.link.url)}" if self.link else f"{named}{self.specifier}"


@dataclass
class Inputs:
    requirements: list[Wanted] = field(default_factory=list)
    constraints: list[Wanted] = field(default_factory=list)
    #: As in uv, these replace every requirement on their package.
    overrides: list[Wanted] = field(default_factory=list)
    #: Packages that are left out, whatever requires them.
    excluded: set[str] = field(default_factory=set)
    #: The options in each file that was read.
    options: list[PipOptions] = field(default_factory=list)


def parse_wanted(text: str, where: str = "", base: Path | None = None, *, editable: bool = False) -> Wanted:
    """Parse anything that `pip install` takes as a requirement. Paths are relative to `base`."""
    text = text.strip()
    try:
        wanted = _parse(text, where, base, editable)
        if wanted.link:
            urls.origin(wanted.link.url)
    except (ValueError, RecursionError) as error:
        shown = redact_broken(text)[:200]
        hints = [] if "://" in text else [str(error).partition("\n")[0]]
        raise UsageError(
            f"{where + ': ' if where else ''}{shown!r} is not a valid requirement.", hints
        ) from None
    return wanted


def _parse(text: str, where: str, base: Path | None, editable: bool) -> Wanted:
    if named := _NAMED_PATH.fullmatch(text):
        return _location(named[2], where, base, editable)._replace(**_identity(Requirement(named[1])))
    if not _NAMED_URL.match(text) and (editable or _LOCATION.match(text)):
        return _location(text, where, base, editable)
    return from_standard(Requirement(text), where, editable=editable)


def from_standard(parsed: Requirement, where: str = "", *, editable: bool = False) -> Wanted:
    link = Link(parsed.url, editable) if parsed.url else None
    return Wanted(
        specifier=parsed.specifier, marker=parsed.marker, link=link, where=where, **_identity(parsed)
    )


def _identity(parsed: Requirement) -> dict[str, Any]:
    return {
        "name": canonicalize_name(parsed.name),
        "extras": tuple(sorted(map(canonicalize_name, parsed.extras))),
    }


def _location(text: str, where: str, base: Path | None, editable: bool) -> Wanted:
    location, *marker = re.split(r";\s" if urls.is_url(text) else ";", text, maxsplit=1)
    location, _, extras = (
        location.strip().rpartition("[") if location.strip().endswith("]") else (location.strip(), "", "")
    )
    link = Link(urls.as_url(location, base), editable)
    if (path := urls.local_path(link.url)) and not os.path.exists(path):
        raise UsageError(f"{where + ': ' if where else ''}{location} does not exist.")
    wheel = split_filename(urls.file_name(link.url)) if urls.file_name(link.url).endswith(".whl") else None
    name = wheel[0] if wheel else canonicalize_name(link.fragment("egg") or "")
    listed = sorted(
        canonicalize_name(extra.strip()) for extra in extras.rstrip("]").split(",") if extra.strip()
    )
    return Wanted(name, _ANY, tuple(listed), Marker(marker[0]) if marker else None, link, where=where)

"""Write and read pylock.toml (PEP 751)."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin.errors import NothingFitsError, UsageError
from archpin.files import parse_toml, read_text
from archpin.index import urls
from archpin.index.pages import File, parse_version, split_filename
from archpin.planning.model import Package
from archpin.requirements.model import Link, Wanted
from archpin.target.python import Python

if TYPE_CHECKING:
    from packaging import pylock


class Located(NamedTuple):
    """A package with all that a lock says of it."""

    package: Package
    #: Where its file is, without credentials.
    url: str
    sha256: str | None
    #: The systems that it is for, if not all of the lock's.
    marker: str = ""


def render(located: Iterable[Located], base: Path | None, about: Mapping[str, Any]) -> str:
    """Local paths are relative to `base`, if there is one. `about` holds the other top-level keys."""
    import tomli_w
    from packaging import pylock

    data = {
        "lock-version": "1.0",
        "created-by": "archpin",
        **about,
        "packages": [_entry(each, base) for each in located],
    }
    return tomli_w.dumps(pylock.Pylock.from_dict(data).to_dict())


def place(url: str, base: Path | None) -> dict[str, str]:
    path = urls.local_path(url)
    if path is None:
        return {"url": url}
    return {
        "path": Path(os.path.relpath(path, base)).as_posix()
        if base and path.anchor == base.anchor
        else str(path)
    }


def _entry(located: Located, base: Path | None) -> dict[str, Any]:
    package, url, sha256, marker = located
    entry: dict[str, Any] = {"name": package.name, **({"marker": marker} if marker else {})}
    link, file = package.link, package.file
    inside = {"subdirectory": part} if link and (part := link.fragment("subdirectory")) else {}
    if link and link.is_vcs:
        kind, repository, revision = split_vcs(url)
        asked = {"requested-revision": revision} if revision else {}
        return entry | {
            "vcs": {"type": kind, "url": repository, **asked, "commit-id": package.commit, **inside}
        }
    if link and sha256 is None:
        return entry | {"directory": {**place(url, base), "editable": link.editable, **inside}}
    entry["version"] = str(package.version)
    described: dict[str, Any] = {**place(url, base), "hashes": {"sha256": sha256}}
    if link or file is None:
        return entry | {"archive": described | inside}
    described = {"name": file.filename, **described, **({"size": file.size} if file.size else {})}
    return entry | ({"wheels": [described]} if file.is_wheel else {"sdist": described})


def split_vcs(url: str) -> tuple[str, str, str]:
    """The tool, repository and revision in a URL such as git+https://host/path@v1."""
    kind, _, rest = url.partition("#")[0].partition("+")
    scheme, _, address = rest.partition("://")
    host, slash, path = address.partition("/")
    path, _, revision = path.partition("@")
    return kind, f"{scheme}://{host}{slash}{path}", revision


class Lock:
    """A pylock.toml from any tool."""

    def __init__(self, path: Path, exported: Path | None = None) -> None:
        """`exported` is uv's rendering of its own lock at `path`, whose files need not all have a hash."""
        from packaging import pylock

        self.path, self._needs_hashes, self._folder = path, exported is None, (exported or path).parent
        text = read_text(exported or path).text
        text = text.replace("hashes = {}", 'hashes = { none = "" }') if exported else text
        try:
            self._lock = pylock.Pylock.from_dict(parse_toml(text, path))
        except pylock.PylockValidationError as error:
            raise UsageError(f"{path} is not a valid lock: {error}.") from None

    @property
    def record(self) -> Mapping[str, Any]:
        """Its `[tool.archpin]` table."""
        record: Mapping[str, Any] = (self._lock.tool or {}).get("archpin", {})
        return record

    def versions(self, python: Python) -> dict[str, Version]:
        """For a system that it lacks, any other's."""
        listed = sorted(self._lock.packages, key=lambda each: python.applies(each.marker))
        return {package.name: package.version for package in listed if package.version}

    @property
    def files(self) -> Iterator[tuple[str, Version, str, str]]:
        """The name, version, file name and sha256 of each file."""
        for package in self._lock.packages:
            for each in (*(package.wheels or ()), package.sdist, package.archive):
                if each and package.version and "sha256" in each.hashes:
                    filename = getattr(each, "filename", None) or urls.file_name(self._url(each))
                    yield package.name, package.version, filename, each.hashes["sha256"]

    @property
    def commits(self) -> dict[str, Link]:
        """Each VCS link as it was asked for, with the link to its locked commit."""
        found = (package.vcs for package in self._lock.packages if package.vcs)
        return {
            f"{vcs.type}+{vcs.url}@{vcs.requested_revision or ''}".rstrip("@"): self._link(vcs)
            for vcs in found
        }

    def select(
        self, python: Python, extras: Iterable[str], groups: Iterable[str]
    ) -> tuple[list[Wanted], dict[str, File]]:
        """The requirements for this Python, and the one file that each may come from."""
        from packaging import pylock

        environment: Any = python.markers
        try:
            chosen = list(
                self._lock.select(
                    environment=environment,
                    tags=python.tags,
                    extras=list(extras),
                    dependency_groups=list(groups) or None,
                )
            )
        except pylock.PylockSelectError as error:
            hint = f"Lock again with --python-version {python.series} --platform {python.platform}."
            raise NothingFitsError(
                f"{self.path} is not for {python} on {python.platform}: {error}.", [hint]
            ) from None
        requirements, files = [], {}
        for package, source in chosen:
            if not isinstance(source, pylock.PackageWheel | pylock.PackageSdist):
                requirements.append(Wanted(package.name, link=self._link(source), where=str(self.path)))
                continue
            parts = split_filename(source.filename)
            version = parts and parse_version(parts[1])
            if (
                not version
                or (self._needs_hashes and "sha256" not in source.hashes)
                or urls.file_name(source.filename) != source.filename
            ):
                raise UsageError(f"{self.path} has no valid file name and sha256 hash for {package.name}.")
            files[str(package.name)] = File.at(
                self._url(source), version, source.hashes.get("sha256"), source.filename
            )
            requirements.append(Wanted(package.name, SpecifierSet(f"=={version}"), where=str(self.path)))
        return requirements, files

    def _url(self, source: Any) -> str:
        return urls.as_url(source.path, self._folder) if source.path else str(source.url)

    def _link(self, source: pylock.PackageVcs | pylock.PackageDirectory | pylock.PackageArchive) -> Link:
        from packaging import pylock

        url = self._url(source)
        fragments = [f"subdirectory={source.subdirectory}"] if source.subdirectory else []
        if isinstance(source, pylock.PackageVcs):
            url = f"{source.type}+{url}@{source.commit_id}"
        elif isinstance(source, pylock.PackageArchive) and "sha256" in source.hashes:
            fragments.append(f"sha256={source.hashes['sha256']}")
        return Link(f"{url}#{'&'.join(fragments)}".rstrip("#"), bool(getattr(source, "editable", False)))

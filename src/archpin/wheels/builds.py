"""Metadata for sdists, folders and VCS checkouts. Where it is not static, pip or uv builds it."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from archpin import limits, toml
from archpin.events import Event
from archpin.index import urls
from archpin.index.pages import File, parse_version, split_filename
from archpin.requirements.model import Link
from archpin.subprocesses import Subprocesses
from archpin.tasks import Once
from archpin.wheels.metadata import Metadata, header_fields, parse_metadata

_COMPILED = re.compile(
    r"(\.(c|cc|cpp|cu|f|f90|go|pyx|rs)|Makefile|CMakeLists\.txt|meson\.build)$", re.IGNORECASE
)


class Described(NamedTuple):
    metadata: Metadata
    #: The commit that a VCS link stood for.
    commit: str | None = None


class Builder:
    """Gets the metadata of what is not a wheel, building it only if it must."""

    def __init__(self, subprocesses: Subprocesses) -> None:
        self.subprocesses = subprocesses
        self._client = subprocesses.client
        self.sdist: Once[File, Metadata] = Once(self._sdist)
        self.source: Once[Link, Described] = Once(self._source)

    def _sdist(self, file: File) -> Metadata:
        subprocesses, name = self.subprocesses, (split_filename(file.filename) or ("",))[0]
        python = subprocesses.interpreter.python
        # setup.py may look at all of these.
        key = " ".join(
            [str(file.sha256), python.series, python.platform, *subprocesses.config_settings(name)]
        )
        if file.sha256 and (saved := self._client.cache.get_json("sdists-1", key)):
            return Metadata.from_json(saved)
        path = self._client.download(file).path
        metadata, pure = _look_into(path)
        if metadata is None:
            subprocesses.check_build(file.filename)
            metadata = (
                self._build_pure(path, name)
                if pure
                else self._build(path.as_uri(), file.filename, name).metadata
            )
        if file.sha256:
            self._client.cache.put_json("sdists-1", key, metadata)
        return metadata

    def _source(self, link: Link) -> Described:
        path = None if link.fragment("subdirectory") else urls.local_path(link.url)
        project = path / "pyproject.toml" if path else None
        if project and project.is_file() and (metadata := _from_pyproject(project.read_bytes())):
            return Described(metadata)
        url = shown = urls.public(link.url)
        self.subprocesses.check_build(shown, is_folder=link.is_folder)
        if url.startswith("http"):  # pip is given no logins.
            file = File.at(url, Version("0"), link.fragment("sha256"))
            url = self._client.download(file).path.as_uri() + "".join(url.partition("#")[1:])
        return self._build(url, shown, link.url)

    def _build_pure(self, sdist: Path, name: str) -> Metadata:
        """With nothing to compile, uv has built a wheel before pip has its metadata."""
        import zipfile

        self._client.progress(Event("detail", f"Building {sdist.name} for its metadata"))
        folder = self.subprocesses.scratch_file("built", "").parent
        arguments = [
            "build",
            "--wheel",
            "--out-dir",
            str(folder),
            *self.subprocesses.isolation_flags(name),
            *(f"--config-settings={each}" for each in self.subprocesses.config_settings(name)),
            str(sdist),
        ]
        self.subprocesses.uv(arguments, f"to build {sdist.name}", builds=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            return parse_metadata(
                wheel.read(
                    min((name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")), key=len)
                )
            )

    def _build(self, url: str, shown: str, name: str) -> Described:
        self._client.progress(Event("step", f"Asking pip for the metadata of {shown}"))
        subprocesses = self.subprocesses
        report = subprocesses.scratch_file("report.json", "")
        arguments = [
            "install",
            "--dry-run",
            "--no-deps",
            "--ignore-installed",
            "--ignore-requires-python",
            "--quiet",
        ]
        arguments += [
            *subprocesses.isolation_flags(name),
            "--report",
            str(report),
            "-r",
            str(subprocesses.scratch_file("r.txt", subprocesses.pip_line(url, name))),
        ]
        subprocesses.pip(
            arguments, f"to get the metadata of {shown}", builds=True, anywhere=subprocesses.is_isolated(name)
        )
        item = json.loads(report.read_bytes())["install"][0]
        fields = {
            key.replace("_", "-"): value if isinstance(value, list) else [value]
            for key, value in item["metadata"].items()
        }
        return Described(
            Metadata.from_fields(fields), item["download_info"].get("vcs_info", {}).get("commit_id")
        )


def _look_into(sdist: Path) -> tuple[Metadata | None, bool]:
    """The metadata that an sdist states for certain, and whether it has nothing to compile."""
    import tarfile

    pure = True
    with contextlib.suppress(tarfile.TarError, OSError, EOFError), tarfile.open(sdist) as archive:
        for member in archive:
            if member.offset > limits.INFLATED_BYTES:
                return None, False
            pure = pure and not _COMPILED.search(member.name)
            parse = _STATIC.get(member.name.partition("/")[2]) if member.isfile() else None
            stream = archive.extractfile(member) if parse else None
            if parse and stream and (metadata := parse(stream.read(limits.METADATA_BYTES))):
                return metadata, pure
        return None, pure
    return None, False


def _from_pkg_info(data: bytes) -> Metadata | None:
    """PEP 643 says when it can be trusted."""
    fields = header_fields(data)
    version = parse_version("".join(fields["metadata-version"]))
    dynamic = {"requires-dist", "provides-extra"} & {name.lower() for name in fields["dynamic"]}
    return Metadata.from_fields(fields) if version and version.release >= (2, 2) and not dynamic else None


def _from_pyproject(data: bytes) -> Metadata | None:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        project = toml.loads(data.decode())["project"]
        if {"dependencies", "optional-dependencies", "requires-python"} & set(project.get("dynamic", ())):
            return None
        requires, extras = list(project.get("dependencies", ())), project.get("optional-dependencies", {})
        for extra, lines in extras.items():
            for requirement in map(Requirement, lines):
                own = f"({requirement.marker}) and " if requirement.marker else ""
                requirement.marker = Marker(f"{own}extra == '{extra}'")
                requires.append(str(requirement))
        return Metadata(
            project["name"],
            project["version"],
            project.get("requires-python", ""),
            tuple(requires),
            tuple(extras),
        )
    return None


_STATIC = {"PKG-INFO": _from_pkg_info, "pyproject.toml": _from_pyproject}

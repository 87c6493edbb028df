"""Metadata for sdists, folders and VCS checkouts. Where it is not static, it is built."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin import registry
from archpin.errors import InstallError
from archpin.events import Event
from archpin.index import urls
from archpin.index.pages import File, split_filename
from archpin.requirements.model import Link
from archpin.subprocesses import Subprocesses
from archpin.tasks import Once
from archpin.wheels import git
from archpin.wheels.metadata import Metadata, parse_metadata
from archpin.wheels.recipes import Recipe, recipe_for, row_for
from archpin.wheels.source import Source, in_archive, in_folder


class Described(NamedTuple):
    metadata: Metadata
    #: The commit that a VCS link stood for.
    commit: str | None = None


class Fetched(NamedTuple):
    """What a link leads to, on this disk."""

    source: Source
    #: An archive or a folder. None for a kind of VCS that is left to pip.
    path: Path | None = None
    commit: str | None = None


class Builder:
    """Gets the metadata of what is not a wheel, building it only if it must."""

    def __init__(self, subprocesses: Subprocesses) -> None:
        self.subprocesses = subprocesses
        self._client = subprocesses.client
        self.sdist: Once[File, Metadata] = Once(self._sdist)
        self.described: Once[Link, Described] = Once(self._described)
        self.source: Once[File, Source] = Once(self._source)
        self.fetched: Once[Link, Fetched] = Once(self._fetched)

    def _source(self, file: File) -> Source:
        if file.sha256 and (saved := self._client.cache.get_json("sources-1", file.sha256)):
            return Source.from_json(saved)
        found = in_archive(self._client.download(file).path)
        if file.sha256:
            self._client.cache.put_json("sources-1", file.sha256, found)
        return found

    def _fetched(self, link: Link) -> Fetched:
        inside, url = link.fragment("subdirectory") or "", urls.address(link.url)
        if link.url.startswith("git+"):
            folder, commit = git.checkout(url.removeprefix("git+"), self.subprocesses)
            return Fetched(in_folder(folder / inside), folder, commit)
        if link.is_vcs:
            return Fetched(Source())
        path = (
            urls.local_path(url)
            or self._client.download(File.at(url, Version("0"), link.fragment("sha256"))).path
        )
        return Fetched(in_folder(path / inside) if path.is_dir() else in_archive(path, inside), path)

    def _sdist(self, file: File) -> Metadata:
        subprocesses, name = self.subprocesses, (split_filename(file.filename) or ("",))[0]
        source = self.source(file)
        recipe = recipe_for(name, source)
        # A setup.py that looks at the framework or the GPU would describe this machine, and not the target.
        if metadata := source.certain or (source.recorded if recipe or row_for(name) else None):
            return metadata
        python = subprocesses.interpreter.python
        # setup.py may look at all of these.
        key = " ".join(
            [str(file.sha256), python.series, python.platform, *subprocesses.config_settings(name)]
        )
        if file.sha256 and (saved := self._client.cache.get_json("sdists-2", key)):
            return Metadata.from_json(saved)
        path = self._client.download(file).path
        subprocesses.check_build(file.filename)
        if recipe and recipe.framework:
            metadata = self._with_stand_in(recipe, path, "", file.filename)
        elif set(source.languages) - {"makefile"}:  # Many pure projects have one, for their docs.
            metadata = self._build(path.as_uri(), file.filename, name).metadata
        else:
            metadata = self._build_pure(path, name)
        if file.sha256:
            self._client.cache.put_json("sdists-2", key, metadata)
        return metadata

    def _described(self, link: Link) -> Described:
        url = shown = urls.public(link.url)
        is_local = bool(urls.local_path(link.url))
        if not is_local:
            self.subprocesses.check_build(shown)
        source, path, commit = self.fetched(link)
        recipe = recipe_for(canonicalize_name(source.recorded.name) if source.recorded else "", source)
        if metadata := (source.certain if is_local or recipe else None) or (recipe and source.recorded):
            return Described(metadata, commit)
        self.subprocesses.check_build(shown, is_folder=link.is_folder)
        if recipe and recipe.framework and path:
            return Described(
                self._with_stand_in(recipe, path, link.fragment("subdirectory") or "", shown), commit
            )
        if path and url.startswith("http"):  # pip is given no logins.
            url = path.as_uri() + "".join(url.partition("#")[1:])
        return self._build(url, shown, link.url)

    def _with_stand_in(self, recipe: Recipe, path: Path, inside: str, shown: str) -> Metadata:
        """Ask a setup.py that imports its framework, which is not chosen yet and is gigabytes large."""
        from archpin.wheels.backends import Backend, BuildFailedError, first_error, unpack

        self._client.progress(Event("detail", f"Asking {shown} for its metadata"))
        framework = registry.framework(recipe.framework)
        log = self.subprocesses.scratch_file("metadata.log", "")
        tree = (path if path.is_dir() else unpack(path, log.with_name("source"))) / inside
        backend = Backend(recipe, tree, self.subprocesses, log)
        backend.provide(backend.requirements, without=[framework.name, *framework.companions])
        backend.folders = [framework.stand_in]
        try:
            info = backend.call("prepare_metadata_for_build_wheel", str(log.parent), None, False)
        except BuildFailedError:
            said = (f"  {line}" for line in first_error(log.read_text("utf-8", "replace").splitlines()))
            hint = "State its requirements in uv's dependency-metadata setting, or build its wheel first."
            raise InstallError(
                f"The setup.py of {shown} failed to give its metadata.", [*said, hint]
            ) from None
        return parse_metadata((log.parent / info / "METADATA").read_bytes())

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

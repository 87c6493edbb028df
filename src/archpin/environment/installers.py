"""Install exactly the given packages into a staging folder, with uv or pip."""

from __future__ import annotations

import html
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from archpin.apply import pylock
from archpin.apply.pinning import requirement_for
from archpin.apply.pylock import Pinned
from archpin.children import Children
from archpin.events import Event
from archpin.index.client import Client
from archpin.index.pages import File
from archpin.resolver.model import Package
from archpin.tasks import concurrently


class Installer(Protocol):
    def install(self, pinned: Sequence[Pinned], stage: Path) -> None:
        """Lay the packages out below `stage`, with scripts that run the target interpreter."""


@dataclass(frozen=True)
class Uv:
    children: Children
    #: None leaves the choice to the installer.
    compile_bytecode: bool | None = None
    #: Whether the installer may draw its own progress on the terminal.
    show: bool = False

    def install(self, pinned: Sequence[Pinned], stage: Path) -> None:
        # uv downloads and unpacks in one pass, so it gets URLs unless a file is here already.
        client = self.children.client
        located = [
            each._replace(url=path.as_uri()) if (path := _on_disk(each.package, client)) else each
            for each in pinned
        ]
        lock = self.children.scratch_file("pylock.toml", pylock.render(located, None, {}))
        arguments = ["pip", "install", "--preview-features", "pylock", "--no-deps", "-r", str(lock)]
        arguments += ["--prefix", str(stage)]
        arguments += self.children.build_options + self.children.uv_sources
        if self.compile_bytecode:
            arguments.append("--compile-bytecode")
        self.children.uv(arguments, "to install the plan", show=self.show)


@dataclass(frozen=True)
class Pip:
    children: Children
    compile_bytecode: bool | None = None

    def install(self, pinned: Sequence[Pinned], stage: Path) -> None:
        children = self.children
        listed = [each.package for each in pinned if not each.package.link]
        # Through a page of links and not by path, so that `pip freeze` shows versions.
        anchors = (f'<a href="{html.escape(path.as_uri())}">wheel</a>\n' for path in self._wheels(listed))
        page = children.scratch_file("links.html", "<!DOCTYPE html>\n" + "".join(anchors))
        exact = [f"{package.name}==={package.version}" for package in listed]
        linked = [_checked_link(each) for each in pinned if each.package.link]
        options = ["--no-deps", "--ignore-installed", "--prefix", str(stage), *children.build_options]
        if children.interpreter.python.version < (3, 10):
            options.append("--use-pep517")  # An old pip's `setup.py develop` cannot be staged.
        if self.compile_bytecode is False:
            options.append("--no-compile")
        # Links go first: they may fail to build, and their builds need the indexes.
        for lines, sources in ((linked, []), (exact, ["--no-index", "--find-links", str(page)])):
            if lines:
                requirements = children.scratch_file("requirements.txt", "\n".join(lines))
                children.pip(["install", *options, *sources, "-r", str(requirements)], "to install the plan")

    def _wheels(self, packages: list[Package]) -> list[Path]:
        """Download several at once, which pip does not, and build the sdists."""
        client, files = self.children.client, [package.file for package in packages if package.file]
        done = itertools.count(1)

        def download(file: File) -> Path:
            path = client.download(file).path
            client.progress(Event("detail", f"Downloaded {next(done)} of {len(files)}: {file.filename}"))
            return path

        paths = concurrently(download, sorted(files, key=lambda file: -(file.size or 0)), 4)
        if sdists := [str(path) for path in paths if path.suffix != ".whl"]:
            built = self.children.scratch_file("built", "").parent
            self.children.pip(
                ["wheel", "--no-deps", *self.children.build_options, "--wheel-dir", str(built), *sdists],
                "to build a wheel",
            )
            paths += built.glob("*.whl")
        client.progress(Event("detail", "pip is unpacking the wheels"))
        return [path for path in paths if path.suffix == ".whl"]


def _checked_link(pinned: Pinned) -> str:
    line = requirement_for(pinned)
    return f"{line}{'&' if '#' in line else '#'}sha256={pinned.sha256}" if pinned.sha256 else line


def _on_disk(package: Package, client: Client) -> Path | None:
    return client.on_disk(package.file) if package.file and not package.link else None

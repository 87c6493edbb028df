"""Install exactly the given packages into a staging folder, with uv or pip."""

from __future__ import annotations

import html
import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from archpin import secrets
from archpin.environment.records import write_metadata
from archpin.events import Event
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.credentials import Login
from archpin.index.pages import File
from archpin.outputs import pylock
from archpin.outputs.addresses import file_of, requirement_for
from archpin.outputs.pylock import Located
from archpin.planning.model import Package
from archpin.subprocesses import Subprocesses
from archpin.target.installed import Installed
from archpin.tasks import concurrently


class Installer(Protocol):
    def install(self, located: Sequence[Located], stage: Path) -> None:
        """Lay the packages out below `stage`, with scripts that run the target interpreter."""


@dataclass(frozen=True)
class Uv:
    """Installs exact files into a staging folder with uv."""

    subprocesses: Subprocesses
    #: Whether the installer may draw its own progress on the terminal.
    show: bool = False
    #: For the builds.
    variables: Mapping[str, str] = field(default_factory=dict)

    def install(self, located: Sequence[Located], stage: Path) -> None:
        subprocesses, client = self.subprocesses, self.subprocesses.client
        # uv downloads and unpacks in one pass, so it gets URLs wherever it can be trusted with them.
        logins = _login_for_each_host(located, client)
        own = [each for each in located if secrets.holds_secret(each.url) or _host(each.url) not in logins]
        _download(filter(None, (file_of(each.package) for each in own)), client)
        located = [
            _on_disk(each, client) if each in own or not each.package.link else each for each in located
        ]
        lock = subprocesses.scratch_file("pylock.toml", pylock.render(located, None, {}))
        arguments = [
            "pip",
            "install",
            "--preview-features",
            "pylock",
            "--no-deps",
            "-r",
            str(lock),
            "--prefix",
            str(stage),
        ]
        built = [each.package for each in located if each.package.needs_build]
        for package in built:
            arguments += [
                f"--config-settings-package={package.name}:{each}"
                for each in subprocesses.config_settings(*_names(package))
            ]
            arguments += [f"--no-build-isolation-package={package.name}"] * (
                not subprocesses.is_isolated(*_names(package))
            )
        subprocesses.uv(
            arguments + ["--compile-bytecode"] * bool(subprocesses.options.compile_bytecode),
            "to install the plan",
            builds=bool(built),
            logins={host: login for host, login in logins.items() if login},
            cache=not any(secrets.holds_secret(each.url) for each in located),
            show=self.show,
            own=self.variables,
        )


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _login_for_each_host(located: Iterable[Located], client: Client) -> dict[str, Login | None]:
    """netrc has one login for a host, whatever the port or path. Hosts that need several are left out."""
    found = defaultdict(set)
    for each in located:
        found[_host(each.url)].add(client.credentials.for_url(each.url))
    return {host: logins.pop() for host, logins in found.items() if len(logins) == 1}


@dataclass(frozen=True)
class Pip:
    """Installs exact files into a staging folder with pip."""

    subprocesses: Subprocesses
    #: The wheels whose names state another version than their metadata. pip takes those only by path.
    misnamed: Collection[str] = ()
    #: For the builds.
    variables: Mapping[str, str] = field(default_factory=dict)

    def install(self, located: Sequence[Located], stage: Path) -> None:
        subprocesses, client = self.subprocesses, self.subprocesses.client
        _download(filter(None, (file_of(each.package) for each in located)), client)
        options = ["install", "--no-deps", "--ignore-installed", "--prefix", str(stage)]
        if subprocesses.interpreter.python.version < (3, 10):
            options.append("--use-pep517")  # An old pip's `setup.py develop` cannot be staged.
        if subprocesses.options.compile_bytecode is False:
            options.append("--no-compile")
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        wheels: list[Path] = []
        exact = []
        for each in (_on_disk(each, client) for each in located):
            package = each.package
            if package.link or package.needs_build or package.name in self.misnamed:
                line = requirement_for(each) if package.link else f"{package.name} @ {each.url}"
                groups[tuple(subprocesses.isolation_flags(*_names(package)))].append(
                    subprocesses.pip_line(line, *_names(package))
                )
            else:
                wheels += filter(None, [urls.local_path(each.url)])
                exact.append(f"{package.name}==={package.version}")
        # Builds go first, since they may fail.
        for flags, lines in groups.items():
            self._install([*options, *flags], lines, builds=True)
        if exact:
            client.progress(Event("detail", "pip is unpacking the wheels"))
            # Through a page of links and not by path, so that `pip freeze` shows versions.
            anchors = (f'<a href="{html.escape(path.as_uri())}">wheel</a>\n' for path in wheels)
            page = subprocesses.scratch_file("links.html", "<!DOCTYPE html>\n" + "".join(anchors))
            self._install([*options, "--no-index", "--find-links", str(page)], exact, builds=False)

    def _install(self, arguments: list[str], lines: list[str], *, builds: bool) -> None:
        requirements = self.subprocesses.scratch_file("requirements.txt", "\n".join(lines))
        self.subprocesses.pip(
            [*arguments, "-r", str(requirements)], "to install the plan", builds=builds, own=self.variables
        )


def _names(package: Package) -> list[str]:
    return [package.name, package.link.url] if package.link else [package.name]


def _download(files: Iterable[File], client: Client) -> None:
    """Several at once, the largest first."""
    listed, done = sorted(files, key=lambda file: -(file.size or 0)), itertools.count(1)

    def download(file: File) -> None:
        client.download(file)
        client.progress(Event("detail", f"Downloaded {next(done)} of {len(listed)}: {file.filename}"))

    concurrently(download, listed, 4)


def _on_disk(located: Located, client: Client) -> Located:
    file = file_of(located.package)
    path = client.on_disk(file) if file else None
    return located._replace(url=path.as_uri()) if path else located


def state_origin(staged: Installed, located: Located) -> None:
    """Make direct_url.json name the package's true origin, with no secret, and not archpin's copy."""
    link, origin = located.package.link, dict(staged.direct_url)
    if origin and link:
        origin["url"] = secrets.write_back(located.url if "archive_info" in origin else origin["url"])
    if origin and (not link or origin != staged.direct_url):
        write_metadata(staged, "direct_url.json", json.dumps(origin) if link else None)


def origin_of(located: Located) -> dict[str, Any]:
    """The direct_url.json (PEP 610) of a package that archpin compiled from a link."""
    package, url, sha256, _ = located
    assert package.link
    inside = {"subdirectory": part} if (part := package.link.fragment("subdirectory")) else {}
    if package.link.is_vcs:
        kind, url, revision = pylock.split_vcs(url)
        asked = {"requested_revision": revision} if revision else {}
        about: dict[str, Any] = {"vcs_info": {"vcs": kind, "commit_id": package.commit, **asked}}
    elif sha256:
        about = {"archive_info": {"hashes": {"sha256": sha256}}}
    else:
        about = {"dir_info": {"editable": package.link.editable}}
    return {"url": secrets.write_back(url), **about, **inside}

"""Give each planned package its exact address and hash, and spell it as a requirement."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from archpin.index import urls
from archpin.index.client import Client
from archpin.index.pages import File
from archpin.outputs.pylock import Located, place, split_vcs
from archpin.planning.model import Package
from archpin.tasks import concurrently


def locate_all(packages: Iterable[Package], client: Client) -> list[Located]:
    """A file whose index gives no hash is downloaded for one."""

    def pin(package: Package) -> Located:
        if file := file_of(package):
            return Located(package, client.url_of(file), file.sha256 or client.download(file).sha256)
        assert package.link
        return Located(package, urls.address(package.link.url), None)

    return concurrently(pin, packages)


def file_of(package: Package) -> File | None:
    """Its wheel or sdist. None for a folder or a VCS link."""
    link = package.link
    if package.file or not link:
        return package.file
    path = urls.local_path(url := urls.address(link.url))
    return (
        None
        if link.is_vcs or (path and path.is_dir())
        else File.at(url, package.version, link.fragment("sha256"))
    )


def needs_own_url(package: Package) -> bool:
    """A wheel on a framework's index with no label cannot be told from PyPI's by its version."""
    return bool(
        package.file and package.file.from_framework and not package.version.local and package.release.build
    )


def requirement_for(located: Located, base: Path | None = None) -> str:
    """The line that makes pip or uv take exactly this package. Local paths are relative to `base`."""
    package, url, link = located.package, located.url, located.package.link
    if link is None:
        return f"{package.name} @ {url}" if needs_own_url(package) else f"{package.name}=={package.version}"
    inside = f"#subdirectory={part}" if (part := link.fragment("subdirectory")) else ""
    if link.is_vcs:
        kind, repository, _ = split_vcs(url)
        return f"{package.name} @ {kind}+{repository}@{package.commit}{inside}"
    path = place(url, base).get("path") if base else None
    if path and not inside and not any(character in path for character in " #;\n"):
        path = path if path.startswith(".") else f"./{path}"
        return f"-e {path}" if link.editable else path
    return f"-e {url}{inside}" if link.editable else f"{package.name} @ {url}{inside}"


def framework_pages(packages: Iterable[Package]) -> list[str]:
    """The pages to give as --find-links. Each lists one project, so it can shadow no other."""
    files = (package.file for package in packages if package.file and not needs_own_url(package))
    return sorted({file.source for file in files if file.from_framework})

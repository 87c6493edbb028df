"""Give each planned package its exact address and hash, and spell it as a requirement."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from archpin.index import urls
from archpin.index.client import Client
from archpin.index.finder import is_page_for_one_build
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
    """A wheel whose build shows only in its address cannot be told from others by its version.

    And pip refuses a listed wheel that was renamed after its build, as those that name a C++ ABI are.
    """
    file, build = package.file, package.release.properties
    if not (file and file.is_wheel):
        return False
    if package.version.local:
        return bool(build.series) and build.cxx11_abi is not None
    return bool(package.release.build and (file.from_framework or build.series))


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
    """The pages to give as --find-links. Each is for one project or one build, and so shadows nothing."""
    listed = (each for each in packages if each.file and not each.link and not needs_own_url(each))
    pages = {
        each.file.source
        for each in listed
        if each.file
        and (each.file.from_framework or (each.build.series and is_page_for_one_build(each.file)))
    }
    return sorted(pages)

"""Whether installed packages find the vendor's shared libraries."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from archpin.audit.environment import Environment
from archpin.environment import links
from archpin.environment.links import Gap
from archpin.model.findings import Finding
from archpin.planning.installed import InstalledPackages


def gaps_of(
    name: str, present: InstalledPackages, site: Path | None = None
) -> tuple[list[Gap], dict[str, Path]]:
    """The gaps of a package's libraries, and the files that would close them.

    `site` is where the packages that are only staged so far will be installed.
    """
    installed = present.installed

    def place(each: str) -> Path:
        folder = installed[each].info.parent
        return site if site and folder.is_relative_to(site) else folder

    if not (providers := present.providers(name)):
        return [], {}
    files = links.library_files((installed[each], place(each)) for each in providers)
    binary = present.loading.binary(present.package(name))
    return list(links.gaps(installed[name], binary, files, place(name))), files


def unreachable(env: Environment) -> Iterator[Finding]:
    present, vendor = env.present, env.context.vendor
    for name, package in env.packages.items():
        if present.installed[name].owner or env.context.system != "linux":
            continue  # conda and system packages get their libraries from outside site-packages.
        needs = (
            need
            for need in present.libraries(name)
            if not need.optional and need.name not in present.installed
        )
        absent = [file for need in needs if (file := vendor.library_file(need)) and not _on_system(file, env)]
        if absent:
            yield env.fault(
                name, f"{package} loads {', '.join(absent)}, which no package and no system folder has."
            )
        for gap in gaps_of(name, present)[0]:
            if missing := [each for each in gap.missing if not _on_system(each, env)]:
                message = f"{package} does not look where {missing[0]} is installed, so it cannot load it."
                yield env.fault(name, message)._replace(severity="error" if gap.is_certain else "warning")
                break


def _on_system(start: str, env: Environment) -> bool:
    """Whether the dynamic loader would find a library whose name starts so."""
    for folder in filter(None, env.environ.get("LD_LIBRARY_PATH", "").split(":")):
        with contextlib.suppress(OSError):
            if any(each.startswith(start) for each in os.listdir(folder)):
                return True
    with contextlib.suppress(OSError):
        return f"/{start}".encode() in Path("/etc/ld.so.cache").read_bytes()
    return False

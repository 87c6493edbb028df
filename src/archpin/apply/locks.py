"""The text of a lock, in either format. No I/O."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.apply import pylock, record
from archpin.apply.pinning import requirement_for, vendor_pages
from archpin.apply.pylock import Pinned
from archpin.errors import UsageError
from archpin.index import urls
from archpin.index.pages import parse_version
from archpin.index.settings import IndexSettings
from archpin.resolver.model import Plan

TITLE = "# Written by `archpin lock`."


def is_pylock(path: str | Path) -> bool:
    return bool(re.fullmatch(r"pylock(\.[^.]+)?\.toml", Path(path).name))


def as_pylock(plan: Plan, pinned: list[Pinned], base: Path) -> str:
    python = plan.request.python
    about = {
        "environments": [python.platform_marker],
        "requires-python": f"=={python.markers['python_version']}.*",
        "tool": {"archpin": record.targets(plan) | record.reach(plan)},
    }
    return pylock.render(pinned, base, about)


def as_requirements(plan: Plan, pinned: list[Pinned], base: Path, settings: IndexSettings) -> str:
    if unhashable := [each.package.name for each in pinned if each.sha256 is None]:
        hint = "pip refuses a file in which only some lines have hashes. Write pylock.toml instead."
        raise UsageError(f"{', '.join(unhashable)} comes from a folder or a VCS, which has no hash.", [hint])
    lines = [
        f"{TITLE} Install it with pip or uv: pip install -r THIS_FILE",
        record.as_comment(record.targets(plan) | record.reach(plan)),
        *_index_lines(plan, base, settings),
        *(f"{requirement_for(each, base)} \\\n    --hash=sha256:{each.sha256}" for each in pinned),
    ]
    return "\n".join(lines) + "\n"


def _index_lines(plan: Plan, base: Path, settings: IndexSettings) -> list[str]:
    """Only the places that the plan uses, so that one machine's settings do not leak into the file."""
    files = [package.file for package in plan.packages if package.file and not package.file.vendor]

    def used(locations: tuple[str, ...]) -> list[str]:
        plain = map(urls.public, locations)
        return [
            url
            for url in plain
            if any((file.source + "/").startswith(url.rstrip("/") + "/") for file in files)
        ]

    extra = used(
        (*settings.first_indexes, *(url for _, url in settings.pinned_indexes), *settings.extra_index_urls)
    )
    links = [
        url if " " in (path := pylock.place(url, base).get("path", url)) else path
        for url in used(settings.find_links)
    ]
    return [
        *(["--no-index"] if settings.no_index else []),
        *(
            [f"--index-url {urls.public(settings.index_url)}"]
            if settings.index_url and not settings.no_index
            else []
        ),
        *(f"--extra-index-url {url}" for url in dict.fromkeys(extra)),
        *(f"--find-links {link}" for link in (*links, *vendor_pages(plan.packages))),
    ]


def versions_in_requirements(text: str) -> dict[str, Version]:
    pins = re.findall(r"^([\w.-]+)(?:\[.*?\])?==([\w.+!]+)", text, re.MULTILINE)
    return {canonicalize_name(name): version for name, spelled in pins if (version := parse_version(spelled))}


def group_name(plan: Plan) -> str:
    """The `<name>` in pylock.<name>.toml."""
    return (
        "-".join(dict.fromkeys(f"sm{''.join(map(str, seat.gpu.capability))}" for seat in plan.request.seats))
        or "cpu"
    )

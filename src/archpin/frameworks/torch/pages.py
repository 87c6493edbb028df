"""Pages of prebuilt extensions whose address names a torch, such as .../torch-2.7.0+cu126.html. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import unquote

from packaging.version import Version

#: {torch} and {cuda}, and the ${TORCH} and ${CUDA} of those projects' own instructions.
PLACEHOLDER = re.compile(r"(?:\$|%24)?(?:\{|%7B)(torch|cuda)(?:\}|%7D)", re.IGNORECASE)
_TORCH = re.compile(r"torch-?(\d\.\d+)")
_BUILD = re.compile(r"(?<![a-z])(cu\d{2,3}|cpu)(?![a-z\d])")


def filled(template: str, version: Version, build: str) -> Iterator[str]:
    """Some projects have a page for each release, and some only for the first of a series."""
    for release in (version.public, f"{version.major}.{version.minor}.0", f"{version.major}.{version.minor}"):
        values = {"torch": release, "cuda": build}
        yield "".join(
            values[part.lower()] if at % 2 else part for at, part in enumerate(PLACEHOLDER.split(template))
        )


def label_in(address: str) -> str | None:
    """The build that all wheels on a page are for, where their own names do not say."""
    place = "/".join(unquote(address).split("/")[3:][-4:])
    series, build = _TORCH.search(place), _BUILD.search(place)
    return f"{build[1]}torch{series[1]}" if series and build else None

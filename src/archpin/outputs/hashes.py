"""A hash that a file records never changes without the user's word."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from packaging.version import Version

from archpin.errors import FetchError
from archpin.index import urls
from archpin.index.finder import Finder
from archpin.outputs.pylock import Located


class Hashes(NamedTuple):
    """What a file records of one release."""

    sha256: Collection[str]
    #: By file name, where the format has one.
    named: Mapping[str, str] = {}


Recorded = Mapping[tuple[str, Version], Hashes]


def check(
    located: Iterable[Located],
    recorded: Recorded,
    finder: Finder,
    accepted: Collection[str],
    where: str,
    note: Callable[[str], None],
) -> None:
    """`accepted` are the packages that the user named with --upgrade-package."""
    for package, url, sha256, _ in located:
        earlier = recorded.get((package.name, package.version))
        if not earlier or not sha256 or sha256 in earlier.sha256:
            continue
        filename = package.file.filename if package.file else urls.file_name(url)
        if earlier.named:
            changed = filename in earlier.named
        else:
            # Another file of the release may fit better, but then the recorded ones are all still there.
            offered = {
                file.sha256 for file in finder.files(package.name, lambda tags: True, build_named=True)
            }
            changed = bool(package.link) or not offered.issuperset(earlier.sha256)
        if changed and package.name not in accepted:
            hint = f"If you trust the new file, accept it with: --upgrade-package {package.name}"
            raise FetchError(
                f"{filename} is not the file whose hash {where} records: its sha256 is now {sha256}.", [hint]
            )
        note(f"{where} gets another hash for {package}, that of {filename}.")

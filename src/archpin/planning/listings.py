"""Each project's files by version, fetched once however many times resolution runs."""

from __future__ import annotations

from collections import defaultdict

from packaging.version import Version

from archpin.errors import FetchError
from archpin.index.finder import Finder, variant_of
from archpin.index.pages import File, parse_version
from archpin.model.builds import parse_label
from archpin.target.python import Python
from archpin.tasks import Once

#: A project's files by version without its label, newest first.
Listing = dict[Version, list[File]]


class Listings:
    """Groups and orders what the finder finds."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._listings = Once(self._list)
        self._has_prebuilt: Once[tuple[str, Python], bool] = Once(
            lambda key: any(is_prebuilt(file) for files in self.of(*key).values() for file in files)
        )

    def has_prebuilt(self, name: str, python: Python) -> bool:
        return self._has_prebuilt((name, python))

    def of(self, name: str, python: Python, *, build_named: bool = False, beside: str = "") -> Listing:
        return self._listings((name, python, build_named and self._finder.lists_builds_apart(name), beside))

    def give_up_on_download_host(self, error: FetchError) -> None:
        self._finder.give_up_on_download_host(error)
        self._listings = Once(self._list)

    def _list(self, key: tuple[str, Python, bool, str]) -> Listing:
        name, python, build_named, beside = key
        settings = self._finder.settings
        # macOS has one build, and the default index has it.
        frameworks = (
            python.system != "darwin"
            or any(each.url and each.offers_dev_releases("") for each in settings.frameworks)
            or name in settings.framework_ties
        )
        listing = defaultdict(list)
        files = self._finder.files(name, python.fits, frameworks=frameworks, build_named=build_named)
        files += self._finder.files_beside(name, python.fits, beside) if beside else []
        for file in files:
            listing[public(file.version)].append(file)
        newest_first = sorted(listing.items(), key=lambda item: item[0], reverse=True)
        if not any(file.tier for files in listing.values() for file in files):
            return dict(newest_first)
        tiered = sorted(newest_first, key=lambda item: min(file.tier for file in item[1]))
        return {version: _of_best_tier(files) for version, files in tiered}


def is_prebuilt(file: File) -> bool:
    """Whether it is an extension whose label or page names its framework's release."""
    label = variant_of(file)
    return bool(label and parse_label(label).series)


def _of_best_tier(files: list[File]) -> list[File]:
    """Labelled builds from a framework's index stand beside the others, whichever index those are from."""
    best = min((file.tier for file in files if file.tier or not file.from_framework), default=0)
    return [file for file in files if file.tier == best or (file.from_framework and not file.tier)]


def public(version: Version) -> Version:
    return parse_version(version.public) or version if version.local else version

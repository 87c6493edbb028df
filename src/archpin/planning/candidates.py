"""The order in which a package's builds are tried. docs/choosing.md states the policy."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin.index import urls
from archpin.index.finder import variant_of
from archpin.index.pages import File
from archpin.planning.filters import Exclusion, exclusion
from archpin.planning.judging import Judge, Outcome, release_of
from archpin.planning.listings import Listing, is_prebuilt, public
from archpin.planning.model import Package, Rejection, Request
from archpin.planning.sieve import Sieve
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import Context, Release, rules_for
from archpin.requirements.model import Link
from archpin.resolver.model import Need, is_exact
from archpin.secrets import write_back
from archpin.target.installed import Installed
from archpin.tasks import Once

#: After a build fails, or so many releases have not done, this many of the next are read at once.
_PATIENCE, _LOOKAHEAD = 2, 6


def allows(need: Need, package: Package) -> bool:
    if need.link and not _came_from(package, need.link):
        return False
    if need.build and not need.build.admits(package.build):
        return False
    if not need.specifier.contains(package.version, prereleases=True):
        return False
    return need.condition is None or need.condition(package)


def is_in_use(package: Package) -> bool:
    """The condition of a need on a framework, from a package that computes with it."""
    return not package.incidental


@dataclass(frozen=True)
class SameIndex:
    """The condition of a need on a package that must come from the index at `root`."""

    root: str

    def __call__(self, package: Package) -> bool:
        """A framework's index also lists at its top what its folders hold."""
        file = package.file
        if not (file and file.source) or package.link:
            return True
        own = file.source.removesuffix(f"/{package.name}/")
        return own == self.root or (file.from_framework and self.root.startswith(f"{own}/"))


def _came_from(package: Package, link: Link) -> bool:
    own = (
        package.link.url
        if package.link
        else package.installed.direct_url.get("url")
        if package.installed
        else ""
    )
    return write_back(urls.address(link.url)) == write_back(urls.address(own or ""))


def _is_from(installed: Installed, link: Link) -> bool:
    """Whether the link is to the same place, at whatever revision."""
    address = re.sub(r"^\w+\+|(@[^/]*)?(#.*)?$", "", urls.public(link.url))
    return address == installed.direct_url.get("url")


class Candidates:
    """Lists a package's files, puts them in order, and has each judged when its turn comes."""

    def __init__(
        self, sources: Sources, request: Request, context: Context, near: Mapping[str, SpecifierSet]
    ) -> None:
        """`near` holds the version limits that --relax lifted, to stay close to."""
        self._sources, self._request, self._context, self._near = sources, request, context, near
        self._judge = Judge(sources, request, context, lambda need: self.outcomes(need.name, [need]))
        #: The releases that were passed because none of their files is let in.
        self.excluded: dict[Release, Exclusion | None] = {}
        self._copies: dict[object, Package] = {}
        self._as_incidental: Once[Package, Package] = Once(lambda each: replace(each, incidental=True))
        self._typed_prereleases = {each.name for each in request.typed if each.specifier.prereleases}

    def outcomes(self, name: str, needs: Sequence[Need]) -> Iterator[Outcome]:
        """Candidates that meet all of `needs`, best first, among the rejections met on the way."""
        is_incidental = (
            self._context.devices
            and rules.may_be_incidental(name)
            and not any(need.condition is is_in_use for need in needs)
        )
        for outcome in itertools.chain(
            self._incidental(name, needs) if is_incidental else (), self._all(name, needs)
        ):
            if isinstance(outcome, Package):
                if all(allows(need, outcome) for need in needs):
                    yield outcome
            elif all(_may_concern(need, outcome) for need in needs):
                yield outcome

    @cached_property
    def _for_cpu(self) -> Candidates:
        return Candidates(self._sources, self._request, replace(self._context, devices=()), self._near)

    def _incidental(self, name: str, needs: Sequence[Need]) -> Iterator[Package]:
        found = self._for_cpu.outcomes(name, needs)
        return (self._as_incidental(each) for each in found if isinstance(each, Package))

    def likeliest(self, name: str, needs: Sequence[Need]) -> Package | None:
        """The listed file that is judged first, unless something that is there already comes before it."""
        request = self._request
        if name in request.installed or name in request.locked or any(need.link for need in needs):
            return None
        files = next(self._files(name, needs), None)
        return Package(release_of(name, files[0]), files[0]) if files else None

    def versions(self, name: str, needs: Sequence[Need]) -> list[Version]:
        """All that `outcomes` chooses from."""
        request = self._request
        versions = [request.installed[name].version] if name in request.installed else []
        if link := next((need.link for need in needs if need.link), None):
            return [*versions, self._sources.reader.linked(link).version]
        if name in request.locked:
            return [*versions, request.locked[name].version]
        return (
            versions
            if name in request.held
            else [
                *versions,
                *{file.version for files in self._listing(name, needs).values() for file in files},
            ]
        )

    def _listing(self, name: str, needs: Sequence[Need]) -> Listing:
        beside = next((need.condition.root for need in needs if isinstance(need.condition, SameIndex)), "")
        return self._sources.listings.of(
            name, self._request.python, build_named=rules_for(name).names_build(name, needs), beside=beside
        )

    def _all(self, name: str, needs: Sequence[Need]) -> Iterator[Outcome]:
        request = self._request
        installed = request.installed.get(name)
        present = self._judge.installed(installed) if installed else []
        link = next((need.link for need in needs if need.link), None)
        if link and name in request.held and installed and not _is_from(installed, link):
            yield from present
        elif link:
            # Only a wheel at the same address is sure to be the same thing.
            yield from present if urls.file_name(link.url).endswith(".whl") else ()
            yield from self._judge.link(link)
        elif name in request.held:
            yield from present
        elif file := request.locked.get(name):
            yield from present if installed and installed.version == file.version else ()
            yield from self._judge.file((name, file))
        elif not request.upgrades(name) or not installed:
            yield from present
            yield from self._listed(name, needs)
        else:
            # The installed copy takes its place among the versions, ahead of its equals.
            for outcome in self._listed(name, needs):
                if public(outcome.release.version) <= public(installed.version):
                    yield from present
                    present = []
                yield outcome
            yield from present

    def _listed(self, name: str, needs: Sequence[Need]) -> Iterator[Outcome]:
        """Within a version, native code comes before JIT. The last resorts come after every version."""
        groups = self._files(name, needs)
        sieve = Sieve(name, partial(self._judge.has_device_code, name))
        for passed in itertools.count():
            if (files := next(groups, None)) is None:
                break
            if passed >= _PATIENCE:
                groups = self._look_ahead(name, [], groups)
            for position, file in enumerate(files):
                if refusal := sieve.refusal(file):
                    yield refusal
                    continue
                for outcome in self._judge.file((name, file)):
                    if isinstance(outcome, Rejection) and outcome.is_for_gpu:
                        groups = self._look_ahead(name, files[position + 1 :], groups)
                    yield from map(self._same, sieve.sift(outcome, file, files[:position]))
            yield from sieve.end_of_version()
        yield from map(self._same, sieve.last_resorts())

    def _same(self, outcome: Outcome) -> Outcome:
        """The resolver knows a candidate by its identity, so each copy that the sieve makes is made once."""
        if isinstance(outcome, Package) and (outcome.fallback or outcome.successor):
            return self._copies.setdefault(
                (outcome.file, outcome.release, outcome.successor and outcome.successor.file), outcome
            )
        return outcome

    def _look_ahead(self, name: str, rest: list[File], groups: Iterator[list[File]]) -> Iterator[list[File]]:
        groups, ahead = itertools.tee(groups)
        for file in itertools.islice(itertools.chain(rest, itertools.chain.from_iterable(ahead)), _LOOKAHEAD):
            self._sources.background.start(partial(self._judge.file, (name, file)))
        return groups

    def _files(self, name: str, needs: Sequence[Need]) -> Iterator[list[File]]:
        """For each version in turn, its files, best first."""
        request = self._request
        specifiers = [need.specifier for need in needs if need.specifier]
        build_named, listing = rules_for(name).names_build(name, needs), self._listing(name, needs)
        pinned = any(map(is_exact, specifiers))
        prereleases = request.files.allows_prereleases(name) or name in self._typed_prereleases
        tie = self._sources.finder.settings.framework_ties.get(name)
        nightly = any(each.offers_dev_releases(name) for each in self._sources.finder.settings.frameworks)
        own = rules_for(name)

        def offered(file: File) -> bool:
            return (
                all(specifier.contains(file.version, prereleases=True) for specifier in specifiers)
                and (pinned or nightly or not (file.from_framework and file.version.is_devrelease))
                and (tie is None or self._honours(tie, file))
                and (
                    build_named
                    or request.plain
                    or not own.only_on_request(release_of(name, file), self._context)
                )
                # What the shipped tables rule out needs no verdict.
                and all(
                    need.condition(Package(release_of(name, file), file)) for need in needs if need.condition
                )
            )

        def groups(versions: Iterable[Version]) -> Iterator[list[File]]:
            for version in versions:
                why = {
                    file: exclusion(name, file, request, pinned=pinned)
                    for file in filter(offered, listing[version])
                }
                if usable := [file for file in why if not why[file]]:
                    yield self._in_order(name, usable)
                elif skipped := next(iter(why), None):
                    self.excluded[release_of(name, skipped)] = why[skipped]

        found = False
        kept = self._kept(name)
        versions = self._ordered(name, listing, kept)
        for group in groups(
            each for each in versions if prereleases or not each.is_prerelease or each == kept
        ):
            found = True
            yield group
        # Otherwise they come last: where nothing else matches (PEP 440), or a dependency says `>=1.0rc1`.
        if not prereleases and (not found or any(specifier.prereleases for specifier in specifiers)):
            yield from groups(each for each in versions if each.is_prerelease)

    def _honours(self, variant: str, file: File) -> bool:
        """For a package that is tied to a framework's index: that variant, or else another from there."""
        if self._context.as_typed:
            return file.from_framework and (not variant or variant_of(file) in (variant, None))
        return file.from_framework or self._request.leeway.may_untie

    def _kept(self, name: str) -> Version | None:
        version = None if self._request.upgrades(name) else self._context.kept.get(name)
        return version and public(version)

    def _ordered(
        self, name: str, listing: Mapping[Version, list[File]], kept: Version | None
    ) -> list[Version]:
        versions = list(listing)
        if not self._request.plain and self._sources.listings.has_prebuilt(name, self._request.python):
            versions.sort(key=lambda version: not any(is_prebuilt(file) for file in listing[version]))
        if self._request.files.prefer_binary:
            versions.sort(key=lambda version: not any(file.is_wheel for file in listing[version]))
        if (near := self._near.get(name)) is not None:
            versions = _nearest_first(versions, near)
        return sorted(versions, key=lambda version: version != kept) if kept else versions

    def _in_order(self, name: str, files: Iterable[File]) -> list[File]:
        python, own = self._request.python, rules_for(name)
        kept = self._context.kept.get(name)

        def fit(file: File) -> tuple[bool, bool, int, int]:
            if not file.is_wheel:
                return True, file.yanked, 0, 0
            number = re.match(r"[^-]+-[^-]+-(\d+)[^-]*(-[^-]+){3}", file.filename)
            return (
                False,
                file.yanked,
                python.rank(file.tags) or 0,
                -int(number[1] if number else 0),
            )

        ordered = sorted(files, key=fit)
        # As in pip, a release is built from source only if it has no wheel.
        wheels = [file for file in ordered if file.is_wheel]
        by_label = sorted(
            wheels or ordered[:1],
            key=lambda file: file.version,
            reverse=True,
        )
        if self._request.plain:
            return by_label
        by_build = sorted(
            by_label,
            key=lambda file: (
                file.version != kept,
                own.preference(release_of(name, file), self._context),
                file.from_framework,
            ),
        )
        # Or if each is for one framework release, which may not be the plan's.
        is_open = wheels and all(is_prebuilt(file) for file in wheels)
        return [*by_build, *(ordered[len(wheels) :][:1] if is_open else ())]


def _may_concern(need: Need, rejection: Rejection) -> bool:
    release = rejection.release
    other_build = need.build and release.build and not need.build.admits(release.properties)
    return not other_build and need.specifier.contains(release.version, prereleases=True)


def _nearest_first(versions: list[Version], wanted: SpecifierSet) -> list[Version]:
    """Those that `wanted` allows, then the others by how many releases away they are."""
    inside = [at for at, version in enumerate(versions) if wanted.contains(version, prereleases=True)]
    if not inside:  # Such as a version that has no wheel for this Python.
        bounds = [Version(each.version.rstrip(".*")) for each in wanted if each.operator != "==="]
        inside = [sum(version > bounds[0] for version in versions)] if bounds else [0]
    distance = {version: max(inside[0] - at, at - inside[-1], 0) for at, version in enumerate(versions)}
    return sorted(versions, key=distance.__getitem__)

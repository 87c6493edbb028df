"""A request, the candidates for it, and the plan that answers it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from packaging.version import Version

from archpin.errors import FetchError
from archpin.index.pages import File
from archpin.model.builds import Build
from archpin.model.facts import Facts
from archpin.model.hardware import Device, Machine, devices
from archpin.model.verdicts import Reason, Verdict
from archpin.plugins import rules
from archpin.plugins.packages import Release, rules_for
from archpin.requirements.model import Link, Wanted
from archpin.resolver.model import Need
from archpin.settings.options import applies_to
from archpin.target.installed import Installed
from archpin.target.machines import NO_GPU
from archpin.target.python import Python
from archpin.wheels.recipes import Recipe


@dataclass(frozen=True)
class FileFilter:
    """pip's options on which kinds of file count. Each set has names, or ":all:"."""

    #: Those for which pre-releases count as any other, and those for which they never do.
    all_releases: frozenset[str] = frozenset()
    only_final: frozenset[str] = frozenset()
    only_binary: frozenset[str] = frozenset()
    no_binary: frozenset[str] = frozenset()
    prefer_binary: bool = False

    def allows_format(self, name: str, file: File) -> bool:
        """Whether --only-binary and --no-binary let this file in."""
        banned, other = (
            (self.no_binary, self.only_binary) if file.is_wheel else (self.only_binary, self.no_binary)
        )
        return not applies_to(name, banned, other)

    def allows_prereleases(self, name: str) -> bool:
        return applies_to(name, self.all_releases, self.only_final)

    def forbids_prereleases(self, name: str) -> bool:
        return applies_to(name, self.only_final, self.all_releases)


@dataclass(frozen=True)
class Leeway:
    """What the user lets archpin change or overlook."""

    relax: bool = False
    allow_unsupported: bool = False
    #: Packages that are taken whatever their verdict.
    accepted: frozenset[str] = frozenset()
    #: Whether a tie to a framework's index may be dropped, as when the file that holds it is being rewritten.
    may_untie: bool = False


@dataclass(frozen=True)
class Request:
    """What to resolve, for which machines, and under which of the user's options."""

    requirements: tuple[Wanted, ...]
    machines: tuple[Machine, ...]
    python: Python
    constraints: tuple[Wanted, ...] = ()
    overrides: tuple[Wanted, ...] = ()
    #: Packages that stay as they are if they can, and versions (from an earlier lock) that come first.
    installed: Mapping[str, Installed] = field(default_factory=dict)
    preferred: Mapping[str, Version] = field(default_factory=dict)
    #: Names for which the newest comes first all the same. "*" stands for all.
    upgrade: frozenset[str] = frozenset()
    #: Packages that must stay exactly as installed.
    held: frozenset[str] = frozenset()
    #: The only file allowed for a package, as in a lock.
    locked: Mapping[str, File] = field(default_factory=dict)
    #: The lock that those files are from, for messages.
    lock_name: str = ""
    no_deps: bool = False
    #: Whether to add no requirements of archpin's own, as when restoring an environment that was broken.
    verbatim: bool = False
    #: Packages that are left out, whatever requires them.
    excluded: frozenset[str] = frozenset()
    #: For a package that is left out, the twin that meets requirements on it.
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    #: Packages whose preferred needs bind.
    insisted: frozenset[str] = frozenset()
    files: FileFilter = field(default_factory=FileFilter)
    #: None leaves it to whether any requirement has a hash.
    require_hashes: bool | None = None
    cpu_backend: bool = False
    #: Whether to choose as pip and uv do, with no thought for builds.
    plain: bool = False
    leeway: Leeway = field(default_factory=Leeway)
    #: For a search that is only for advice, the count of fetched bytes at which it gives up.
    stop_at_bytes: int | None = None

    @cached_property
    def devices(self) -> tuple[Device, ...]:
        return devices(self.machines)

    @property
    def typed(self) -> tuple[Wanted, ...]:
        """All that the user wrote."""
        return (*self.requirements, *self.constraints, *self.overrides)

    @property
    def kept(self) -> dict[str, Version]:
        """The versions that are installed or locked already."""
        return {**{name: installed.version for name, installed in self.installed.items()}, **self.preferred}

    @cached_property
    def hashes(self) -> dict[str, tuple[str, ...]]:
        """The hashes that the user allows, for each package that has any."""
        return {each.name: each.hashes for each in (*self.constraints, *self.requirements) if each.hashes}

    @property
    def is_closed(self) -> bool:
        """Whether its requirements are all that may be installed, as in a lock or a file with hashes."""
        return bool(self.no_deps or self.hashes or self.require_hashes)

    def is_past_limit(self, received: int) -> bool:
        return self.stop_at_bytes is not None and received > self.stop_at_bytes

    def with_leeway(self, **changes: Any) -> Request:
        return replace(self, leeway=replace(self.leeway, **changes))

    def as_plain(self) -> Request:
        """The request as pip or uv would take it."""
        return replace(
            self, machines=(NO_GPU,), plain=True, verbatim=True, leeway=Leeway(), cpu_backend=False
        )

    def preferring(self, versions: Mapping[str, Version]) -> Request:
        kept = {name: version for name, version in versions.items() if not self.upgrades(name)}
        return replace(self, preferred=kept)

    def upgrades(self, name: str) -> bool:
        return name in self.upgrade or "*" in self.upgrade


@dataclass(frozen=True, eq=False)
class Package:
    """One build of one version, from a file, a link or the environment itself."""

    release: Release
    file: File | None = None
    link: Link | None = None
    commit: str | None = None
    installed: Installed | None = None
    facts: Facts | None = None
    #: None if it has nothing to do with the GPU.
    verdict: Verdict | None = None
    #: For a pure-Python wheel that was the last resort, why the compiled one was not taken.
    fallback: str = ""
    #: Whether it is a framework that nothing in the plan computes with, so that it has no GPU libraries.
    incidental: bool = False
    #: For an sdist, that of a newer release, which was tried first.
    successor: Package | None = None

    @classmethod
    def on_disk(cls, installed: Installed) -> Package:
        release = Release(installed.name, installed.version, installed.version.local or "")
        return cls(release, installed=installed)

    @property
    def name(self) -> str:
        return self.release.name

    @property
    def version(self) -> Version:
        return self.release.version

    @cached_property
    def build(self) -> Build:
        return rules_for(self.name).properties(self.release)

    @cached_property
    def majors(self) -> frozenset[int]:
        return rules.majors(self.release, self.facts)

    @property
    def needs_build(self) -> bool:
        return not self.installed and not (self.file and self.file.is_wheel)

    @property
    def is_gpu(self) -> bool:
        return self.verdict is not None or rules.is_gpu_name(self.name)

    def __str__(self) -> str:
        return str(self.release)


class Rejection(NamedTuple):
    """A build that was passed over, and why."""

    release: Release
    #: "gpu" covers the driver and glibc too. "floor" is what --allow-unsupported lifts. "unchecked" may not
    #: stand in for a build with device code.
    kind: Literal["gpu", "floor", "major", "conflict", "python", "excluded", "unchecked", "other"]
    reason: str
    evidence: str = ""
    #: The other package that it is over, if any.
    about: str = ""
    code: Reason = Reason.OTHER

    @property
    def is_for_gpu(self) -> bool:
        """Whether a target GPU or its driver is the cause."""
        return self.kind in ("gpu", "floor")


@dataclass(frozen=True)
class Plan:
    """The packages to install. `packages` is sorted by name."""

    request: Request
    packages: tuple[Package, ...]
    #: What each package needs, and under "" what the request does.
    needs: Mapping[str, tuple[Need, ...]]
    rejected: tuple[Rejection, ...] = ()
    notes: tuple[str, ...] = ()
    #: Failures of a framework's index that may have changed the answer.
    missed: tuple[FetchError, ...] = ()
    #: The installed packages that are no longer needed once it is installed.
    remove: tuple[str, ...] = ()
    #: What each package would like to have, and works without.
    preferences: Mapping[str, tuple[Need, ...]] = field(default_factory=dict)
    #: For each package that archpin is to compile itself, how.
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    #: For each package that was left out, the twin that takes its place.
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def by_name(self) -> dict[str, Package]:
        return {package.name: package for package in self.packages}

    def other_edition(self, name: str) -> Package | None:
        """The planned package that is `name` for another runtime major."""
        template = rules.edition_template(name)
        editions = (each for each in self.packages if rules.edition_template(each.name) == template)
        return next(editions, None) if template else None

    def libraries_of(self, name: str) -> list[str]:
        """The packages that were added to hold the shared libraries that a package loads."""
        added = (need.name for need in self.needs.get(name, ()) if need.inferred and not need.optional)
        return [each for each in dict.fromkeys(added) if not rules.is_framework(each)]

    @property
    def changes(self) -> list[Package]:
        """The packages that are not installed yet."""
        return [package for package in self.packages if not package.installed]

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.remove)

    @property
    def downgrades(self) -> list[Package]:
        """The changes that take the place of a newer version."""
        installed = self.request.installed
        replacing = (package for package in self.changes if package.name in installed)
        return [each for each in replacing if each.version < Version(installed[each.name].version.public)]

    @property
    def lowest_driver(self) -> str | None:
        """The oldest driver that runs it on the oldest target. None for a CPU, or past archpin's table."""
        needs = [
            package.verdict.needs for package in self.packages if package.verdict and package.verdict.needs
        ]
        if not needs:
            return None
        gpus, windows = [each.gpu for each in self.request.devices], self.request.python.system == "win32"
        return gpus[0].vendor.lowest_driver(max(needs), gpus, windows=windows)

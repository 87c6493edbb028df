"""The rules that a plug-in gives for its own packages, and what those rules may know."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin import registry
from archpin.index import urls
from archpin.index.pages import parse_version, split_filename
from archpin.model.builds import Build, parse_label
from archpin.model.facts import Facts
from archpin.model.hardware import Device, vendor_of
from archpin.model.linkage import Linkage
from archpin.model.verdicts import CPU_BUILD, Reason, Status, Verdict
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.wheels.metadata import Metadata

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Framework, Vendor

#: Companions are tied to a framework's build. Libraries and tools are what a framework brings along.
Role = Literal["framework", "companion", "library", "tool", "other"]


class Release(NamedTuple):
    name: str
    version: Version
    #: A label such as `cu126` or `cpu`, or an extra that stands for a build. Empty where there is only one
    #: kind.
    build: str = ""

    @property
    def properties(self) -> Build:
        return parse_label(self.build)

    @property
    def title(self) -> str:
        """Its name, with a build that shows in no version."""
        return (
            f"{self.name}[{self.build}]"
            if self.build and rules_for(self.name).build_is_extra(self.name)
            else self.name
        )

    def __str__(self) -> str:
        return f"{self.title} {self.version}"


@dataclass(frozen=True)
class Context:
    """What a plug-in may know about the request."""

    devices: tuple[Device, ...]
    system: str = "linux"
    allow_unsupported: bool = False
    #: Whether builds that the user chose, by label, extra or name, are kept.
    as_typed: bool = True
    #: The user's own requirements and constraints.
    typed: tuple[Wanted, ...] = ()
    #: Versions that are installed or locked already.
    kept: Mapping[str, Version] = field(default_factory=dict)
    #: By framework, the build that a label or a line for its index names.
    variants: Mapping[str, str] = field(default_factory=dict)
    #: Whether dependencies are left out, so that no extra can bring anything in.
    no_deps: bool = False
    #: Whether uv's settings ask for CPU builds.
    cpu_backend: bool = False
    #: Whether to choose as pip and uv do, with no thought for builds.
    plain: bool = False
    #: The frameworks whose own index is in use.
    indexes: frozenset[str] = frozenset()
    #: Packages that are taken whatever their verdict.
    accepted: frozenset[str] = frozenset()
    #: Packages that are usually optional, and were asked for in their own right.
    essential: frozenset[str] = frozenset()

    @cached_property
    def vendor(self) -> Vendor:
        return vendor_of(self.devices)


class Binary(NamedTuple):
    """All that was read from a package's libraries, for a plug-in to work out what it needs."""

    release: Release
    facts: Facts
    linkage: Linkage
    #: The requirements of each extra.
    extras: Mapping[str, Sequence[Wanted]]
    #: Whether it is loaded into a framework whose runtime it shares.
    has_framework: bool


class PackageRules:
    """How to judge, order and tie together some packages. The defaults suit a wheel that nobody knows."""

    #: The name of the framework that the packages belong to, if any.
    framework: ClassVar[str] = ""

    def role(self, name: str) -> Role:
        return "other"

    def is_brought_along(self, name: str) -> bool:
        return self.role(name) in ("library", "tool")

    def planned_through(self, name: str) -> str:
        """The package to ask for, to get the right build of this one."""
        return name

    def build_is_extra(self, name: str) -> bool:
        """Whether its build is chosen by an extra, and its own files are the same for all."""
        return False

    def selects_build(self, name: str, extra: str) -> bool:
        return False

    def comes_with_user(self, name: str) -> bool:
        """Whether it must come from the index of the build that needs it, since PyPI's namesake is a stub."""
        return False

    def replaces(self, name: str) -> str | None:
        """The package whose files it has, in an edition for another vendor's GPUs."""
        return None

    def is_metapackage(self, name: str) -> bool:
        """Whether its extras are a menu of libraries, not all meant to be there."""
        return False

    def is_vendor_library(self, name: str) -> bool:
        """Whether an extra that names it was surely asked for, if it is installed."""
        return False

    def allows_one_edition(self, name: str) -> bool:
        """Whether editions for two majors clash, whatever their files and folders."""
        return False

    def is_checked_by_trial(self, name: str) -> bool:
        """Whether an audit runs it, and lets its version pass."""
        return False

    def is_always_pinned(self, name: str) -> bool:
        """Whether a user's file pins it, though a framework brings it along."""
        return False

    def must_show_code(self, name: str) -> bool:
        """Whether a build with an unknown verdict comes after every release that is known to run."""
        return False

    def names_build(self, name: str, needs: Sequence[Need]) -> bool:
        """Whether these needs ask for a build that is otherwise left out."""
        return any(label_in(need.specifier) for need in needs)

    def major(self, release: Release) -> int | None:
        """The runtime major that shows without reading anything."""
        return next(filter(None, (vendor.major_in(release.name) for vendor in registry.vendors())), None)

    def reads(self, release: Release, context: Context) -> bool:
        """Whether its device code matters."""
        return bool(context.devices)

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        """None if it has nothing to do with the GPU. First asked without `facts`, to save a read."""
        if release.properties.runtime not in ("", "cpu", context.vendor.runtime):
            return foreign_build(release.properties.runtime)
        if release.properties.series and release.properties.runtime == "cpu":
            return CPU_BUILD
        # Only under the project's plain name: a "-cpu" edition is what it says.
        if facts and facts.survey.has_gpu_builds and release.name.replace("-", "_") in facts.survey.folders:
            return CPU_BUILD
        if facts and facts.survey.foreign and (facts.linked or "gpu" in release.name.split("-")):
            return foreign_build(facts.survey.foreign)
        return facts.verdict(device.gpu, device.driver) if facts else None

    def builds(self, release: Release, facts: Facts | None, context: Context) -> list[str]:
        """The builds that one file can stand for, best first."""
        return [release.build]

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        """The order among the files of one version, lowest first: the right runtime, then the newest."""
        build = release.properties
        runtimes = [context.vendor.runtime, "", "cpu"][:: 1 if context.devices else -1]
        rank = runtimes.index(build.runtime) if build.runtime in runtimes else len(runtimes)
        return (rank, *(-part for part in (*(*build.series, 0, 0)[:2], *build.version)))

    def properties(self, release: Release) -> Build:
        """What its label says, and what follows from its version."""
        return release.properties

    def only_on_request(self, release: Release, context: Context) -> bool:
        """Whether it is a candidate only for a need that names its build."""
        return False

    def accepts_cpu_build(self, name: str) -> bool:
        """Whether an older release without device code is still the real thing."""
        return False

    def translate(self, wanted: Wanted, context: Context, *, typed: bool) -> tuple[Wanted, Build | None]:
        """Take the choice of build out of a requirement. Gives what is left, and the build."""
        return wanted, None

    def extras(self, release: Release, metadata: Metadata, devices: Sequence[Device]) -> list[str] | None:
        """The extras that this build turns on. None if it cannot be had."""
        return []

    def needs(self, release: Release, context: Context) -> Iterable[Need]:
        """What its metadata leaves out. Asked first, since a build of that metadata may be slow."""
        return ()

    def notes(self, release: Release, plan: Mapping[str, Release], context: Context) -> Iterable[str]:
        return ()


def foreign_build(runtime: str | None) -> Verdict:
    vendor = registry.vendor_for(runtime)
    return Verdict(
        Status.CANNOT, f"it is for {vendor.title if vendor else 'other'} GPUs", code=Reason.FOREIGN
    )


@registry.cached
def rules_for(name: str) -> PackageRules:
    return next(filter(None, (plugin.rules_for(name) for plugin in registry.plugins())), PackageRules())


def framework_of(name: str) -> Framework | None:
    """The framework that a package belongs to."""
    return next((each for each in registry.frameworks() if each.name == rules_for(name).framework), None)


def chosen_version(wanted: Wanted) -> SpecifierSet:
    """Its specifier. A link to a wheel chooses the version, and so the build, in its file name."""
    parts = split_filename(urls.file_name(wanted.link.url)) if wanted.link else None
    return (
        SpecifierSet(f"=={parts[1]}") if parts and parts[2] and parse_version(parts[1]) else wanted.specifier
    )


def label_in(specifier: SpecifierSet) -> str | None:
    """The local label that a specifier insists on."""
    return next(
        (
            each.version.partition("+")[2]
            for each in specifier
            if "+" in each.version and each.operator != "!="
        ),
        None,
    )


def without_label(specifier: SpecifierSet) -> SpecifierSet:
    return SpecifierSet(
        ",".join(
            f"=={each.version.partition('+')[0]}" if label_in(SpecifierSet(str(each))) else str(each)
            for each in specifier
        )
    )

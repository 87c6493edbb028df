"""The interface that each stack fills in. Its defaults describe a CUDA wheel that nobody has heard of."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin.compat.builds import Build, parse_label
from archpin.compat.hardware import Seat
from archpin.compat.rule import Status, Verdict
from archpin.compat.toolkits import dotted
from archpin.index import urls
from archpin.index.pages import parse_version, split_filename
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.wheels.facts import Facts
from archpin.wheels.metadata import Metadata

#: Companions are tied to a framework's build. Libraries and tools are what a framework brings along.
Role = Literal["framework", "companion", "library", "tool", "other"]


class Release(NamedTuple):
    name: str
    version: Version
    #: Such as `cu126` or `cpu` for torch, and `cuda12` for jax. Empty where there is only one kind.
    build: str = ""

    @property
    def properties(self) -> Build:
        return parse_label(self.build)

    @property
    def title(self) -> str:
        """Its name. jax's build is an extra, and shows in no version."""
        return f"jax[{self.build}]" if self.name == "jax" and self.build else self.name

    def __str__(self) -> str:
        return f"{self.title} {self.version}"


@dataclass(frozen=True)
class Context:
    """What a stack may know about the request."""

    seats: tuple[Seat, ...]
    system: str = "linux"
    allow_unsupported: bool = False
    #: Whether builds that the user chose, such as `+cu128` or `jax[cuda13]`, are kept.
    as_typed: bool = True
    #: The user's own requirements and constraints.
    typed: tuple[Wanted, ...] = ()
    #: Versions that are installed or locked already.
    kept: Mapping[str, Version] = field(default_factory=dict)
    #: The variant that a PyTorch index line names.
    variant: str | None = None
    #: Whether dependencies are left out, so that no extra can bring anything in.
    no_deps: bool = False
    cpu_torch: bool = False
    plain: bool = False


class Stack:
    def role(self, name: str) -> Role:
        return "other"

    def major(self, release: Release) -> int | None:
        """The CUDA major that shows without reading anything."""
        match = re.search(r"-cu(?:da)?(1\d)(?:x|\d)?(?:-|$)", release.name)
        return int(match[1]) if match else None

    def reads(self, release: Release, context: Context) -> bool:
        """Whether its device code matters."""
        return bool(context.seats)

    def judge(self, release: Release, facts: Facts | None, seat: Seat, context: Context) -> Verdict | None:
        """None if it has nothing to do with the GPU. First asked without `facts`, to save a read."""
        if release.properties.runtime in ("rocm", "xpu"):
            return Verdict(Status.CANNOT, "it is not a CUDA build")
        return facts.verdict(seat.gpu, seat.driver) if facts else None

    def builds(self, release: Release, facts: Facts | None, context: Context) -> list[str]:
        """The builds that one file can stand for, best first."""
        return [release.build]

    def preference(self, release: Release, context: Context) -> tuple[int, ...]:
        """The order among the files of one version, lowest first: the right runtime, then the newest."""
        build = release.properties
        runtimes = ["cuda", "", "cpu"] if context.seats else ["cpu", "", "cuda"]
        rank = runtimes.index(build.runtime) if build.runtime in runtimes else len(runtimes)
        return (rank, *(-part for part in (*(*build.series, 0, 0)[:2], *build.version)))

    def properties(self, release: Release) -> Build:
        """What its label says, and what follows from its version."""
        return release.properties

    def only_on_request(self, release: Release) -> bool:
        """Whether it is a candidate only for a need that names its build."""
        return False

    def accepts_cpu_build(self, name: str) -> bool:
        """Whether an older release without device code is still the real thing."""
        return False

    def translate(self, wanted: Wanted, context: Context, *, typed: bool) -> tuple[Wanted, Build | None]:
        """Take the choice of build out of a requirement. Gives what is left, and the build."""
        return wanted, None

    def extras(self, release: Release, metadata: Metadata) -> list[str] | None:
        """The extras that this build turns on. None if it cannot be had."""
        return []

    def needs(self, release: Release, context: Context) -> Iterable[Need]:
        """What its metadata leaves out. Asked first, since a build of that metadata may be slow."""
        # Extensions name their torch in the label: +cu12torch2.4cxx11abifalse, +pt24cu121.
        build = release.properties
        if build.series:
            series = SpecifierSet(f"=={dotted(build.series)}.*")
            abi = None if build.cxx11_abi is None else Build(cxx11_abi=build.cxx11_abi)
            yield Need("torch", series, build=abi, optional=True, why="it was built for that torch")

    def notes(self, release: Release, plan: Mapping[str, Release], context: Context) -> Iterable[str]:
        return ()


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

"""What the resolver takes and gives: needs, a repository of candidates, and a solution or a conflict."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin.model.builds import Build
from archpin.requirements.model import Link

ANY = SpecifierSet()

#: A candidate: one build of one version of a package.
C = TypeVar("C", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Need:
    """A requirement as the resolver sees it: on one package, and at most one of its extras."""

    name: str
    specifier: SpecifierSet = ANY
    extra: str = ""
    link: Link | None = None
    build: Build | None = None
    #: An optional need limits a package without bringing it in.
    optional: bool = False
    #: Where it came from, if not from metadata.
    why: str = ""
    #: What else must hold of a candidate, such as that it exports some symbols.
    condition: Callable[[Any], bool] | None = None
    #: Whether archpin worked it out, so that pip and uv do not know of it.
    inferred: bool = False

    @classmethod
    def ruling_out(cls, name: str, version: Version, why: str) -> Need:
        """For a release to have, so that it cannot be chosen."""
        return cls(name, SpecifierSet(f"!={version.public}"), optional=True, why=why)

    @cached_property
    def is_exact(self) -> bool:
        return is_exact(self.specifier)

    @property
    def is_one_series(self) -> bool:
        return any(
            each.operator == "==" or (each.operator == "~=" and each.version.count(".") > 1)
            for each in self.specifier
        )

    @property
    def limits_only_version(self) -> bool:
        return not (self.link or self.build or self.condition or "+" in str(self.specifier))

    @property
    def explained(self) -> str:
        return f"{self} ({self.why})" if self.why else str(self)

    def __str__(self) -> str:
        text = f"{self.name}{f'[{self.extra}]' if self.extra else ''}{self.specifier}"
        return f"{text} built for {self.build}" if self.build else text


def is_exact(specifier: SpecifierSet) -> bool:
    return any(each.operator in ("==", "===") and not each.version.endswith("*") for each in specifier)


class Repository(Protocol[C]):
    """All that the resolver knows about packages. Answers may be slow, and must not change."""

    def candidates(self, name: str, needs: Sequence[Need]) -> Iterable[C]:
        """Those that meet all of `needs`, best first. It is read only as far as is necessary."""

    def versions(self, name: str, needs: Sequence[Need]) -> Iterable[Version]:
        """Every version that a candidate might have, whatever the version limits in `needs`."""

    def needs(self, candidate: C, extra: str) -> Iterable[Sequence[Need]]:
        """What a candidate or one of its extras needs, in batches from the cheapest to find out."""

    def allows(self, need: Need, candidate: C) -> bool: ...

    def rank(self, name: str) -> int:
        """Packages of a lower rank are decided first."""


@dataclass(frozen=True)
class Choice(Generic[C]):
    """A package has this candidate. With `extra`, that extra of it is on."""

    name: str
    extra: str
    candidate: C


class Demand(NamedTuple):
    """A need, and the choice that has it. None stands for the request."""

    need: Need
    by: Choice[Any] | None


@dataclass(frozen=True, eq=False)
class Conflict:
    """A proof that `choices` cannot all be made: no candidate for `name` goes with them."""

    choices: frozenset[Choice[Any]]
    name: str
    #: The demands that leave `name` so little, without those that make no difference.
    demands: tuple[Demand, ...]
    #: The candidates that meet those demands, each with the conflict that it leads to.
    tried: tuple[tuple[Choice[Any], Conflict], ...] = ()
    #: Set if the only trouble is that `name` has this candidate already.
    chosen: Choice[Any] | None = None


@dataclass(frozen=True)
class Solution(Generic[C]):
    #: Each choice, with its needs.
    choices: dict[Choice[C], list[Need]]
    #: The candidates that were given up on the way, each with the reason.
    abandoned: dict[Choice[C], Conflict]


class UnsatisfiableError(Exception):
    """No solution exists. The conflict has no choices: it follows from the request alone."""

    def __init__(self, conflict: Conflict) -> None:
        super().__init__(f"no candidate for {conflict.name} fits")
        self.conflict = conflict


class TooManyRoundsError(Exception):
    """The search was stopped. A solution may exist."""

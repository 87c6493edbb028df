"""Which demands, and which of the user's requirements, a conflict really rests on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from archpin.resolver.model import C, Conflict, Demand, Repository

T = TypeVar("T")

#: With so few versions left, it is cheap to list every candidate.
_FEW_VERSIONS = 3


def essential(demands: Sequence[Demand], repository: Repository[C]) -> list[Demand]:
    """Those of a package's demands that leave it the same candidates as all do, and still require it.

    Later demands go first, so that the search can jump further back.
    """
    kept = [each for each in demands if each.need.specifier or not each.need.limits_only_version]
    if len(kept) > 1:
        versions = list(repository.versions(demands[0].need.name, [need for need, _ in demands]))
        excluded = {
            each: {
                at
                for at, version in enumerate(versions)
                if not each.need.specifier.contains(version, prereleases=True)
            }
            for each in kept
        }
        plain = [each for each in kept if each.need.limits_only_version]
        if len(set().union(*(excluded[each] for each in plain))) == len(versions):
            kept = plain  # Nothing is left for a build or a link to choose from.
        for each in reversed(plain):
            others = [other for other in kept if other is not each]
            if excluded[each] <= set().union(*(excluded[other] for other in others)):
                kept = others
        if len(versions) - len(set().union(*(excluded[each] for each in kept))) <= _FEW_VERSIONS:
            kept = _without_idle_conditions(kept, repository)
    if all(need.optional for need, _ in kept):
        kept.insert(0, next(each for each in demands if not each.need.optional))
    return kept


def _without_idle_conditions(demands: list[Demand], repository: Repository[C]) -> list[Demand]:
    """Leave out the demands on a build or a condition that rule out nothing more than the others do."""
    vague = [each for each in demands if not (each.need.specifier or each.need.link)]
    firm = [each.need for each in demands if each not in vague]
    if not (firm and vague):
        return demands
    pool = list(repository.candidates(firm[0].name, firm))
    refused = {each: {one for one in pool if not repository.allows(each.need, one)} for each in vague}
    for each in reversed(vague):
        if refused[each] <= set().union(*(refused[other] for other in refused if other is not each)):
            del refused[each]
    return [each for each in demands if each in refused or each not in vague]


def proof(conflict: Conflict) -> Iterator[Conflict]:
    """The conflicts that this one follows from, each once: the best candidate's first, and itself last."""
    seen = {conflict}
    stack = [(conflict, iter(conflict.tried))]
    while stack:
        parent, rest = stack[-1]
        if child := next((each for _, each in rest if each not in seen), None):
            seen.add(child)
            stack.append((child, iter(child.tried)))
        else:
            stack.pop()
            yield parent


def smallest(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """A subset that fails, and that does not fail without any one of its members."""
    kept = list(items)
    for item in items:
        if len(kept) > 1 and fails(rest := [each for each in kept if each is not item]):
            kept = rest
    return kept

"""Keep the undisputed part of a large request away from resolvelib, whose time grows with its square.

A package is settled if the candidate that is best by the user's own requirements suits everything that
needs it, and if all that it needs is settled. resolvelib would choose the same candidate.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from archpin.resolver.candidates import allows
from archpin.resolver.model import Package
from archpin.stacks import rules
from archpin.stacks.base import Need


class DisputeError(Exception):
    """Resolution met a need that a settled package does not meet."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class Settlement:
    def __init__(self) -> None:
        self.packages: dict[str, Package] = {}
        self._dependents: dict[str, set[str]] = defaultdict(set)

    def grow(
        self,
        names: Iterable[str],
        best: Callable[[str], Package | None],
        needs_of: Callable[[Package], Iterable[Need]],
    ) -> None:
        """Settle what can be, starting from `names`."""
        pending, seen, demands = list(names), set(), []
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            package = None if rules.is_gpu_name(name) else best(name)
            if package and not package.is_gpu and not package.needs_build:
                self.packages[name] = package
                for need in needs_of(package):
                    self._dependents[need.name].add(name)
                    demands.append((name, need))
                    pending.append(need.name)
        for name, need in demands:
            if need.name in self.packages and not allows(need, self.packages[need.name]):
                self.release(need.name)
            elif need.name not in self.packages or need.extra:
                self.release(name)

    def release(self, name: str) -> None:
        """Hand a package back to resolvelib, with all that depends on it."""
        pending = [name]
        while pending:
            if self.packages.pop(name := pending.pop(), None):
                pending += self._dependents[name]

    def open(self, needs: Iterable[Need]) -> Iterable[Need]:
        """Those of `needs` that are not met already."""
        for need in needs:
            package = self.packages.get(need.name)
            if package and not allows(need, package):
                raise DisputeError(need.name)
            if need.extra or not package:
                yield need

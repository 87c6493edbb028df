"""A depth-first search that learns from its conflicts.

The objective: packages are decided one at a time, and each gets the best candidate that still leaves a
solution. So no package can be improved alone. The order is by rank, then links and exact pins, then
distance from the request, the request's own order, and name. A package that a later one turns out to limit
is decided after that one instead, so that a new library is not held back to keep the newest numpy.

A dead end yields a `Conflict`: the few choices that caused it. The search goes straight back to the latest
of those, and never makes all of them together again. Nothing else is skipped, so the search is complete.

resolvelib is not used: on small random graphs it overflowed the stack, refused requests that have a
solution and changed its answer when unrelated packages were added, and its time is quadratic.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic

from archpin.resolver.blame import essential
from archpin.resolver.model import (
    C,
    Choice,
    Conflict,
    Demand,
    Need,
    Repository,
    Solution,
    TooManyRoundsError,
    UnsatisfiableError,
)

_Priority = tuple[bool, int, bool, bool, tuple[int, int], str]


def resolve(roots: Sequence[Need], repository: Repository[C], rounds: int) -> Solution[C]:
    """Raises `UnsatisfiableError`, or `TooManyRoundsError` after `rounds` dead ends."""
    return _Search(repository, rounds).run(roots)


@dataclass
class _Step(Generic[C]):
    """One package or extra that is being decided."""

    name: str
    extra: str
    untried: Iterator[C]
    tried: list[tuple[Choice[C], Conflict]] = field(default_factory=list)
    choice: Choice[C] | None = None
    needs: list[Need] = field(default_factory=list)


class _Search(Generic[C]):
    """The state of one search: the steps taken, the demands in force and the conflicts learned."""

    def __init__(self, repository: Repository[C], rounds: int) -> None:
        self._repository, self._rounds = repository, rounds
        self._steps: list[_Step[C]] = []
        #: The position in `_steps` of each choice in force, and those choices by name and extra.
        self._depth: dict[Choice[C], int] = {}
        self._chosen: dict[tuple[str, str], Choice[C]] = {}
        self._demands: dict[str, list[Demand]] = defaultdict(list)
        #: For each need in force: its distance from the request, and the position of its root there.
        self._origin: dict[Demand, tuple[int, int]] = {}
        self._learned: dict[Choice[C], list[Conflict]] = defaultdict(list)
        self._abandoned: dict[Choice[C], Conflict] = {}
        #: The candidate that last met a package's demands, and the packages that once had none.
        self._witness: dict[str, C] = {}
        self._troubled: set[str] = set()
        self._later_rank: dict[str, int] = {}
        self._reordered: set[tuple[str, str]] = set()
        self._queue: list[_Priority] = []
        self._changed: set[str] = set()

    def run(self, roots: Sequence[Need]) -> Solution[C]:
        for position, need in enumerate(roots):
            self._add(Demand(need, None), (0, position))
        # Exact pins are decided first anyway.
        for name in dict.fromkeys(need.name for need in roots if not need.is_exact):
            if conflict := self._dead_end(name):
                raise UnsatisfiableError(conflict)
        while step := self._next_step():
            self._steps.append(step)
            while conflict := self._advance(self._steps[-1]):
                self._go_back(conflict)
        return Solution({step.choice: step.needs for step in self._steps if step.choice}, self._abandoned)

    # What is decided next

    def _open_extra(self, name: str) -> str | None:
        """The first extra that is required and undecided. "" stands for the package itself."""
        required = {need.extra for need, _ in self._demands[name] if not need.optional}
        return min(
            (each for each in required and {"", *required} if (name, each) not in self._chosen), default=None
        )

    def _rank(self, name: str) -> int:
        return self._later_rank.get(name) or self._repository.rank(name)

    def _priority(self, name: str) -> _Priority:
        demands = self._demands[name]
        return (
            (name, "") not in self._chosen,
            self._rank(name),
            not any(need.link for need, _ in demands),
            not any(need.is_exact for need, _ in demands),
            self._origin_of(name),
            name,
        )

    def _origin_of(self, name: str) -> tuple[int, int]:
        return min(self._origin[each] for each in self._demands[name] if not each.need.optional)

    def _next_step(self) -> _Step[C] | None:
        for name in self._changed:
            if self._open_extra(name) is not None:
                heapq.heappush(self._queue, self._priority(name))
        self._changed.clear()
        while self._queue:
            priority = heapq.heappop(self._queue)
            name = priority[-1]
            if (extra := self._open_extra(name)) is not None and priority == self._priority(name):
                options = [self._chosen[name, ""].candidate] if extra else self._candidates(name)
                return _Step(name, extra, iter(options))
        return None

    def _candidates(self, name: str) -> Iterator[C]:
        return iter(self._repository.candidates(name, [need for need, _ in self._demands[name]]))

    # Going forward

    def _advance(self, step: _Step[C]) -> Conflict | None:
        """Take the step's next candidate. None if the search can go on from there."""
        for candidate in step.untried:
            choice = Choice(step.name, step.extra, candidate)
            if not (conflict := self._refutation(choice)):
                return self._choose(step, choice)
            step.tried.append((choice, conflict))
        return self._exhausted(step.name, step.extra, step.tried)

    def _choose(self, step: _Step[C], choice: Choice[C]) -> Conflict | None:
        step.choice = self._chosen[step.name, step.extra] = choice
        self._depth[choice] = len(self._steps) - 1
        self._changed.add(step.name)
        distance, position = self._origin_of(step.name)
        for batch in self._repository.needs(choice.candidate, choice.extra):
            step.needs += batch
            for need in batch:
                self._add(Demand(need, choice), (distance + 1, position))
            # What has failed before is likeliest to fail again, which saves reading the rest.
            unmet = [need for need in batch if not self._is_met(need)]
            for name in sorted(
                dict.fromkeys(need.name for need in unmet), key=lambda each: each not in self._troubled
            ):
                if conflict := self._dead_end(name):
                    return conflict
            if need_of_chosen := next((need for need in unmet if (need.name, "") in self._chosen), None):
                return self._limit_chosen(Demand(need_of_chosen, choice), choice)
        return None

    def _add(self, demand: Demand, origin: tuple[int, int]) -> None:
        self._demands[demand.need.name].append(demand)
        self._origin[demand] = origin
        self._changed.add(demand.need.name)

    def _is_met(self, need: Need) -> bool:
        chosen = self._chosen.get((need.name, ""))
        return chosen is not None and self._repository.allows(need, chosen.candidate)

    def _refutation(self, choice: Choice[C]) -> Conflict | None:
        """A conflict that `choice` would complete."""
        for conflict in self._learned.get(choice, ()):
            if all(other in self._depth or other == choice for other in conflict.choices):
                return conflict
        return None

    def _dead_end(self, name: str) -> Conflict | None:
        """The conflict, if the package is required and no candidate is left for it."""
        demands = self._demands[name]
        if all(need.optional for need, _ in demands):
            return None
        if (
            (witness := self._witness.get(name)) is not None
            and all(self._repository.allows(need, witness) for need, _ in demands)
            and not self._refutation(Choice(name, "", witness))
        ):
            return None
        tried = []
        for candidate in self._candidates(name):
            if not (conflict := self._refutation(choice := Choice(name, "", candidate))):
                self._witness[name] = candidate
                return None
            tried.append((choice, conflict))
        return self._exhausted(name, "", tried)

    def _limit_chosen(self, demand: Demand, by: Choice[C]) -> Conflict | None:
        """A package has been decided, and only another of its candidates meets `demand`."""
        name = demand.need.name
        chosen = self._chosen[name, ""]
        if (by.name, name) in self._reordered or by.name == name:
            return Conflict(frozenset([by, chosen]), name, (demand,), chosen=chosen)
        self._reordered.add((by.name, name))
        depth = self._depth[chosen]
        self._later_rank[name] = 1 + max(self._rank(step.name) for step in self._steps[depth:])
        self._unwind(depth)
        return None

    # Going back

    def _exhausted(self, name: str, extra: str, tried: list[tuple[Choice[C], Conflict]]) -> Conflict:
        self._troubled.add(name)
        demands = self._demands[name]
        if extra:
            blamed = [next(each for each in demands if each.need.extra == extra and not each.need.optional)]
        else:
            blamed = essential(demands, self._repository)
        choices = {each.by for each in blamed if each.by} | ({self._chosen[name, ""]} if extra else set())
        for choice, conflict in tried:
            choices |= conflict.choices - {choice}
        return Conflict(frozenset(choices), name, tuple(blamed), tuple(tried))

    def _go_back(self, conflict: Conflict) -> None:
        """Take back the latest choice in the conflict, and all after it."""
        if not conflict.choices:
            raise UnsatisfiableError(conflict)
        self._rounds -= 1
        if self._rounds < 0:
            raise TooManyRoundsError
        for choice in conflict.choices:
            self._learned[choice].append(conflict)
        culprit = max(conflict.choices, key=self._depth.__getitem__)
        self._unwind(self._depth[culprit] + 1)
        self._take_back(self._steps[-1])
        self._steps[-1].tried.append((culprit, conflict))
        self._abandoned.setdefault(culprit, conflict)

    def _unwind(self, depth: int) -> None:
        while len(self._steps) > depth:
            self._take_back(self._steps.pop())

    def _take_back(self, step: _Step[C]) -> None:
        for need in reversed(step.needs):
            self._origin.pop(self._demands[need.name].pop(), None)
            self._changed.add(need.name)
        if step.choice:
            del self._depth[step.choice], self._chosen[step.name, step.extra]
        step.choice, step.needs = None, []
        self._changed.add(step.name)

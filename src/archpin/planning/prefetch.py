"""Follow the likeliest candidates through the graph, ahead of the resolver. It changes no answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from archpin import limits
from archpin.planning.candidates import Candidates
from archpin.planning.loading import Loading
from archpin.planning.model import Package
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.resolver.model import Need
from archpin.tasks import Once
from archpin.wheels.reader import is_native

_SMALL_SDIST = 2 * limits.MIB


class Prefetcher:
    def __init__(
        self,
        sources: Sources,
        candidates: Candidates,
        loading: Loading,
        roots: Iterable[Need],
        stated: Callable[[Package, str], list[Need]],
        to_load: Callable[[Package], list[Need]],
    ) -> None:
        """`stated` gives the needs in a package's metadata, and `to_load` those that its libraries show."""
        self._reader, self._background = sources.reader, sources.background
        self._candidates, self._loading, self._stated, self._to_load = candidates, loading, stated, to_load
        self._first: Once[Need, Package | None] = Once(
            lambda need: candidates.likeliest(need.name, self._with_asked(need))
        )
        self._started: set[tuple[object, str, str, str]] = set()
        self._asked: dict[str, list[Need]] = defaultdict(list)
        for need in roots:
            self._asked[need.name].append(need)

    def for_chosen(self, needs: Iterable[Need]) -> None:
        """For the needs of the request, or of a package that the resolver has chosen."""
        self._start(self._follow, needs)
        self._start(self._build, needs)

    def _start(self, job: Callable[[Need], None], needs: Iterable[Need]) -> None:
        for need in (each for each in needs if not each.optional and not each.link):
            pin = next((each for each in (*self._asked.get(need.name, ()), need) if each.is_exact), None)
            if (key := (job, need.name, need.extra, str(pin.specifier) if pin else "")) not in self._started:
                self._started.add(key)
                self._background.start(partial(job, need))

    def _with_asked(self, need: Need) -> list[Need]:
        return [need, *self._asked.get(need.name, ())]

    def _best(self, need: Need) -> Package | None:
        outcomes = self._candidates.outcomes(need.name, self._with_asked(need))
        return next((each for each in outcomes if isinstance(each, Package)), None)

    def _follow(self, need: Need) -> None:
        """What a wheel needs is fetched while its libraries are read, since most wheels pass."""
        first = self._first(need)
        if (
            first
            and first.file
            and is_native(first.file)
            and not self._reader.wheels.is_catalogued(first.file)
        ):
            self._background.start(partial(self._follow_stated, first, need.extra))
            self._background.start(partial(self._loading.read_ahead, first))
        best = self._best(need)
        if best and not best.needs_build and self._follow_stated(best, need.extra):
            self._start(self._follow, self._to_load(best))

    def _follow_stated(self, package: Package, extra: str) -> bool:
        """False if the framework that it pins cannot be had."""
        stated = [need for each in {"", extra} for need in self._stated(package, each)]
        if not all(self._best(each) for each in stated if each.is_exact and rules.is_framework(each.name)):
            return False
        self._start(self._follow, stated)
        return True

    def _build(self, need: Need) -> None:
        """Get a small sdist's metadata, if there is nothing in it to compile."""
        first = self._first(need)
        if not (first and first.file and first.needs_build) or rules.is_gpu_name(need.name):
            return
        if (first.file.size or 0) > _SMALL_SDIST:
            return
        if not (self._reader.source(first).languages or self._reader.recipe(first)):
            self._follow_stated(first, need.extra)

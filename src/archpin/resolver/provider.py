"""The resolvelib provider: one attempt at a request, with its build choices and CUDA major settled."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from resolvelib import AbstractProvider, BaseReporter

from archpin.requirements.model import Wanted
from archpin.resolver.candidates import Candidates, allows, is_exact
from archpin.resolver.model import Package, Rejection, Request
from archpin.resolver.settling import Settlement
from archpin.resolver.sources import Sources, dependency
from archpin.stacks import rules, torch
from archpin.stacks.base import Context, Need, Release
from archpin.tasks import Once

#: A package's name, and one of its extras or "".
Key = tuple[str, str]

_EXTRA_MARKER = re.compile(r"""\bextra\s*==\s*['"]([^'"]+)['"]""")


class Pin(NamedTuple):
    """What resolvelib chooses for a key. With no package, the key is left out of the plan."""

    key: Key
    package: Package | None


class Provider(AbstractProvider[Need, Pin, Key], BaseReporter[Need, Pin, Key]):
    def __init__(
        self,
        sources: Sources,
        request: Request,
        context: Context,
        candidates: Candidates,
        major: int | None,
    ) -> None:
        self._sources, self._request, self._context = sources, request, context
        self._candidates, self._major = candidates, major
        self._overrides = _by_name(request.overrides)
        self._constraints: dict[str, list[Need]] = {
            name: [
                need
                for wanted in listed
                for need in self._needs_for(wanted._replace(extras=()), typed=True, optional=True)
            ]
            for name, listed in _by_name(request.constraints).items()
        }
        if request.cpu_torch and request.python.system != "darwin":
            for name in ("torch", *torch.COMPANIONS):
                self._constraints.setdefault(name, []).append(
                    Need(name, build="cpu", optional=True, why="uv's torch-backend is cpu")
                )
        self._order = {wanted.name: at for at, wanted in reversed(list(enumerate(request.requirements)))}
        self._stated: Once[Pin, list[Need]] = Once(self._stated_needs)
        self._added: Once[Package, list[Need]] = Once(
            lambda package: [
                need for need in rules.needs(package.release, context) if need.name not in request.excluded
            ]
        )
        self._satisfied: dict[tuple[Need, Package], bool] = {}
        self._prefetched: set[tuple[Key, str]] = set()
        self.roots = [need for wanted in request.requirements for need in self._needs_for(wanted, typed=True)]
        #: In the order met, without repeats.
        self.rejections: dict[Release, Rejection] = {}
        self.unknown_extras: dict[Pin, str] = {}
        self.prefetch(self.roots)
        self.settled = Settlement()
        self._asked: dict[str, list[Need]] = defaultdict(list)
        for need in self.roots:
            self._asked[need.name].append(need)

    def settle(self) -> None:
        def best(name: str) -> Package | None:
            return next(self._packages(name, [*self._asked[name], *self.constraints_on(name)]), None)

        self.settled.grow(
            list(self._asked), best, lambda package: self.needs_of(Pin((package.name, ""), package))
        )

    def constraints_on(self, name: str) -> list[Need]:
        return self._constraints.get(name, [])

    def _needs_for(self, given: Wanted, *, typed: bool, optional: bool = False) -> Iterator[Need]:
        if given.name in self._request.excluded:
            return
        for each in self._overrides.get(given.name, [given]) if not optional else [given]:
            merged = each._replace(extras=tuple(dict.fromkeys(given.extras + each.extras)))
            wanted, build = rules.stack_of(each.name).translate(
                merged, self._context, typed=typed or each is not given
            )
            why = wanted.where if typed else ""
            yield Need(wanted.name, wanted.specifier, "", wanted.link, build, optional, why=why)
            for extra in wanted.extras if not self._request.no_deps else ():
                yield Need(wanted.name, wanted.specifier, extra, wanted.link, build, why=why)

    def _stated_needs(self, pin: Pin) -> list[Need]:
        """What the metadata asks for, for a package or for one of its extras."""
        package, (_, extra) = pin.package, pin.key
        assert package
        metadata = self._sources.metadata(package)
        if extra and extra not in [canonicalize_name(each) for each in metadata.extras]:
            self.unknown_extras[pin] = f"{package} has no extra {extra!r}."
        extras = [extra] if extra else rules.stack_of(package.name).extras(package.release, metadata)
        if extras is None:
            return [Need(package.name, exactly=False, why=f"it has no extra {package.release.build!r}")]
        active = [extra] if extra else ["", *extras]
        needs: list[Need] = []
        for line in metadata.requires:
            # Most lines of a large package are for extras that nobody asked for, and are not worth parsing.
            named = _EXTRA_MARKER.findall(line)
            if (named and " or " not in line and canonicalize_name(named[0]) not in active) or (
                extra and "extra" not in line
            ):
                continue
            wanted = dependency(line)
            if wanted and any(self._request.python.applies(wanted.marker, each) for each in active):
                needs += self._needs_for(wanted, typed=False)
        return needs

    def needs_of(self, pin: Pin) -> Iterator[Need]:
        """Lazy, so that a conflict in the first needs saves building an sdist for the rest."""
        if pin.package is None:
            return
        if pin.key[1]:
            yield Need(pin.package.name, exactly=pin.package)
        elif not self._request.verbatim:
            yield from self._added(pin.package)
        if not self._request.no_deps:
            stated = self._stated(pin)
            self.prefetch(stated)
            yield from stated

    def prefetch(self, needs: Iterable[Need]) -> None:
        """Follow the likeliest candidates through the graph, ahead of the resolver."""
        for need in needs:
            key = ((need.name, need.extra), str(need.specifier) if is_exact(need.specifier) else "")
            if key not in self._prefetched and not need.optional and not need.link:
                self._prefetched.add(key)
                self._sources.background.start(partial(self._follow, need))

    def _follow(self, need: Need) -> None:
        for outcome in self._candidates.outcomes(need.name, [need, *self.constraints_on(need.name)]):
            if isinstance(outcome, Package) and not self._clash(outcome):
                if not (self._request.no_deps or outcome.needs_build):
                    self.prefetch(self._stated(Pin((need.name, need.extra), outcome)))
                return

    def _clash(self, package: Package) -> Rejection | None:
        if not self._major or not package.majors or self._major in package.majors:
            return None
        reason = f"it is built for CUDA {max(package.majors)}, and the rest for CUDA {self._major}"
        return Rejection(package.release, "major", reason)

    def _packages(self, name: str, needs: list[Need]) -> Iterator[Package]:
        clashed = False
        for outcome in self._candidates.outcomes(name, needs):
            if isinstance(outcome, Rejection):
                self.rejections.setdefault(outcome.release, outcome)
            elif rejection := self._clash(outcome):
                self.rejections.setdefault(rejection.release, rejection)
                clashed = True
                # With one build to a release, older releases will not have a newer CUDA.
                in_order = outcome.version != self._context.kept.get(name) and not self._request.relax
                if in_order and not rules.is_gpu_name(name) and max(outcome.majors) < (self._major or 0):
                    return
            elif not clashed or outcome.verdict or rules.is_gpu_name(name):
                yield outcome

    # resolvelib's provider interface

    def identify(self, requirement_or_candidate: Need | Pin) -> Key:
        item = requirement_or_candidate
        return item.key if isinstance(item, Pin) else (item.name, item.extra)

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Need]],
        incompatibilities: Mapping[Key, Iterator[Pin]],
    ) -> Callable[[], Iterator[Pin]]:
        name, extra = identifier
        needs = [*requirements[identifier], *(requirements.get((name, ""), ()) if extra else ())]
        if name in self.settled.packages:
            needs.append(Need(name, exactly=self.settled.packages[name]))
        banned = set(incompatibilities[identifier])

        def pins() -> Iterator[Pin]:
            if all(need.optional for need in needs):
                found: Iterable[Package | None] = [None]
            else:
                found = self._packages(name, [*needs, *self.constraints_on(name)])
            return (pin for package in found if (pin := Pin(identifier, package)) not in banned)

        return pins

    def is_satisfied_by(self, requirement: Need, candidate: Pin) -> bool:
        if candidate.package is None:
            return requirement.optional
        key = (requirement, candidate.package)
        if key not in self._satisfied:
            self._satisfied[key] = allows(*key)
        return self._satisfied[key]

    def get_dependencies(self, candidate: Pin) -> Iterable[Need]:
        return self.settled.open(self.needs_of(candidate))

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Any,
        candidates: Any,
        information: Any,
        backtrack_causes: Sequence[Any],
    ) -> Iterable[Key]:
        listed = list(identifiers)
        involved = itertools.chain.from_iterable(backtrack_causes)
        causes = {self.identify(item) for item in involved if item is not None}
        return [key for key in listed if key in causes] or listed

    def get_preference(
        self, identifier: Key, resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> Any:
        """pip's order: links, exact pins, upper bounds, then the user's order. Mere limits come last."""
        needs = [need for need, _ in information[identifier]]
        operators = {each.operator for need in needs for each in need.specifier}
        return (
            all(need.optional for need in needs),
            not any(need.link or need.exactly for need in needs),
            not any(is_exact(need.specifier) for need in needs),
            not operators & {"<", "<=", "~=", "=="},
            self._order.get(identifier[0], len(self._request.requirements)),
            not operators,
            identifier,
        )

    # resolvelib's reporter interface

    def rejecting_candidate(self, criterion: Any, candidate: Pin) -> None:
        *others, (need, _) = criterion.information
        if not (package := candidate.package) or need.exactly is not None:
            return
        limits = [(each, parent) for each, parent in others if each.specifier or each.build]
        but = "which cannot be had"
        if limits and not any(each.name == need.name for each in self.rejections):
            other, parent = limits[-1]
            but = f"but {f'{parent.package} needs' if parent else 'you asked for'} {other.explained}"
        rejection = Rejection(
            package.release, "conflict", f"it needs {need.explained}, {but}", about=need.name
        )
        self.rejections.setdefault(package.release, rejection)


def _by_name(requirements: Iterable[Wanted]) -> dict[str, list[Wanted]]:
    grouped = defaultdict(list)
    for wanted in requirements:
        grouped[wanted.name].append(wanted)
    return dict(grouped)

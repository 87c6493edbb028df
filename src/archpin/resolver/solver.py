"""Find a plan: with the builds that the user chose if they run, and always with one CUDA major."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import resolvelib
from packaging.specifiers import SpecifierSet

from archpin import limits
from archpin.compat import toolkits
from archpin.errors import NothingFitsError
from archpin.requirements.model import Wanted
from archpin.resolver.candidates import Candidates
from archpin.resolver.model import Package, Plan, Rejection, Request
from archpin.resolver.provider import Key, Pin, Provider
from archpin.resolver.settling import DisputeError
from archpin.resolver.sources import Sources, public
from archpin.stacks import jax, rules
from archpin.stacks.base import ANY, Context, Need, chosen_version, label_in, without_label

#: From this many requirements on, it pays to settle the undisputed ones first.
_LARGE_REQUEST = 150

#: A need that could not be met, and the package that had it. None stands for the user.
Cause = tuple[Need, Package | None]


class StuckError(Exception):
    """The raw facts of a failed resolution, for `explain`."""

    def __init__(
        self, causes: list[Cause], rejections: Iterable[Rejection], mixed: Iterable[Package] = ()
    ) -> None:
        super().__init__("nothing fits")
        self.causes = causes
        self.rejections = list(rejections)
        #: Packages that each run, and disagree on the CUDA major.
        self.mixed = list(mixed)

    @property
    def names(self) -> set[str]:
        """The packages that had a part in it."""
        return {need.name for need, _ in self.causes} | {each.release.name for each in self.rejections}


def context_for(request: Request, variant: str | None, *, as_typed: bool = True) -> Context:
    labels = (label_in(wanted.specifier) for wanted in request.typed if wanted.name == "torch")
    return Context(
        request.seats,
        request.python.system,
        request.allow_unsupported,
        as_typed,
        tuple(wanted for wanted in request.typed if rules.is_gpu_name(wanted.name)),
        request.kept,
        next(filter(None, labels), variant),
        request.no_deps,
        request.cpu_torch,
        request.plain,
    )


class Solver:
    def __init__(self, sources: Sources, rounds: int | None = None) -> None:
        self._sources = sources
        self._rounds = rounds or limits.RESOLVER_ROUNDS

    def solve(self, request: Request) -> Plan:
        """Change as little of the request as it takes: nothing, then builds, then with --relax versions."""
        earlier: list[Rejection] = []
        try:
            return self._one_major(request, {}, as_typed=True)
        except StuckError as error:
            stuck, earlier = error, error.rejections
        tied = self._sources.finder.settings.torch_ties
        if not request.locked and (tied or _has_build_choice(request, stuck)):
            try:
                return _after(earlier, self._corrected(request, {}))
            except StuckError as error:
                stuck = error
                stuck.rejections = list(dict.fromkeys(earlier + stuck.rejections))
        if request.relax and not request.locked:
            relaxed, near = _relaxed(request, {each.release.name for each in stuck.rejections})
            return replace(_after(stuck.rejections, self._corrected(relaxed, near)), request=request)
        raise stuck

    def _corrected(self, request: Request, near: dict[str, SpecifierSet]) -> Plan:
        """Solve with the user's choices of build set aside."""
        if not any(rules.per_major_template(wanted.name) for wanted in request.requirements):
            return self._one_major(request, near, as_typed=False)
        plans, failures = [], []
        for major in range(toolkits.toolkits()[-1].cuda[0], 10, -1):
            renamed = replace(
                request, requirements=tuple(_renamed(wanted, major) for wanted in request.requirements)
            )
            try:
                plans.append(replace(self._one_major(renamed, near, as_typed=False), request=request))
            except StuckError as error:
                failures.append(error)
        if not plans:
            raise StuckError(
                failures[0].causes, [each for failure in failures for each in failure.rejections]
            )
        return max(plans, key=_merit)

    def _one_major(self, request: Request, near: dict[str, SpecifierSet], *, as_typed: bool) -> Plan:
        """Most requests settle on one CUDA major by themselves. The others are solved for each."""
        context = context_for(request, self._sources.finder.settings.torch_variant, as_typed=as_typed)
        candidates = Candidates(self._sources, request, context, near)

        def attempt(major: int | None) -> Plan:
            return self._attempt(request, Provider(self._sources, request, context, candidates, major))

        free = attempt(None)
        bound = [package for package in free.packages if package.majors]
        if not request.seats or not bound or frozenset.intersection(*(each.majors for each in bound)):
            return free
        plans, rejections = [], list(free.rejected)
        for major in sorted({major for package in bound for major in package.majors}, reverse=True):
            try:
                plans.append(attempt(major))
            except StuckError as error:
                rejections += error.rejections
        if not plans:
            raise StuckError([], rejections, bound)
        return max(plans, key=_merit)

    def _choose(self, provider: Provider) -> dict[Key, Pin]:
        if len(provider.roots) > _LARGE_REQUEST:
            provider.settle()
        settled = provider.settled
        while True:
            try:
                chosen = resolvelib.Resolver(provider, provider).resolve(
                    settled.open(provider.roots), self._rounds
                )
            except DisputeError as dispute:
                settled.release(dispute.name)
            else:
                pins = (Pin((name, ""), package) for name, package in settled.packages.items())
                return {pin.key: pin for pin in pins} | dict(chosen.mapping)

    def _attempt(self, request: Request, provider: Provider) -> Plan:
        try:
            chosen = self._choose(provider)
        except resolvelib.ResolutionImpossible as error:
            causes = [(need, parent and parent.package) for need, parent in error.causes]
            limited = dict.fromkeys(need.name for need, _ in causes)
            causes += [(need, None) for name in limited for need in provider.constraints_on(name)]
            raise StuckError(causes, provider.rejections.values()) from None
        except resolvelib.ResolutionTooDeep:
            message = f"No answer was found within the limit of {self._rounds} rounds."
            raise NothingFitsError(message, ["Add lower bounds, so that there is less to try."]) from None
        # Only what the request reaches through real needs is in the plan.
        needs: dict[str, list[Need]] = {"": provider.roots}
        reached: dict[Pin, None] = {}
        pending = list(provider.roots)
        while pending:
            need = pending.pop()
            if not need.optional and (pin := chosen[need.name, need.extra]) not in reached:
                reached[pin] = None
                own = list(provider.needs_of(pin))
                needs.setdefault(need.name, []).extend(each for each in own if each.exactly is None)
                pending += own
        packages = sorted({pin.package for pin in reached if pin.package}, key=lambda package: package.name)
        notes = tuple(note for pin, note in provider.unknown_extras.items() if pin in reached)
        frozen = {name: tuple(listed) for name, listed in needs.items()}
        return Plan(request, tuple(packages), frozen, tuple(provider.rejections.values()), notes)


def _merit(plan: Plan) -> Any:
    """Of plans for different majors: the one that disturbs least, then the newest in the user's order."""
    request = plan.request
    kept = request.kept
    undisturbed = sum(
        public(package.version) == public(kept[package.name])
        for package in plan.packages
        if package.name in kept
        and not request.upgrades(package.name)
        and rules.stack_of(package.name).role(package.name) not in ("library", "tool")
    )
    names = [*(need.name for need in plan.needs[""]), "torch", "jax"]
    versions = [public(plan.by_name[name].version) for name in names if name in plan.by_name]
    return undisturbed, versions, sum(package.installed is not None for package in plan.packages)


def _has_build_choice(request: Request, stuck: StuckError) -> bool:
    if not request.seats:
        return False
    involves_jax = any(jax.PROJECTS.fullmatch(each.release.name) for each in stuck.rejections) or any(
        need.name == "jax" for need, _ in stuck.causes
    )
    return involves_jax or any(
        label_in(chosen_version(wanted)) or rules.per_major_template(wanted.name) for wanted in request.typed
    )


def _renamed(wanted: Wanted, major: int) -> Wanted:
    template = rules.per_major_template(wanted.name)
    return wanted._replace(name=template.format(major)) if template and not wanted.link else wanted


def _relaxed(request: Request, rejected: set[str]) -> tuple[Request, dict[str, SpecifierSet]]:
    """Lift the version limits on GPU packages. Pins of what a framework brings along are dropped."""
    near: dict[str, SpecifierSet] = {}
    names = {wanted.name for wanted in request.requirements}
    has_framework = bool(names & {"torch", "jax"} or rejected & {"torch", "jax"})

    def lift(listed: tuple[Wanted, ...]) -> tuple[Wanted, ...]:
        kept = []
        for wanted in listed:
            if wanted.link or not (wanted.name in rejected or rules.is_gpu_name(wanted.name)):
                kept.append(wanted)
                continue
            if wanted.specifier:
                near[wanted.name] = near.get(wanted.name, ANY) & without_label(wanted.specifier)
            if not (has_framework and rules.is_brought_along(wanted.name)):
                kept.append(wanted._replace(specifier=ANY, hashes=()))
        return tuple(kept)

    changed = {key: lift(getattr(request, key)) for key in ("requirements", "constraints", "overrides")}
    return replace(request, **changed), near  # type: ignore[arg-type]


def _after(earlier: list[Rejection], plan: Plan) -> Plan:
    return replace(plan, rejected=tuple(dict.fromkeys([*earlier, *plan.rejected])))

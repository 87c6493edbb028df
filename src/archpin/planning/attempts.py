"""Resolve a request, changing as little of it as it takes: nothing, then builds, then versions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet

from archpin import limits
from archpin.errors import SearchLimitError
from archpin.index.frameworks import FrameworkIndex
from archpin.model.hardware import vendor_of
from archpin.planning.candidates import Candidates
from archpin.planning.conflicts import abandoned
from archpin.planning.filters import Exclusion
from archpin.planning.listings import public
from archpin.planning.model import Package, Plan, Rejection, Request
from archpin.planning.repository import RUNTIME, IndexRepository
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import Context, Release, chosen_version, label_in, rules_for, without_label
from archpin.requirements.model import Wanted
from archpin.resolver.blame import proof
from archpin.resolver.model import ANY, Conflict, Need, Solution, TooManyRoundsError, UnsatisfiableError
from archpin.resolver.search import resolve


class NoPlanError(Exception):
    """The raw facts of a failed resolution, for `explain`."""

    def __init__(
        self, conflicts: list[Conflict], rejections: Iterable[Rejection], blamed: list[Wanted]
    ) -> None:
        super().__init__("nothing fits")
        #: The steps of the proof, root causes first.
        self.conflicts = conflicts
        #: Those of the packages in the proof.
        self.rejections = list(rejections)
        #: The requirements and constraints that the proof uses.
        self.blamed = blamed

    @property
    def names(self) -> set[str]:
        """The packages that had a part in it."""
        refused = {name for each in self.rejections for name in (each.release.name, each.about) if name}
        return {each.name for each in self.conflicts} | refused

    @property
    def inferring(self) -> list[str]:
        """The packages that had a part in it through needs that they do not state."""
        demands = (demand for step in self.conflicts for demand in step.demands)
        return list(dict.fromkeys(by.name for need, by in demands if by and need.inferred))


class _Variant(NamedTuple):
    """The request with some of the user's choices set aside."""

    request: Request
    as_typed: bool
    #: The version limits that --relax lifted, to stay close to.
    near: dict[str, SpecifierSet]


def context_for(
    request: Request, indexes: Sequence[FrameworkIndex] = (), *, as_typed: bool = True
) -> Context:
    frameworks = (each for each in reversed(request.typed) if rules.is_framework(each.name))
    labels = [(each.name, label_in(each.specifier)) for each in frameworks]
    variants = [*((each.framework, each.variant) for each in indexes), *labels]
    return Context(
        request.devices,
        request.python.system,
        request.leeway.allow_unsupported,
        as_typed,
        tuple(wanted for wanted in request.typed if rules.is_gpu_name(wanted.name)),
        request.kept,
        {name: variant for name, variant in variants if variant},
        request.no_deps,
        request.cpu_backend,
        request.plain,
        frozenset(each.framework for each in indexes if each.url),
        request.leeway.accepted,
        rules.asked_for_alone({wanted.name for wanted in request.requirements}),
    )


def solve(request: Request, sources: Sources, rounds: int | None = None) -> Plan:
    """Raises `NoPlanError`, or `SearchLimitError` after `rounds` dead ends in one search."""
    failures: list[NoPlanError] = []
    for variants in _variants(request, sources, failures):
        plans, earlier = [], [each for failure in failures for each in failure.rejections]
        for variant in variants:
            try:
                plans.append(_solve(variant, sources, rounds or limits.RESOLVER_ROUNDS))
            except NoPlanError as error:
                failures.append(error)
        if plans:
            best = max(plans, key=_merit)
            return replace(best, request=request, rejected=tuple(dict.fromkeys([*earlier, *best.rejected])))
    failure = failures[-len(variants)]
    failure.rejections = list(dict.fromkeys(each for failed in failures for each in failed.rejections))
    raise failure


def _variants(request: Request, sources: Sources, failures: list[NoPlanError]) -> Iterator[list[_Variant]]:
    """Each list is tried only if all before it failed, for the reasons in `failures`."""
    yield [_Variant(request, True, {})]
    if request.locked:
        return
    if sources.finder.settings.framework_ties or _has_build_choice(request, failures[0]):
        yield [_Variant(each, False, {}) for each in _for_each_major(request)]
    if request.leeway.relax:
        refused = {each.release.name for failure in failures for each in failure.rejections}
        refused.update(name for failure in failures for name in failure.inferring)
        relaxed, near = _relaxed(request, refused)
        yield [_Variant(each, False, near) for each in _for_each_major(relaxed)]


def _solve(variant: _Variant, sources: Sources, rounds: int) -> Plan:
    request = variant.request
    context = context_for(request, sources.finder.settings.frameworks, as_typed=variant.as_typed)
    candidates = Candidates(sources, request, context, variant.near)
    repository = IndexRepository(sources, request, context, candidates)
    try:
        solution = resolve(list(repository.roots), repository, rounds)
    except TooManyRoundsError:
        message = f"The search was stopped at the limit of {rounds} rounds. There may still be an answer."
        raise SearchLimitError(message, ["Add lower bounds, so that there is less to try."]) from None
    except UnsatisfiableError as error:
        raise _failure(error.conflict, repository) from None
    return _plan(request, solution, repository, candidates)


def _failure(conflict: Conflict, repository: IndexRepository) -> NoPlanError:
    steps = list(proof(conflict))
    names = dict.fromkeys(step.name for step in steps)
    used = {need for step in steps for need, by in step.demands if not by}
    blamed = (wanted for need, wanted in repository.roots.items() if wanted and need in used)
    rejections = [each for name in names for each in repository.rejections[name].values()]
    return NoPlanError(steps, rejections, list(dict.fromkeys(blamed)))


def _plan(
    request: Request, solution: Solution[Package], repository: IndexRepository, candidates: Candidates
) -> Plan:
    needs: dict[str, list[Need]] = defaultdict(
        list, {"": [need for need in repository.roots if not need.optional]}
    )
    choices = [choice for choice in solution.choices if choice.name != RUNTIME]
    for choice in choices:
        needs[choice.name] += (need for need in solution.choices[choice] if need.name != RUNTIME)
    rejected = [each for listed in repository.rejections.values() for each in listed.values()]
    refusals = {each.release.name: each.reason for each in reversed(rejected) if each.is_for_gpu}
    in_force = [*repository.roots, *(need for listed in needs.values() for need in listed)]
    rejected += _excluded(dict(candidates.excluded), in_force)
    rejected += (abandoned(*each, refusals) for each in solution.abandoned.items() if each[0].name != RUNTIME)
    packages = sorted({choice.candidate for choice in choices}, key=lambda package: package.name)
    notes = [repository.unknown_extras.get((choice.candidate, choice.extra)) for choice in choices]
    for package in packages:
        if absent := [
            each.name for each in repository.left_to_system.get(package, ()) if each.name not in needs
        ]:
            notes.append(
                f"To use the GPU, {package} needs the libraries of {', '.join(absent)} from the system."
            )
    return Plan(
        request,
        tuple(packages),
        {name: tuple(listed) for name, listed in needs.items()},
        tuple(rejected),
        tuple(filter(None, notes)),
        preferences={each.name: repository.preferred(each) for each in packages},
    )


def _excluded(releases: Mapping[Release, Exclusion | None], needs: list[Need]) -> Iterator[Rejection]:
    """Those that the plan's needs allow. Which others were met depends on how far the threads read ahead."""
    for release, why in sorted(releases.items(), key=lambda item: item[0], reverse=True):
        limits = (need.specifier for need in needs if need.name == release.name)
        if (
            why
            and why is not Exclusion.PYTHON
            and all(each.contains(release.version, prereleases=True) for each in limits)
        ):
            yield Rejection(release, "excluded", why.value)


def _merit(plan: Plan) -> Any:
    """Of plans with other editions of a package: the one that disturbs least, then the newest."""
    request = plan.request
    kept = request.kept
    undisturbed = sum(
        public(package.version) == public(kept[package.name])
        for package in plan.packages
        if package.name in kept
        and not request.upgrades(package.name)
        and rules_for(package.name).role(package.name) not in ("library", "tool")
    )
    names = [*(need.name for need in plan.needs[""]), *filter(rules.is_framework, plan.by_name)]
    versions = [public(plan.by_name[name].version) for name in names if name in plan.by_name]
    return undisturbed, versions, sum(package.installed is not None for package in plan.packages)


def _has_build_choice(request: Request, failure: NoPlanError) -> bool:
    involved = failure.names | {by.name for step in failure.conflicts for _, by in step.demands if by}
    return bool(request.devices) and (
        any(rules_for(name).build_is_extra(rules_for(name).planned_through(name)) for name in involved)
        or any(label_in(chosen_version(each)) or rules.edition_template(each.name) for each in request.typed)
    )


def _for_each_major(request: Request) -> Iterator[Request]:
    """A name such as kernels-cu12 chooses a build, so correcting it takes another name."""
    if not any(rules.edition_template(wanted.name) for wanted in request.requirements):
        yield request
        return
    for major in vendor_of(request.devices).majors() or [0]:
        yield replace(request, requirements=tuple(_renamed(wanted, major) for wanted in request.requirements))


def _renamed(wanted: Wanted, major: int) -> Wanted:
    template = rules.edition_template(wanted.name)
    return wanted._replace(name=template.format(major)) if template and not wanted.link else wanted


def _relaxed(request: Request, rejected: set[str]) -> tuple[Request, dict[str, SpecifierSet]]:
    """Lift the version limits on GPU packages. Pins of what a framework brings along are dropped."""
    near: dict[str, SpecifierSet] = {}
    names = {wanted.name for wanted in request.requirements}
    has_framework = any(map(rules.is_framework, names | rejected))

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

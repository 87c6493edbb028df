"""Resolve a request, changing as little of it as it takes: nothing, then builds, then with --relax versions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet

from archpin import limits
from archpin.compat import toolkits
from archpin.errors import SearchLimitError
from archpin.planning.candidates import Candidates
from archpin.planning.conflicts import abandoned
from archpin.planning.model import Plan, Rejection, Request
from archpin.planning.repository import RUNTIME, IndexRepository
from archpin.planning.sources import Sources, public
from archpin.requirements.model import Wanted
from archpin.resolver.blame import proof
from archpin.resolver.model import ANY, Conflict, Need, TooManyRoundsError, UnsatisfiableError
from archpin.resolver.search import resolve
from archpin.stacks import jax, rules
from archpin.stacks.base import Context, chosen_version, label_in, without_label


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
        return {each.name for each in self.conflicts} | {each.release.name for each in self.rejections}


class _Variant(NamedTuple):
    """The request with some of the user's choices set aside."""

    request: Request
    as_typed: bool
    #: The version limits that --relax lifted, to stay close to.
    near: dict[str, SpecifierSet]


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
    if sources.finder.settings.torch_ties or _has_build_choice(request, failures[0]):
        yield [_Variant(each, False, {}) for each in _for_each_major(request)]
    if request.relax:
        refused = {each.release.name for failure in failures for each in failure.rejections}
        relaxed, near = _relaxed(request, refused)
        yield [_Variant(each, False, near) for each in _for_each_major(relaxed)]


def _solve(variant: _Variant, sources: Sources, rounds: int) -> Plan:
    request = variant.request
    context = context_for(request, sources.finder.settings.torch_variant, as_typed=variant.as_typed)
    repository = IndexRepository(
        sources, request, context, Candidates(sources, request, context, variant.near)
    )
    try:
        solution = resolve(list(repository.roots), repository, rounds)
    except TooManyRoundsError:
        message = f"The search was stopped at the limit of {rounds} rounds. There may still be an answer."
        raise SearchLimitError(message, ["Add lower bounds, so that there is less to try."]) from None
    except UnsatisfiableError as error:
        steps = list(proof(error.conflict))
        names = dict.fromkeys(step.name for step in steps)
        used = {need for step in steps for need, by in step.demands if not by}
        raise NoPlanError(
            steps,
            [each for name in names for each in repository.rejections[name].values()],
            list(
                dict.fromkeys(wanted for need, wanted in repository.roots.items() if wanted and need in used)
            ),
        ) from None
    needs: dict[str, list[Need]] = defaultdict(
        list, {"": [need for need in repository.roots if not need.optional]}
    )
    choices = [choice for choice in solution.choices if choice.name != RUNTIME]
    for choice in choices:
        needs[choice.name] += (need for need in solution.choices[choice] if need.name != RUNTIME)
    rejected = [each for listed in repository.rejections.values() for each in listed.values()]
    notes = (repository.unknown_extras.get((choice.candidate, choice.extra)) for choice in choices)
    return Plan(
        request,
        tuple(sorted({choice.candidate for choice in choices}, key=lambda package: package.name)),
        {name: tuple(listed) for name, listed in needs.items()},
        (*rejected, *(abandoned(*each) for each in solution.abandoned.items() if each[0].name != RUNTIME)),
        tuple(filter(None, notes)),
    )


def _merit(plan: Plan) -> Any:
    """Of plans with other editions of a package: the one that disturbs least, then the newest."""
    request = plan.request
    kept = request.kept
    undisturbed = sum(
        public(package.version) == public(kept[package.name])
        for package in plan.packages
        if package.name in kept
        and not request.upgrades(package.name)
        and rules.stack_of(package.name).role(package.name) not in ("library", "tool")
    )
    names = [*(need.name for need in plan.needs[""]), *filter(rules.is_framework, plan.by_name)]
    versions = [public(plan.by_name[name].version) for name in names if name in plan.by_name]
    return undisturbed, versions, sum(package.installed is not None for package in plan.packages)


def _has_build_choice(request: Request, failure: NoPlanError) -> bool:
    return bool(request.seats) and (
        any(map(jax.PROJECTS.fullmatch, failure.names))
        or any(by and by.name == "jax" for step in failure.conflicts for _, by in step.demands)
        or any(
            label_in(chosen_version(each)) or rules.per_major_template(each.name) for each in request.typed
        )
    )


def _for_each_major(request: Request) -> Iterator[Request]:
    """A name such as cupy-cuda12x chooses a build, so correcting it takes another name."""
    if not any(rules.per_major_template(wanted.name) for wanted in request.requirements):
        yield request
        return
    for major in range(toolkits.toolkits()[-1].cuda[0], 10, -1):
        yield replace(request, requirements=tuple(_renamed(wanted, major) for wanted in request.requirements))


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

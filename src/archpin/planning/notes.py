"""What to tell the user about a plan: where it departs from the request, and what will not work. No I/O."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from archpin import registry
from archpin.model.builds import parse_label
from archpin.model.verdicts import Status
from archpin.planning.model import Package, Plan
from archpin.plugins import rules
from archpin.plugins.packages import Context, chosen_version, label_in, rules_for, without_label
from archpin.requirements.model import Wanted


def notes_on(plan: Plan, context: Context) -> Iterator[str]:
    overridden = {wanted.name for wanted in plan.request.overrides}
    for wanted in (*plan.request.requirements, *plan.request.constraints):
        if wanted.name not in overridden:
            yield from corrections(wanted, plan)
    for limit in plan.request.constraints:
        # It may come from pip's configuration, which the user has long forgotten.
        if rules.is_framework(limit.name) and limit.name in plan.by_name and limit.specifier and limit.where:
            yield f"{limit.name} is held to {limit.specifier} by the constraint at {limit.where}."
    for package in plan.changes:
        if package.file and package.file.yanked:
            yield f"{package} has been yanked from its index."
    if not context.devices:
        return
    for framework in registry.frameworks():
        yield from framework.plan_notes(plan, context)
        if framework.name in plan.by_name and framework.wants_cpu(context):
            yield f"{framework.name} will not use the GPU, because you asked for its CPU build."
    releases = {package.name: package.release for package in plan.packages}
    for package in plan.packages:
        yield from rules_for(package.name).notes(package.release, releases, context)
        yield from _doubts(package, context) if package.name not in plan.recipes else ()
    yield from context.vendor.plan_notes(plan, context)


def beyond_files(plan: Plan) -> Plan:
    """With notes on what `archpin install` would do, and no lock or pin can tell another installer to."""
    notes = [
        f"pip and uv install {loser} all the same, unless they are given a pylock.toml or --no-deps."
        for loser in plan.stand_ins
    ]
    if users := [each.name for each in plan.packages if plan.libraries_of(each.name)]:
        notes.append(
            f"{' and '.join(users)} may not find the libraries that were added for the GPU. "
            "`archpin install` links them. After another installer, run `archpin check --fix`, "
            "or put their folders on LD_LIBRARY_PATH."
        )
    if plan.recipes:
        notes.append(
            f"Only `archpin install` compiles {' and '.join(plan.recipes)} against the planned packages "
            "and for these GPUs."
        )
    return replace(plan, notes=(*plan.notes, *notes))


def corrections(wanted: Wanted, plan: Plan) -> Iterator[str]:
    chosen = plan.by_name.get(wanted.name)
    if chosen is None:
        if other := plan.other_edition(wanted.name):
            yield f"{wanted} does not fit this machine. Using {other} instead."
        return
    build = chosen.release.build
    if not without_label(wanted.specifier).contains(chosen.version, prereleases=True):
        yield f"Relaxed {wanted} to {chosen.version}."
    elif not chosen_version(wanted).contains(chosen.version, prereleases=True):
        if label_in(chosen_version(wanted)) == build:
            yield f"{wanted} is the same build as {chosen}."
        else:
            yield f"Replaced {wanted} by {chosen} ({build or 'the default build'}), which fits this machine."
    elif build and any(_names_other_build(extra, chosen) for extra in wanted.extras):
        yield f"Replaced {wanted} by {chosen}, which fits this machine."


def _names_other_build(extra: str, chosen: Package) -> bool:
    named = parse_label(extra)
    is_choice = named.runtime and rules_for(chosen.name).selects_build(chosen.name, extra)
    return bool(is_choice) and not named._replace(version=named.version[:1]).admits(chosen.build)


def _doubts(package: Package, context: Context) -> Iterator[str]:
    verdict = package.verdict
    if package.fallback:
        yield (
            f"{package} is its pure-Python wheel, which may be slower. "
            f"The compiled one is out: {package.fallback}."
        )
    if verdict and verdict.status is Status.CANNOT:
        yield f"{package} is taken because of --accept, though it cannot use the GPU: {verdict.reason}."
    if verdict and verdict.status is Status.UNKNOWN:
        yield f"It is unknown whether {package} runs: {verdict.reason}."
    if verdict and verdict.status is Status.JIT and not rules.is_brought_along(package.name):
        code = context.vendor.portable_code
        yield f"{package} has only {code} for this GPU. The driver compiles it, so the first run is slow."
    if package.facts and not verdict and (other := registry.vendor_for(package.facts.survey.foreign)):
        yield f"{package} has device code only for {other.title} GPUs, so it will compute on the CPU."
    if package.facts and package.facts.survey.has_gpu_builds and not verdict and "cpu" not in package.name:
        yield f"{package} says that it is a CPU build, so it will not use the GPU."
    has_own_code = rules.stands_alone(package.name) and not rules_for(package.name).build_is_extra(
        package.name
    )
    if package.needs_build and package.is_gpu and has_own_code:
        yield f"{package} is built from source, so its device code could not be checked."
    if why := rules.floor(package.release, context.devices):
        yield f"{package} is unsupported here: {why}."
    for fault, remedy in rules.faults(package.release, context.devices):
        yield f"{fault} {remedy} avoids it."

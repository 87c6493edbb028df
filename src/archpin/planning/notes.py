"""What to tell the user about a plan: where it departs from the request, and what will not work. No I/O."""

from __future__ import annotations

from collections.abc import Iterator

from archpin.compat import toolkits
from archpin.compat.rule import Status
from archpin.planning.model import Package, Plan
from archpin.requirements.model import Wanted
from archpin.stacks import jax, rules
from archpin.stacks.base import Context, chosen_version, label_in, without_label


def notes_on(plan: Plan, context: Context) -> Iterator[str]:
    overridden = {wanted.name for wanted in plan.request.overrides}
    for wanted in (*plan.request.requirements, *plan.request.constraints):
        if wanted.name not in overridden:
            yield from corrections(wanted, plan)
    for limit in plan.request.constraints:
        # It may come from pip's configuration, which the user has long forgotten.
        if limit.name in ("torch", "jax") and limit.name in plan.by_name and limit.specifier and limit.where:
            yield f"{limit.name} is held to {limit.specifier} by the constraint at {limit.where}."
    for package in plan.changes:
        if package.file and package.file.yanked:
            yield f"{package} has been yanked from its index."
    if not context.seats:
        return
    yield from _choices(plan, context)
    releases = {package.name: package.release for package in plan.packages}
    for package in plan.packages:
        yield from rules.stack_of(package.name).notes(package.release, releases, context)
        yield from _doubts(package, context)
    for gpu, driver, _ in context.seats:
        generation = toolkits.generations().get(gpu.capability)
        last = generation.last_driver if generation else None
        if last and driver.version and toolkits.branch_of(driver.version) > last:
            yield f"Drivers after {last} do not support {gpu}. Do not upgrade past it."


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
    elif (
        wanted.name == "jax"
        and build
        and (major := jax.major_in(wanted.extras))
        and major not in chosen.majors
    ):
        yield f"Replaced {wanted} by {chosen}, which fits this machine."


def _choices(plan: Plan, context: Context) -> Iterator[str]:
    torch = plan.by_name.get("torch")
    labelled = any(label_in(wanted.specifier) for wanted in context.typed if wanted.name == "torch")
    if torch and context.variant not in (None, torch.release.build) and not labelled:
        yield f"Your PyTorch index line asks for {context.variant}. Using {torch.release.build} instead."
    for name in ("torch", "jax"):
        if name in plan.by_name and rules.wants_cpu(name, context):
            yield f"{name} will not use the GPU, because you asked for its CPU build."


def _doubts(package: Package, context: Context) -> Iterator[str]:
    verdict = package.verdict
    if package.fallback:
        yield f"{package} is its pure-Python wheel, which may be slower. The compiled one is out: {package.fallback}."
    if verdict and verdict.status is Status.CANNOT:
        yield f"{package} is taken because of --accept, though it cannot use the GPU: {verdict.reason}."
    if verdict and verdict.status is Status.UNKNOWN:
        yield f"It is unknown whether {package} runs: {verdict.reason}."
    if verdict and verdict.status is Status.JIT and not rules.is_brought_along(package.name):
        yield f"{package} has only PTX for this GPU. The driver compiles it, so the first run is slow."
    if package.needs_build and package.is_gpu and package.name != "jax":
        yield f"{package} is built from source, so its device code could not be checked."
    if why := rules.floor(package.release, context.seats):
        yield f"{package} is unsupported here: {why}."
    for fault, remedy in rules.faults(package.release, context.seats):
        yield f"{fault} {remedy} avoids it."

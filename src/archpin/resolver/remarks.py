"""What to tell the user about a plan: its notes, and which rejections are worth showing. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from archpin.compat import toolkits
from archpin.compat.rule import Status
from archpin.requirements.model import Wanted
from archpin.resolver.model import Plan, Rejection
from archpin.resolver.sources import public
from archpin.stacks import jax, rules, torch
from archpin.stacks.base import Context, chosen_version, label_in, without_label


def relevant(plan: Plan) -> list[Rejection]:
    """The rejected builds that pip might have picked in place of the planned ones."""
    typed = {wanted.name: wanted for wanted in plan.request.requirements}
    found = []
    for rejection in plan.rejected:
        release, chosen = rejection.release, plan.by_name.get(rejection.release.name)
        if chosen is None:
            wanted = release.name in typed
        else:
            allowed = release.name in typed and without_label(typed[release.name].specifier).contains(
                release.version
            )
            moved = allowed and not without_label(typed[release.name].specifier).contains(chosen.version)
            newer = public(release.version) >= public(chosen.version)
            wanted = release != chosen.release and (newer or moved or release.name in plan.request.installed)
            wanted = wanted and not (
                rejection.reason == "it is a CPU build" and public(release.version) == public(chosen.version)
            )
        ordinary = rejection.kind == "python" or (
            rejection.kind == "conflict" and not (chosen and chosen.is_gpu)
        )
        if wanted and not ordinary:
            found.append(rejection)
    return found


def summarize(rejections: Iterable[Rejection]) -> list[str]:
    """One line for each package and reason, with the range of versions that it covers."""
    groups: dict[tuple[str, str], list[Rejection]] = {}
    for rejection in rejections:
        release = rejection.release
        name = f"jax[{release.build}]" if release.name == "jax" and release.build else release.name
        reason = "what they need cannot be had" if rejection.kind == "conflict" else rejection.reason
        groups.setdefault((name, reason), []).append(rejection)
    lines = []
    for (name, reason), group in groups.items():
        versions = sorted({public(each.release.version) for each in group})
        labels = sorted({each.release.version.local or "" for each in group})
        if len(group) == 1:
            lines.append(f"{name} {group[0].release.version}: {group[0].reason}")
            continue
        span = str(versions[0]) if len(versions) == 1 else f"{versions[0]} to {versions[-1]}"
        builds = (
            f" ({', '.join(f'+{label}' if label else 'default' for label in labels)})" if any(labels) else ""
        )
        example = (
            f"{group[0].reason} ({group[0].release.version}), and so on"
            if group[0].kind == "conflict"
            else reason
        )
        lines.append(f"{name} {span}{builds}: {example}")
    return lines


def notes(plan: Plan, context: Context) -> Iterator[str]:
    releases = {package.name: package.release for package in plan.packages}
    for wanted in (*plan.request.requirements, *plan.request.constraints):
        yield from _corrections(wanted, plan)
    if (
        context.variant
        and context.seats
        and (chosen := releases.get("torch"))
        and chosen.build != context.variant
    ):
        if not any(label_in(wanted.specifier) for wanted in context.typed if wanted.name == "torch"):
            yield f"Your PyTorch index line asks for {context.variant}. Using {chosen} ({chosen.build}) instead."
    for package in plan.packages if context.seats else ():
        yield from rules.stack_of(package.name).notes(package.release, releases, context)
        yield from (
            f"{fault} {remedy} avoids it." for fault, remedy in rules.faults(package.release, context.seats)
        )
        verdict = package.verdict
        if verdict and verdict.status is Status.UNKNOWN:
            yield f"It is unknown whether {package} runs: {verdict.reason}."
        elif verdict and verdict.status is Status.JIT and not rules.is_brought_along(package.name):
            yield f"{package} has no native code for this GPU. The driver will compile its PTX, so the first run is slow."
        elif (
            package.facts is None
            and not package.installed
            and rules.is_gpu_name(package.name)
            and package.name != "jax"
        ):
            if not (package.file and package.file.is_wheel):
                yield f"{package} is built from source, so its device code could not be checked."
        if context.allow_unsupported and (why := rules.floor(package.release, context.seats)):
            yield f"{package} is unsupported here: {why}."
    if context.seats and "torch" in releases and torch.wants_cpu(context):
        yield "torch is a CPU build because you asked for +cpu."
    if context.seats and "jax" in releases and jax.wants_cpu(context):
        yield "jax has no CUDA plugin because you asked for another extra."
    for package in plan.changes:
        if package.file and package.file.yanked:
            yield f"{package} has been yanked from its index."
    for seat in context.seats:
        generation, version = toolkits.generations().get(seat.gpu.capability), seat.driver.version
        if (
            generation
            and generation.last_driver
            and version
            and toolkits.number(version)[0] > generation.last_driver
        ):
            yield f"Drivers after {generation.last_driver} do not support {seat.gpu}. Do not upgrade past it."


def _corrections(wanted: Wanted, plan: Plan) -> Iterator[str]:
    """Say where the plan departs from what was typed."""
    chosen = plan.by_name.get(wanted.name)
    if chosen is None:
        template = rules.per_major_template(wanted.name)
        if template and (
            other := next(
                (each for each in plan.packages if rules.per_major_template(each.name) == template), None
            )
        ):
            yield f"{wanted} does not fit this machine. Using {other} instead."
        return
    if any(override.name == wanted.name for override in plan.request.overrides):
        return
    if not without_label(wanted.specifier).contains(chosen.version, prereleases=True):
        yield f"Relaxed {wanted} to {chosen.version}."
    elif not chosen_version(wanted).contains(chosen.version, prereleases=True):
        same = label_in(wanted.specifier) == chosen.release.build
        yield (
            f"{wanted} is the same build as {chosen}."
            if same
            else f"Replaced {wanted} by {chosen} ({chosen.release.build or 'the default build'}), which fits this machine."
        )
    for match in filter(None, map(jax.CUDA_EXTRA.fullmatch, wanted.extras if wanted.name == "jax" else ())):
        if (
            match["major"]
            and chosen.release.build
            and not chosen.release.build.startswith(f"cuda{match['major']}")
        ):
            yield f"Replaced {wanted} by {chosen}, which fits this machine."

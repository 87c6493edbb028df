"""The way in: from a request to a finished plan, or to an explanation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from archpin import registry
from archpin.errors import FetchError, NothingFitsError, UsageError
from archpin.model.verdicts import Status
from archpin.planning import compiling, rejections
from archpin.planning.attempts import NoPlanError, context_for
from archpin.planning.explain import explain, explain_lock
from archpin.planning.model import Plan, Request
from archpin.planning.notes import notes_on
from archpin.planning.refining import best_plan
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import rules_for


def plan_for(request: Request, sources: Sources) -> Plan:
    try:
        return finish(best_plan(request, sources), sources)
    except NoPlanError as failed:
        raise failure(failed, request, sources) from None


def failure(failed: NoPlanError, request: Request, sources: Sources) -> NothingFitsError | FetchError:
    outage = next(
        (error for name, error in list(sources.finder.outages.items()) if name in failed.names), None
    )
    explained = explain(failed, request, sources)
    if outage is None:
        return explained
    return FetchError(
        outage.message, ["It may have what the other indexes lack:", explained.message, *explained.hints]
    )


def finish(plan: Plan, sources: Sources) -> Plan:
    """Check the hashes that the user gave, and add the notes."""
    _check_hashes(plan, sources)
    _check_lock(plan, sources)
    settings = sources.finder.settings
    recipes = {each.name: recipe for each in plan.changes if (recipe := sources.reader.recipe(each))}
    plan = replace(plan, rejected=tuple(rejections.relevant(plan)), recipes=recipes)
    missed = tuple({error.message: error for error in _missed(plan, sources)}.values())
    notes = [
        *plan.notes,
        *compiling.notes(plan),
        *notes_on(plan, context_for(plan.request, settings.frameworks)),
    ]
    notes += [f"{error.message} A newer or better build may be there." for error in missed]
    notes += [
        (
            f"You have an index of your own, so {each.title} was not "
            f"used. --{each.framework}-index URL turns it on."
        )
        for each in settings.frameworks
        if each.left_out
        and any(rejection.release.name == each.framework for rejection in plan.rejected)
        and not rules_for(each.framework).build_is_extra(each.framework)
    ]
    return replace(plan, notes=tuple(dict.fromkeys(notes)), missed=missed)


def _missed(plan: Plan, sources: Sources) -> Iterator[FetchError]:
    """A framework's index cannot improve on the newest version, in the default index's native build."""
    passed_over = {each.release.name for each in plan.rejected}
    for name, error in list(sources.finder.outages.items()):
        package, own = plan.by_name.get(name), rules_for(name)
        if package is None or (package.installed and not plan.request.upgrades(name)):
            continue
        index = sources.finder.settings.index_of(name)
        variant = (index and index.variant) if plan.request.devices else "cpu"
        has_variants = rules.is_framework(name) and not own.build_is_extra(name)
        if (
            own.planned_through(name) in passed_over
            or (package.verdict and package.verdict.status is not Status.RUNS)
            or (has_variants and variant not in (None, package.release.build))
        ):
            yield error


def _check_lock(plan: Plan, sources: Sources) -> None:
    request = plan.request
    for framework in registry.frameworks() if request.locked and request.devices else ():
        if (package := plan.by_name.get(framework.name)) and (why := framework.check_lock(plan)):
            raise explain_lock(f"{package}: {why}", request, sources)


def _check_hashes(plan: Plan, sources: Sources) -> None:
    """pip's hash-checking mode: once one requirement has a hash, every package needs one."""
    request = plan.request
    allowed = request.hashes
    for package in plan.changes if allowed or request.require_hashes else ():
        if request.require_hashes is False and package.name not in allowed:
            continue
        if package.link and package.link.fragment("sha256") and package.name not in allowed:
            continue
        if package.name not in allowed or package.file is None:
            hint = "Write a complete file with `archpin lock -o requirements.txt`."
            raise UsageError(f"Hashes are required, and none was given for {package}.", [hint])
        if (package.file.sha256 or sources.client.download(package.file).sha256) not in allowed[package.name]:
            raise FetchError(f"{package.file.filename} has none of the hashes that were given for it.")

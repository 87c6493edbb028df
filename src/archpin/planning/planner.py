"""The way in: from a request to a finished plan, or to an explanation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from archpin.compat.rule import Status
from archpin.errors import FetchError, NothingFitsError, UsageError
from archpin.planning import rejections
from archpin.planning.attempts import NoPlanError, context_for, solve
from archpin.planning.explain import explain
from archpin.planning.model import Plan, Request
from archpin.planning.notes import notes_on
from archpin.planning.sources import Sources
from archpin.stacks import rules, torch


def plan_for(request: Request, sources: Sources) -> Plan:
    try:
        return finish(solve(request, sources), sources)
    except NoPlanError as stuck:
        raise failure(stuck, request, sources) from None


def failure(stuck: NoPlanError, request: Request, sources: Sources) -> NothingFitsError | FetchError:
    outage = next(
        (error for name, error in list(sources.finder.outages.items()) if name in stuck.names), None
    )
    explained = explain(stuck, request, sources)
    if outage is None:
        return explained
    return FetchError(
        outage.message, ["It may have what the other indexes lack:", explained.message, *explained.hints]
    )


def finish(plan: Plan, sources: Sources) -> Plan:
    """Check the hashes that the user gave, and add the notes."""
    _check_hashes(plan, sources)
    _check_locked_jax(plan)
    settings = sources.finder.settings
    plan = replace(plan, rejected=tuple(rejections.relevant(plan)))
    missed = tuple({error.message: error for error in _missed(plan, sources)}.values())
    notes = [*plan.notes, *notes_on(plan, context_for(plan.request, settings.torch_variant))]
    notes += [f"{error.message} A newer or better build may be there." for error in missed]
    if settings.private and any(each.release.name == "torch" for each in plan.rejected):
        notes.append(
            "You have an index of your own, so the PyTorch index was not used. --torch-index URL turns it on."
        )
    return replace(plan, notes=tuple(dict.fromkeys(notes)), missed=missed)


def _missed(plan: Plan, sources: Sources) -> Iterator[FetchError]:
    """A vendor's index cannot improve on the newest version, in the default index's native build."""
    passed_over = {each.release.name for each in plan.rejected}
    wanted_torch = sources.finder.settings.torch_variant if plan.request.seats else "cpu"
    for name, error in list(sources.finder.outages.items()):
        package = plan.by_name.get(name)
        if package is None or (package.installed and not plan.request.upgrades(name)):
            continue
        if (
            (name if name in torch.FAMILY else "jax") in passed_over
            or (package.verdict and package.verdict.status is not Status.RUNS)
            or (name == "torch" and wanted_torch not in (None, package.release.build))
        ):
            yield error


def _check_locked_jax(plan: Plan) -> None:
    """In a lock no extra is left to say whether jax has its CUDA half."""
    request, jax = plan.request, plan.by_name.get("jax")
    if not (request.locked and request.seats and jax):
        return
    has_cuda = any(package.majors for package in plan.packages if package.name.startswith("jax"))
    if why := rules.ceiling(jax.release, request.seats) if has_cuda else "the lock has no CUDA plugin for it":
        hint = "Lock again with archpin for this GPU, or pass --gpu none to run on the CPU."
        raise NothingFitsError(f"This lock cannot run on {request.machines[0]}.", [f"  {jax}: {why}", hint])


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

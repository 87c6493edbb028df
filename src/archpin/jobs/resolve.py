"""`archpin resolve`: the plan for an empty environment."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from archpin import registry
from archpin.errors import FetchError
from archpin.events import Event
from archpin.index.client import DownloadHostError
from archpin.jobs import given_locks
from archpin.jobs.reading import read_arguments, request_for
from archpin.jobs.session import Session
from archpin.planning.model import Package, Plan, Request
from archpin.planning.planner import plan_for
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.target.machines import NO_GPU
from archpin.wheels.reader import is_native


def resolve(session: Session) -> Plan:
    if locks := given_locks.named_in(session):
        return given_locks.first_that_runs(session, locks, partial(plan, session))
    inputs = read_arguments(session)
    sources = session.connect(inputs)
    return plan(session, request_for(session, inputs, sources), sources)


def plan(
    session: Session,
    request: Request,
    sources: Sources,
    planner: Callable[[Request, Sources], Plan] = plan_for,
) -> Plan:
    """Plan for the session's machines. A request with no GPU package in it needs none."""
    session.progress(Event("detail", "Resolving"))
    return despite_outage(sources, lambda: [_plan(session, request, sources, planner)])[0]


def despite_outage(sources: Sources, solve: Callable[[], list[Plan]]) -> list[Plan]:
    """If no host serves the files that a framework's index lists, solve again as though it were down."""
    try:
        plans = solve()
        for file in (package.file for plan in plans for package in plan.changes if package.file):
            sources.client.url_of(file)
    except DownloadHostError as error:
        sources.listings.give_up_on_download_host(error)
        return solve()
    return plans


def _plan(
    session: Session, request: Request, sources: Sources, planner: Callable[[Request, Sources], Plan]
) -> Plan:
    if not session.targets.machines and not any(
        rules.is_gpu_name(each.name) for each in request.requirements
    ):
        plain = planner(replace(request, machines=(NO_GPU,)), sources)
        if not any(_uses_gpu(package, sources) for package in plain.changes):
            return plain
    return planner(replace(request, machines=session.targets.require_machines()), sources)


def _uses_gpu(package: Package, sources: Sources) -> bool:
    if package.is_gpu or not (package.file and is_native(package.file)):
        return package.is_gpu
    facts = (
        sources.reader.facts(package, registry.vendor())
        if sources.reader.metadata(package).gpu_hint
        else None
    )
    return bool(facts and facts.uses_gpu)


def require_complete(plan: Plan) -> Plan:
    """Refuse to write down a plan that an outage may have changed."""
    if plan.missed:
        hints = [
            "It may have a better build, so nothing was written.",
            (
                "Try again, or do without it: "
                f"{' '.join(f'--{each.name}-index off' for each in registry.frameworks())}"
            ),
        ]
        raise FetchError(plan.missed[0].message, hints)
    return plan

"""`archpin resolve`: the plan for an empty environment."""

from __future__ import annotations

from dataclasses import replace

from archpin.errors import FetchError
from archpin.events import Event
from archpin.jobs.session import Session
from archpin.resolver.model import Plan, Request
from archpin.resolver.planner import plan_for
from archpin.resolver.sources import Sources


def resolve(session: Session) -> Plan:
    inputs = session.read_request()
    sources = session.connect(inputs)
    return plan(session, session.request(inputs, sources), sources)


def plan(session: Session, request: Request, sources: Sources) -> Plan:
    session.progress(Event("detail", "Resolving"))
    return session.for_machines(
        request.requirements,
        sources,
        lambda machines: plan_for(replace(request, machines=machines), sources),
        lambda plan: plan,
    )


def lasting(plan: Plan) -> Plan:
    """Refuse to write down a plan that an outage may have changed."""
    if plan.missed:
        hint = "It may have a better build, so nothing was written. Try again, or do without it: --torch-index off --jax-index off"
        raise FetchError(plan.missed[0].message, [hint])
    return plan

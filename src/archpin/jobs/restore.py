"""`archpin restore`: plan the change that undoes the last one."""

from __future__ import annotations

from dataclasses import replace

from archpin.apply import journal
from archpin.errors import UsageError
from archpin.jobs.install import Prepared, check_writable
from archpin.jobs.session import Session
from archpin.requirements.model import parse_wanted
from archpin.resolver.model import Request
from archpin.resolver.planner import plan_for
from archpin.target.installed import installed_in
from archpin.target.machines import NO_GPU


def prepare(session: Session) -> Prepared:
    """The earlier builds are not judged: the user has asked for them."""
    check_writable(session)
    interpreter, sources = session.targets.interpreter, session.connect()
    if not (last := journal.load(interpreter)):
        raise UsageError(f"archpin has no change to undo in {interpreter.prefix}.")
    installed = installed_in(interpreter)
    damaged = journal.damaged(last, installed)
    lines = filter(None, last.before.values())
    earlier = (parse_wanted(line.removeprefix("-e "), editable=line.startswith("-e ")) for line in lines)
    request = Request(
        sources.named(earlier, interpreter.python),
        (NO_GPU,),
        interpreter.python,
        installed={name: each for name, each in installed.items() if name not in damaged},
        no_deps=True,
        verbatim=True,
    )
    added = sorted(name for name, line in last.before.items() if not line and name in installed)
    return Prepared(replace(plan_for(request, sources), remove=tuple(added)), sources)

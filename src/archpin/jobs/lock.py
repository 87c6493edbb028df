"""`archpin lock`: the text that each lock file should have."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from archpin.errors import UsageError
from archpin.files import read_text
from archpin.index import urls
from archpin.jobs import given_locks, resolve
from archpin.jobs.reading import read_arguments, request_for
from archpin.jobs.session import Session
from archpin.outputs import hashes, locks, record
from archpin.outputs.addresses import locate_all
from archpin.outputs.pylock import Lock
from archpin.outputs.record import Recorded
from archpin.planning import agreement, fleet
from archpin.planning.model import Plan, Request
from archpin.planning.notes import beyond_files
from archpin.planning.planner import plan_for
from archpin.planning.sources import Sources
from archpin.requirements.lines import parse_line, split_lines
from archpin.requirements.model import Inputs, Link, Wanted, parse_wanted
from archpin.target.python import Python


class Output(NamedTuple):
    """A file as it is and as it should be."""

    path: Path
    old: bytes | None
    new: bytes
    #: One for each system.
    plans: Sequence[Plan] = ()

    @property
    def current(self) -> bool:
        return self.old is not None and self.old.replace(b"\r\n", b"\n") == self.new.replace(b"\r\n", b"\n")


class _Earlier(NamedTuple):
    recorded: Recorded | None
    versions: Callable[[Python], Mapping[str, Version]]
    commits: Mapping[str, Link]
    hashes: hashes.Recorded


def lock(session: Session, path: Path, *, split: bool, validate: bool = False) -> list[Output]:
    if not (locks.is_pylock(path) or path.suffix == ".txt") or (split and path.name != "pylock.toml"):
        allowed = "pylock.toml" if split else "pylock.toml or pylock.<name>.toml, or end in .txt"
        raise UsageError(f"The lock must be named {allowed}, and not {path.name}.")
    paths = list(filter(_is_from_split, sorted(path.parent.glob("pylock.*.toml")))) if split else [path]
    session.targets.may_mix_vendors = split
    earlier = [_earlier(each) for each in paths if each.exists()]
    if groups := [each.recorded for each in earlier if each.recorded]:
        machines = tuple(each for group in groups for each in group.machines)
        session.targets.recorded = groups[0]._replace(machines=machines)
    if any(Path(each).resolve() == path.resolve() for each in session.options.requirement_files):
        raise UsageError(
            f"{path} is the input, and locking would overwrite it.", ["Choose another name with -o."]
        )
    if split:
        request, sources, inputs = _read(session)
        request = replace(request, machines=session.targets.require_machines())
        plans = resolve.despite_outage(sources, lambda: _split(request, earlier, sources))
        plans = [_finished(session, [plan], [sources], [inputs], validate)[0] for plan in plans]
        files = {
            path.with_name(f"pylock.{name}.toml"): [plan]
            for plan, name in zip(plans, _names(plans), strict=True)
        }
    else:
        plans, sources = _for_each_system(session, earlier[0] if earlier else None, validate)
        files = {path: plans}
    outputs = []
    for target, own in files.items():
        others = [_earlier(target)] if target not in paths and target.exists() else []
        outputs.append(_output(session, target, own, sources, [*earlier, *others]))
    for stale in {each for each in paths if split} - {output.path for output in outputs}:
        session.note(f"{stale} is no longer needed. Delete it, so that no node installs it.")
    return outputs


def _read(session: Session) -> tuple[Request, Sources, Inputs]:
    if given := given_locks.named_in(session):
        if given[1:]:
            raise UsageError("Only one lock can be the input.")
        return (*given_locks.request_from(session, given[0]), Inputs())
    inputs = read_arguments(session, default_project=True)
    sources = session.connect(inputs)
    return request_for(session, inputs, sources), sources, inputs


def _for_each_system(
    session: Session, earlier: _Earlier | None, validate: bool
) -> tuple[list[Plan], Sources]:
    session.keeps_pages = session.targets.has_several_systems
    plans, sources, inputs = [], [], []
    for _ in session.targets.each_system():
        request, own, given = _read(session)
        plans.append(resolve.plan(session, _keeping(request, earlier, own) if earlier else request, own))
        sources.append(own)
        inputs.append(given)
    return _finished(session, agreement.agreed(plans, sources), sources, inputs, validate), sources[0]


def _finished(
    session: Session, plans: list[Plan], sources: list[Sources], inputs: list[Inputs], validate: bool
) -> list[Plan]:
    """Of several systems, only this machine's can be validated. The others follow its repairs."""
    plans = list(map(resolve.require_complete, plans))
    if validate:
        from archpin.jobs.proof import proved

        here = session.targets.interpreter.python.platform_marker
        at = next((at for at, each in enumerate(plans) if each.request.python.platform_marker == here), 0)
        before, working = agreement.versions_of(plans[at]), proved(session, plans[at], inputs[at])
        repairs = {
            name: each for name, each in agreement.versions_of(working).items() if before.get(name) != each
        }
        plans = [
            working if plan is plans[at] else agreement.following(plan, repairs, own)
            for plan, own in zip(plans, sources, strict=True)
        ]
        if plans[1:]:
            session.note(f"Only the part for {working.request.python.platform} was validated.")
    return list(map(beyond_files, plans))


def _output(
    session: Session, path: Path, plans: list[Plan], sources: Sources, earlier: list[_Earlier]
) -> Output:
    located = locks.merged(plans, [locate_all(plan.packages, sources.client) for plan in plans])
    if path.suffix == ".toml":
        text = locks.as_pylock(plans, located, path.absolute().parent)
    else:
        settings = sources.finder.settings
        text = locks.as_requirements(plans, located, Path.cwd(), settings, sources.subprocesses.pip_line)
    text = locks.without_secrets(text, path.name, expands_variables=path.suffix == ".txt")
    for each in earlier:
        hashes.check(located, each.hashes, sources.finder, plans[0].request.upgrade, str(path), session.note)
    return Output(path, path.read_bytes() if path.exists() else None, text.encode(), plans)


def _is_from_split(path: Path) -> bool:
    with contextlib.suppress(UsageError):
        recorded = _earlier(path).recorded
        return bool(recorded and locks.is_named_for(path, recorded.machines))
    return False


def _earlier(path: Path) -> _Earlier:
    text = read_text(path).text if path.is_file() else ""
    if path.suffix == ".toml" and text.strip():
        lock = Lock(path)
        named: dict[tuple[str, Version], dict[str, str]] = defaultdict(dict)
        for name, version, filename, sha256 in lock.files:
            named[name, version][filename] = sha256
        recorded = {key: hashes.Hashes(files.values(), files) for key, files in named.items()}
        return _Earlier(record.parse(lock.record, str(path)), lock.versions, lock.commits, recorded)
    listed = list(_requirements(text, path))
    if text.strip() and not (
        text.startswith(locks.TITLE) or (listed and all(each.hashes for each in listed))
    ):
        raise UsageError(
            f"{path} is not a lock, and locking would overwrite it.",
            ["Choose another name with -o, or delete it first."],
        )
    pins = [f"{each}{f';{each.marker}' if each.marker else ''}" for each in listed]
    versions = partial(locks.versions_in_requirements, pins)
    return _Earlier(record.in_comment(text, str(path)), versions, {}, locks.hashes_in(listed))


def _requirements(text: str, path: Path) -> Iterator[Wanted]:
    """A line that is no hashed requirement, and no option of a lock's, gives one without hashes."""
    for line in split_lines(text):
        try:
            requirement, options = parse_line(line, str(path))
            found = tuple(value.partition(":")[2] for name, value in options if name == "hash")
            if requirement or {"requirement", "constraint", "editable"} & dict(options).keys():
                yield parse_wanted(requirement)._replace(hashes=found)
        except UsageError:
            yield Wanted("")


def _keeping(request: Request, earlier: _Earlier, sources: Sources) -> Request:
    """Prefer what the earlier lock has, down to the commit that a branch stood for."""
    for wanted in request.requirements:
        commit = wanted.link and earlier.commits.get(urls.address(wanted.link.url))
        if wanted.link and commit and not request.upgrades(wanted.name):
            sources.reader.locked_commits[wanted.link] = commit
    return request.preferring(earlier.versions(request.python))


def _split(request: Request, earlier: list[_Earlier], sources: Sources) -> list[Plan]:
    """Each group keeps the versions of the earlier lock that had its machines."""
    plans = []
    for plan in fleet.split(request, sources):
        machines = plan.request.machines
        same = next(
            (each for each in earlier if each.recorded and machines[0] in each.recorded.machines), None
        )
        plans.append(plan_for(_keeping(plan.request, same, sources), sources) if same else plan)
    return plans


def _names(plans: list[Plan]) -> list[str]:
    """Groups with the same GPUs differ in their drivers."""
    names = [locks.group_name(plan) for plan in plans]
    return [
        f"{name}-{names[:at].count(name) + 1}" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]

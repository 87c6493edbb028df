"""Locks as input: pylock.toml from any tool, uv.lock and poetry.lock. Each is judged as it stands."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.errors import ArchpinError, InstallError, NothingFitsError, UsageError
from archpin.files import read_toml
from archpin.index.pages import File
from archpin.jobs.reading import request_for, selection_in
from archpin.jobs.session import Session
from archpin.model.hardware import devices
from archpin.outputs import record
from archpin.outputs.locks import is_pylock
from archpin.outputs.pylock import Lock
from archpin.planning.model import Request
from archpin.planning.planner import plan_for
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.requirements.model import Inputs
from archpin.requirements.pyproject import Project, Selection, well_formed
from archpin.settings.workspace import PROJECT
from archpin.toml import dig

T = TypeVar("T")

#: Each tool's lock, with the command that writes it again.
OF_PROJECTS = {"uv.lock": "uv lock", "poetry.lock": "poetry lock"}


def named_in(session: Session) -> list[Path]:
    options = session.options
    given = [*options.requirements, *options.requirement_files]
    locks = [Path(each) for each in given if is_pylock(each) or Path(each).name in OF_PROJECTS]
    if locks and (len(locks) < len(given) or options.editables):
        raise UsageError("A lock is complete, so it cannot be combined with other requirements.")
    return locks


def first_that_runs(session: Session, paths: list[Path], use: Callable[[Request, Sources], T]) -> T:
    """Those that were made for these GPUs are tried first."""
    opened = {path: Lock(path) for path in paths if is_pylock(path)}
    records = {path: record.parse(lock.record, str(path)) for path, lock in opened.items()}
    if len(paths) == 1:  # In a Docker build there is no GPU, and the lock says what it is for.
        session.targets.recorded = records.get(paths[0])
        session.targets.prefer_own_system()
    own = {device.gpu.architecture for device in devices(session.targets.machines)}

    def made_for_others(path: Path) -> bool:
        recorded = records.get(path)
        return not (recorded and own <= {device.gpu.architecture for device in devices(recorded.machines)})

    failures = []
    for path in sorted(paths, key=made_for_others):
        request = None
        try:
            request, sources = request_from(session, path, opened.get(path))
            result = use(request, sources)
        except NothingFitsError as error:
            # With no request, the lock is for another system, and the error says what to do.
            hints = [*error.hints, *(_how_to_change(path, session) if request else ())]
            failures.append(NothingFitsError(error.message, hints))
            continue
        if len(paths) > 1:
            session.note(f"Using {path}.")
        return result
    if len(failures) == 1:
        raise failures[0]
    raise NothingFitsError("None of these locks can run here.", map(str, failures))


def _how_to_change(path: Path, session: Session) -> Iterator[str]:
    if command := OF_PROJECTS.get(path.name):
        yield f"To change it, allow those versions in {PROJECT}. Then, in its folder:"
        yield f"  Fix: archpin pin {PROJECT}{session.flags} && {command}"
    else:
        yield "To change it, lock again for this machine, or for all with several --gpu or --machine options."


def request_from(session: Session, path: Path, opened: Lock | None = None) -> tuple[Request, Sources]:
    """`opened` is the lock at `path`, if that has been read already."""
    inputs, files = _contents(session, path, selection_in(session.options), opened)
    inputs.requirements.sort(key=lambda each: not rules.is_framework(each.name))  # To be blamed first.
    sources = session.connect(Inputs(options=inputs.options))
    request = request_for(session, inputs, sources)
    request = replace(
        request, locked=files, lock_name=str(path), no_deps=True, upgrade=frozenset(), require_hashes=False
    )
    return request, sources


def _contents(
    session: Session, path: Path, selection: Selection, opened: Lock | None = None
) -> tuple[Inputs, dict[str, File]]:
    """The requirements for the target, and the one file that each may come from."""
    python = session.targets.python
    if not path.is_file():
        raise UsageError(f"{path} does not exist.")
    if path.name == "poetry.lock":
        return _from_poetry(session, path, selection)
    if path.name == "uv.lock":
        requirements, files = _exported(session, path, selection).select(python, (), ())
    else:
        requirements, files = (opened or Lock(path)).select(python, selection.extras, selection.groups)
    return Inputs(requirements), files


def versions_beside(session: Session, project: Path, selection: Selection) -> dict[str, Version]:
    """What the lock of a project has for the target. One that cannot be read has nothing to keep."""
    for path in (project.with_name(name) for name in OF_PROJECTS if project.name == PROJECT):
        with contextlib.suppress(ArchpinError):
            if path.is_file():
                return {name: file.version for name, file in _contents(session, path, selection)[1].items()}
    return {}


def _exported(session: Session, path: Path, selection: Selection) -> Lock:
    """With the groups that `uv sync` would install."""
    extras, groups, all_extras = selection
    flags = [*(f"--extra={each}" for each in extras), *(f"--group={each}" for each in groups)]
    if not path.with_name(PROJECT).is_file():
        raise UsageError(f"uv reads {path} only beside its {PROJECT}, and there is none.")
    try:
        exported = session.connect().subprocesses.export_lock(
            path.parent, flags + ["--all-extras"] * all_extras
        )
    except InstallError as error:
        raise UsageError(error.message, error.hints) from None
    return Lock(path, exported)


def _from_poetry(session: Session, path: Path, selection: Selection) -> tuple[Inputs, dict[str, File]]:
    """Poetry's lock has no addresses, so each file is found as Poetry would find it."""
    from archpin.requirements import poetry_lock

    python, lock, beside = session.targets.python, read_toml(path), path.with_name(PROJECT)
    with well_formed(path):
        if "package" not in lock:
            raise UsageError(f"{path} lists no package, so it is not Poetry's lock.")
        project = Project(beside, read_toml(beside) if beside.is_file() else {}, python)
        extras = list(
            map(canonicalize_name, lock.get("extras", ()) if selection.all_extras else selection.extras)
        )
        groups = [*_default_groups(project), *map(canonicalize_name, selection.groups)]
        if poetry_lock.records_markers(lock):
            entries = list(poetry_lock.by_markers(lock, python, extras, ["main", *groups]))
        elif project.has_requirements:
            roots = project.entries(selection._replace(groups=groups))
            entries = poetry_lock.by_graph(lock, python, (each.wanted for each in roots))
        else:
            raise UsageError(f"{path} is from Poetry 1, and can be read only beside its {PROJECT}.")
        inputs = poetry_lock.inputs_for(lock, entries, path, python)
    sources = session.connect(inputs, as_written=True)
    request = request_for(session, inputs, sources)
    plan = plan_for(replace(request.as_plain(), no_deps=True, require_hashes=False), sources)
    return inputs, {each.name: each.file for each in plan.packages if each.file and not each.link}


def _default_groups(project: Project) -> list[str]:
    """Those that `poetry install` takes."""
    optional = dig(project.data, ("tool", "poetry", "group"), {})
    left_out = {canonicalize_name(name) for name, group in optional.items() if group.get("optional")}
    return [name for name in project.groups if name not in left_out]

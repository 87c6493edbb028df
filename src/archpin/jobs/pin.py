"""`archpin pin`: the text that each of the user's files should have."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet

from archpin.apply import locks, record
from archpin.apply.pinning import pin_all
from archpin.apply.pins import CONSTRAINTS_TITLE, as_constraints, pins_for
from archpin.errors import UsageError
from archpin.files import read_text, read_toml
from archpin.index import urls
from archpin.jobs import resolve
from archpin.jobs.lock import Output
from archpin.jobs.reading import is_toml, open_file, read_files, request_for, selection_in
from archpin.jobs.session import Session
from archpin.requirements import edit_toml, edit_txt
from archpin.requirements.model import Inputs, Wanted
from archpin.requirements.pins import Pins
from archpin.requirements.pyproject import Project, Selection, dig
from archpin.resolver.model import Plan
from archpin.stacks import rules
from archpin.target.installed import installed_in

_NOT_FOR_CUDA = re.compile(r"cpu|rocm|xpu|tpu|mps|mac|amd|intel|dev|test|doc")


class _Decision(NamedTuple):
    pins: Pins
    plan: Plan

    @property
    def header(self) -> str:
        return record.as_comment(record.targets(self.plan))


def pin(sessions: Sequence[Session], paths: Sequence[Path], constraints: Path | None) -> list[Output]:
    """Each file has a session of its own, since each records its own targets."""
    if constraints and len(paths) > 1:
        raise UsageError("--constraints takes its pins from one file.")
    outputs: dict[str, Output] = {}
    decision = None if paths else _environment(sessions[0])
    for session, path in zip(sessions, paths, strict=False):
        decision, edited = (_pyproject if is_toml(path) else _requirements)(session, path)
        for output in edited:
            if outputs.setdefault(os.path.realpath(output.path), output).new != output.new:
                message = f"These files need different pins in {output.path}, which they share."
                raise UsageError(message, ["Pin them one at a time."])
    if not (constraints and decision):
        return list(outputs.values())
    old = constraints.read_bytes() if constraints.exists() else None
    if old and not old.startswith(CONSTRAINTS_TITLE.encode()):
        raise UsageError(
            f"{constraints} was not written by archpin, and would be overwritten.", ["Choose another name."]
        )
    text = as_constraints(decision.pins, decision.header)
    return [*outputs.values(), Output(constraints, old, text.encode(), None if paths else decision.plan)]


def _decide(
    session: Session, inputs: Inputs, earlier: Iterable[str] = (), *, hashed: bool = False
) -> _Decision:
    """`earlier` holds the requirements that the last run wrote. They stay while the targets do."""
    inputs.requirements = [wanted._replace(hashes=()) for wanted in inputs.requirements]
    inputs.constraints = [wanted._replace(hashes=()) for wanted in inputs.constraints]
    sources, targets = session.connect(inputs), session.targets
    request = replace(request_for(session, inputs, sources), require_hashes=False)
    if targets.recorded and targets.recorded.machines == targets.machines:
        request = request.preferring(locks.versions_in_requirements("\n".join(earlier)))
    plan = resolve.lasting(resolve.plan(session, request, sources))
    metadata = {package.name: sources.metadata(package) for package in plan.packages if package.is_gpu}
    hashes = {
        each.package.name: each.sha256 for each in pin_all(plan.packages if hashed else (), sources.client)
    }
    return _Decision(pins_for(plan, sources.finder.settings, metadata, hashes), plan)


def _requirements(session: Session, path: Path) -> tuple[_Decision, list[Output]]:
    top = read_text(path)
    session.targets.recorded = record.in_comment(top.text, str(path))
    files, configured = {str(path): top}, session.pip_options().constraint

    def opener(location: str) -> str:
        if urls.is_url(location) or location in configured:
            return open_file(session, location)
        return edit_txt.unpin(files.setdefault(location, read_text(Path(location))).text)

    inputs = read_files(session, [str(path)], opener)
    hashed = any(wanted.hashes for wanted in inputs.requirements)
    limiting = {wanted.where.rpartition(":")[0] for wanted in inputs.constraints}
    earlier = [line for file in files.values() for line in edit_txt.pinned_lines(file.text)]
    decision = _decide(session, inputs, earlier, hashed=hashed)
    python = session.targets.python
    editor = edit_txt.Editor(decision.pins, lambda wanted: python.applies(wanted.marker), hashed=hashed)
    text = editor.edit(edit_txt.unpin(top.text), path.parent, own=True, constraints=False)
    outputs = []
    for location, file in list(files.items())[1:]:
        # An included file that was pinned in its own right keeps its pins, unless they are in the way.
        base = Path(location).parent
        if not record.in_comment(file.text, location) or editor.contradicts(file.text, base):
            edited = editor.edit(edit_txt.unpin(file.text), base, own=False, constraints=location in limiting)
            outputs.append(Output(Path(location), file.encode(file.text), file.encode(edited)))
    if decision.pins.for_lines:
        text = editor.additions(text, decision.header)
    own = Output(path, top.encode(top.text), top.encode(text), decision.plan)
    return decision, [own, *(output for output in outputs if not output.current)]


def _pyproject(session: Session, path: Path) -> tuple[_Decision, list[Output]]:
    from archpin.requirements import restyle  # tomlkit is slow to load.

    file, data = read_text(path), read_toml(path)
    earlier: Mapping[str, Any] = dig(data, edit_toml.RECORD, {})
    session.targets.recorded = record.parse(earlier, str(path))
    project = Project(path, edit_toml.unpin(data), session.targets.python)
    inputs, selection = read_files(session), selection_in(session.options)
    if not any(selection):
        selection = (
            Selection(earlier["extras"], earlier["groups"])
            if "extras" in earlier
            else _gpu_selection(project)
        )
    if project.has_requirements:
        project.read_into(inputs, selection)
    decision = _decide(session, inputs, edit_toml.pinned_lines(data))
    about = record.targets(decision.plan)
    if any(selection):
        about["extras"] = list(project.extras if selection.all_extras else selection.extras)
        about["groups"] = list(selection.groups)
    pinned = (
        edit_toml.Editor(project, selection, decision.pins).pinned(about)
        if decision.pins.for_lines
        else project.data
    )
    text = restyle.updated(file.text, pinned, str(path))
    return decision, [Output(path, file.encode(file.text), file.encode(text), decision.plan)]


def _gpu_selection(project: Project) -> Selection:
    """With none selected: the one extra or group that holds the GPU packages, if the main list does not."""

    def gpu_names(selection: Selection) -> list[str]:
        listed = (entry.wanted for entry in project.entries(selection))
        return [
            each.name
            for each in listed
            if rules.is_gpu_name(each.name) and project.python.applies(each.marker)
        ]

    main = gpu_names(Selection())
    keyed = any({"extra", "group"} & source.keys() for name in main for source in project.sources(name)[1])
    if main and not keyed:
        return Selection()
    choices = {f"--extra {name}": Selection(extras=[name]) for name in project.extras}
    choices |= {f"--group {name}": Selection(groups=[name]) for name in project.groups}
    found = [
        flag
        for flag, each in choices.items()
        if not _NOT_FOR_CUDA.search(flag) and len(gpu_names(each)) > len(main)
    ]
    if len(found) > 1:
        hint = f"Say which to pin: {', '.join(found[:8])}{', ...' if found[8:] else ''}"
        raise UsageError(f"{project.path} has GPU packages in several extras or groups.", [hint])
    return choices[found[0]] if found else Selection()


def _environment(session: Session) -> _Decision:
    """With no file, the pins are the builds that are installed."""
    inputs = read_files(session)
    inputs.requirements += [
        Wanted(name, SpecifierSet(f"=={each.version}"))
        for name, each in installed_in(session.targets.interpreter).items()
        if rules.is_gpu_name(name) and rules.stands_alone(name)
    ]
    return _decide(session, inputs)

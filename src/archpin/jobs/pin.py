"""`archpin pin`: the text that each of the user's files should have."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archpin.errors import ArchpinError, UsageError
from archpin.files import read_text, read_toml
from archpin.index import urls
from archpin.jobs import resolve
from archpin.jobs.lock import Output
from archpin.jobs.pin_check import Case, PinCheck, other_platforms
from archpin.jobs.reading import complete, is_toml, open_file, read_files, request_for, selection_in
from archpin.jobs.session import Session
from archpin.outputs import hashes, locks, record
from archpin.outputs.addresses import locate_all
from archpin.outputs.pin_choice import CONSTRAINTS_TITLE, as_constraints, needs_pin, pins_for
from archpin.outputs.pylock import Located
from archpin.planning.attempts import NoPlanError, solve
from archpin.planning.model import Plan, Request
from archpin.planning.notes import beyond_files
from archpin.planning.planner import finish, plan_for
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.requirements import edit_toml, edit_txt, selections, toml_edits
from archpin.requirements.lines import split_lines
from archpin.requirements.model import Inputs, Wanted
from archpin.requirements.pins import PinSet
from archpin.requirements.project_sources import read_project
from archpin.requirements.pyproject import Project, Selection, well_formed
from archpin.target.installed import installed_in
from archpin.target.python import Python
from archpin.toml import as_list, dig

_DYNAMIC_FILE = ("tool", "setuptools", "dynamic", "dependencies", "file")


class _Decision(NamedTuple):
    pins: PinSet
    plan: Plan
    #: Every package with its hash, if the file has hashes.
    located: list[Located]
    sources: Sources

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
        session.keeps_pages = True
        with well_formed(path) if is_toml(path) else contextlib.nullcontext():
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
    text = locks.without_secrets(
        as_constraints(decision.pins, decision.header), constraints.name, expands_variables=True
    )
    return [*outputs.values(), Output(constraints, old, text.encode(), None if paths else decision.plan)]


def _decide(
    session: Session, inputs: Inputs, earlier: Iterable[str] = (), *, explain: bool = True
) -> _Decision:
    """`earlier` holds the requirements that the last run wrote. They stay while the targets do."""
    complete(session, inputs)
    hashed = any(wanted.hashes for wanted in inputs.requirements)
    inputs.requirements = [wanted._replace(hashes=()) for wanted in inputs.requirements]
    inputs.constraints = [wanted._replace(hashes=()) for wanted in inputs.constraints]
    sources, targets = session.connect(inputs), session.targets
    request = replace(request_for(session, inputs, sources), require_hashes=False).with_leeway(may_untie=True)
    if targets.recorded and targets.recorded.machines == targets.machines:
        request = request.preferring(
            locks.versions_in_requirements(
                "\n".join(line for line in earlier if _holds(line, targets.python))
            )
        )
    plan = resolve.require_complete(
        resolve.plan(session, request, sources, plan_for if explain else _plan_unexplained)
    )
    metadata = {
        package.name: sources.reader.metadata(package) for package in plan.packages if needs_pin(package)
    }
    located = locate_all(plan.packages if hashed else (), sources.client)
    pins = pins_for(
        plan, sources.finder.settings, metadata, {each.package.name: each.sha256 for each in located}
    )
    return _Decision(pins, beyond_files(plan), located, sources)


def _holds(line: str, python: Python) -> bool:
    marker = line.partition(";")[2]
    return not marker or python.applies(Marker(marker))


def _plan_unexplained(request: Request, sources: Sources) -> Plan:
    return finish(solve(request, sources), sources)


def _requirements(session: Session, path: Path) -> tuple[_Decision, list[Output]]:
    top, name = read_text(path), str(path)
    session.targets.recorded = record.in_comment(top.text, name)
    files = {name: top}

    def unpinned(location: str) -> str:
        if urls.is_url(location):
            return open_file(session, location)
        return edit_txt.unpin(files.setdefault(location, read_text(Path(location))).text)

    def read(texts: Mapping[str, str], case: Case | None = None) -> Inputs:
        return read_files(session, [name], lambda location: texts.get(location) or unpinned(location))

    inputs = read({})
    limiting = {wanted.where.rpartition(":")[0] for wanted in inputs.constraints}
    earlier = [line for file in files.values() for line in edit_txt.pinned_lines(file.text)]
    decision = _decide(session, inputs, earlier)
    present = {location: file.text for location, file in files.items()}
    if decision.located:
        recorded = locks.hashes_in(read(present).requirements)
        hashes.check(
            decision.located,
            recorded,
            decision.sources.finder,
            decision.plan.request.upgrade,
            name,
            session.note,
        )
    python, original = (
        session.targets.python,
        {location: edit_txt.unpin(text) for location, text in present.items()},
    )
    others = other_platforms(
        "\n".join(line.content for text in original.values() for line in split_lines(text)), python
    )

    def edit(pins: PinSet) -> dict[str, str]:
        editor = edit_txt.Editor(pins, python, others, hashed=bool(decision.located))
        texts = {name: editor.edit(original[name], path.parent, own=True, constraints=False)}
        for location, text in list(present.items())[1:]:
            # An included file that was pinned in its own right keeps its pins, unless they are in the way.
            base = Path(location).parent
            stays = record.in_comment(text, location) and not editor.contradicts(text, base)
            texts[location] = (
                text
                if stays
                else editor.edit(original[location], base, own=False, constraints=location in limiting)
            )
        return texts | {name: editor.additions(texts[name], decision.header)}

    texts = {name: original[name]}
    if decision.pins.for_lines:
        cases = [Case(python, Selection(), "plan"), *(Case(other, Selection(), "before") for other in others)]
        texts = PinCheck(session, decision.plan, cases, original, read).checked(decision.pins, edit, name)
    outputs = []
    for location, text in texts.items():
        _check_setuptools(Path(location), original[location], text)
        file, safe = (
            files[location],
            edit_txt.with_added(text, lambda line: locks.without_secrets(line, name, expands_variables=True)),
        )
        outputs.append(
            Output(
                Path(location),
                file.encode(file.text),
                file.encode(safe),
                decision.plan if location == name else None,
            )
        )
    return decision, [output for output in outputs if output.plan or not output.current]


def _check_setuptools(path: Path, original: str, pinned: str) -> None:
    """setuptools can read a project's dependencies from such a file, but no option in it."""
    project = path.with_name("pyproject.toml")
    listed = dig(read_toml(project), _DYNAMIC_FILE) if project.is_file() else None
    if path.name in as_list(listed) and pinned.count("\n--find-links") > original.count("\n--find-links"):
        hint = "List the dependencies in pyproject.toml itself, and pin that."
        raise UsageError(
            (
                f"{path} was left as it is: setuptools reads it for {project}, "
                "and would refuse the --find-links line."
            ),
            [hint],
        )


def _pyproject(session: Session, path: Path) -> tuple[_Decision, list[Output]]:
    from archpin.requirements import restyle  # tomlkit is slow to load.

    file, data = read_text(path), read_toml(path)
    earlier: Mapping[str, Any] = dig(data, toml_edits.RECORD, {})
    session.targets.recorded = record.parse(earlier, str(path))
    python = session.targets.python
    project = Project(path, toml_edits.unpin(data), python)
    if project.has_dynamic_dependencies:
        held = ", ".join(as_list(dig(data, _DYNAMIC_FILE)))
        hint = f"Pin the file that holds them: {held}" if held else "List them in [project], or write a lock."
        raise UsageError(f"{path} was left as it is: its dependencies are dynamic.", [hint])
    chosen = _selection(session, project, earlier)

    def read(contents: Mapping[str, Any], case: Case) -> Inputs:
        inputs, version = Inputs(), Project(path, contents, case.python)
        if version.has_requirements:
            read_project(version, case.selection, inputs, session.pip_options())
        return inputs

    def decide(joined: list[Selection]) -> _Decision:
        inputs = read(project.data, Case(python, selections.union([chosen, *joined]), "plan"))
        return _decide(session, inputs, toml_edits.pinned_lines(data), explain=not joined)

    rest = selections.outside(project, chosen)
    alternatives = [each for each in rest if selections.is_alternative(project, each, chosen)]
    companions = [each for each in rest if each not in alternatives]
    decision, joined = _with_most(decide, companions)
    pinned = project.data
    if decision.pins.for_lines:
        others = other_platforms(repr(project.data), python)
        cases = [
            *(
                Case(python, selections.union([chosen, *each]), "plan")
                for each in ([], *([part] for part in joined))
            ),
            *(
                Case(python, selections.union([chosen, each]), "any")
                for each in companions
                if each not in joined
            ),
            *([Case(python, selections.union([chosen, *companions]), "any")] if companions[1:] else []),
            *(Case(python, each, "before" if any(chosen) else "any") for each in alternatives),
            *(Case(other, each, "before") for other in others for each in (chosen, *rest)),
        ]
        about = record.targets(decision.plan) | (
            {"extras": list(chosen.extras), "groups": list(chosen.groups)} if any(chosen) else {}
        )
        check = PinCheck(session, decision.plan, cases, project.data, read)
        pinned = check.checked(
            decision.pins,
            lambda pins: edit_toml.Editor(project, chosen, pins, others).pinned(joined, about),
            str(path),
        )
        locks.without_secrets(
            repr(
                [edit.get("now") for edit in dig(pinned, (*toml_edits.RECORD, "edits")) if "was" not in edit]
            ),
            path.name,
            expands_variables=False,
        )
    text = restyle.updated(file.text, pinned, str(path))
    return decision, [Output(path, file.encode(file.text), file.encode(text), decision.plan)]


def _selection(session: Session, project: Project, earlier: Mapping[str, Any]) -> Selection:
    extras, groups, all_extras = selection_in(session.options)
    if not (extras or groups or all_extras):
        if "extras" not in earlier:
            return selections.guess(project, rules.is_gpu_name)
        extras, groups = earlier["extras"], earlier["groups"]
    return Selection(
        tuple(map(canonicalize_name, project.extras if all_extras else extras)),
        tuple(map(canonicalize_name, groups)),
    )


def _with_most(
    decide: Callable[[list[Selection]], _Decision], companions: list[Selection]
) -> tuple[_Decision, list[Selection]]:
    """The pins for the selected part, and for as many of the other extras and groups as fit too."""
    with contextlib.suppress(NoPlanError, ArchpinError):
        if companions:
            return decide(companions), companions
    decision, joined = decide([]), list[Selection]()
    for each in companions if companions[1:] else ():
        with contextlib.suppress(NoPlanError, ArchpinError):
            decision = decide([*joined, each])
            joined.append(each)
    return decision, joined


def _environment(session: Session) -> _Decision:
    """With no file, the pins are the builds that are installed."""
    inputs = Inputs()
    inputs.requirements += [
        Wanted(name, SpecifierSet(f"=={each.version}"))
        for name, each in installed_in(session.targets.interpreter).items()
        if rules.is_gpu_name(name) and rules.stands_alone(name)
    ]
    return _decide(session, inputs)

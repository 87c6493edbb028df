"""`archpin pin` for a pyproject.toml, or the same in a script's comment."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from archpin.errors import ArchpinError, UsageError
from archpin.files import parse_toml, read_text
from archpin.jobs import given_locks
from archpin.jobs.lock import Output
from archpin.jobs.pin_check import Case, PinCheck
from archpin.jobs.pin_plans import Decision, Draft, decide, draft, others_for
from archpin.jobs.reading import project_text, selection_in
from archpin.jobs.session import Session
from archpin.outputs import locks, record
from archpin.planning.attempts import NoPlanError
from archpin.plugins import rules
from archpin.requirements import edit_toml, script, selections, toml_edits
from archpin.requirements.model import Inputs
from archpin.requirements.project_sources import read_project
from archpin.requirements.pyproject import DYNAMIC_FILE, Project, Selection
from archpin.target.python import Python
from archpin.toml import as_list, dig

_EDITS = (*toml_edits.RECORD, "edits")


class _Parts(NamedTuple):
    """A project's extras and groups, as they stand to the pins for one system."""

    chosen: Selection
    #: Those that the pins were chosen for too, those that do not fit beside them, and those for other builds.
    joined: list[Selection]
    apart: list[Selection]
    alternatives: list[Selection]


def pin_project(session: Session, path: Path) -> tuple[list[Decision], list[Output]]:
    from archpin.requirements import restyle  # tomlkit is slow to load.

    file = read_text(path)
    data = parse_toml(text := project_text(file.text, path), path)
    earlier: Mapping[str, Any] = dig(data, toml_edits.RECORD, {})
    session.targets.recorded = record.parse(earlier, str(path))
    pinned = original = toml_edits.unpin(data)
    drafts = [
        _draft(session, Project(path, original, python), data) for python in session.targets.each_system()
    ]
    decisions, edits = decide([each for each, _ in drafts]), []
    for decision, (_, parts) in zip(decisions, drafts, strict=True):
        if decision.pins.for_lines:
            project = Project(path, pinned, decision.plan.request.python)
            pinned, made = _edited(
                session, project, decision, others_for(decision, decisions, repr(original)), parts
            )
            edits += made
    if any(each.pins.for_lines for each in decisions):
        added = [edit.get("now") for edit in edits if "was" not in edit]
        locks.without_secrets(repr(added), path.name, expands_variables=False)
        chosen = drafts[0][1].chosen
        about = record.of([each.plan for each in decisions])
        about |= {"extras": list(chosen.extras), "groups": list(chosen.groups)} if any(chosen) else {}
        pinned = toml_edits.with_record(pinned, {**about, "edits": edits})
    text = restyle.updated(text, pinned, str(path))
    text = script.with_project(file.text, text, path) if script.is_script(path) else text
    return decisions, [
        Output(path, file.encode(file.text), file.encode(text), [each.plan for each in decisions])
    ]


def _read(session: Session, path: Path, contents: Mapping[str, Any], case: Case) -> Inputs:
    inputs, project = Inputs(), Project(path, contents, case.python)
    if project.has_requirements:
        read_project(project, case.selection, inputs, session.pip_options())
    return inputs


def _draft(session: Session, project: Project, as_found: Mapping[str, Any]) -> tuple[Draft, _Parts]:
    path = project.path
    if project.has_dynamic_dependencies:
        held = ", ".join(as_list(dig(as_found, DYNAMIC_FILE)))
        hint = f"Pin the file that holds them: {held}" if held else "List them in [project], or write a lock."
        raise UsageError(f"{path} was left as it is: its dependencies are dynamic.", [hint])
    chosen = _selection(session, project, dig(as_found, toml_edits.RECORD, {}))
    locked = given_locks.versions_beside(session, path, chosen)

    def attempt(joined: list[Selection]) -> Draft:
        case = Case(project.python, selections.union([chosen, *joined]), "plan")
        inputs = _read(session, path, project.data, case)
        return draft(session, inputs, toml_edits.pinned_lines(as_found), locked, explain=not joined)

    rest = selections.outside(project, chosen)
    alternatives = [each for each in rest if selections.is_alternative(project, each, chosen)]
    companions = [each for each in rest if each not in alternatives]
    found, joined = _with_most(attempt, companions)
    return found, _Parts(chosen, joined, [each for each in companions if each not in joined], alternatives)


def _edited(
    session: Session,
    project: Project,
    decision: Decision,
    platforms: tuple[list[Python], list[Python]],
    parts: _Parts,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The project's data with one system's pins, and the edits that made it so."""
    (chosen, joined, apart, alternatives), (others, kept), python = parts, platforms, project.python
    companions = [*joined, *apart]

    def beside(*more: Selection) -> Selection:
        return selections.union([chosen, *more])

    cases = [
        Case(python, beside(), "plan"),
        *(Case(python, beside(each), "plan") for each in joined),
        *(Case(python, beside(each), "any") for each in apart),
        *([Case(python, beside(*companions), "any")] if companions[1:] else []),
        *(Case(python, each, "before" if any(chosen) else "any") for each in alternatives),
        *(Case(other, each, "before") for other in kept for each in (chosen, *companions, *alternatives)),
    ]
    check = PinCheck(session, decision.plan, cases, project.data, partial(_read, session, project.path))
    pinned = check.checked(
        decision.pins,
        lambda pins: edit_toml.Editor(project, chosen, pins, others).pinned(joined),
        str(project.path),
    )
    return toml_edits.with_record(pinned, None), dig(pinned, _EDITS)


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
    attempt: Callable[[list[Selection]], Draft], companions: list[Selection]
) -> tuple[Draft, list[Selection]]:
    """The pins for the selected part, and for as many of the other extras and groups as fit too."""
    with contextlib.suppress(NoPlanError, ArchpinError):
        if companions:
            return attempt(companions), companions
    found, joined = attempt([]), list[Selection]()
    for each in companions if companions[1:] else ():
        with contextlib.suppress(NoPlanError, ArchpinError):
            found = attempt([*joined, each])
            joined.append(each)
    return found, joined

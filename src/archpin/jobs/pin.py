"""`archpin pin`: the text that each of the user's files should have."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.apply import record
from archpin.apply.pinning import pin_all
from archpin.apply.pins import as_constraints, pins_for
from archpin.errors import UsageError
from archpin.files import read_text, read_toml
from archpin.index import urls
from archpin.index.options import merge
from archpin.jobs import resolve
from archpin.jobs.lock import Output
from archpin.jobs.session import Session
from archpin.requirements import edit_toml, edit_txt, restyle
from archpin.requirements.model import Inputs, Wanted
from archpin.requirements.pins import Pins
from archpin.requirements.pyproject import Project, Selection, dig
from archpin.resolver.model import Plan
from archpin.stacks import rules
from archpin.target.installed import installed_in

_NOT_CUDA = re.compile(r"cpu|rocm|xpu|tpu|mps|mac|amd|intel|dev|test|doc")


def pin(sessions: Sequence[Session], paths: Sequence[Path], constraints: Path | None) -> list[Output]:
    """Each file has a session of its own, since each records its own targets."""
    outputs: dict[str, Output] = {}
    if constraints and len(paths) > 1:
        raise UsageError("--constraints takes its pins from one file.")
    pinned = [
        (_pyproject if path.suffix.lower() == ".toml" else _requirements)(session, path)
        for session, path in zip(sessions, paths, strict=False)
    ]
    for _, _, edited in pinned:
        for output in edited:
            if outputs.setdefault(os.path.realpath(output.path), output).new != output.new:
                raise UsageError(
                    f"These files need different pins in {output.path}, which they share.",
                    ["Pin them one at a time."],
                )
    if constraints:
        pins, plan, _ = (pinned or [_environment(sessions[0])])[0]
        text = as_constraints(pins, record.as_comment(record.targets(plan)))
        old = constraints.read_bytes() if constraints.exists() else None
        if old and not old.startswith(text.encode()[:24]):
            raise UsageError(
                f"{constraints} was not written by archpin, and would be overwritten.",
                ["Choose another name."],
            )
        outputs["constraints"] = Output(constraints, old, text.encode(), None if paths else plan)
    return list(outputs.values())


_Pinned = tuple[Pins, Plan, list[Output]]


def _decide(
    session: Session, inputs: Inputs, earlier: Iterable[str], *, hashed: bool = False
) -> tuple[Pins, Plan]:
    """`earlier` holds the requirements that the last run wrote. They stay while the targets do."""
    inputs.requirements = [wanted._replace(hashes=()) for wanted in inputs.requirements]
    inputs.constraints = [wanted._replace(hashes=()) for wanted in inputs.constraints]
    sources = session.connect(inputs)
    request = replace(session.request(inputs, sources), require_hashes=False)
    if session.recorded and session.recorded.machines == session.machines:
        request = replace(
            request,
            preferred={
                name: version for name, version in _versions(earlier).items() if not request.upgrades(name)
            },
        )
    plan = resolve.lasting(resolve.plan(session, request, sources))
    metadata = {package.name: sources.metadata(package) for package in plan.packages if package.is_gpu}
    hashes = {
        each.package.name: each.sha256 for each in pin_all(plan.packages if hashed else (), sources.client)
    }
    return pins_for(plan, sources.finder.settings, metadata, hashes), plan


def _versions(requirements: Iterable[str]) -> dict[str, Version]:
    found: dict[str, Version] = {}
    for match in filter(None, (re.match(r"([\w.-]+)(?:\[.*\])?==([\w.+!]+)", each) for each in requirements)):
        with contextlib.suppress(ValueError):
            found[canonicalize_name(match[1])] = Version(match[2])
    return found


def _requirements(session: Session, path: Path) -> _Pinned:
    top = read_text(path)
    session.recorded = record.in_comment(top.text, str(path))
    files = {str(path): top}
    ambient = merge(session.layers()).constraint

    def opener(location: str) -> str:
        if urls.is_url(location) or location in ambient:
            return session.open(location)
        return edit_txt.unpin(files.setdefault(location, read_text(Path(location))).text)

    inputs = session.read((), [str(path)], opener)
    hashed = any(wanted.hashes for wanted in inputs.requirements)
    limiting = {wanted.where.rpartition(":")[0] for wanted in inputs.constraints}
    pins, plan = _decide(
        session,
        inputs,
        (line for file in files.values() for line in edit_txt.pinned_lines(file.text)),
        hashed=hashed,
    )
    editor = edit_txt.Editor(pins, lambda wanted: session.python.applies(wanted.marker), hashed=hashed)
    texts = {}
    for location, file in files.items():
        # An included file that was pinned in its own right keeps its pins, unless they are in the way.
        separately = file is not top and record.in_comment(file.text, location)
        text = (
            file.text
            if separately and not editor.contradicts(file.text, Path(location).parent)
            else edit_txt.unpin(file.text)
        )
        texts[location] = (
            text
            if text is file.text
            else editor.edit(text, Path(location).parent, own=file is top, constraints=location in limiting)
        )
    if pins.for_lines:
        texts[str(path)] = editor.additions(texts[str(path)], record.as_comment(record.targets(plan)))
    outputs = (
        Output(
            Path(at),
            files[at].encode(files[at].text),
            files[at].encode(text),
            plan if files[at] is top else None,
        )
        for at, text in texts.items()
    )
    return pins, plan, [output for output in outputs if output.plan or not output.current]


def _pyproject(session: Session, path: Path) -> _Pinned:
    file, data = read_text(path), read_toml(path)
    earlier: Mapping[str, Any] = dig(data, edit_toml.RECORD, {})
    session.recorded = record.parse(earlier, str(path))
    project = Project(path, edit_toml.unpin(data), session.python)
    selection = session.selection
    if not any(selection):
        selection = (
            Selection(earlier["extras"], earlier["groups"])
            if "extras" in earlier
            else _gpu_selection(project)
        )
    inputs = session.read((), ())
    project.read_into(inputs, selection)
    written = [edit["now"] for edit in earlier.get("edits", ()) if isinstance(edit.get("now"), str)]
    written += [
        f"{edit['key'][-1]}=={version}"
        for edit in earlier.get("edits", ())
        if "key" in edit and (version := _poetry_version(edit.get("now")))
    ]
    pins, plan = _decide(session, inputs, written)
    chosen = {
        "extras": list(project.extras if selection.all_extras else selection.extras),
        "groups": list(selection.groups),
    }
    pinned = project.data
    if pins.for_lines:
        pinned = edit_toml.Editor(project, selection, pins).pinned(
            record.targets(plan) | (chosen if any(selection) else {})
        )
    return (
        pins,
        plan,
        [
            Output(
                path, file.encode(file.text), file.encode(restyle.updated(file.text, pinned, str(path))), plan
            )
        ],
    )


def _poetry_version(value: Any) -> str | None:
    first = value[0] if isinstance(value, list) and value else value
    version = first.get("version") if isinstance(first, dict) else first
    return version if isinstance(version, str) else None


def _gpu_selection(project: Project) -> Selection:
    """With none selected: the one extra or group that holds the GPU packages, if the main list does not."""

    def frameworks(selection: Selection) -> list[Any]:
        entries = project.entries(selection)
        return [
            each
            for each in entries
            if rules.is_gpu_name(each.wanted.name) and project.python.applies(each.wanted.marker)
        ]

    main = frameworks(Selection())
    keyed = any(
        "extra" in source or "group" in source
        for each in main
        for source in project.sources(each.wanted.name)[1]
    )
    if main and not keyed:
        return Selection()
    choices = {f"--extra {name}": Selection([name]) for name in project.extras} | {
        f"--group {name}": Selection((), [name]) for name in project.groups
    }
    found = [
        flag
        for flag, choice in choices.items()
        if not _NOT_CUDA.search(flag) and len(frameworks(choice)) > len(main)
    ]
    if len(found) > 1:
        shown = ", ".join(found[:8]) + (", ..." if found[8:] else "")
        raise UsageError(
            f"{project.path} has GPU packages in several extras or groups.", [f"Say which to pin: {shown}"]
        )
    return choices[found[0]] if found else Selection()


def _environment(session: Session) -> _Pinned:
    """With no file, the pins are the builds that are installed."""
    installed = installed_in(session.interpreter)
    inputs = session.read((), ())
    names = [name for name in installed if rules.is_gpu_name(name) and not rules.is_brought_along(name)]
    inputs.requirements += [Wanted(name, SpecifierSet(f"=={installed[name].version}")) for name in names]
    pins, plan = _decide(session, inputs, ())
    return pins, plan, []

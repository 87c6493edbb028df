"""`archpin pin` for a requirements file and those that it includes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from archpin.errors import UsageError
from archpin.files import read_text, read_toml
from archpin.index import urls
from archpin.jobs.lock import Output
from archpin.jobs.pin_check import Case, PinCheck
from archpin.jobs.pin_plans import Decision, decide, draft, header_of, others_for
from archpin.jobs.reading import open_file, read_files
from archpin.jobs.session import Session
from archpin.outputs import hashes, locks, record
from archpin.requirements import edit_txt
from archpin.requirements.lines import split_lines
from archpin.requirements.model import Inputs
from archpin.requirements.pins import PinSet
from archpin.requirements.pyproject import DYNAMIC_FILE, Selection
from archpin.settings.workspace import PROJECT
from archpin.target.python import Python
from archpin.toml import as_list, dig


def pin_requirements(session: Session, path: Path) -> tuple[list[Decision], list[Output]]:
    top, name = read_text(path), str(path)
    session.targets.recorded = record.in_comment(top.text, name)
    files = {name: top}

    def unpinned(location: str) -> str:
        if urls.is_url(location):
            return open_file(session, location)
        return edit_txt.unpin(files.setdefault(location, read_text(Path(location))).text)

    def read(texts: Mapping[str, str], case: Case | None = None) -> Inputs:
        return read_files(session, [name], lambda location: texts.get(location) or unpinned(location))

    limiting = {wanted.where.rpartition(":")[0] for wanted in read({}).constraints}
    present = {location: file.text for location, file in files.items()}
    original = {location: edit_txt.unpin(text) for location, text in present.items()}
    earlier = [line for text in present.values() for line in edit_txt.pinned_lines(text)]
    decisions = decide([draft(session, read({}), earlier) for _ in session.targets.each_system()])
    said = "\n".join(line.content for text in original.values() for line in split_lines(text))

    def edit(
        base: Mapping[str, str], decision: Decision, others: list[Python], pins: PinSet
    ) -> dict[str, str]:
        editor = edit_txt.Editor(pins, decision.plan.request.python, others, hashed=bool(decision.located))
        texts = {name: editor.edit(base[name], path.parent, own=True, constraints=False)}
        for location, text in list(present.items())[1:]:
            # An included file that was pinned in its own right keeps its pins, unless they are in the way.
            folder = Path(location).parent
            stays = record.in_comment(text, location) and not editor.contradicts(text, folder)
            is_limiting = location in limiting
            texts[location] = (
                text if stays else editor.edit(base[location], folder, own=False, constraints=is_limiting)
            )
        return texts | {name: editor.additions(texts[name], header_of(decisions))}

    # Each system's edit is made on top of the last one's, as though the user had typed that.
    base, texts = dict(original), {name: original[name]}
    for decision in decisions:
        plan = decision.plan
        if decision.located:
            recorded = locks.hashes_in(read(present).requirements)
            hashes.check(
                decision.located, recorded, decision.sources.finder, plan.request.upgrade, name, session.note
            )
        if decision.pins.for_lines:
            others, kept = others_for(decision, decisions, said)
            cases = [
                Case(plan.request.python, Selection(), "plan"),
                *(Case(each, Selection(), "before") for each in kept),
            ]
            check = PinCheck(session, plan, cases, dict(base), read)
            texts = check.checked(decision.pins, partial(edit, dict(base), decision, others), name)
            base |= {
                each: edit_txt.flattened(text) for each, text in texts.items() if text is not present[each]
            }
    if decisions[1:] and any(each.pins.for_lines for each in decisions):
        texts |= {
            each: edit_txt.recorded(original[each], base[each])
            for each in base
            if base[each] != original[each]
        }
        texts[name] = (
            edit_txt.recorded(original[name], base[name])
            + header_of(decisions)
            + edit_txt.newline_in(top.text)
        )

    def output(location: str, text: str) -> Output:
        _check_setuptools(Path(location), original[location], text)
        safe = edit_txt.with_added(
            text, lambda line: locks.without_secrets(line, name, expands_variables=True)
        )
        file, plans = files[location], [each.plan for each in decisions] if location == name else []
        return Output(Path(location), file.encode(file.text), file.encode(safe), plans)

    outputs = (output(*each) for each in texts.items())
    return decisions, [each for each in outputs if each.plans or not each.current]


def _check_setuptools(path: Path, original: str, pinned: str) -> None:
    """setuptools can read a project's dependencies from such a file, but no option in it."""
    project = path.with_name(PROJECT)
    listed = dig(read_toml(project), DYNAMIC_FILE) if project.is_file() else None
    if path.name in as_list(listed) and pinned.count("\n--find-links") > original.count("\n--find-links"):
        hint = "List the dependencies in pyproject.toml itself, and pin that."
        raise UsageError(
            (
                f"{path} was left as it is: setuptools reads it for {project}, "
                "and would refuse the --find-links line."
            ),
            [hint],
        )

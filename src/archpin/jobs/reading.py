"""From a command's arguments and files to a request for the resolver."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from archpin import limits
from archpin.errors import FetchError, UsageError
from archpin.files import decode, parse_toml, read_text
from archpin.index import urls
from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.planning.model import FileFilter, Leeway, Request
from archpin.planning.sources import Sources
from archpin.requirements import script
from archpin.requirements.model import Inputs, Link, Wanted, parse_wanted
from archpin.requirements.project_sources import follow_local_projects, read_project
from archpin.requirements.pyproject import Project, Selection, well_formed
from archpin.requirements.txt import Opener, TxtReader
from archpin.settings.workspace import PROJECT
from archpin.target.python import Python


def selection_in(options: Options) -> Selection:
    return Selection(options.extras, options.groups, options.all_extras)


def is_toml(path: str | Path) -> bool:
    return str(path).lower().endswith(".toml")


def is_project(path: str | Path) -> bool:
    return is_toml(path) or script.is_script(path)


def project_text(text: str, path: Path) -> str:
    """The TOML in a project's or a script's `text`."""
    return script.as_project(text, path) if script.is_script(path) else text


def read_project_data(path: Path) -> dict[str, Any]:
    return parse_toml(project_text(read_text(path).text, path), path)


def open_file(session: Session, location: str) -> str:
    """The text of a requirements file."""
    if location == "-":
        return decode(sys.stdin.buffer.read(limits.INPUT_FILE_BYTES + 1), "Standard input").text
    if not location.startswith(("http://", "https://")):
        return read_text(urls.local_path(location) or Path(location)).text
    if (data := session.connect().client.small(location, limits.INPUT_FILE_BYTES)) is None:
        raise FetchError(f"Cannot read {location}.")
    return decode(data, location).text


def read_files(session: Session, files: Sequence[str] = (), opener: Opener | None = None) -> Inputs:
    """The requirements and options in `files`."""
    inputs = Inputs()
    reader = TxtReader(inputs, opener or partial(open_file, session))
    for file in files:
        if is_project(file):
            with well_formed(Path(file)):
                project = Project(Path(file), read_project_data(Path(file)), session.targets.python)
            read_project(project, selection_in(session.options), inputs, session.pip_options())
        else:
            reader.read(file)
    return inputs


def complete(session: Session, inputs: Inputs, python: Python | None = None) -> Inputs:
    """Add what the flags, the settings and any local projects say of other packages."""
    follow_local_projects(inputs, python or session.targets.python, session.pip_options(inputs))
    options, opener = session.pip_options(inputs), partial(open_file, session)
    reader = TxtReader(inputs, opener)
    for file in options.constraint:
        reader.read(file, constraints=True)

    def listed(files: list[str], lines: list[str], where: str) -> list[Wanted]:
        found = Inputs()
        for file in files:
            TxtReader(found, opener).read(file)
        return [*found.requirements, *(parse_wanted(line, where) for line in lines)]

    inputs.constraints += listed([], options.constraint_dependencies, "constraint-dependencies")
    inputs.overrides += listed(options.override, options.override_dependencies, "override-dependencies")
    excluded = listed(options.exclude, options.exclude_dependencies, "exclude-dependencies")
    inputs.excluded |= {wanted.name for wanted in excluded}
    return inputs


def read_arguments(session: Session, *, default_project: bool = False) -> Inputs:
    """All that the options ask for. With nothing, and `default_project`, what the project here does."""
    options = session.options
    files = [*filter(is_toml, options.requirements), *options.requirement_files]
    named = [each for each in options.requirements if not is_toml(each)]
    if mistaken := next(
        (
            each
            for each in named
            if each.endswith((".txt", ".in", ".py", ".yml", ".yaml", ".ipynb")) and os.path.isfile(each)
        ),
        None,
    ):
        raise UsageError(f"{mistaken} is a file, not a package.", [f"Did you mean: -r {mistaken}"])
    empty, selects = not (named or files or options.editables), any(selection_in(options))
    if not any(map(is_toml, files)) and (selects or (empty and default_project)):
        if os.path.isfile(PROJECT) and (empty or options.groups):
            files.append(PROJECT)
        elif selects:
            raise UsageError(
                f"--extra, --all-extras and --group select from a {PROJECT}, and none was given."
            )
    if empty and not files:
        raise UsageError("No requirements were given.", ["Name a package, or a file with -r."])
    inputs = read_files(session, files)
    inputs.requirements[:0] = [
        *map(parse_wanted, named),
        *(parse_wanted(each, editable=True) for each in options.editables),
    ]
    return complete(session, inputs)


def request_for(session: Session, inputs: Inputs, sources: Sources, python: Python | None = None) -> Request:
    """The request for an empty environment. It has no machines yet."""
    pip, python = session.pip_options(inputs), python or session.targets.python
    pip.refuse("")
    for key in pip.unknown:
        session.note(f"archpin knows no setting of uv's named {key}.")

    def prepared(listed: list[Wanted]) -> tuple[Wanted, ...]:
        if pip.no_editable:
            listed = [each._replace(link=Link(each.link.url)) if each.link else each for each in listed]
        return tuple(
            each for each in sources.reader.named(listed, python) if each.name not in inputs.excluded
        )

    return Request(
        prepared(inputs.requirements),
        (),
        python,
        prepared(inputs.constraints),
        prepared(inputs.overrides),
        excluded=frozenset(inputs.excluded),
        upgrade=frozenset([*map(canonicalize_name, pip.upgrade_packages), *(["*"] if pip.upgrade else [])]),
        no_deps=bool(pip.no_deps),
        files=FileFilter(
            all_releases=frozenset(pip.all_releases),
            only_final=frozenset(pip.only_final),
            only_binary=frozenset(pip.only_binary),
            no_binary=frozenset(pip.no_binary),
            prefer_binary=bool(pip.prefer_binary),
        ),
        require_hashes=True if pip.require_hashes else False if pip.no_require_hashes else None,
        cpu_backend=pip.torch_backend == "cpu",
        leeway=leeway_for(session.options),
    )


def leeway_for(options: Options) -> Leeway:
    return Leeway(options.relax, options.allow_unsupported, frozenset(map(canonicalize_name, options.accept)))

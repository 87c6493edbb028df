"""From a command's arguments and files to a request for the resolver."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from archpin import limits
from archpin.errors import FetchError, UsageError
from archpin.files import decode, read_text, read_toml
from archpin.index import urls
from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.requirements.model import Inputs, parse_wanted
from archpin.requirements.pyproject import Project, Selection
from archpin.requirements.txt import Opener, TxtReader
from archpin.resolver.model import Request
from archpin.resolver.sources import Sources

_PROJECT = "pyproject.toml"


def selection_in(options: Options) -> Selection:
    return Selection(options.extras, options.groups, options.all_extras)


def is_toml(path: str | Path) -> bool:
    return str(path).lower().endswith(".toml")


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
    """The requirements in `files`, and the constraints in the flags and the settings."""
    inputs = Inputs()
    reader = TxtReader(inputs, opener or partial(open_file, session))
    for file in files:
        if is_toml(file):
            project = Project(Path(file), read_toml(Path(file)), session.targets.python)
            project.read_into(inputs, selection_in(session.options))
        else:
            reader.read(file)
    for file in session.pip_options().constraint:
        reader.read(file, constraints=True)
    return inputs


def read_arguments(session: Session, *, default_project: bool = False) -> Inputs:
    """All that the options ask for. With nothing, and `default_project`, what the project here does."""
    options = session.options
    files = [*filter(is_toml, options.requirements), *options.requirement_files]
    named = [each for each in options.requirements if not is_toml(each)]
    if mistaken := next(
        (each for each in named if each.endswith((".txt", ".in")) and os.path.isfile(each)), None
    ):
        raise UsageError(f"{mistaken} is a file, not a package.", [f"Did you mean: -r {mistaken}"])
    empty, selects = not (named or files or options.editables), any(selection_in(options))
    if not any(map(is_toml, files)) and (selects or (empty and default_project)):
        if os.path.isfile(_PROJECT) and (empty or options.groups):
            files.append(_PROJECT)
        elif selects:
            raise UsageError(
                f"--extra, --all-extras and --group select from a {_PROJECT}, and none was given."
            )
    if empty and not files:
        raise UsageError("No requirements were given.", ["Name a package, such as torch, or a file with -r."])
    inputs = read_files(session, files)
    inputs.requirements[:0] = [
        *map(parse_wanted, named),
        *(parse_wanted(each, editable=True) for each in options.editables),
    ]
    return inputs


def request_for(session: Session, inputs: Inputs, sources: Sources) -> Request:
    """The request for an empty environment. It has no machines yet."""
    options, pip, python = session.options, session.pip_options(inputs), session.targets.python
    upgrade = {*map(canonicalize_name, options.upgrade_packages), *(["*"] if options.upgrade else [])}
    return Request(
        sources.named(inputs.requirements, python),
        (),
        python,
        sources.named(inputs.constraints, python),
        sources.named(inputs.overrides, python),
        upgrade=frozenset(upgrade),
        no_deps=options.no_deps,
        prereleases=bool(pip.pre),
        only_binary=_format_names(pip.only_binary),
        no_binary=_format_names(pip.no_binary),
        prefer_binary=bool(pip.prefer_binary),
        require_hashes=bool(pip.require_hashes),
        relax=options.relax,
        allow_unsupported=options.allow_unsupported,
    )


def _format_names(values: Iterable[str]) -> frozenset[str]:
    names = [name for value in values for name in value.split(",")]
    if ":none:" in names:
        return frozenset()
    return frozenset(name if name == ":all:" else canonicalize_name(name) for name in names)

"""Read requirements files and the files that they include."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urljoin

from archpin import limits
from archpin.errors import UsageError
from archpin.index import urls
from archpin.requirements.formats import refuse_other_format
from archpin.requirements.lines import Parsed, parse_line, split_lines
from archpin.requirements.model import Inputs, parse_wanted
from archpin.settings.options import PipOptions

#: Gives the text at a path or URL.
Opener = Callable[[str], str]


class TxtReader:
    """Reads a requirements file and those that it includes."""

    def __init__(self, inputs: Inputs, opener: Opener) -> None:
        self._inputs = inputs
        self._opener = opener
        self._done: set[tuple[str, bool]] = set()
        # As in pip, the options of all files make one list, in the order of their lines.
        self._options = PipOptions("requirements")
        inputs.options.append(self._options)

    def read(self, location: str, *, constraints: bool = False, parents: tuple[str, ...] = ()) -> None:
        refuse_other_format(urls.public(location))
        identity = urls.checked(location) if urls.is_url(location) else os.path.realpath(location)
        if identity in parents:
            raise UsageError(f"{location} includes itself.")
        if len(parents) >= limits.INCLUDE_DEPTH:
            raise UsageError(f"{location} is nested past the limit of {limits.INCLUDE_DEPTH} includes.")
        if (identity, constraints) in self._done:
            return
        self._done.add((identity, constraints))
        for line in split_lines(self._opener(location)):
            where = f"{urls.public(location)}:{line.number}"
            parsed = parse_line(line, where)
            self._add_requirement(parsed, where, location, constraints)
            for name, value in parsed.options:
                if name in ("requirement", "constraint"):
                    nested = constraints or name == "constraint"
                    self.read(_beside(location, value), constraints=nested, parents=(*parents, identity))
                elif name.endswith("index-url") and parsed.requirement and "/whl" not in value:
                    hint = "Put the option on a line of its own, where it holds for the whole file."
                    raise UsageError(
                        f"{where}: pip ignores --{name} after a requirement, and uv refuses it.", [hint]
                    )
                elif name not in ("editable", "hash", "use-feature", "config-settings"):
                    _set(self._options, name, value, location)

    def _add_requirement(self, parsed: Parsed, where: str, location: str, constraints: bool) -> None:
        editable = dict(parsed.options).get("editable")
        if not (text := editable or parsed.requirement):
            return
        hashes = [value.lower().partition(":") for name, value in parsed.options if name == "hash"]
        if hashes and not any(algorithm == "sha256" for algorithm, _, _ in hashes):
            raise UsageError(f"{where}: archpin checks only sha256 hashes, and this line has none.")
        # pip takes paths from the working folder. One that exists only beside the file can mean nothing else.
        first = text.partition("[")[0].partition(";")[0].strip()
        base = None if os.path.exists(first) or urls.is_url(location) else Path(location).parent
        wanted = parse_wanted(text, where, base, editable=bool(editable))
        wanted = wanted._replace(
            hashes=tuple(value for algorithm, _, value in hashes if algorithm == "sha256")
        )
        for setting in (value for name, value in parsed.options if name == "config-settings"):
            self._options.config_settings_package.append(
                (wanted.link.url if wanted.link else wanted.name, setting)
            )
        (self._inputs.constraints if constraints else self._inputs.requirements).append(wanted)


def _beside(location: str, other: str) -> str:
    if urls.is_url(other) or urls.is_url(location):
        return str(
            urls.local_path(urls.checked(other) if urls.is_url(other) else other) or urljoin(location, other)
        )
    return os.path.join(os.path.dirname(location), os.path.expanduser(other.replace("\\", os.sep)))


def _set(options: PipOptions, name: str, value: str, location: str) -> None:
    attribute = name.replace("-", "_")
    if name == "find-links" and os.path.exists(_beside(location, value)):
        value = _beside(location, value)
    current = getattr(options, attribute)
    if name.endswith("index-url"):
        options.index_lines.append((name, value))
    elif isinstance(current, list):
        current.append(value)
    else:
        setattr(options, attribute, value or True)

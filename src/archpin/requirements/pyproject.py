"""Read a project's requirements from pyproject.toml: dependencies, extras, groups and uv's sources."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from archpin import limits
from archpin.errors import UsageError
from archpin.files import read_toml
from archpin.index import urls
from archpin.index.ambient import from_uv, uv_index_url
from archpin.requirements import poetry
from archpin.requirements.model import Inputs, Link, Wanted, parse_wanted
from archpin.target.python import Python

#: The keys that lead to a value in the file.
Address = tuple[str, ...]

_POETRY = ("tool", "poetry", "dependencies")


class Selection(NamedTuple):
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    all_extras: bool = False


class Entry(NamedTuple):
    """A requirement, with the list (or, for Poetry, the table) that holds it and its place there."""

    wanted: Wanted
    address: Address
    key: int | str


def dig(data: Any, address: Address, default: Any = None) -> Any:
    for key in address:
        if not isinstance(data, Mapping) or key not in data:
            return default
        data = data[key]
    return data


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]


class Project:
    def __init__(self, path: Path, data: Mapping[str, Any], python: Python) -> None:
        self.path, self.data, self.python = path, data, python
        self.name = canonicalize_name(
            str(dig(data, ("project", "name")) or dig(data, ("tool", "poetry", "name"), ""))
        )
        self.is_poetry = dig(data, ("project", "dependencies")) is None and bool(dig(data, _POETRY))

    @property
    def has_requirements(self) -> bool:
        return self.is_poetry or bool({"project", "dependency-groups"} & self.data.keys())

    @property
    def extras(self) -> dict[str, Address]:
        table = ("tool", "poetry", "extras") if self.is_poetry else ("project", "optional-dependencies")
        return {canonicalize_name(name): (*table, name) for name in dig(self.data, table, {})}

    @property
    def groups(self) -> dict[str, Address]:
        poetry_groups = dig(self.data, ("tool", "poetry", "group"), {})
        return {
            **{
                canonicalize_name(name): ("tool", "poetry", "group", name, "dependencies")
                for name in poetry_groups
            },
            **{
                canonicalize_name(name): ("dependency-groups", name)
                for name in self.data.get("dependency-groups", {})
            },
        }

    def entries(self, selection: Selection) -> list[Entry]:
        """The selected requirements, with self-referencing extras and included groups followed."""
        extras = self.extras if selection.all_extras else selection.extras
        start = [
            _POETRY if self.is_poetry else ("project", "dependencies"),
            *(self._find(self.extras, name, "extra") for name in extras),
            *(self._find(self.groups, name, "dependency group") for name in selection.groups),
        ]
        seen: set[Address] = set()
        return [entry for address in start for entry in self.listed(address, seen)]

    def _find(self, known: Mapping[str, Address], name: str, kind: str) -> Address:
        if canonicalize_name(name) not in known:
            raise UsageError(
                f"{self.path} has no {kind} {name!r}.", [f"It has: {', '.join(known) or 'none'}."]
            )
        return known[canonicalize_name(name)]

    def listed(self, address: Address, seen: set[Address], depth: int = 0) -> Iterator[Entry]:
        if address in seen:
            return
        if depth >= limits.INCLUDE_DEPTH:
            raise UsageError(f"{self.path} nests groups past the limit of {limits.INCLUDE_DEPTH} includes.")
        seen.add(address)
        where, items = f"{self.path} [{'.'.join(address)}]", dig(self.data, address, [])
        if address[:2] == ("tool", "poetry"):
            yield from self._poetry_entries(address, items, where)
            return
        if not isinstance(items, list):
            raise UsageError(f"{where} must be a list.")
        for position, item in enumerate(items):
            if isinstance(item, Mapping) and "include-group" in item:
                yield from self.listed(
                    self._find(self.groups, item["include-group"], "dependency group"), seen, depth + 1
                )
                continue
            wanted = parse_wanted(str(item), where, self.path.parent)
            if wanted.name != self.name or wanted.link:
                yield Entry(wanted, address, position)
            elif self.python.applies(wanted.marker):
                for extra in wanted.extras:
                    yield from self.listed(self._find(self.extras, extra, "extra"), seen, depth + 1)

    def _poetry_entries(self, address: Address, items: Any, where: str) -> Iterator[Entry]:
        # An extra lists the names of optional entries in the main table.
        chosen = {canonicalize_name(name) for name in items} if address[2] == "extras" else None
        table = address if chosen is None else _POETRY
        for name, value in dig(self.data, table, {}).items():
            for each in as_list(value) if name != "python" else ():
                optional = isinstance(each, Mapping) and each.get("optional")
                if not optional if chosen is None else canonicalize_name(name) in chosen:
                    yield Entry(
                        parse_wanted(poetry.requirement(name, each), where, self.path.parent), table, name
                    )

    def sources(self, name: str) -> tuple[str, list[Mapping[str, Any]]]:
        """A package's key in `[tool.uv.sources]`, and its entries there."""
        table = dig(self.data, ("tool", "uv", "sources"), {})
        key = next((key for key in table if canonicalize_name(key) == name), name)
        return key, as_list(table.get(key))

    def source_applies(self, source: Mapping[str, Any], selection: Selection) -> bool:
        extras = self.extras if selection.all_extras else selection.extras
        return (
            self.python.applies(Marker(source["marker"]) if "marker" in source else None)
            and _among(source.get("extra"), extras)
            and _among(source.get("group"), selection.groups)
        )

    def read_into(self, inputs: Inputs, selection: Selection) -> None:
        try:
            self._read_into(inputs, selection)
        except (TypeError, AttributeError, KeyError, ValueError) as error:
            raise UsageError(f"{self.path} has a value of the wrong form: {error}.") from None

    def _read_into(self, inputs: Inputs, selection: Selection) -> None:
        if not self.has_requirements:
            raise UsageError(
                f"{self.path} has no [project] table.",
                [f"To build the project, name its folder: {self.path.parent}/"],
            )
        needed = str(dig(self.data, ("project", "requires-python"), ""))
        if not self.python.accepts(needed):
            raise UsageError(
                f"{self.path} requires Python {needed}, not {self.python.series}.",
                ["Pass --python-version or --python."],
            )
        if "dependencies" in dig(self.data, ("project", "dynamic"), ()) and not self.is_poetry:
            # Only its build backend knows them.
            link = Link(urls.as_url(str(self.path.parent)))
            inputs.requirements.append(
                Wanted(self.name, extras=tuple(selection.extras), link=link, where=str(self.path))
            )
            selection = selection._replace(extras=())
        uv, base = dig(self.data, ("tool", "uv"), {}), self.path.parent
        options = from_uv(uv, base, os.environ)
        indexes = {index.get("name"): index for index in uv.get("index", ())}
        for wanted, _, _ in self.entries(selection):
            source = next(
                (each for each in self.sources(wanted.name)[1] if self.source_applies(each, selection)), {}
            )
            if "index" in source:
                index = indexes[source["index"]]
                url = uv_index_url(index, base, os.environ)
                if index.get("format") == "flat":
                    options.find_links.append(url)
                else:
                    options.pinned_indexes.append((wanted.name, url))
            elif source:
                wanted = wanted._replace(link=self._link(wanted.name, source))
            inputs.requirements.append(wanted)
        inputs.constraints += [
            entry.wanted for entry in self.listed(("tool", "uv", "constraint-dependencies"), set())
        ]
        inputs.overrides += [
            entry.wanted for entry in self.listed(("tool", "uv", "override-dependencies"), set())
        ]
        inputs.options.append(options)

    def _link(self, name: str, source: Mapping[str, Any]) -> Link:
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        if "git" in source:
            reference = source.get("rev") or source.get("tag") or source.get("branch")
            return Link(
                f"git+{source['git'].removeprefix('git+')}{f'@{reference}' if reference else ''}{inside}"
            )
        if not source.get("workspace"):
            return Link(
                urls.as_url(source.get("url") or source["path"], self.path.parent) + inside,
                bool(source.get("editable")),
            )
        for pattern in dig(self.data, ("tool", "uv", "workspace", "members"), ()):
            for member in sorted(self.path.parent.glob(f"{pattern}/pyproject.toml")):
                if Project(member, read_toml(member), self.python).name == name:
                    return Link(urls.as_url(str(member.parent)), editable=True)
        raise UsageError(f"{self.path}: no workspace member is named {name}.")


def _among(name: str | None, selected: Iterable[str]) -> bool:
    return name is None or canonicalize_name(name) in map(canonicalize_name, selected)

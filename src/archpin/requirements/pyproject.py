"""Read a project's requirements from pyproject.toml: its dependencies, extras and groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from archpin import limits
from archpin.errors import UsageError
from archpin.requirements import poetry
from archpin.requirements.model import Wanted, parse_wanted
from archpin.requirements.script import is_script
from archpin.target.python import Python
from archpin.toml import Address, as_list, dig

_POETRY = ("tool", "poetry", "dependencies")
DYNAMIC_FILE = ("tool", "setuptools", "dynamic", "dependencies", "file")


class Selection(NamedTuple):
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    all_extras: bool = False


class Entry(NamedTuple):
    """A requirement, with the list (or, for Poetry, the table) that holds it and its place there."""

    wanted: Wanted
    address: Address
    key: int | str


@contextmanager
def well_formed(path: Path) -> Iterator[None]:
    """A value of the wrong type can turn up at any depth, so it is caught and not looked for."""
    try:
        yield
    except (TypeError, AttributeError, LookupError, ValueError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise UsageError(f"{path} has a value of the wrong form: {fault}.") from None


class Project:
    """A pyproject.toml: its requirements, extras and groups, and where each stands."""

    def __init__(self, path: Path, data: Mapping[str, Any], python: Python) -> None:
        self.path, self.data, self.python = path, data, python
        self.name = canonicalize_name(
            str(dig(data, ("project", "name")) or dig(data, ("tool", "poetry", "name"), ""))
        )
        table = data.get("project", {})
        standard = "dependencies" in table or (
            "optional-dependencies" in table and "dependencies" not in table.get("dynamic", ())
        )
        #: Whether its dependencies are in Poetry's own tables.
        self.is_poetry = not standard and bool(dig(data, _POETRY))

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
        """The selected requirements, with self-referencing extras and included groups followed.

        `packaging.dependency_groups` does not say where each one stands, which an edit needs.
        """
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
        if not all(isinstance(each, Mapping) for each in as_list(table.get(key))):
            hint = f'Write it as: {key} = {{ index = "NAME" }}'
            raise UsageError(f"{self.path}: the source of {key} in [tool.uv.sources] is not a table.", [hint])
        return key, as_list(table.get(key))

    def source_applies(self, source: Mapping[str, Any], selection: Selection) -> bool:
        extras = self.extras if selection.all_extras else selection.extras
        marker = Marker(source["marker"]) if "marker" in source else None
        return (
            self.python.applies_with(marker, map(canonicalize_name, extras))
            and _among(source.get("extra"), extras)
            and _among(source.get("group"), selection.groups)
        )

    def poetry_sources(self, name: str) -> Iterator[str]:
        """The sources that Poetry's tables name for a package. They also serve `[project]`'s dependencies."""
        groups = dig(self.data, ("tool", "poetry", "group"), {})
        tables = [
            _POETRY,
            ("tool", "poetry", "dev-dependencies"),
            *(("tool", "poetry", "group", each, "dependencies") for each in groups),
        ]
        for key, value in (item for address in tables for item in dig(self.data, address, {}).items()):
            for each in as_list(value) if canonicalize_name(key) == name else ():
                if "source" in each and isinstance(each, Mapping):
                    wanted = parse_wanted(poetry.requirement(key, each), str(self.path), self.path.parent)
                    yield from [each["source"]] * self.python.applies(wanted.marker)

    @property
    def tool(self) -> str:
        """Which of uv, Poetry and PDM installs it, and so has to be told where a package comes from."""
        if is_script(self.path):
            return "uv"
        tools = self.data.get("tool", {})
        locked = [name for name in ("uv", "poetry", "pdm") if self.path.with_name(f"{name}.lock").exists()]
        configured = [name for name in ("uv", "poetry") if name in tools]
        configured += (
            ["pdm"] if {"source", "resolution", "distribution"} & tools.get("pdm", {}).keys() else []
        )
        return "poetry" if self.is_poetry else next(iter(locked + configured), "uv")

    @property
    def has_dynamic_dependencies(self) -> bool:
        return "dependencies" in dig(self.data, ("project", "dynamic"), ()) and not self.is_poetry

    def check_python(self) -> None:
        if not self.has_requirements:
            hint = f"To build the project, name its folder: {self.path.parent}/"
            raise UsageError(f"{self.path} has no [project] table.", [hint])
        needed = str(dig(self.data, ("project", "requires-python"), ""))
        if not self.python.accepts(needed):
            message = f"{self.path} requires Python {needed}, not {self.python.series}."
            raise UsageError(message, ["Pass --python-version or --python."])


def _among(name: str | None, selected: Iterable[str]) -> bool:
    return name is None or canonicalize_name(name) in map(canonicalize_name, selected)

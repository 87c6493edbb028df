"""Pin a pyproject.toml, and undo that. These work on its parsed data. No I/O.

`[tool.archpin.pinned]` lists each edit with the value before and after. A value that the user has changed
since is theirs, and is kept.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archpin.requirements import poetry
from archpin.requirements.model import parse_wanted
from archpin.requirements.pins import Pin, Pins
from archpin.requirements.pyproject import Address, Entry, Project, Selection, as_list, dig

RECORD = ("tool", "archpin", "pinned")
_UV = ("tool", "uv")


def _container(data: dict[str, Any], address: Address) -> dict[str, Any]:
    for key in address[:-1]:
        data = data.setdefault(key, {})
    return data


def _put(data: dict[str, Any], address: Address, value: Any) -> None:
    """Set a key, or with None delete it and the tables that this leaves empty."""
    if value is not None:
        _container(data, address)[address[-1]] = value
        return
    _container(data, address).pop(address[-1], None)
    if address[:-1] and not dig(data, address[:-1]):
        _put(data, address[:-1], None)


def _swap(data: dict[str, Any], address: Address, old: Any, new: Any) -> None:
    """In a list, replace an item, add one (no `old`) or remove one (no `new`)."""
    items = list(dig(data, address, []))
    if old is None:
        items.append(new)
    elif old in items:
        at = items.index(old)
        items[at : at + 1] = [] if new is None else [new]
    _put(data, address, items if items or address[0] != "tool" else None)


def unpin(pinned: Mapping[str, Any]) -> dict[str, Any]:
    data = copy.deepcopy(dict(pinned))
    for edit in reversed(dig(data, (*RECORD, "edits"), [])):
        if "in" in edit:
            _swap(data, tuple(edit["in"]), edit.get("now"), edit.get("was"))
        elif dig(data, tuple(edit["key"])) == edit.get("now"):
            _put(data, tuple(edit["key"]), edit.get("was"))
    if dig(data, RECORD) is not None:
        _put(data, RECORD, None)
    return data


def pinned_lines(pinned: Mapping[str, Any]) -> Iterator[str]:
    """The requirements that archpin wrote."""
    for edit in dig(pinned, (*RECORD, "edits"), []):
        for value in as_list(edit.get("now"))[:1]:
            version = value.get("version") if isinstance(value, dict) else value
            yield f"{edit['key'][-1]}=={version}" if "key" in edit else str(value)


class Editor:
    def __init__(self, project: Project, selection: Selection, pins: Pins) -> None:
        self._project, self._selection, self._pins = project, selection, pins
        self._data = copy.deepcopy(dict(project.data))
        self._edits: list[dict[str, Any]] = []
        self._platform = f"sys_platform == '{pins.system}'"
        # uv and Poetry lock for every Python that the project admits, so older ones keep the user's line.
        admitted = dig(project.data, ("project", "requires-python")) or poetry.specifier(
            dig(project.data, ("tool", "poetry", "dependencies", "python"), "")
        )
        older = (f"3.{minor}.99" for minor in range(pins.oldest_python))
        self._floor = (
            f"3.{pins.oldest_python}"
            if admitted and any(map(SpecifierSet(admitted).contains, older))
            else None
        )

    def pinned(self, record: Mapping[str, Any]) -> dict[str, Any]:
        project, pins = self._project, self._pins
        selected = [
            entry for entry in project.entries(self._selection) if project.python.applies(entry.wanted.marker)
        ]
        limits = [
            entry
            for key in ("override-dependencies", "constraint-dependencies")
            for entry in project.listed((*_UV, key), set())
        ]
        lines = [entry for entry in selected if entry.wanted.name in pins.for_lines]
        covered = {
            self._rewrite(entry) for entry in {(each.address, each.key): each for each in lines}.values()
        }
        for entry in limits:
            wanted = entry.wanted
            pinned = wanted.name in pins.for_lines and project.python.applies(wanted.marker)
            if pinned and ("override" in entry.address[-1] or pins.contradict(wanted)):
                self._rewrite(entry)
        # What is added goes beside what needs it, which may be in an extra.
        main = ("tool", "poetry", "dependencies") if project.is_poetry else ("project", "dependencies")
        home = next((entry.address for entry in (*lines, *selected[-1:])), main)
        for pin in pins.essential:
            if pin.name not in covered:
                self._add(home, pin.spelled(extras=pin.extras, label=pin.flat), pin, lines)
        for cap in pins.caps:
            self._add(home, cap, None, lines)
        if not project.is_poetry:
            self._retire_stale_indexes()
            for pin in {
                pin.name: pin for pin in (*pins.essential, *filter(None, pins.for_lines.values()))
            }.values():
                self._point(pin)
        _put(self._data, RECORD, {**record, "edits": self._edits})
        return self._data

    def _set(self, address: Address, value: Any) -> None:
        if (was := dig(self._data, address)) != value:
            self._edits.append(_without_none({"key": list(address), "was": was, "now": value}))
            _put(self._data, address, copy.deepcopy(value))

    def _replace(self, address: Address, was: Any, now: Any) -> None:
        if was != now:
            self._edits.append(_without_none({"in": list(address), "was": was, "now": now}))
            _swap(self._data, address, was, copy.deepcopy(now))

    def _rewrite(self, entry: Entry) -> str | None:
        """Pin one requirement. Gives its name if it now selects the pinned build by itself."""
        wanted, pin = entry.wanted, self._pins.for_lines[entry.wanted.name]
        if isinstance(entry.key, str):
            return self._rewrite_poetry(entry, pin)
        was = dig(self._project.data, entry.address)[entry.key]
        if pin is None:
            self._replace(entry.address, was, None)
            return None
        # A line without the build's extra also serves other systems, so the extra gets a line of its own.
        has_build = self._pins.other_extras(wanted) != wanted.extras
        head, separator, marker = re.fullmatch(r"(.*?)(?:(\s*;\s*)(.*))?", was, re.DOTALL).groups("")  # type: ignore[union-attr]
        spelling = next(
            (word for word in re.findall(r"^[\w.-]+", head) if canonicalize_name(word) == pin.name), ""
        )
        now = pin.spelled(
            spelling, self._pins.extras_for(wanted, pin) if has_build else wanted.extras, label=False
        )
        if now != "".join(head.split()):
            self._replace(entry.address, was, _marked(now, [marker, *self._newer], separator or " ; "))
            if self._floor:
                self._replace(
                    entry.address, None, _marked(head, [marker, f"python_version < '{self._floor}'"])
                )
        return pin.name if (has_build or not pin.extra) else None

    @property
    def _newer(self) -> list[str]:
        return [f"python_version >= '{self._floor}'"] if self._floor else []

    def _add(self, home: Address, requirement: str, pin: Pin | None, beside: list[Entry]) -> None:
        platform = [self._platform] if pin and (pin.platform_only or pin.extra) else []
        if not self._project.is_poetry:
            self._replace(home, None, _marked(requirement, [*platform, *self._newer]))
            return
        wanted = parse_wanted(requirement)
        if any(canonicalize_name(name) == wanted.name for name in dig(self._data, home, {})):
            return
        value = self._poetry_value({"version": str(wanted.specifier)}, pin)
        value |= {"platform": self._pins.system} if platform else {}
        names = {entry.wanted.name for entry in beside}
        extras = [
            at
            for at in self._project.extras.values()
            if names & set(map(canonicalize_name, dig(self._data, at)))
        ]
        self._set((*home, wanted.name), value | ({"optional": True} if extras else {}))
        for address in extras:
            self._replace(address, None, wanted.name)

    def _rewrite_poetry(self, entry: Entry, pin: Pin | None) -> str | None:
        address, name = (*entry.address, str(entry.key)), str(entry.key)
        values = []
        for value in as_list(dig(self._data, address)):
            table = {"version": value} if isinstance(value, str) else value
            if not self._project.python.applies(
                parse_wanted(poetry.requirement(name, value), base=self._project.path.parent).marker
            ):
                values.append(table)
            elif pin and pin.name == entry.wanted.name:
                kept = {key: each for key, each in table.items() if key not in ("source", "url", "extras")}
                values.append(self._poetry_value(kept, pin, self._pins.other_extras(entry.wanted)))
                if self._floor and "python" not in table:
                    values.append(table | {"python": f"<{self._floor}"})
        single = values[0] if len(values) == 1 else values or None
        self._set(address, single["version"] if isinstance(single, dict) and len(single) == 1 else single)
        return pin.name if pin and pin.name == entry.wanted.name else None

    def _poetry_value(
        self, value: dict[str, Any], pin: Pin | None, extras: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        value = value | ({"python": f">={self._floor}"} if self._floor and "python" not in value else {})
        if pin is None:
            return value
        listed = [*extras, *pin.extras]
        source = (
            self._index(("tool", "poetry", "source"), pin, {"priority": "explicit"})
            if pin.index_url
            else None
        )
        return _without_none(
            value | {"version": str(pin.version), "extras": listed or None, "source": source}
        )

    def _index(self, address: Address, pin: Pin, settings: Mapping[str, Any]) -> str:
        """The name of the pin's index, which is added if the file lacks it."""
        indexes = dig(self._data, address, [])
        if same := next(
            (each for each in indexes if each.get("url", "").rstrip("/") == pin.index_url and "name" in each),
            None,
        ):
            return str(same["name"])
        name = "jax-releases" if pin.flat else f"pytorch-{pin.index_url.rpartition('/')[2]}"
        if any(each.get("name") == name for each in indexes):
            name += "-archpin"
        self._replace(address, None, {"name": name, "url": pin.index_url, **settings})
        return name

    def _retire_stale_indexes(self) -> None:
        """Keep the PyTorch index from shadowing other packages."""
        for index in dig(self._project.data, (*_UV, "index"), []):
            if self._pins.is_stale(index.get("url", "")) and not index.get("explicit"):
                named = {"name": f"index-{len(self._edits)}", **index} if "name" not in index else index
                self._replace(
                    (*_UV, "index"), index, _without_none(named | {"explicit": True, "default": None})
                )
        for key in ("extra-index-url", "find-links"):
            for url in filter(self._pins.is_stale, dig(self._project.data, (*_UV, key), [])):
                self._replace((*_UV, key), url, None)
        if self._pins.is_stale(dig(self._data, (*_UV, "index-url"), "")):
            self._set((*_UV, "index-url"), None)

    def _point(self, pin: Pin) -> None:
        """Make `[tool.uv.sources]` lead to the pin's index. Entries for other platforms stay."""
        key, sources = self._project.sources(pin.name)
        addresses = {
            index.get("name"): index.get("url", "") for index in dig(self._data, (*_UV, "index"), [])
        }
        name = (
            self._index((*_UV, "index"), pin, {"explicit": True, **({"format": "flat"} if pin.flat else {})})
            if pin.index_url
            else None
        )
        updated, pointed = [], False
        for source in sources:
            stale = self._pins.is_stale(addresses.get(source.get("index"), "")) or "url" in source
            if not (stale and self._project.source_applies(source, self._selection)):
                updated.append(source)
            elif name:
                updated.append(
                    {
                        "index": name,
                        **{key: value for key, value in source.items() if key not in ("index", "url")},
                    }
                )
                pointed = True
        if name and not pointed:
            updated.append(
                {"index": name, "marker": self._project.python.platform_marker if sources else self._platform}
            )
        was_list = isinstance(dig(self._data, (*_UV, "sources", key)), list)
        self._set(
            (*_UV, "sources", key),
            (updated if was_list or len(updated) > 1 else updated[0]) if updated else None,
        )


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _marked(requirement: str, markers: Iterable[str], separator: str = " ; ") -> str:
    parts = [marker for marker in markers if marker]
    joined = " and ".join(f"({part})" if " or " in part and len(parts) > 1 else part for part in parts)
    return requirement + (separator + joined if joined else "")

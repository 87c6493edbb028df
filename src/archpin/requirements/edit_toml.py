"""Pin the dependencies in a pyproject.toml's parsed data. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from archpin.errors import UsageError
from archpin.requirements import poetry
from archpin.requirements.edit_sources import SourceEditor
from archpin.requirements.model import parse_wanted
from archpin.requirements.pins import Pin, PinSet, marked, unless
from archpin.requirements.pyproject import Entry, Project, Selection
from archpin.requirements.toml_edits import Edits, with_record, without_none
from archpin.target.python import Python
from archpin.toml import Address, as_list, dig


class Editor:
    """Writes pins into a pyproject.toml, and records how to take them out again."""

    def __init__(
        self, project: Project, selection: Selection, pins: PinSet, others: Sequence[Python]
    ) -> None:
        """`others` are the other platforms that the file names."""
        self._project, self._selection, self._pins, self._others = project, selection, pins, others
        self._edits = Edits(project.data)
        self._sources = SourceEditor(project, selection, pins, self._edits)
        self._floor = _python_floor(project, pins.oldest_python)
        self._rewritten: dict[tuple[Address, int | str], str | None] = {}

    def pinned(self, joined: Sequence[Selection]) -> dict[str, Any]:
        """`joined` are the other extras and groups that the pins were chosen for."""
        project, pins = self._project, self._pins
        for key in ("override-dependencies", "constraint-dependencies"):
            for entry in project.listed(("tool", "uv", key), set()):
                pinned = entry.wanted.name in pins.for_lines and project.python.applies(entry.wanted.marker)
                if pinned and (key.startswith("override") or pins.contradict(entry.wanted)):
                    self._rewrite(entry)
        parts = [self._entries(each) for each in (self._selection, *joined)]
        selected, *others = (pins.reach(entry.wanted.name for entry in part) for part in parts)
        # What is added goes beside what needs it.
        self._pin_part(parts[0], {*pins.needs} - (set().union(*others) - selected))
        for part, reached in zip(parts[1:], others, strict=True):
            self._pin_part([entry for entry in part if entry not in parts[0]], reached - selected)
        self._sources.point()
        return with_record(self._edits.data, {"edits": self._edits.made})

    def _entries(self, selection: Selection) -> list[Entry]:
        return [
            entry
            for entry in self._project.entries(selection)
            if self._project.python.applies(entry.wanted.marker)
        ]

    def _pin_part(self, entries: list[Entry], reached: set[str]) -> None:
        project, pins = self._project, self._pins
        main = ("tool", "poetry", "dependencies") if project.is_poetry else ("project", "dependencies")
        if pins.confined:
            entries = [entry for entry in entries if entry.address != main]
        lines = [entry for entry in entries if entry.wanted.name in pins.for_lines]
        covered = set(map(self._rewrite, lines))
        home = next((entry.address for entry in (*lines, *entries[-1:])), main)
        for pin in pins.essential:
            if pin.name in reached - covered:
                self._add(home, pin.spelled(extras=pin.extras, label=pin.flat), pin, lines or entries)
        for cap in pins.caps:
            if parse_wanted(cap).name in reached:
                self._add(home, cap, None, lines or entries)

    def _conditions(self, entry: Entry | None) -> list[str]:
        """Where a pin holds. Elsewhere the user's line stays."""
        shared = entry is None or any(other.applies(entry.wanted.marker) for other in self._others)
        return [
            *([f"python_version >= '{self._floor}'"] if self._floor else []),
            *(self._pins.guard if shared else ()),
            *self._sources.apart,
        ]

    def _rewrite(self, entry: Entry) -> str | None:
        """Pin one requirement, once. Gives its name if it now selects the pinned build by itself."""
        if (key := (entry.address, entry.key)) not in self._rewritten:
            rewrite = self._rewrite_poetry if isinstance(entry.key, str) else self._rewrite_standard
            self._rewritten[key] = rewrite(entry, self._pins.for_lines[entry.wanted.name])
        return self._rewritten[key]

    def _rewrite_standard(self, entry: Entry, pin: Pin | None) -> str | None:
        wanted, was = entry.wanted, dig(self._project.data, entry.address)[entry.key]
        head, separator, marker = re.fullmatch(r"(.*?)(?:(\s*;\s*)(.*))?", was, re.DOTALL).groups("")  # type: ignore[union-attr]
        conditions = self._conditions(entry)
        elsewhere = marked(head, [marker, unless(conditions)]) if conditions else None
        if pin is None:
            self._edits.replace(entry.address, was, elsewhere)
            return None
        # A line without the build's extra also serves other systems, so the extra gets a line of its own.
        has_build = self._pins.other_extras(wanted) != wanted.extras
        spelling = next(
            (word for word in re.findall(r"^[\w.-]+", head) if canonicalize_name(word) == pin.name), ""
        )
        now = pin.spelled(
            spelling, self._pins.extras_for(wanted, pin) if has_build else wanted.extras, label=False
        )
        if now != "".join(head.split()):
            self._edits.replace(entry.address, was, marked(now, [marker, *conditions], separator or " ; "))
            self._edits.replace(entry.address, None, elsewhere)
        return pin.name if (has_build or not pin.extras) else None

    def _add(self, home: Address, requirement: str, pin: Pin | None, beside: list[Entry]) -> None:
        data, platform_only = self._edits.data, bool(pin and (pin.platform_only or pin.extras))
        if not self._project.is_poetry:
            platform = [f"sys_platform == '{self._pins.system}'"] * platform_only
            self._edits.replace(home, None, marked(requirement, [*platform, *self._conditions(None)]))
            return
        wanted = parse_wanted(requirement)
        if any(canonicalize_name(name) == wanted.name for name in dig(data, home, {})):
            return
        value = self._poetry_value({"version": str(wanted.specifier)}, pin, self._pins.guard)
        value |= {"platform": self._pins.system} if platform_only and not self._pins.guard else {}
        names = {entry.wanted.name for entry in beside}
        extras = [
            at for at in self._project.extras.values() if names & set(map(canonicalize_name, dig(data, at)))
        ]
        self._edits.set((*home, wanted.name), value | ({"optional": True} if extras else {}))
        for address in extras:
            self._edits.replace(address, None, wanted.name)

    def _rewrite_poetry(self, entry: Entry, pin: Pin | None) -> str | None:
        address, name = (*entry.address, str(entry.key)), str(entry.key)
        values = []
        for value in as_list(dig(self._edits.data, address)):
            table = {"version": value} if isinstance(value, str) else value
            marker = parse_wanted(poetry.requirement(name, value), base=self._project.path.parent).marker
            if not self._project.python.applies(marker):
                values.append(table)
                continue
            guard = self._pins.guard if any(other.applies(marker) for other in self._others) else ()
            if pin and pin.name == entry.wanted.name:
                dropped = ("url", "extras", *["source"] * self._sources.is_stale_source(table.get("source")))
                kept = {key: each for key, each in table.items() if key not in dropped}
                values.append(self._poetry_value(kept, pin, guard, self._pins.other_extras(entry.wanted)))
                if self._floor and "python" not in table:
                    values.append(_poetry_marked(table, guard) | {"python": f"<{self._floor}"})
            if guard:
                values.append(_poetry_marked(table, [unless(guard)]))
        single = values[0] if len(values) == 1 else values or None
        self._edits.set(
            address, single["version"] if isinstance(single, dict) and len(single) == 1 else single
        )
        return pin.name if pin and pin.name == entry.wanted.name else None

    def _poetry_value(
        self, value: dict[str, Any], pin: Pin | None, guard: Sequence[str], extras: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        value = _poetry_marked(value, guard) | (
            {"python": f">={self._floor}"} if self._floor and "python" not in value else {}
        )
        if pin is None:
            return value
        source = self._sources.poetry_source(pin) or value.get("source")
        return without_none(
            value | {"version": str(pin.version), "extras": [*extras, *pin.extras] or None, "source": source}
        )


def _poetry_marked(table: Mapping[str, Any], markers: Sequence[str]) -> dict[str, Any]:
    return {**table, **({"markers": marked("", [table.get("markers", ""), *markers], "")} if markers else {})}


def _python_floor(project: Project, oldest: int) -> str | None:
    """uv and Poetry lock for every Python that the project admits, so those below the pins keep the user's
    line.
    """
    admitted = dig(project.data, ("project", "requires-python")) or poetry.specifier(
        dig(project.data, ("tool", "poetry", "dependencies", "python"), "")
    )
    try:
        specifier = SpecifierSet(admitted)
    except InvalidSpecifier:
        hint = 'It needs an operator, as in ">=3.11".'
        raise UsageError(f"{project.path}: requires-python = {admitted!r} is not valid.", [hint]) from None
    return (
        f"3.{oldest}"
        if admitted and any(specifier.contains(f"3.{minor}.99") for minor in range(oldest))
        else None
    )

"""Make a pyproject.toml lead uv, Poetry or PDM to the index of each pinned build. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from archpin.requirements.pins import Pin, PinSet, marked, unless
from archpin.requirements.pyproject import Project, Selection
from archpin.requirements.toml_edits import Edits, without_none
from archpin.toml import Address, as_list, dig

_UV, _POETRY, _PDM = ("tool", "uv"), ("tool", "poetry", "source"), ("tool", "pdm", "source")


class SourceEditor:
    """Writes the indexes and ties that pins need into a pyproject.toml."""

    def __init__(self, project: Project, selection: Selection, pins: PinSet, edits: Edits) -> None:
        self._project, self._selection, self._pins, self._edits = project, selection, pins, edits

    @cached_property
    def apart(self) -> list[str]:
        """Markers that keep the pins from where another source holds, such as a Jetson's, which no platform
        tells.
        """
        project = self._project
        markers = (
            each.get("marker", "") for name in self._pins.for_lines for each in project.sources(name)[1]
        )
        unusual = (
            each for each in markers if re.search(r"platform_(release|version)|python|implementation", each)
        )
        return list(
            dict.fromkeys(unless([each]) for each in unusual if not project.python.applies(Marker(each)))
        )

    def point(self) -> None:
        pins = list(
            {
                pin.name: pin for pin in (*self._pins.essential, *filter(None, self._pins.for_lines.values()))
            }.values()
        )
        {"uv": self._for_uv, "poetry": self._for_poetry, "pdm": self._for_pdm}[self._project.tool](pins)

    def _listed(self, address: Address) -> list[dict[str, Any]]:
        return list(dig(self._edits.data, address, []))

    def _stale(self, address: Address) -> list[dict[str, Any]]:
        return [each for each in self._listed(address) if self._pins.is_stale(each.get("url", ""))]

    def _index(self, address: Address, pin: Pin, settings: Mapping[str, Any]) -> str:
        """The name of the pin's index, which is added if the file lacks it."""
        indexes = self._listed(address)
        if same := next(
            (each for each in indexes if each.get("url", "").rstrip("/") == pin.index_url and "name" in each),
            None,
        ):
            return str(same["name"])
        name = pin.index_name
        if any(each.get("name") == name for each in indexes):
            name += "-archpin"
        self._edits.replace(address, None, {"name": name, "url": pin.index_url, **settings})
        return name

    def poetry_source(self, pin: Pin) -> str | None:
        return self._index(_POETRY, pin, {"priority": "explicit"}) if pin.index_url else None

    def is_stale_source(self, name: str | None) -> bool:
        return any(each["name"] == name for each in self._stale(_POETRY))

    def _for_poetry(self, pins: list[Pin]) -> None:
        for source in self._stale(_POETRY):  # Keep a framework's index from shadowing other packages.
            self._edits.replace(
                _POETRY,
                source,
                without_none(source | {"priority": "explicit", "default": None, "secondary": None}),
            )
        table = ("tool", "poetry", "dependencies")
        for pin in pins if not self._project.is_poetry else ():  # Here that table adds to `[project]`'s.
            key = next(
                (key for key in dig(self._edits.data, table, {}) if canonicalize_name(key) == pin.name),
                pin.name,
            )
            values = []
            for value in as_list(dig(self._edits.data, (*table, key))):
                if not (isinstance(value, dict) and self.is_stale_source(value.get("source"))):
                    values.append(value)
                elif self._pins.guard:
                    values.append(
                        value
                        | {"markers": marked("", [value.get("markers", ""), unless(self._pins.guard)], "")}
                    )
            if name := self.poetry_source(pin):
                values.append(
                    without_none({"source": name, "markers": marked("", self._pins.guard, "") or None})
                )
            self._edits.set((*table, key), values[0] if len(values) == 1 else values or None)

    def _for_pdm(self, pins: list[Pin]) -> None:
        for source in self._stale(_PDM):
            self._edits.replace(_PDM, source, None)
        for pin in (pin for pin in pins if pin.index_url):
            names = [each.name for each in pins if each.index_url == pin.index_url]
            flat = {"type": "find_links"} if pin.flat else {}
            self._index(_PDM, pin, {"include_packages": names, "exclude_packages": ["*"], **flat})

    def _for_uv(self, pins: list[Pin]) -> None:
        edits, indexes = self._edits, (*_UV, "index")
        for index in self._stale(indexes):  # Keep a framework's index from shadowing other packages.
            named = index if "name" in index else {"name": f"index-{len(edits.made)}", **index}
            edits.replace(indexes, index, without_none(named | {"explicit": True, "default": None}))
        for table in (_UV, (*_UV, "pip")):
            for key in ("extra-index-url", "find-links"):
                for url in filter(self._pins.is_stale, dig(edits.data, (*table, key), [])):
                    edits.replace((*table, key), url, None)
            if self._pins.is_stale(dig(edits.data, (*table, "index-url"), "")):
                edits.set((*table, "index-url"), None)
        for pin in pins:
            self._set_sources(pin.name, self._uv_sources(pin))
        for pin, marker, _ in (kept for kept in self._pins.kept if kept.pin.index_url):
            present = as_list(dig(edits.data, (*_UV, "sources", self._project.sources(pin.name)[0])))
            self._set_sources(pin.name, [*present, {"index": self._uv_index(pin), "marker": marker}])

    def _uv_index(self, pin: Pin) -> str:
        return self._index(
            (*_UV, "index"), pin, {"explicit": True, **({"format": "flat"} if pin.flat else {})}
        )

    def _uv_sources(self, pin: Pin) -> list[Mapping[str, Any]]:
        """The package's entries in `[tool.uv.sources]`. Those for other platforms and extras stay."""
        project, guard = self._project, self._pins.guard
        sources, stale = (
            project.sources(pin.name)[1],
            {each.get("name") for each in self._stale((*_UV, "index"))},
        )
        name, pointed = self._uv_index(pin) if pin.index_url else None, False
        updated: list[Mapping[str, Any]] = []
        for source in sources:
            if not (
                (source.get("index") in stale or "url" in source)
                and project.source_applies(source, self._selection)
            ):
                updated.append(source)
                continue
            rest = {key: value for key, value in source.items() if key not in ("index", "url")}
            if guard and source.get("index") != name:
                updated.append(
                    {**source, "marker": marked("", [source.get("marker", ""), unless(guard)], "")}
                )
                rest["marker"] = marked("", [source.get("marker", ""), *guard], "")
            if name:
                updated.append({"index": name, **rest})
                pointed = True
        if name and not pointed:
            updated.append({"index": name, **self._scope(sources)})
        return updated

    def _scope(self, others: list[Mapping[str, Any]]) -> dict[str, str]:
        """Where a new source holds. uv wants it apart from all the others."""
        platform = self._pins.guard or [
            self._project.python.platform_marker if others else f"sys_platform == '{self._pins.system}'"
        ]
        platform = [*platform, *self.apart]
        extras, groups = self._selection.extras, self._selection.groups
        keyed = [source["extra"] for source in others if "extra" in source]
        if (keyed or self._pins.confined) and len(extras) + len(groups) == 1:
            return {
                "marker": marked("", platform, ""),
                **({"extra": extras[0]} if extras else {"group": groups[0]}),
            }
        return {"marker": marked("", [*platform, *(f"extra != '{each}'" for each in keyed)], "")}

    def _set_sources(self, name: str, sources: list[Mapping[str, Any]]) -> None:
        address = (*_UV, "sources", self._project.sources(name)[0])
        as_many = isinstance(dig(self._edits.data, address), list) or len(sources) > 1
        self._edits.set(address, (sources if as_many else sources[0]) if sources else None)

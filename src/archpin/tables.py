"""The data that ships in `indexes/`."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archpin import toml

if TYPE_CHECKING:
    from packaging.version import Version

_PACKAGE = Path(__file__).parent
#: Inside the package in a wheel, at the top level in a checkout.
FOLDER = _PACKAGE / "indexes" if (_PACKAGE / "indexes").is_dir() else _PACKAGE.parent.parent / "indexes"


@cache
def table(name: str) -> dict[str, Any]:
    data: dict[str, Any] = toml.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    return data


@cache
def rows_named(kind: str, name: str) -> list[dict[str, Any]]:
    """The rows of one kind in indexes/packages.toml, or those of measured.toml, that are about a package."""
    return [row for pattern, row in _patterns(kind) if pattern.fullmatch(name)]


@cache
def _patterns(kind: str) -> list[tuple[re.Pattern[str], dict[str, Any]]]:
    rows = table("measured")["cap"] if kind == "measured" else table("packages")[kind]
    return [(re.compile(row["package"]), row) for row in rows]


@cache
def rows_for(kind: str, name: str, version: Version) -> list[dict[str, Any]]:
    if not (rows := rows_named(kind, name)):
        return []
    from packaging.specifiers import SpecifierSet

    return [row for row in rows if SpecifierSet(row.get("versions", "")).contains(version, prereleases=True)]

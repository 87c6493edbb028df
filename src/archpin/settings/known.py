"""Look up a setting of pip or uv in indexes/settings.toml. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

from archpin.settings.options import PipOptions, Refusal
from archpin.tables import table

Tool = Literal["pip", "uv"]
_OFF = ("", "0", "false", "no", "off", "n", "f", "[]", "{}")


def is_on(value: object) -> bool:
    return str(value).strip().lower() not in _OFF


def canonical(tool: Tool, name: str) -> str:
    """The table's name for a flag, a key, or a variable without its prefix."""
    name = name.lower().replace("_", "-").removeprefix("--")
    return str(table("settings")[tool]["aliases"].get(name, name))


def is_listed(tool: Tool, name: str) -> bool:
    rows = table("settings")[tool]
    named = (*rows["followed"], *rows["refused"], *rows.get("flags_only", ()))
    return name in named or any(fnmatchcase(name, pattern) for pattern in rows["no_bearing"])


def followed(
    tool: Tool, values: Mapping[str, Any], spelled: Callable[[str], str], options: PipOptions
) -> dict[str, Any]:
    """Those of `values` that are to be followed.

    The refused ones go into `options`, as the user `spelled` them.
    """
    rows, kept = table("settings")[tool], {}
    for given, value in values.items():
        name = canonical(tool, given)
        if row := rows["refused"].get(name):
            if any(fnmatchcase(str(value), pattern) for pattern in row.get("harmless", ())):
                kept[name] = value
            elif is_on(value):
                shown = f"{spelled(given)}, set to {value}" if "harmless" in row else spelled(given)
                options.refused.append(Refusal(shown, row["hint"], row.get("when", "")))
        elif name in rows["followed"]:
            kept[name] = value
    return kept

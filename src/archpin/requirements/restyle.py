"""Make a TOML document hold new data, touching only the values that differ. No I/O."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.items import AoT, String

from archpin import toml
from archpin.errors import UsageError

#: New lists under these keys are written as [[tables]], and new tables below these keys inline.
_TABLE_LISTS = ("index", "source")
_INLINE_BELOW = ("sources", "dependencies", "pinned")
#: The lists in archpin's own record, which have no style of the user's to keep.
_OWN_LISTS = ("edits", "targets")


def updated(text: str, data: Mapping[str, Any], where: str) -> str:
    before = toml.loads(text)
    if before == data:
        return text
    crlf = text.count("\r\n") == text.count("\n") > 0
    plain = text.replace("\r\n", "\n") if crlf else text
    document = tomlkit.parse(plain)
    faithful = tomlkit.dumps(document) == plain
    _sync_table(document, before, data, "")
    result = tomlkit.dumps(document)
    # tomlkit leaves no blank line between a table that it adds and the next.
    for header in set(re.findall(r"\n\n(\[.+\].*\n)", plain)) | set(
        re.findall(r"(?m)^\[.+\]\n", result)
    ) - set(plain.splitlines(True)):
        result = (
            re.sub(rf"(?m)^([^#\n].*\n)(?={re.escape(header)})", r"\1\n", result)
            if f"\n{header}" not in plain.replace(f"\n\n{header}", "")
            else result
        )
    if not faithful or not _holds(result, data):
        raise UsageError(
            f"{where} is laid out in a way that archpin cannot edit without disturbing it.",
            ["Put the entries of each [[table]] next to each other."],
        )
    return result.replace("\n", "\r\n") if crlf else result


def _holds(text: str, data: Mapping[str, Any]) -> bool:
    try:
        return bool(toml.loads(text) == data)
    except toml.TOMLDecodeError:
        return False


def _sync_table(table: Any, old: Mapping[str, Any], new: Mapping[str, Any], name: str) -> None:
    for key in old.keys() - new.keys():
        del table[key]
    for key, value in new.items():
        if key not in old:
            table[key] = _item(
                value, key, inline=name in _INLINE_BELOW or isinstance(table, tomlkit.items.InlineTable)
            )
        elif value != old[key] and key in _OWN_LISTS:
            table[key] = _item(value, key, inline=True)
        elif value != old[key] and not _sync(table[key], old[key], value, key):
            table[key] = _like(table[key], value)


def _sync(item: Any, old: Any, new: Any, name: str) -> bool:
    """Change a table or list in place. False if the value has to be replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        _sync_table(item, old, new, name)
    elif isinstance(old, list) and isinstance(new, list):
        _sync_list(item, old, new)
    else:
        return False
    return True


def _sync_list(array: Any, old: list[Any], new: list[Any]) -> None:
    before, after = ([json.dumps(each, sort_keys=True, default=str) for each in side] for side in (old, new))
    for action, start, end, new_start, new_end in reversed(
        difflib.SequenceMatcher(None, before, after, False).get_opcodes()
    ):
        values = new[new_start:new_end] if action != "equal" else []
        paired = min(end - start, len(values))
        for at in reversed(range(start + paired, end) if action != "equal" else range(0)):
            del array[at]
        for at, value in enumerate(values, start):
            if at >= start + paired:
                array.insert(at, _item(value, "", inline=not isinstance(array, AoT)))
            elif not _sync(array[at], old[at], value, ""):
                array[at] = _like(array[at], value)


def _like(old: Any, value: Any) -> Any:
    """Keep a string's single quotes."""
    literal = (
        isinstance(old, String)
        and old.as_string().startswith("'")
        and isinstance(value, str)
        and "'" not in value
    )
    return tomlkit.string(value, literal=True) if literal else _item(value, "", inline=True)


def _item(value: Any, name: str, *, inline: bool) -> Any:
    if isinstance(value, dict):
        holds_only_tables = name in ("tool", "uv", "archpin") and all(
            isinstance(each, dict | list) for each in value.values()
        )
        table = tomlkit.inline_table() if inline else tomlkit.table(holds_only_tables)
        for key, each in value.items():
            table[key] = _item(each, key, inline=inline or name in _INLINE_BELOW)
        return table
    if not isinstance(value, list):
        return value
    if name in _TABLE_LISTS and not inline:
        tables = tomlkit.aot()
        for each in value:
            tables.append(_item(each, "", inline=False))
        return tables
    array = tomlkit.array()
    array.extend(_item(each, "", inline=True) for each in value)
    return array.multiline(name in (*_OWN_LISTS, "dependencies"))

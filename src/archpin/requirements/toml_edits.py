"""Edits to a pyproject.toml's parsed data, which record themselves and can be undone. No I/O.

`[tool.archpin.pinned]` lists each edit with the value before and after. A value that the user has changed
since is theirs, and is kept.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from archpin.toml import Address, as_list, dig

RECORD = ("tool", "archpin", "pinned")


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


class Edits:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self.data = copy.deepcopy(dict(data))
        self.made: list[dict[str, Any]] = []

    def set(self, address: Address, value: Any) -> None:
        """None deletes the key."""
        if (was := dig(self.data, address)) != value:
            self.made.append(without_none({"key": list(address), "was": was, "now": value}))
            _put(self.data, address, copy.deepcopy(value))

    def replace(self, address: Address, was: Any, now: Any) -> None:
        """In a list, replace an item, add one (no `was`) or remove one (no `now`)."""
        if was != now:
            self.made.append(without_none({"in": list(address), "was": was, "now": now}))
            _swap(self.data, address, was, copy.deepcopy(now))


def with_record(data: Mapping[str, Any], record: Mapping[str, Any] | None) -> dict[str, Any]:
    changed = copy.deepcopy(dict(data))
    _put(changed, RECORD, record)
    return changed


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}

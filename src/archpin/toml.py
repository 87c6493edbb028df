"""The TOML reader of this Python, and ways into what it gives."""

import sys
from collections.abc import Mapping
from typing import Any

if sys.version_info >= (3, 11):
    from tomllib import TOMLDecodeError, loads
else:
    from tomli import TOMLDecodeError, loads

__all__ = ["Address", "TOMLDecodeError", "as_list", "dig", "loads"]

#: The keys that lead to a value in a file.
Address = tuple[str, ...]


def dig(data: Any, address: Address, default: Any = None) -> Any:
    for key in address:
        if not isinstance(data, Mapping) or key not in data:
            return default
        data = data[key]
    return data


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]

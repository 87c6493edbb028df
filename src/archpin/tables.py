"""The data that ships in `indexes/`."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from archpin import toml

_PACKAGE = Path(__file__).parent
#: Inside the package in a wheel, at the top level in a checkout.
FOLDER = _PACKAGE / "indexes" if (_PACKAGE / "indexes").is_dir() else _PACKAGE.parent.parent / "indexes"


@cache
def table(name: str) -> dict[str, Any]:
    data: dict[str, Any] = toml.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    return data

"""Find the uv workspace that a project belongs to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archpin.files import read_toml
from archpin.toml import dig

PROJECT = "pyproject.toml"


def members(root: Path, data: Mapping[str, Any]) -> list[Path]:
    """The folders of the workspace whose root has this pyproject.toml. The root is one of them."""
    table = dig(data, ("tool", "uv", "workspace"), {})

    def matching(key: str) -> set[Path]:
        patterns = (os.path.normpath(pattern) for pattern in dig(table, (key,), ()))
        found = (path for pattern in patterns if pattern != "." for path in root.glob(pattern))
        return {Path(os.path.abspath(path)) for path in found}

    return [
        root,
        *sorted(path for path in matching("members") - matching("exclude") if (path / PROJECT).is_file()),
    ]


def root_of(project: Path, data: Mapping[str, Any]) -> Path:
    """As in uv, only the nearest pyproject.toml above a project can make it a member."""
    project = Path(os.path.abspath(project))
    if dig(data, ("tool", "uv", "workspace")) is not None:
        return project
    above = next((folder for folder in project.parents if os.path.isfile(folder / PROJECT)), None)
    return above if above and project in members(above, read_toml(above / PROJECT)) else project

"""Everything that a command or an API call can be told, and where its defaults come from."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archpin.errors import UsageError
from archpin.files import read_toml
from archpin.settings.options import PipOptions
from archpin.settings.workspace import PROJECT

_SETTINGS = (
    "gpu",
    "machine",
    "driver",
    "torch_index",
    "jax_index",
    "cache_dir",
    "python_version",
    "platform",
    "installer",
)
_VARIABLES = ("gpu", "driver", "torch_index", "jax_index", "cache_dir")


@dataclass(frozen=True)
class Options:
    requirements: Sequence[str] = ()
    requirement_files: Sequence[str] = ()
    editables: Sequence[str] = ()
    extras: Sequence[str] = ()
    all_extras: bool = False
    groups: Sequence[str] = ()
    gpu: Sequence[str] = ()
    driver: str | None = None
    machine: Sequence[str] = ()
    python: str | None = None
    python_version: str | None = None
    platform: Sequence[str] = ()
    torch_index: str | None = None
    jax_index: str | None = None
    cache_dir: str | None = None
    relax: bool = False
    allow_unsupported: bool = False
    accept: Sequence[str] = ()
    installer: str | None = None
    no_validate: bool = False
    keep_failed: bool = False
    venv: str | None = None
    pip: PipOptions = field(default_factory=PipOptions)


def with_defaults(options: Options, environ: Mapping[str, str], folder: Path, *, foreign: bool) -> Options:
    """Flags beat variables, which beat `[tool.archpin]`. Its Python and platform are for `foreign` jobs."""
    variables: dict[str, Any] = {
        name: environ.get(f"ARCHPIN_{name.upper()}", "").strip() for name in _VARIABLES
    }
    variables["gpu"] = [variables["gpu"]] if variables["gpu"] else []
    for layer in (variables, _project_settings(folder)):
        ignored = {"gpu", "machine"} if options.gpu or options.machine else set()
        ignored |= set() if foreign and not options.python else {"python_version", "platform"}
        missing = {
            name: value
            for name, value in layer.items()
            if value and name not in ignored and not getattr(options, name)
        }
        options = replace(options, **missing)
    if options.installer not in (None, "uv", "pip"):
        raise UsageError(f"The installer must be uv or pip, not {options.installer!r}.")
    return options


def _project_settings(folder: Path) -> dict[str, Any]:
    path = next((path for each in (folder, *folder.parents) if os.path.isfile(path := each / PROJECT)), None)
    tools = read_toml(path).get("tool", {}) if path else {}
    table = tools.get("archpin", {}) if isinstance(tools, dict) else {}
    settings: dict[str, Any] = {}
    for key, value in table.items() if path and isinstance(table, dict) else ():
        name = key.replace("-", "_")
        if name == "pinned":
            continue
        if name not in _SETTINGS:
            known = ", ".join(each.replace("_", "-") for each in _SETTINGS)
            raise UsageError(
                f"{path}: [tool.archpin] has no setting {key!r}.", [f"The settings are: {known}."]
            )
        if isinstance(value, float) and name != "gpu":  # 3.10 would be read as 3.1.
            raise UsageError(f"{path}: put the value of {key} in [tool.archpin] in quotes.")
        values = [str(each) for each in value] if isinstance(value, list) else [str(value)]
        if path and name in ("machine", "cache_dir"):
            values = [os.path.join(path.parent, os.path.expanduser(each)) for each in values]
        settings[name] = values if name in ("gpu", "machine", "platform") else "".join(values[:1])
    return settings

"""The Python API. Each function does what the command of the same name does, and prints nothing."""

from __future__ import annotations

import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from archpin import libraries
from archpin.errors import UsageError
from archpin.events import Event, Progress, silent
from archpin.jobs.options import Options
from archpin.jobs.results import Changes, Checkup, Installation, Resolution, Restoration
from archpin.model.hardware import Machine
from archpin.settings.options import PipOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Checkup",
    "Event",
    "Installation",
    "Machine",
    "Resolution",
    "Restoration",
    "check",
    "detect",
    "install",
    "resolve",
    "restore",
]

StrPath = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    """Keyword arguments of every function but `detect`, named as on the command line."""

    gpu: str | Sequence[str]
    driver: str | int
    machine: StrPath | Sequence[StrPath]
    python: StrPath
    requirement_files: StrPath | Sequence[StrPath]
    constraint: StrPath | Sequence[StrPath]
    editables: StrPath | Sequence[StrPath]
    extras: str | Sequence[str]
    groups: str | Sequence[str]
    index_url: str
    extra_index_url: str | Sequence[str]
    find_links: StrPath | Sequence[StrPath]
    no_index: bool
    torch_index: str
    jax_index: str
    cache_dir: StrPath
    no_cache: bool
    offline: bool
    exclude_newer: str
    keyring_provider: str
    pre: bool
    no_deps: bool
    relax: bool
    allow_unsupported: bool
    accept: str | Sequence[str]
    break_system_packages: bool


def detect() -> Machine:
    """This machine's GPUs and driver. `gpus` is empty if it has none."""
    from archpin.jobs.detect import detect

    return detect().machine


def resolve(
    *requirements: str,
    python_version: str | None = None,
    platform: str | None = None,
    progress: Progress = silent,
    **settings: Unpack[Settings],
) -> Resolution:
    """The plan for an empty environment."""
    options = _options(settings, requirements=requirements, python_version=python_version)
    options = replace(options, platform=[platform] if platform else [])
    plan: Resolution = _call("resolve", options, progress)
    return plan


def install(
    *requirements: str,
    upgrade: bool = False,
    installer: Literal["uv", "pip"] | None = None,
    validate: bool = True,
    dry_run: bool = False,
    keep_failed: bool = False,
    venv: StrPath | None = None,
    progress: Progress = silent,
    **settings: Unpack[Settings],
) -> Installation:
    """Install into this environment, or that of `python` or `venv`. Failed validation raises."""
    options = _options(
        settings, requirements=requirements, upgrade=upgrade, dry_run=dry_run, installer=installer
    )
    options = replace(options, no_validate=not validate, keep_failed=keep_failed)
    if venv:
        options = replace(options, venv=str(venv), python=options.python if "python" in settings else None)
    done: Installation = _change("install", options, progress)
    return done


def check(
    *,
    static: bool = False,
    fix: bool = False,
    dry_run: bool = False,
    keep_failed: bool = False,
    progress: Progress = silent,
    **settings: Unpack[Settings],
) -> Checkup:
    """Audit this interpreter's environment, or that of `python`. With `fix`, repair it first."""
    options = _options(settings, dry_run=dry_run or not fix, keep_failed=keep_failed)
    found: Checkup = _change("check", options, progress, static=static, fix=fix)
    return found


def restore(
    *, discard: bool = False, progress: Progress = silent, **settings: Unpack[Settings]
) -> Restoration:
    """Undo the last change to the environment. With `discard`, forget them all instead, to free the space."""
    undone: Restoration = _change("restore", _options(settings), progress, discard=discard)
    return undone


def _call(function: str, options: Options, progress: Progress, *, changes: bool = False, **own: Any) -> Any:
    """A change may replace archpin's own libraries, so it is made in a child. So is all that follows one."""
    if changes or libraries.folder().is_dir():
        from archpin.jobs import worker

        return worker.call(function, options, progress, own)
    from archpin.jobs import calls

    return getattr(calls, function)(options, progress, **own)


def _change(function: str, options: Options, progress: Progress, **own: Any) -> Any:
    """Make the call, and warn if it replaces packages that this process has imported."""
    imported = _imported() if not options.pip.dry_run else set()
    result: Changes = _call(function, options, progress, changes=not options.pip.dry_run, **own)
    importlib.invalidate_caches()
    names = (*result.changed, *result.removed)
    loaded = [name for name in names if name in imported]
    if not loaded or result.rolled_back or Path(result.environment) != Path(sys.prefix):
        return result
    what = "the notebook's kernel" if "ipykernel" in sys.modules else "this process"
    message = f"Restart {what}: it has already imported the earlier {', '.join(loaded[:5])}."
    progress(Event("note", message))
    warnings.warn(message, RuntimeWarning, stacklevel=3)
    return replace(result, restart_for=loaded)


def _imported() -> set[str]:
    """The installed packages of which this process has imported a module."""
    names, modules = set(), {name.encode() for name in list(sys.modules)}
    for record in (record for folder in sys.path for record in Path(folder).glob("*.dist-info/RECORD")):
        if not modules.isdisjoint(
            re.findall(rb"(?m)^(\w+)(?:/|\.py,|\.[\w.-]+\.(?:so|pyd),)", record.read_bytes())
        ):
            names.add(re.sub(r"[_.]+", "-", record.parent.name.partition("-")[0]).lower())
    return names


def _options(settings: Settings, **own: Any) -> Options:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise UsageError(f"Unknown settings: {', '.join(sorted(unknown))}.")
    listed = {
        each.name
        for kind in (Options, PipOptions)
        for each in fields(kind)
        if str(each.type).startswith(("Sequence", "list"))
    }
    values: dict[str, Any] = {"python": sys.executable}
    for name, value in settings.items():
        if name in listed:
            values[name] = list(map(str, value if isinstance(value, list | tuple) else [value]))
        elif value is not None:
            values[name] = value if isinstance(value, bool) else str(value)
    values |= own
    # A switch that is off leaves the choice to pip's and uv's settings.
    given = {each.name: values.pop(each.name) for each in fields(PipOptions) if each.name in values}
    return Options(**values, pip=PipOptions(**{name: value for name, value in given.items() if value}))

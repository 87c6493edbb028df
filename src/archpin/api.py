"""The Python API. Each function does what the command of the same name does, and prints nothing."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from archpin.compat.hardware import Machine
from archpin.errors import UsageError, ValidationError
from archpin.events import Event, Progress, silent
from archpin.index.options import PipOptions
from archpin.jobs import check as checking
from archpin.jobs import detect as detecting
from archpin.jobs import install as installing
from archpin.jobs import resolve as resolving
from archpin.jobs import results
from archpin.jobs.options import Options
from archpin.jobs.proof import Proof, prove, settle
from archpin.jobs.results import Checkup, Installation, Resolution
from archpin.jobs.session import Session
from archpin.target.installed import installed_in

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Checkup",
    "Event",
    "Installation",
    "Machine",
    "Resolution",
    "check",
    "detect",
    "install",
    "resolve",
]

StrPath = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    """Keyword arguments of `resolve`, `install` and `check`, named as on the command line."""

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
    pre: bool
    no_deps: bool
    relax: bool
    allow_unsupported: bool
    break_system_packages: bool


def detect() -> Machine:
    """This machine's GPUs and driver. `gpus` is empty if it has none."""
    return detecting.detect().machine


def resolve(
    *requirements: str,
    python_version: str | None = None,
    platform: str | None = None,
    progress: Progress = silent,
    **settings: Unpack[Settings],
) -> Resolution:
    """The plan for an empty environment."""
    options = _options(settings, requirements=requirements, python_version=python_version, platform=platform)
    with Session(options, progress, foreign=True) as session:
        return results.resolution(resolving.resolve(session))


def install(
    *requirements: str,
    upgrade: bool = False,
    installer: Literal["uv", "pip"] | None = None,
    validate: bool = True,
    dry_run: bool = False,
    progress: Progress = silent,
    **settings: Unpack[Settings],
) -> Installation:
    """Install into this interpreter's environment, or that of `python`. Failed validation raises."""
    options = _options(
        settings, requirements=requirements, upgrade=upgrade, installer=installer, no_validate=not validate
    )
    with Session(options, progress) as session:
        prepared = installing.prepare(session, dry_run=dry_run)
        if dry_run:
            return results.installation(prepared.plan, Proof(), [])
        restart_for = _change(session, prepared)
        proof = prove(session, prepared)
        settle(session, proof)
    if not proof.ok:
        problems = [f"{finding.message} Fix: {finding.fix}" for finding in proof.findings]
        raise ValidationError(
            "The packages were installed, and validation failed.",
            [*problems, f"To undo it: {installing.undo_command(session)}"],
        )
    return results.installation(prepared.plan, proof, restart_for)


def check(
    *, static: bool = False, fix: bool = False, progress: Progress = silent, **settings: Unpack[Settings]
) -> Checkup:
    """Audit this interpreter's environment, or that of `python`. With `fix`, repair it first."""
    with Session(_options(settings), progress) as session:
        report = checking.check(session, static=static)
        if fix and (prepared := checking.prepare_fix(session, report)):
            _change(session, prepared)
            report = checking.check(session, static=static)
            settle(session, report.proof)
        return results.checkup(report.proof)


def _change(session: Session, prepared: installing.Prepared) -> list[str]:
    """Carry out the change. Gives the replaced packages that this process has imported."""
    installed = (
        installed_in(session.targets.interpreter)
        if session.targets.interpreter.prefix == Path(sys.prefix)
        else {}
    )
    replaced = [
        installed[name]
        for name in (*(each.name for each in prepared.plan.changes), *prepared.plan.remove)
        if name in installed
    ]
    loaded = [
        each.name
        for each in replaced
        if any(path.partition("/")[0].removesuffix(".py") in sys.modules for path in each.record)
    ]
    for note in prepared.plan.notes:
        session.note(note)
    installing.carry_out(session, prepared)
    importlib.invalidate_caches()
    if loaded:
        what = "the notebook's kernel" if "ipykernel" in sys.modules else "this process"
        message = f"Restart {what}: it has already imported the earlier {', '.join(loaded[:5])}."
        session.progress(Event("note", message))
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return loaded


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
    pip = {each.name: values.pop(each.name) for each in fields(PipOptions) if each.name in values}
    return Options(**values, **own, pip=PipOptions(**pip))

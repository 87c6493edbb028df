"""Faults in what the dynamic loader would pick: system libraries that shadow the wheels' own."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from archpin import registry
from archpin.audit.environment import Environment
from archpin.model.findings import Finding
from archpin.model.numbers import dotted, number
from archpin.model.verdicts import Status
from archpin.planning.model import Package
from archpin.vendors.nvidia.baseline import conclude
from archpin.wheels import elf
from archpin.wheels.installed import survey_library

_WHEELS = re.compile(r"nvidia-(cudnn|cublas|nvjitlink)(-cu\d+)?")
_PARTS = re.compile(r"/lib(cudnn|cublas|nvJitLink)\w*\.so\.\d+$")
#: The libraries that a framework opens itself. Each opens the other parts of its package.
ENTRY_POINTS = re.compile(r"lib(cudnn|cublas|nvJitLink)\.so\.\d+")


def _loaded(own: Mapping[str, Path], foreign: Mapping[str, Path], direct: set[str]) -> dict[str, Path]:
    """The foreign libraries that end up in the process. An entry point with an RPATH finds its own parts."""
    for name in filter(ENTRY_POINTS.fullmatch, own):
        if (
            (name in direct or name not in foreign)
            and own[name].exists()
            and elf.needed_by_rpath(own[name]) is not None
        ):
            return {}
    return {name: path for name, path in foreign.items() if name not in direct}


def shadows(env: Environment) -> Iterator[Finding]:
    folders = list(filter(None, env.environ.get("LD_LIBRARY_PATH", "").split(":")))
    if not (folders and env.devices):
        return
    for name in filter(_WHEELS.fullmatch, env.packages):
        package, installed = env.packages[name], env.present.installed[name]
        own = {
            Path(path).name: installed.info.parent / path for path in installed.record if _PARTS.search(path)
        }
        foreign = _foreign(own, folders)
        for plugin in registry.frameworks() if foreign else ():
            framework, direct = plugin.name, plugin.own_libraries(env, own)
            if direct is None:
                continue
            loaded = _loaded(own, foreign, direct)
            if found := _wrong(env, package, loaded, whole=any(map(ENTRY_POINTS.fullmatch, loaded))):
                path, why = found
                others = ":".join(folder for folder in folders if Path(folder) != path.parent)
                fix = f"export LD_LIBRARY_PATH={shlex.quote(others)}" if others else "unset LD_LIBRARY_PATH"
                message = f"{framework} would load {path} from LD_LIBRARY_PATH in place of {package}'s"
                yield Finding("error", framework, f"{message}: {why}.", fix)


def _foreign(own: Mapping[str, Path], folders: list[str]) -> dict[str, Path]:
    """The libraries in `folders` that come before a wheel's `own`, and differ from them."""
    firsts = {
        name: next(filter(os.path.exists, (Path(each, name) for each in folders)), None) for name in own
    }
    return {name: first for name, first in firsts.items() if first and not _same(first, own[name])}


def _same(one: Path, other: Path) -> bool:
    return other.exists() and one.stat().st_size == other.stat().st_size


def _wrong(
    env: Environment, package: Package, loaded: dict[str, Path], *, whole: bool
) -> tuple[Path, str] | None:
    """The first foreign library that is wrong, and why. Short of the `whole` package, they are a mix."""
    for path in loaded.values():
        match = re.search(r"\.so\.(\d+\.\d+(?:\.\d+)?)", path.resolve().name)
        version, own = number(match[1]) if match else (), package.version.release
        if version and version[:2] < own[:2]:
            return path, f"it is version {dotted(version)}, which is older"
        if not whole and version != own[: len(version) or 1]:
            return path, "the parts of one library must be of one version"
        facts = conclude(survey_library(path, env.context.vendor, whole=False))
        for verdict in (facts.verdict(device.gpu, device.driver) for device in env.devices):
            if verdict and verdict.status is Status.CANNOT and "engines" not in path.name:
                return path, verdict.reason
    return None

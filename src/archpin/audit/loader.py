"""Faults in what the dynamic loader would pick: system libraries that shadow the wheels' own."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from archpin.audit.scene import Finding, Scene
from archpin.compat.rule import Status
from archpin.compat.toolkits import dotted, number
from archpin.resolver.model import Package
from archpin.target.installed import Installed
from archpin.wheels import elf
from archpin.wheels.facts import conclude
from archpin.wheels.installed import survey_library

_WHEELS = re.compile(r"nvidia-(cudnn|cublas|nvjitlink)(-cu\d+)?")
_PARTS = re.compile(r"/lib(cudnn|cublas|nvJitLink)\w*\.so\.\d+$")
#: The libraries that a framework opens itself. Each opens the other parts of its package.
_ENTRY_POINTS = re.compile(r"lib(cudnn|cublas|nvJitLink)\.so\.\d+")
#: From this release the JAX plugin opens the wheels' libraries by path.
_JAX_PRELOADS_FROM = Version("0.6.2")


def _immune(scene: Scene, names: list[str]) -> dict[str, set[str]]:
    """For each CUDA framework, the libraries that it gets from the wheels whatever LD_LIBRARY_PATH says."""
    found = {}
    if "torch" in scene.packages and scene.packages["torch"].majors:
        first = scene.file("torch", "/libtorch_global_deps.so") or scene.file("torch", "/libtorch_cuda.so")
        found["torch"] = elf.pinned_dependencies(first) if first else set()
    if scene.jax_major:
        preloads = scene.packages["jax"].version >= _JAX_PRELOADS_FROM
        found["jax"] = {name for name in names if preloads and _ENTRY_POINTS.fullmatch(name)}
    return found


def shadows(scene: Scene) -> Iterator[Finding]:
    folders = list(filter(None, scene.environ.get("LD_LIBRARY_PATH", "").split(":")))
    if not (folders and scene.seats):
        return
    for name in filter(_WHEELS.fullmatch, scene.packages):
        package, foreign = scene.packages[name], _foreign(scene.neighbours.installed[name], folders)
        for framework, immune in _immune(scene, list(foreign)).items():
            loaded = {library: path for library, path in foreign.items() if library not in immune}
            if found := _wrong(scene, package, loaded, whole=any(map(_ENTRY_POINTS.fullmatch, loaded))):
                path, why = found
                others = ":".join(folder for folder in folders if Path(folder) != path.parent)
                fix = f"export LD_LIBRARY_PATH={shlex.quote(others)}" if others else "unset LD_LIBRARY_PATH"
                message = f"{framework} would load {path} from LD_LIBRARY_PATH in place of {package}'s"
                yield Finding("error", framework, f"{message}: {why}.", fix)


def _foreign(installed: Installed, folders: list[str]) -> dict[str, Path]:
    """The libraries in `folders` that come before this wheel's own, and differ from them."""
    found = {}
    for own in (installed.info.parent / path for path in installed.record if _PARTS.search(path)):
        first = next(filter(os.path.exists, (Path(folder, own.name) for folder in folders)), None)
        if first and not _same(first, own):
            found[own.name] = first
    return found


def _same(one: Path, other: Path) -> bool:
    return other.exists() and one.stat().st_size == other.stat().st_size


def _wrong(
    scene: Scene, package: Package, loaded: dict[str, Path], *, whole: bool
) -> tuple[Path, str] | None:
    """The first foreign library that is wrong, and why. Short of the `whole` package, they are a mix."""
    for path in loaded.values():
        match = re.search(r"\.so\.(\d+\.\d+(?:\.\d+)?)", path.resolve().name)
        version, own = number(match[1]) if match else (), package.version.release
        if version and version[:2] < own[:2]:
            return path, f"it is version {dotted(version)}, which is older"
        if not whole and version != own[: len(version) or 1]:
            return path, "the parts of one library must be of one version"
        facts = conclude(survey_library(path, whole=False))
        for verdict in (facts.verdict(seat.gpu, seat.driver) for seat in scene.seats):
            if verdict and verdict.status is Status.CANNOT and "engines" not in path.name:
                return path, verdict.reason
    return None

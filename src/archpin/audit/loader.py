"""Faults in what the dynamic loader would pick: system libraries that shadow the wheels' own."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from archpin.audit.scene import Finding, Scene
from archpin.compat.rule import Status
from archpin.compat.toolkits import dotted, number
from archpin.planning.model import Package
from archpin.wheels import elf
from archpin.wheels.facts import conclude
from archpin.wheels.installed import survey_library

_WHEELS = re.compile(r"nvidia-(cudnn|cublas|nvjitlink)(-cu\d+)?")
_PARTS = re.compile(r"/lib(cudnn|cublas|nvJitLink)\w*\.so\.\d+$")
#: The libraries that a framework opens itself. Each opens the other parts of its package.
_ENTRY_POINTS = re.compile(r"lib(cudnn|cublas|nvJitLink)\.so\.\d+")
#: From this release the JAX plugin opens the wheels' libraries by path.
_JAX_PRELOADS_FROM = Version("0.6.2")


def _direct(scene: Scene, libraries: Collection[str]) -> Iterator[tuple[str, set[str]]]:
    """For each CUDA framework, the libraries that it takes from the wheels whatever LD_LIBRARY_PATH says."""
    if "torch" in scene.packages and (main := scene.file("torch", "/libtorch_cuda.so")):
        start = main.parent.parent / "__init__.py"
        # Newer releases find the wheels' runtime in their memory map, and then open nvJitLink by path.
        preloads = b"/proc/self/maps" in start.read_bytes()
        preloaded = {name for name in libraries if preloads and name.startswith("libnvJitLink")}
        yield "torch", preloaded | (elf.needed_by_rpath(main) or set())
    if scene.jax_major:
        by_path = scene.packages["jax"].version >= _JAX_PRELOADS_FROM
        yield "jax", {name for name in libraries if by_path and _ENTRY_POINTS.fullmatch(name)}


def _loaded(own: Mapping[str, Path], foreign: Mapping[str, Path], direct: set[str]) -> dict[str, Path]:
    """The foreign libraries that end up in the process. An entry point with an RPATH finds its own parts."""
    for name in filter(_ENTRY_POINTS.fullmatch, own):
        if (
            (name in direct or name not in foreign)
            and own[name].exists()
            and elf.needed_by_rpath(own[name]) is not None
        ):
            return {}
    return {name: path for name, path in foreign.items() if name not in direct}


def shadows(scene: Scene) -> Iterator[Finding]:
    folders = list(filter(None, scene.environ.get("LD_LIBRARY_PATH", "").split(":")))
    if not (folders and scene.seats):
        return
    for name in filter(_WHEELS.fullmatch, scene.packages):
        package, installed = scene.packages[name], scene.neighbours.installed[name]
        own = {
            Path(path).name: installed.info.parent / path for path in installed.record if _PARTS.search(path)
        }
        foreign = _foreign(own, folders)
        for framework, direct in _direct(scene, own) if foreign else ():
            loaded = _loaded(own, foreign, direct)
            if found := _wrong(scene, package, loaded, whole=any(map(_ENTRY_POINTS.fullmatch, loaded))):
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

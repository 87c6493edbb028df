"""Put together one CUDA_HOME for a build, from an nvcc and the planned wheels' headers and libraries."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, dotted
from archpin.plugins.interfaces import Toolchain
from archpin.vendors.nvidia import compilers
from archpin.vendors.nvidia.compilers import nearest_known, said_by
from archpin.wheels.recipes import filled_variables

_WRAPPER = Path(__file__).parent / "scripts/nvcc.py"
_CHOOSES_GPUS = re.compile(r"\w*CUDA_?ARCH\w*")


def _capabilities(gpus: Sequence[Gpu], cuda: Number) -> list[Number]:
    return sorted({nearest_known(gpu.capability, cuda) or gpu.capability for gpu in gpus})


def variables(own: Mapping[str, str], gpus: Sequence[Gpu], cuda: Number, jobs: int) -> dict[str, str]:
    """The common variables and a project's `own`, filled in for these GPUs."""
    capabilities = _capabilities(gpus, cuda)
    values = {
        "dotted": ";".join(map(dotted, capabilities)),
        "real": ";".join(f"{major}{minor}-real" for major, minor in capabilities),
        "generations": ";".join(dict.fromkeys(f"{major}0" for major, _ in capabilities)),
    }
    return filled_variables("nvidia", own, jobs=jobs, **values)


class CudaToolchain(Toolchain):
    """An nvcc, and a C++ compiler that it accepts."""

    def __init__(self, cuda: Number, gpus: Sequence[Gpu], environ: Mapping[str, str], folder: Path) -> None:
        self._nvcc, self._gpus, self._environ = compilers.find(cuda, gpus, environ, folder), gpus, environ
        self._host = compilers.host_compiler(self._nvcc.cuda, environ)
        self.runtime, self.to_fetch, self.home = self._nvcc.cuda, self._nvcc.to_fetch, self._nvcc.home

    def __str__(self) -> str:
        return f"nvcc {dotted(self.runtime)} at {self._nvcc.path}"

    def assemble(
        self, folder: Path, sites: Sequence[Path], settings: Iterable[str], log: Path
    ) -> dict[str, str]:
        """nvcc's own files come first, so that its headers are of its own release."""
        includes, libraries, programs = self._own_folders()
        wheels = [each for site in sites for each in sorted(site.glob("nvidia/*"))]
        _link_all([*includes, *(each / "include" for each in wheels)], folder / "include")
        _link_all([*libraries, *(each / "lib" for each in wheels)], lib := folder / "lib64")
        for path in sorted(lib.glob("lib*.so.*")):  # Wheels have only the versioned names.
            if not os.path.lexists(plain := lib / f"{path.name.partition('.so.')[0]}.so"):
                plain.symlink_to(path.name)
        (folder / "lib").symlink_to("lib64")
        _link_all(programs, folder / "bin")
        self._add_driver_stub(folder)
        is_chosen = any(
            map(_CHOOSES_GPUS.search, (*self._environ, self._environ.get("CMAKE_ARGS", ""), *settings))
        )
        targets = (
            []
            if is_chosen
            else [10 * major + minor for major, minor in _capabilities(self._gpus, self.runtime)]
        )
        flags = [f"-I{folder}/include", f"-L{lib}", f"-L{lib}/stubs"]
        given = {
            "nvcc": str(self._nvcc.path),
            "host": self._host,
            "targets": targets,
            "flags": flags,
            "log": str(log),
        }
        (folder / "nvcc.json").write_text(json.dumps(given))
        (nvcc := folder / "bin/nvcc").unlink(missing_ok=True)
        wrapper = shlex.join([sys.executable, "-I", "-S", str(_WRAPPER), str(folder / "nvcc.json")])
        nvcc.write_text(f'#!/bin/sh\nexec {wrapper} "$@"\n')
        nvcc.chmod(0o755)
        searched = {
            "PATH": folder / "bin",
            "CMAKE_PREFIX_PATH": folder,
            "CMAKE_LIBRARY_PATH": f"{lib}:{lib}/stubs",
            "CPLUS_INCLUDE_PATH": folder / "include",
            "LIBRARY_PATH": f"{lib}:{lib}/stubs",
        }
        return {
            **{
                name: ":".join(filter(None, [str(first), self._environ.get(name)]))
                for name, first in searched.items()
            },
            **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(folder)),
            "CUDACXX": str(nvcc),
            "CXX": self._environ.get("CXX", self._host),
        }

    def _own_folders(self) -> tuple[list[Path], list[Path], list[Path]]:
        """Where nvcc has its headers, libraries and helper programs. It says so in a dry run."""
        said = said_by(self._nvcc.path, "--dryrun", "-ccbin", self._host, "-E", "-x", "cu", os.devnull)

        def stated(variable: str, flag: str) -> Iterator[Path]:
            for line in re.findall(rf"(?m)^#\$ {variable}=(.*)", said):
                yield from (
                    Path(os.path.normpath(word.removeprefix(flag)))
                    for word in shlex.split(line)
                    if word.startswith(flag)
                )

        here = next(stated("_HERE_", ""), self._nvcc.path.parent)
        top = here.parent
        return (
            [*stated("INCLUDES", "-I"), *([] if top == Path("/usr") else [top / "include"])],
            [
                *(each for each in stated("LIBRARIES", "-L") if each.name != "stubs"),
                *([] if top == Path("/usr") else [top / "lib64", top / "lib"]),
            ],
            [] if top == Path("/usr") else [here],
        )

    def _add_driver_stub(self, folder: Path) -> None:
        """To link to the driver, the names of its functions are enough. A toolkit has such a stub."""
        stubs, header = folder / "lib64/stubs", folder / "include/cuda.h"
        if (stubs / "libcuda.so").exists() or not header.exists():
            return
        stubs.unlink(missing_ok=True)
        stubs.mkdir()
        names = sorted(set(re.findall(r"\bcu[A-Z]\w+", header.read_text(errors="replace"))))
        (source := stubs / "stub.c").write_text("".join(f"void {name}(void) {{}}\n" for name in names))
        said_by(
            self._host,
            "-x",
            "c",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            stubs / "libcuda.so",
            source,
        )
        (stubs / "libcuda.so.1").symlink_to("libcuda.so")


def _link_all(folders: Iterable[Path], into: Path) -> None:
    """Of two entries with one name, the first counts."""
    into.mkdir(parents=True, exist_ok=True)
    for entry in (entry for folder in folders if folder.is_dir() for entry in folder.iterdir()):
        is_foreign = into.name == "lib64" and not re.match(r"lib(cu(?!rl|ps)|nv|nccl|npp)|stubs", entry.name)
        if not (is_foreign or os.path.lexists(into / entry.name)):
            (into / entry.name).symlink_to(entry)

"""Find an nvcc that fits a CUDA version, or say how to get one."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archpin.errors import InstallError
from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, dotted, number
from archpin.tables import table
from archpin.vendors.nvidia import toolkits

#: From this CUDA on, PyPI has the whole compiler. Before it, those wheels hold only ptxas.
_ON_PYPI_FROM = 13
#: nvvm and crt must be of nvcc's own release, and its requirements do not say so.
_PARTS = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-cccl", "nvidia-cuda-runtime")
_NAMED_BY = (("CUDACXX", ""), ("CUDA_HOME", "bin/nvcc"), ("CUDA_PATH", "bin/nvcc"))
_TIMEOUT = 60


class Nvcc(NamedTuple):
    path: Path
    cuda: Number
    #: What must be installed into `home` before it is there.
    to_fetch: tuple[str, ...] = ()
    home: Path = Path()


def said_by(*command: str | Path, timeout: float = _TIMEOUT) -> str:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            stdin=subprocess.DEVNULL,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr


def cuda_of_tool(path: str | Path, timeout: float = _TIMEOUT) -> Number:
    """The release of an nvcc, a ptxas or an nvlink. Empty if it does not say."""
    match = re.search(r"release (\d+\.\d+)", said_by(path, "--version", timeout=timeout))
    return number(match[1]) if match else ()


def _at(paths: Sequence[str | None]) -> Iterator[Nvcc]:
    for path in dict.fromkeys(each for each in paths if each and os.path.isfile(each)):
        if cuda := cuda_of_tool(path):
            yield Nvcc(Path(path).absolute(), cuda)


def find(cuda: Number, gpus: Sequence[Gpu], environ: Mapping[str, str], folder: Path) -> Nvcc:
    """The user's own if it has the right major, then one that was fetched into `folder`, then any other."""

    def fits(nvcc: Nvcc) -> bool:
        return nvcc.cuda[0] == cuda[0] and all(nearest_known(each.capability, nvcc.cuda) for each in gpus)

    named = [os.path.normpath(f"{environ[name]}/{below}") for name, below in _NAMED_BY if environ.get(name)]
    own = list(_at(named[:1] or [shutil.which("nvcc", path=environ.get("PATH", ""))]))
    home = folder / f"cuda-{dotted(cuda)}"
    kept = [*glob.glob(f"{glob.escape(str(home))}/nvidia/cu*/bin/nvcc"), str(home / "bin/nvcc")]
    if found := next(filter(fits, (*own, *_at(kept))), None):
        return found
    usual = [] if named else sorted(glob.glob("/usr/local/cuda*/bin/nvcc") + glob.glob("/opt/cuda*/bin/nvcc"))
    others = sorted(filter(fits, _at(usual)), key=lambda each: each.cuda != cuda)
    if others and (others[0].cuda == cuda or cuda[0] < _ON_PYPI_FROM):
        return others[0]
    if cuda[0] >= _ON_PYPI_FROM:
        wanted = tuple(f"{name}=={dotted(cuda)}.*" for name in _PARTS)
        return Nvcc(home / f"nvidia/cu{cuda[0]}/bin/nvcc", cuda, wanted, home)
    seen = f"{own[0].path} is of CUDA {dotted(own[0].cuda)}" if own else "none was found"
    raise InstallError(
        f"This build needs the nvcc of CUDA {cuda[0]}, and {seen}.", _how_to_get(cuda, home, environ)
    )


def _how_to_get(cuda: Number, home: Path, environ: Mapping[str, str]) -> list[str]:
    if cuda[0] < 12:
        return [f"Install NVIDIA's CUDA toolkit {dotted(cuda)}, and set CUDA_HOME to its folder."]
    conda = next(
        (each for each in ("micromamba", "mamba") if shutil.which(each, path=environ.get("PATH"))), "conda"
    )
    command = [
        conda,
        "create",
        "--yes",
        "--prefix",
        str(home),
        "-c",
        "conda-forge",
        f"cuda-nvcc-impl={dotted(cuda)}",
    ]
    return [f"Fix: {shlex.join(command)}", "archpin finds it there. Then run this command again."]


def nearest_known(capability: Number, cuda: Number) -> Number | None:
    """The newest capability that this nvcc knows and whose code runs on such a GPU."""
    if not cuda or toolkits.can_target(cuda if cuda[1:] else (*cuda, 99), capability) is not False:
        return capability
    same = (each for each in toolkits.generations() if each[0] == capability[0] and each < capability)
    return max(
        (each for each in same if toolkits.can_target(cuda, each) and not toolkits.is_tegra(each)),
        default=None,
    )


def host_compiler(cuda: Number, environ: Mapping[str, str]) -> str:
    """A C++ compiler that this nvcc accepts. One that the user names is taken as it is."""
    if named := environ.get("CUDAHOSTCXX") or environ.get("CXX"):
        return shlex.split(named)[-1]
    limits = {number(version): newest for version, newest in table("cuda")["newest_gcc"].items()}
    newest = limits[max((each for each in limits if each <= (*cuda, 99)), default=min(limits))]
    is_known = cuda[0] <= max(limits)[0]
    names = ["g++", "c++", *(f"g++-{major}" for major in range(newest, 6, -1))]
    found = list(filter(None, (shutil.which(name, path=environ.get("PATH", "")) for name in names)))
    for path in found:
        version = re.match(r"\d+", said_by(path, "-dumpversion"))
        if not (is_known and version) or int(version[0]) <= newest:
            return path
    seen = "there is only a newer one" if found else "there is none"
    message = f"The nvcc of CUDA {dotted(cuda)} needs g++ {newest} or older, and {seen}."
    raise InstallError(message, [f"Fix: install it, such as with: apt-get install g++-{newest}"])

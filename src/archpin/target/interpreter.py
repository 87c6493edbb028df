"""Find the environment to act on, and ask its interpreter about itself."""

from __future__ import annotations

import ast
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from archpin import libraries
from archpin.errors import UsageError
from archpin.target import probe
from archpin.target.python import Python


@dataclass(frozen=True)
class Interpreter:
    """The Python that archpin acts on, and where its packages live."""

    executable: str
    python: Python
    prefix: Path
    is_venv: bool
    stdlib: Path
    include: Path
    #: Where installers put packages, and everywhere that imports look.
    site_folders: tuple[Path, ...]
    sys_path: tuple[Path, ...]

    @property
    def site(self) -> Path:
        return self.site_folders[0]

    @cached_property
    def searched_first(self) -> tuple[Path, ...]:
        """The folders that come before site-packages, such as PYTHONPATH's and the user site."""
        own = {os.path.realpath(folder) for folder in self.site_folders}
        at = next((at for at, each in enumerate(self.sys_path) if os.path.realpath(each) in own), None)
        # A system's site-packages is on the path only once it exists, and then before the system's own.
        listed = self.sys_path[:at] if at is not None else self.sys_path
        skipped = self.stdlib if at is not None else self.prefix
        return tuple(folder for folder in listed if not folder.is_relative_to(skipped))

    @property
    def managed_by_system(self) -> bool:
        """Whether PEP 668 forbids installing here."""
        return not self.is_venv and (self.stdlib / "EXTERNALLY-MANAGED").is_file()


def find(given: str | None) -> Interpreter:
    """The interpreter at a path, in an environment's folder or on PATH. By default, the active one."""
    executable = _locate(given) if given else _active()
    if os.path.abspath(executable) == sys.executable:
        data = probe.describe()
        data["sys_path"] = _own_search_path()
    else:
        data = _ask(executable)
    if data["implementation"] != "cpython":
        raise UsageError(f"{executable} is not CPython, and GPU wheels are built for nothing else.")
    paths = {name: Path(path) for name, path in data["paths"].items()}
    return Interpreter(
        data["executable"],
        Python(tuple(data["version"]), data["platform"], data["free_threaded"], data["markers"]),
        Path(data["prefix"]),
        data["is_venv"],
        paths["stdlib"],
        paths["include"],
        tuple(dict.fromkeys([paths["purelib"], paths["platlib"]])),
        tuple(map(Path, dict.fromkeys(data["sys_path"]))),
    )


def _own_search_path() -> list[str]:
    """`sys.path` without what is there only for this program."""
    path = [entry for entry in sys.path if entry != str(libraries.folder())]
    start = (os.getcwd(), os.path.dirname(os.path.realpath(sys.argv[0])))
    return list(filter(None, path[1:] if path[0] in start else path))


def create_venv(folder: Path, base: str | None, *, with_pip: bool) -> None:
    """Make a virtual environment from the `base` interpreter, or else from the active one."""
    half_made = (folder / "pyvenv.cfg").exists() and not os.path.lexists(folder / "bin/python")
    if folder.exists() and not half_made and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists, and is not a working environment.", ["Choose another folder."])
    executable = _locate(base) if base else _active()
    command = [executable, "-I", "-m", "venv", *([] if with_pip else ["--without-pip"]), str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UsageError(f"{executable} cannot create {folder}.", (done.stdout + done.stderr).splitlines())


def _ask(executable: str) -> dict[str, Any]:
    source = Path(probe.__file__).read_text("utf-8")
    # With -c, a sysconfig.py in the working folder would be imported in place of the real one.
    program = f"import sys; sys.path[:] = filter(None, sys.path); exec({source!r})"
    try:
        done = subprocess.run([executable, "-c", program], capture_output=True, timeout=60, check=True)
        data: dict[str, Any] = ast.literal_eval(done.stdout.splitlines()[-1].decode())
        if tuple(data["version"]) >= (3, 8):
            return data
    except (OSError, subprocess.SubprocessError, ValueError, SyntaxError, IndexError, TypeError):
        pass
    raise UsageError(f"{executable} is not a working Python 3.8 or newer.")


def python_in(folder: Path) -> str | None:
    names = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
    return next((str(folder / name) for name in names if (folder / name).is_file()), None)


def _locate(given: str) -> str:
    path = Path(given).expanduser()
    found = python_in(path) if path.is_dir() else shutil.which(str(path) if os.sep in given else given)
    found = found or (shutil.which(f"python{given}") if given[0].isdigit() else None)
    if not found:
        raise UsageError(
            f"No Python was found at {given}.", ["Give an interpreter, or a virtual environment's folder."]
        )
    return os.path.abspath(found)


def _active() -> str:
    own = Path(sys.prefix)
    is_tool = (
        any((own / name).exists() for name in ("pipx_metadata.json", "uv-receipt.toml"))
        or "archive-v0" in own.parts
    )
    in_own_venv = sys.prefix != sys.base_prefix and not is_tool
    # conda activates `base` in every shell, which says little about where packages should go.
    conda = (
        None
        if in_own_venv and os.environ.get("CONDA_DEFAULT_ENV") == "base"
        else os.environ.get("CONDA_PREFIX")
    )
    for prefix in filter(None, (os.environ.get("VIRTUAL_ENV"), conda)):
        return sys.executable if Path(prefix) == own else _locate(prefix)
    if not is_tool:
        return sys.executable
    return python_in(Path.cwd() / ".venv") or _locate("python" if shutil.which("python") else "python3")

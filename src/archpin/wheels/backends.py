"""Unpack a project's source, and call its build backend (PEP 517) in the target interpreter."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing, UnsupportedOperation

from archpin.errors import InstallError
from archpin.subprocesses import Subprocesses
from archpin.tables import table
from archpin.wheels.recipes import Recipe, name_in

_ERROR = re.compile(
    r"(?:: |^)(?:fatal )?error\b|\w+ fatal +:|undefined reference|cannot find -l|^Killed|CMake Error"
)
#: A longer line is a command.
_LONGEST_MESSAGE = 600
_SUMMARY = re.compile(r"^error: command|collect2|returned non-zero|Error compiling objects")


class BuildFailedError(Exception):
    """The backend's process failed. The log says why."""


def unpack(archive: Path, folder: Path) -> Path:
    """Gives the project's top folder."""
    import tarfile
    import zipfile

    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
        else:
            with tarfile.open(archive) as packed:
                packed.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InstallError(f"Cannot unpack {archive.name}: {error}.") from None
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def first_error(lines: Sequence[str]) -> list[str]:
    """A compiler's first error with the lines that show the place, or else the end of the log."""
    for at, line in enumerate(lines):
        if len(line) < _LONGEST_MESSAGE and _ERROR.search(line) and not _SUMMARY.search(line):
            return [line, *itertools.takewhile(lambda each: each.startswith(" "), lines[at + 1 : at + 3])]
    return [each[:_LONGEST_MESSAGE] for each in lines if each.strip()][-4:]


class Backend:
    """One project's backend. It sees its own build requirements, then `folders`, then the environment."""

    def __init__(self, recipe: Recipe, tree: Path, subprocesses: Subprocesses, log: Path) -> None:
        self._recipe, self._subprocesses, self._log = recipe, subprocesses, log
        self._tools = subprocesses.scratch_file("tools", "").with_name("site")
        source = recipe.source
        self._hooks = BuildBackendHookCaller(
            str(tree),
            source.backend,
            list(source.backend_path) or None,
            self._run,
            subprocesses.interpreter.executable,
        )
        self.folders: list[Path] = []
        self.variables: dict[str, str] = {}
        #: Told of each line that the backend prints.
        self.watch: Callable[[str], None] = lambda line: None

    @property
    def requirements(self) -> list[str]:
        """Those that it states, and those that its setup.py takes for granted."""
        source, known = self._recipe.source, table("builds")["modules"]
        return [*source.build_requires, *(known[each] for each in source.mentions if each in known)]

    def provide(self, requirements: Iterable[str], *, without: Iterable[str]) -> None:
        """Install build requirements, apart from those named `without`."""
        left_out = set(without)
        if wanted := [each for each in requirements if name_in(each) not in left_out]:
            self._subprocesses.install_tools(wanted, self._tools, left_out)

    def call(self, hook: str, *arguments: Any) -> Any:
        try:
            with warnings.catch_warnings():  # The backend's own would be raised here again.
                warnings.simplefilter("ignore")
                return getattr(self._hooks, hook)(*arguments)
        except (BackendUnavailable, HookMissing, UnsupportedOperation) as error:
            with self._log.open("a", encoding="utf-8") as log:
                log.write(f"{getattr(error, 'traceback', '') or error!r}\n")
            raise BuildFailedError from None

    def _run(
        self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        variables = {**self._recipe.forcing, **os.environ, **self.variables, **(extra_environ or {})}
        paths = (self._tools, *self.folders, *filter(None, [os.environ.get("PYTHONPATH")]))
        scripts = (
            self._tools / "bin",
            *(each.parents[2] / "bin" for each in self.folders),
            Path(cmd[0]).parent,
        )
        variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        variables["PATH"] = os.pathsep.join([*map(str, scripts), variables.get("PATH", "")])
        if self._subprocesses.logged(cmd, variables, Path(cwd or "."), self._log, self.watch):
            raise BuildFailedError

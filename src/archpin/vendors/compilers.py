"""A compiler that only the system can provide."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from archpin.errors import InstallError
from archpin.model.numbers import Number
from archpin.plugins.interfaces import Toolchain


class SystemToolchain(Toolchain):
    """`program` is looked for under the folders in the `variables`, on PATH, and under the `usual` folder."""

    def __init__(
        self,
        program: str,
        variables: Sequence[str],
        usual: Path,
        runtime: Number,
        environ: Mapping[str, str],
        *,
        hint: str,
    ) -> None:
        named = [str(Path(environ[name], "bin")) for name in variables if environ.get(name)]
        self._variables, self._path = variables, environ.get("PATH", "")
        found = shutil.which(program, path=os.pathsep.join([*named, self._path, str(usual / "bin")]))
        if not found:
            raise InstallError(f"That needs {program}, which is not here.", [hint])
        self._program, self.runtime = Path(found), runtime
        self.home = self._program.resolve().parent.parent

    def __str__(self) -> str:
        return f"{self._program.name} at {self._program}"

    def assemble(
        self, folder: Path, sites: Sequence[Path], settings: Iterable[str], log: Path
    ) -> dict[str, str]:
        path = f"{self._program.parent}{os.pathsep}{self._path}"
        return {**dict.fromkeys(self._variables, str(self.home)), "PATH": path}

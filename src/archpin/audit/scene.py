"""The environment under examination, and what a finding about it looks like."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from archpin.compat.hardware import Seat
from archpin.environment.protection import advice, is_off_limits
from archpin.index.cache import Cache
from archpin.planning.model import Package
from archpin.planning.neighbours import Neighbours
from archpin.stacks.base import Context
from archpin.target.interpreter import Interpreter
from archpin.validate.run import Result, exercise


class Finding(NamedTuple):
    """An error stops ordinary training. A warning stops a part, such as torch.compile."""

    severity: Literal["error", "warning"]
    package: str
    message: str
    #: A command, where one exists.
    fix: str
    #: The packages that `check --fix` plans anew for it.
    repair: tuple[str, ...] = ()
    #: Whether it is only that another process has the GPU.
    busy: bool = False


@dataclass(frozen=True)
class Scene:
    interpreter: Interpreter
    neighbours: Neighbours
    #: The GPU packages, each with its verdict.
    packages: Mapping[str, Package]
    context: Context
    environ: Mapping[str, str]
    cache: Cache
    #: The options that make another archpin command act on the same environment and GPUs.
    flags: str

    @property
    def seats(self) -> tuple[Seat, ...]:
        return self.context.seats

    @property
    def jax_major(self) -> int:
        """The CUDA major of JAX's plugin or CUDA jaxlib, or 0 if it has neither."""
        parts = (each for name, each in self.packages.items() if name == "jaxlib" or name.endswith("-plugin"))
        return (
            max((major for each in parts for major in each.majors), default=0)
            if "jax" in self.packages
            else 0
        )

    def on_path(self, program: str) -> Path | None:
        found = shutil.which(program, path=self.environ.get("PATH", ""))
        return Path(found) if found else None

    def exercise(
        self, package: str, script: str, settings: Mapping[str, Any], **variables: str
    ) -> list[Result]:
        if not self.cache.folder:  # With --no-cache, the child must leave nothing behind either.
            variables |= {"PYTHONDONTWRITEBYTECODE": "1", "CUDA_CACHE_DISABLE": "1"}
        return exercise(self.interpreter.executable, package, script, settings, variables, self.cache.scratch)

    def install(self, *arguments: str) -> str:
        """The command that installs these here."""
        return f"archpin install {shlex.join(arguments)}{self.flags}"

    @property
    def fix_command(self) -> str:
        return f"archpin check --fix{self.flags}"

    def fault(self, name: str, message: str, *others: str) -> Finding:
        """An error that other packages cure."""
        installed = self.neighbours.installed.get(name)
        if installed and is_off_limits(installed):
            fix = advice(installed, self.neighbours.installed, self.interpreter, self.environ, self.flags)
            return Finding(
                "error", name, f"{message} It {installed.standing}, so archpin leaves it alone.", fix
            )
        return Finding("error", name, message, self.fix_command, (name, *others))

    def file(self, name: str, ending: str) -> Path | None:
        """The file of an installed package whose path ends so."""
        installed = self.neighbours.installed[name]
        paths = (installed.info.parent / path for path in installed.record if path.endswith(ending))
        return next((path for path in paths if path.exists()), None)

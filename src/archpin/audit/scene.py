"""The environment under examination, and what a finding about it looks like."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from archpin.compat.hardware import Seat
from archpin.index.cache import Cache
from archpin.resolver.model import Package
from archpin.resolver.neighbours import Neighbours
from archpin.stacks.base import Context
from archpin.target.interpreter import Interpreter


class Finding(NamedTuple):
    """An error stops ordinary training. A warning stops a part, such as torch.compile."""

    severity: Literal["error", "warning"]
    package: str
    message: str
    #: A command, where one exists.
    fix: str
    #: The packages that `check --fix` plans anew for it.
    repair: tuple[str, ...] = ()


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
    def quiet(self) -> dict[str, str]:
        """Variables for a child, so that with --no-cache it leaves nothing behind."""
        return {} if self.cache.folder else {"PYTHONDONTWRITEBYTECODE": "1", "CUDA_CACHE_DISABLE": "1"}

    @property
    def fix_command(self) -> str:
        return f"archpin check --fix{self.flags}"

    def fault(self, name: str, message: str, *others: str) -> Finding:
        """An error that other packages cure."""
        installed = self.neighbours.installed.get(name)
        if installed and installed.owner and installed.local:
            fix = f"change it with {installed.owner}'s own tools, or use a new virtual environment: python -m venv .venv"
            return Finding(
                "error", name, f"{message} It belongs to {installed.owner}, so archpin leaves it alone.", fix
            )
        return Finding("error", name, message, self.fix_command, (name, *others))

    def file(self, name: str, ending: str) -> Path | None:
        """The file of an installed package whose path ends so."""
        installed = self.neighbours.installed[name]
        paths = (installed.info.parent / path for path in installed.record if path.endswith(ending))
        return next((path for path in paths if path.exists()), None)

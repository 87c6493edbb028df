"""The environment under examination."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archpin.environment.protection import advice, is_off_limits
from archpin.index.cache import Cache
from archpin.model.findings import Finding
from archpin.model.hardware import Device
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Package
from archpin.plugins.packages import Context
from archpin.target.interpreter import Interpreter
from archpin.validate.run import Result, exercise


@dataclass(frozen=True)
class Environment:
    """What an audit may look at and run, and how it words a fix for this environment."""

    interpreter: Interpreter
    present: InstalledPackages
    #: The GPU packages, each with its verdict.
    packages: Mapping[str, Package]
    context: Context
    environ: Mapping[str, str]
    cache: Cache
    #: The options that make another archpin command act on the same environment and GPUs.
    flags: str
    #: That of this machine, if one was found.
    driver_version: str | None = None

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.context.devices

    def on_path(self, program: str) -> Path | None:
        found = shutil.which(program, path=self.environ.get("PATH", ""))
        return Path(found) if found else None

    def exercise(
        self, package: str, script: Path, settings: Mapping[str, Any], **variables: str
    ) -> list[Result]:
        if not self.cache.folder:  # With --no-cache, the child must leave nothing behind either.
            variables |= {"PYTHONDONTWRITEBYTECODE": "1", **self.context.vendor.no_cache_variables}
            variables |= dict.fromkeys(["XDG_CACHE_HOME", "XDG_CONFIG_HOME"], str(self.cache.scratch))
        return exercise(
            self.interpreter.executable,
            package,
            script,
            settings,
            self.environ,
            variables,
            self.cache.scratch,
        )

    def install(self, *arguments: str) -> str:
        """The command that installs these here."""
        return f"archpin install {shlex.join(arguments)}{self.flags}"

    @property
    def fix_command(self) -> str:
        return f"archpin check --fix{self.flags}"

    def fault(self, name: str, message: str, *others: str) -> Finding:
        """An error that other packages cure."""
        installed = self.present.installed.get(name)
        if installed and is_off_limits(installed):
            fix = advice(installed, self.present.installed, self.interpreter, self.environ, self.flags)
            return Finding(
                "error", name, f"{message} It {installed.standing}, so archpin leaves it alone.", fix
            )
        return Finding("error", name, message, self.fix_command, (name, *others))

    def file(self, name: str, ending: str) -> Path | None:
        """The file of an installed package whose path ends so."""
        installed = self.present.installed[name]
        paths = (installed.info.parent / path for path in installed.record if path.endswith(ending))
        return next((path for path in paths if path.exists()), None)

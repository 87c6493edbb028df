"""The installed packages that archpin may not replace, and what the user can do about one."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping

from archpin import registry
from archpin.environment import hiding
from archpin.plugins.packages import framework_of
from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter


def _is_untouchable(package: Installed) -> bool:
    """Another package manager has it, or a copy in site-packages would not be imported."""
    return package.hides or bool(package.local and package.owner)


def is_off_limits(package: Installed) -> bool:
    """Whether a repair must leave it alone."""
    return _is_untouchable(package) or package.origin in ("editable", "vcs", "folder")


def held(installed: Mapping[str, Installed], named: Collection[str]) -> frozenset[str]:
    """What did not come from an index is the user's own, and changes only if they have `named` it."""
    return frozenset(
        name
        for name, each in installed.items()
        if _is_untouchable(each) or (each.origin and name not in named)
    )


def advice(
    package: Installed,
    installed: Mapping[str, Installed],
    interpreter: Interpreter,
    environ: Mapping[str, str],
    flags: str,
) -> str:
    """The command that replaces a held package. `flags` make archpin act on the same environment and GPUs."""
    if package.hides:
        return hiding.uncover(package.info, package.name, interpreter, environ)
    if not _is_untouchable(package):
        return f"rebuild it, or replace it with a release: archpin install -U {package.name}{flags}"
    if package.owner != "conda":
        return "change it with the system's own tools, or start afresh with archpin install --venv .venv"
    framework = framework_of(package.name)
    tied = (framework.name, *framework.companions) if framework else ()
    names = [name for name in (tied if package.name in tied else [package.name]) if name in installed]
    owned = [installed[name] for name in names if installed[name].owner == "conda"]
    return f"{_conda_removal(owned, environ)} && archpin install {' '.join(names)}{flags}"


def _conda_removal(packages: list[Installed], environ: Mapping[str, str]) -> str:
    """`--force` leaves the packages that depend on these."""
    program, prefix = (
        environ.get("CONDA_EXE") or environ.get("MAMBA_EXE") or "conda",
        packages[0].conda.prefix,
    )
    names = [each.conda_package or each.name for each in packages]
    for framework in registry.frameworks():
        names = framework.conda_packages(names, prefix)
    return shlex.join([program, "remove", "--force", "--yes", "--prefix", str(prefix), *names])

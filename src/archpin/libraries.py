"""archpin's spare copies of its own libraries.

When archpin replaces one of them in the environment that it runs from, it first copies it to this folder, and
uses that copy from then on. So it can install any version of requests or packaging, and still start.
This module is imported before any of them, and needs only the standard library.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from functools import cache
from pathlib import Path

from archpin import __version__

#: The folder in site-packages that holds all that archpin keeps there.
STATE = ".archpin"


@cache
def folder() -> Path:
    return Path(sysconfig.get_path("purelib"), STATE, f"libraries-{__version__}")


def prefer_spares() -> None:
    """Import from the spare copies from now on. Only for a process of archpin's own."""
    if not folder().is_dir():
        return
    if str(folder()) not in sys.path:
        sys.path.insert(0, str(folder()))
    sys.path_importer_cache.pop(str(folder()), None)
    for name, module in list(sys.modules.items()):  # A loaded package may yet import more of its parts.
        if (
            "__path__" in getattr(module, "__dict__", ())
            and (spare := folder().joinpath(*name.split("."))).is_dir()
        ):
            module.__path__ = [str(spare)]


def pip_command() -> list[str]:
    spare = folder() / "pip"
    return [sys.executable, str(spare)] if spare.is_dir() else [sys.executable, "-m", "pip"]


def uv_program() -> str:
    if (spare := folder() / "bin" / ("uv.exe" if os.name == "nt" else "uv")).is_file():
        return str(spare)
    from uv import find_uv_bin

    return str(find_uv_bin())


def program(name: str) -> str:
    """One that a library of archpin's has installed, for this environment or for this user."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [folder() / "bin", *(Path(sysconfig.get_path("scripts", each)) for each in schemes)]
    return next((str(each / name) for each in folders if (each / name).is_file()), name)


def unsuitable() -> list[str]:
    """The requirements of archpin that another installer has left unmet."""
    from importlib import metadata

    def release(version: str) -> list[int]:
        return [int(part) for part in version.split(".") if part.isdigit()]

    try:
        listed = [line.partition(">=") for line in metadata.requires("archpin") or () if ";" not in line]
    except metadata.PackageNotFoundError:
        return []
    found = {
        name: next((each.version for each in metadata.distributions(name=name)), "") for name, _, _ in listed
    }
    return [f"{name}>={lowest}" for name, _, lowest in listed if release(found[name]) < release(lowest)]

"""Copies that Python finds before those in site-packages."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter


def hidden_by(package: Installed, interpreter: Interpreter) -> Path | None:
    """The module that an import finds in place of this package's. It needs no metadata to be found."""
    if package.hides or not any(map(Path.is_dir, interpreter.searched_first)):
        return None
    modules = package.modules
    # Stray modules such as `tests` are hidden all the time, and nobody minds.
    main = [each for each in modules if canonicalize_name(each) == package.name] or modules - {
        "tests",
        "test",
    }
    places = (
        folder / name
        for folder in interpreter.searched_first
        for module in (main if len(main) == 1 else ())
        for name in (f"{module}/__init__.py", f"{module}.py")
    )
    return next(filter(os.path.isfile, places), None)


def uncover(path: Path, name: str, interpreter: Interpreter, environ: Mapping[str, str]) -> str:
    """How to stop the copy of `name` at `path` from coming first."""
    folder = next(each for each in interpreter.searched_first if each in path.parents[:2])
    entries = list(filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)))
    others = [each for each in entries if Path(os.path.abspath(each)) != folder]
    if others != entries:
        return f"export PYTHONPATH={shlex.quote(os.pathsep.join(others))}" if others else "unset PYTHONPATH"
    if folder.name == "site-packages":  # The user site.
        return f"export PYTHONNOUSERSITE=1, or: {shlex.quote(interpreter.executable)} -m pip uninstall {name}"
    return f"take {folder} off Python's search path"

"""A note in site-packages of the change under way: enough to finish it after a kill, or to undo it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from archpin.errors import InstallError
from archpin.files import write_all
from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter

FORMAT = 1


@dataclass
class Journal:
    #: For each package that the change touches, the requirement that gives its earlier copy, or "" if none.
    before: dict[str, str] = field(default_factory=dict)
    #: The names to be installed, and those to be removed.
    install: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    finished: bool = False


def _path(interpreter: Interpreter) -> Path:
    return interpreter.site_folders[0] / ".archpin-journal.json"


def load(interpreter: Interpreter) -> Journal | None:
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        data = json.loads(_path(interpreter).read_bytes())
        return Journal(**data) if data.pop("format", None) == FORMAT else None
    return None


def save(journal: Journal, interpreter: Interpreter) -> None:
    try:
        write_all({_path(interpreter): json.dumps({"format": FORMAT, **asdict(journal)}, indent=1).encode()})
    except OSError as error:
        hints = (
            ["Use a virtual environment: python -m venv .venv"] if isinstance(error, PermissionError) else []
        )
        raise InstallError(
            f"Cannot write to {interpreter.site_folders[0]}: {error.strerror}.", hints
        ) from None


def discard(interpreter: Interpreter) -> None:
    _path(interpreter).unlink(missing_ok=True)


def requirement_of(installed: Installed | None) -> str:
    if installed is None or not installed.local:
        return ""
    origin = installed.direct_url
    if "url" not in origin:
        return f"{installed.name}==={installed.version}"
    url, vcs = origin["url"], origin.get("vcs_info")
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    url += f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
    line = f"{installed.name} @ {url}"
    return f"-e {line}" if origin.get("dir_info", {}).get("editable") else line


def damaged(journal: Journal, installed: Mapping[str, Installed]) -> set[str]:
    """The packages that an unfinished change left half written or half removed."""
    present = (installed[name] for name in journal.before if name in installed and installed[name].local)
    return {each.name for each in present if not each.record or each.altered()}


def interrupted(interpreter: Interpreter, installed: Mapping[str, Installed]) -> Journal | None:
    """The change that began and did not end, if there is one."""
    journal = load(interpreter)
    return journal if journal and not journal.finished and not untouched(journal, installed) else None


def untouched(journal: Journal, installed: Mapping[str, Installed]) -> bool:
    same = all(requirement_of(installed.get(name)) == earlier for name, earlier in journal.before.items())
    return same and not damaged(journal, installed)

"""Read the undo journal of format 1, which archpin 0.1.0 wrote: the versions before its last change."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from archpin.environment import ownership
from archpin.target.installed import Installed
from archpin.target.interpreter import Interpreter


class Journal(NamedTuple):
    path: Path
    #: For each package that the change touched, the requirement that gives its earlier copy, or "" if none.
    before: dict[str, str]
    finished: bool

    def is_as_before(self, name: str, installed: Mapping[str, Installed]) -> bool:
        copy = installed.get(name)
        whole = not (copy and copy.local) or (copy.record and not copy.altered())
        return bool(whole) and _requirement_of(copy) == self.before[name]

    def is_interrupted(self, installed: Mapping[str, Installed]) -> bool:
        return not self.finished and not all(self.is_as_before(name, installed) for name in self.before)

    def debris(self) -> Iterator[str]:
        """The files that a killed pip had put aside, in folders such as `~orch`."""
        for stash in self.path.parent.glob("~*/"):
            if any(stash.name[1:].lower().startswith(name.replace("-", "_")[1:]) for name in self.before):
                yield from (f"{stash.name}/{path}" for path in ownership.files_below(stash))


def load(interpreter: Interpreter) -> Journal | None:
    path = interpreter.site / ".archpin-journal.json"
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        data = json.loads(path.read_bytes())
        return Journal(path, dict(data["before"]), data["finished"]) if data["format"] == 1 else None
    return None


def _requirement_of(installed: Installed | None) -> str:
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

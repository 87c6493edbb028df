"""The metadata in a script's comment (PEP 723), as the text of a pyproject.toml, and back. No I/O."""

from __future__ import annotations

import re
from pathlib import Path

from archpin.errors import UsageError

_BLOCK = re.compile(r"(?m)^# /// script[ \t]*(\r?\n)((?:#(?: [^\r\n]*)?\r?\n)*)# ///[ \t]*\r?$")
#: Its top-level keys are those of a project.
_TABLE = "[project]\n"


def is_script(path: str | Path) -> bool:
    return str(path).lower().endswith((".py", ".pyw"))


def _block(text: str, path: Path) -> re.Match[str]:
    blocks = list(_BLOCK.finditer(text))
    if len(blocks) == 1:
        return blocks[0]
    if blocks:
        raise UsageError(f"{path} has several `# /// script` blocks.")
    if re.search(r"(?m)^\s*#\s*/// script", text):
        hint = "Each of its lines must start with `# `, and the last must be `# ///`."
        raise UsageError(f"The `# /// script` block in {path} is not well formed.", [hint])
    hint = (
        "To install that project, name its folder."
        if path.name == "setup.py"
        else "`uv add --script` writes one."
    )
    raise UsageError(f"{path} has no `# /// script` block that lists its dependencies.", [hint])


def as_project(text: str, path: Path) -> str:
    return _TABLE + "".join(f"{line[2:]}\n" for line in _block(text, path)[2].splitlines())


def with_project(text: str, project: str, path: Path) -> str:
    """The script, with its block holding what `as_project` gave after an edit."""
    block = _block(text, path)
    lines = project.removeprefix(_TABLE).splitlines()
    comment = "".join(f"#{' ' * bool(line)}{line}{block[1]}" for line in lines)
    return (
        text if project == as_project(text, path) else text[: block.start(2)] + comment + text[block.end(2) :]
    )

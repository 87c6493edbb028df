"""Name the cause of a failed check, from indexes/errors.toml. No I/O."""

from __future__ import annotations

import re
from typing import NamedTuple

from archpin.tables import table


class Diagnosis(NamedTuple):
    cause: str
    #: What to do, where the machine or its settings are at fault. Empty if other packages are the cure.
    fix: str
    #: The line that showed it.
    evidence: str
    #: What the table calls it, where code must tell it from others. "busy": another process has the GPU.
    code: str = ""
    #: Whether it counts as an error even in a check that is not essential.
    always_error: bool = False


def diagnose(error: str) -> Diagnosis:
    lines = error.splitlines() or [""]
    for row in table("errors")["error"]:
        if found := next(filter(None, (re.search(row["pattern"], line) for line in lines)), None):
            cause, fix = (text.format_map(found.groupdict()) for text in (row["cause"], row.get("fix", "")))
            return Diagnosis(cause, fix, found.string[:400], row.get("code", ""))
    return Diagnosis("", "", " ".join(lines[:2])[:400])

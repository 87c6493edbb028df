"""Name the cause of a failed check, from indexes/errors.toml. No I/O."""

from __future__ import annotations

import re
from typing import NamedTuple

from archpin.tables import table


class Diagnosis(NamedTuple):
    cause: str
    #: A command or an instruction. Empty if other packages are the cure.
    fix: str
    #: The line that showed it.
    evidence: str
    #: Whether the fault lies with the machine or its settings, so that no change of packages helps.
    external: bool = False


def diagnose(error: str) -> Diagnosis:
    lines = error.splitlines() or [""]
    for row in table("errors")["error"]:
        if line := next((line for line in lines if re.search(row["pattern"], line)), None):
            return Diagnosis(row["cause"], row.get("fix", ""), line[:400], "fix" in row)
    return Diagnosis("", "", " ".join(lines[:2])[:400])

"""Which packages may be to blame for a failed import, and from what time to take them. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import datetime

from archpin.tables import table
from archpin.validate.run import Result

_NAMED = re.compile(r"(?:from|module|module named|import name '\w+' from) '([\w.]+)'")


def cause(result: Result) -> str:
    """The first line of the error, without the path that an ImportError ends in."""
    return result.detail.partition("\n")[0].partition(" (/")[0]


def known_cure(result: Result) -> str | None:
    """The requirement that cures an error which indexes/trials.toml lists."""
    cures: Mapping[str, str] = table("trials")["cures"]
    return next((each for pattern, each in cures.items() if re.search(pattern, result.detail)), None)


def involved(result: Result, owner: Callable[[str], str | None]) -> tuple[list[str], list[str]]:
    """The packages whose code was running, the innermost first, and those that the error names."""
    running = [*filter(None, map(owner, result.modules)), result.package]
    named = filter(None, map(owner, _NAMED.findall(cause(result))))
    return list(dict.fromkeys(running)), list(dict.fromkeys(named))


def in_order(running: list[str], named: list[str], released: Callable[[str], datetime | None]) -> list[str]:
    """The likeliest first. A package that lacks a name is to blame if it is newer than the one that asked."""
    asked = released(running[0])
    newer = [each for each in named if asked and (date := released(each)) and date > asked]
    return list(dict.fromkeys([*newer, running[0], *named, *running]))

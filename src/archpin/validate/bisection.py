"""Find the newest release that works, in few tries. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar

from packaging.version import Version

T = TypeVar("T")

#: The tries that go to finding any release that works, and to the whole search.
_FIRST_TRIES, TRIES = 5, 12


def newest_working(
    releases: Sequence[Version], guess: int, works: Callable[[Version], bool]
) -> Version | None:
    """`releases` are newest first, and the one at `guess` is the likeliest to work.

    Releases that are too old fail too, so it first looks on both sides of the guess for one that works.
    Between that and the newer ones that fail, it takes there to be one boundary.
    """
    last = len(releases) - 1
    likeliest = (guess, guess // 2, 2 * guess + 3, 4 * guess + 15, last // 2, 0)
    probes = list(dict.fromkeys(min(at, last) for at in likeliest if releases))[:_FIRST_TRIES]
    good = next((at for at in probes if works(releases[at])), None)
    if good is None:
        return None
    tries = probes.index(good) + 1
    bad = max((at for at in probes[:tries] if at < good), default=-1)
    while good - bad > 1 and tries < TRIES:
        middle, tries = (good + bad) // 2, tries + 1
        good, bad = (middle, bad) if works(releases[middle]) else (good, middle)
    return releases[good]


def one_that_cures(changes: list[T], cures: Callable[[list[T]], bool]) -> T | None:
    """If all of these changes together cure a fault, the one that most likely does so alone."""
    if not (changes and cures(changes)):
        return None
    while half := changes[: len(changes) // 2]:
        changes = half if cures(half) else changes[len(half) :]
    return changes[0]


def current_at(dates: Sequence[datetime | None], time: datetime | None) -> int:
    """The position of the newest release that existed at `time`. Without dates, that of the newest."""
    return next((at for at, date in enumerate(dates) if date and time and date <= time), 0)

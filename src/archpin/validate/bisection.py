"""Find the newest release that works, in few tries. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import TypeVar

from packaging.version import Version

T = TypeVar("T")

#: The tries that go to finding any release that works, and to the whole search.
_FIRST_TRIES, TRIES = 7, 12


class Tried(Enum):
    WORKS = auto()
    #: It fails as the newest did, or in another way, which is the sign of a release that is too old.
    SAME_ERROR = auto()
    OTHER_ERROR = auto()


def newest_working(
    releases: Sequence[Version], guess: int, attempt: Callable[[Version], Tried]
) -> Version | None:
    """`releases` are newest first, and the one at `guess` is the likeliest to work.

    It first looks for any that works. Between that and the newer ones that fail, it assumes one boundary.
    """
    seen: dict[int, Tried] = {}
    at: int | None = guess if releases else None
    while at is not None and len(seen) < _FIRST_TRIES:
        seen[at] = attempt(releases[at])
        if seen[at] is Tried.WORKS:
            good, bad = at, max((each for each in seen if each < at), default=-1)
            for _ in range(TRIES - len(seen)):
                if (middle := (good + bad) // 2) > bad:
                    good, bad = (middle, bad) if attempt(releases[middle]) is Tried.WORKS else (good, middle)
            return releases[good]
        at = _next_probe(seen, len(releases))
    return None


def _next_probe(seen: Mapping[int, Tried], count: int) -> int | None:
    """Between those that are too new and too old, or else past all that have been tried."""
    too_new = max((at for at, result in seen.items() if result is Tried.SAME_ERROR), default=-1)
    too_old = min((at for at in seen if at > too_new), default=None)
    if too_old is not None and too_old - too_new > 1:
        return (too_new + too_old) // 2
    return min(2 * max(seen) + 3, count - 1) if max(seen) < count - 1 else None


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

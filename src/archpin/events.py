"""Progress, as told to whoever called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple


class Event(NamedTuple):
    """`step` starts a phase, `detail` is passing activity in it, and `note` is worth keeping."""

    kind: Literal["step", "detail", "note"]
    message: str


Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """The default progress callback."""

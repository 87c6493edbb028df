"""What to write into a user's file, whichever kind it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from archpin.requirements.model import Wanted

_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "in": "not in"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class Pin(NamedTuple):
    """One package's exact version and source, as a user's file is to state them."""

    name: str
    version: Version
    sha256: str | None = None
    #: The extras that select its build.
    extras: tuple[str, ...] = ()
    #: Its own address, if no version can identify it.
    url: str = ""
    #: The index, or with `flat` the page, that alone has it. Empty for the user's own indexes.
    index_url: str = ""
    flat: bool = False
    #: What to call that index in a pyproject.toml.
    index_name: str = ""
    #: Whether it has no meaning on another operating system.
    platform_only: bool = False
    #: Whether `==` would also admit a labelled build that the file's other sources offer.
    strict: bool = False

    def spelled(self, name: str = "", extras: tuple[str, ...] = (), *, label: bool = True) -> str:
        head = (name or self.name) + (f"[{','.join(extras)}]" if extras else "")
        return (
            f"{head} @ {self.url}"
            if self.url and label
            else f"{head}{'===' if self.strict else '=='}{self.version if label else self.version.public}"
        )


class Kept(NamedTuple):
    """A build that another platform got before the edit, and needs a line of its own to go on getting."""

    pin: Pin
    marker: str
    #: The page that lists it.
    page: str


@dataclass(frozen=True)
class PinSet:
    """All that an edit writes into a user's file."""

    #: By the name that a line may have now, which a correction can change. None means that it must go.
    for_lines: Mapping[str, Pin | None]
    #: Those that need a line even if they have none now.
    essential: list[Pin]
    #: Limits on other packages, such as `numpy<2`.
    caps: list[str]
    #: Every package, for a file in which all need a hash.
    everything: list[Pin]
    find_links: list[str]
    #: Whether a URL is one that the pins replace, and whether an extra is one that selects a build.
    is_stale: Callable[[str], bool]
    selects_build: Callable[[str, str], bool]
    system: str
    #: The oldest Python 3 minor that all pins support.
    oldest_python: int = 0
    #: For each package, the names of those that it brings in.
    needs: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: Markers that keep the pins to the target's platform, if the file serves others too.
    guard: tuple[str, ...] = ()
    kept: tuple[Kept, ...] = ()
    #: Whether the pins go only in the selected extra or group, since others are for other builds.
    confined: bool = False

    def reach(self, names: Iterable[str]) -> set[str]:
        """These packages, and all that they bring in."""
        found: set[str] = set()
        pending = [pin.name if (pin := self.for_lines.get(name)) else name for name in names]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self.needs.get(name, ())
        return found

    def other_extras(self, wanted: Wanted) -> tuple[str, ...]:
        return tuple(extra for extra in wanted.extras if not self.selects_build(wanted.name, extra))

    def extras_for(self, wanted: Wanted, pin: Pin) -> tuple[str, ...]:
        return (
            tuple(dict.fromkeys((*self.other_extras(wanted), *pin.extras))) if pin.extras else wanted.extras
        )

    def contradict(self, wanted: Wanted) -> bool:
        """Whether a line, left as it is, would keep the pinned build out."""
        pin = self.for_lines[wanted.name]
        if pin is None or pin.name != wanted.name or wanted.link:
            return True
        other_build = pin.extras and set(wanted.extras) - set(self.extras_for(wanted, pin))
        return bool(other_build) or not wanted.specifier.contains(pin.version, prereleases=True)


def marked(requirement: str, markers: Iterable[str], separator: str = " ; ") -> str:
    """The requirement, where all of these markers hold."""
    parts = list(dict.fromkeys(filter(None, markers)))
    joined = " and ".join(f"({part})" if " or " in part and len(parts) > 1 else part for part in parts)
    return requirement + (separator + joined if joined else "")


def unless(markers: Iterable[str]) -> str:
    """The marker that holds where one of these does not."""
    return " or ".join(map(_negated, markers))


def _negated(marker: str) -> str:
    tokens = re.findall(r"""'[^']*'|"[^"]*"|not\s+in\b|[<>=!~]=?=?|[()]|[\w.]+""", marker)
    # By De Morgan. Each run of `and` becomes a run of `or`, which needs brackets where an `or` stood beside
    # it.
    swapped = {"and": "or", "or": ") and (", "(": "((", ")": "))"} if "or" in tokens else {"and": "or"}
    text = " ".join(swapped.get(each) or _OPPOSITES.get(" ".join(each.split()), each) for each in tokens)
    return f"({text})".replace("( ", "(").replace(" )", ")") if "or" in tokens else text

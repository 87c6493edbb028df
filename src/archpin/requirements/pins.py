"""What to write into a user's file, whichever kind it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from archpin.requirements.model import Wanted


class Pin(NamedTuple):
    name: str
    version: Version
    sha256: str | None = None
    #: The extra that selects its build, if one does.
    extra: str = ""
    #: Its own address, if no version can identify it.
    url: str = ""
    #: The index, or with `flat` the page, that alone has it. Empty for the user's own indexes.
    index_url: str = ""
    flat: bool = False
    #: Whether it has no meaning on another operating system.
    platform_only: bool = False

    @property
    def extras(self) -> tuple[str, ...]:
        return (self.extra,) if self.extra else ()

    def spelled(self, name: str = "", extras: tuple[str, ...] = (), *, label: bool = True) -> str:
        head = (name or self.name) + (f"[{','.join(extras)}]" if extras else "")
        return (
            f"{head} @ {self.url}"
            if self.url and label
            else f"{head}=={self.version if label else self.version.public}"
        )


@dataclass(frozen=True)
class Pins:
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

    def other_extras(self, wanted: Wanted) -> tuple[str, ...]:
        return tuple(extra for extra in wanted.extras if not self.selects_build(wanted.name, extra))

    def extras_for(self, wanted: Wanted, pin: Pin) -> tuple[str, ...]:
        return (*self.other_extras(wanted), pin.extra) if pin.extra else wanted.extras

    def contradict(self, wanted: Wanted) -> bool:
        """Whether a line, left as it is, would keep the pinned build out."""
        pin = self.for_lines[wanted.name]
        if pin is None or pin.name != wanted.name or wanted.link:
            return True
        other_build = pin.extra and set(wanted.extras) - {*self.other_extras(wanted), pin.extra}
        return bool(other_build) or not wanted.specifier.contains(pin.version, prereleases=True)

"""A Python on a platform: the wheel tags that it accepts and its environment markers. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging import tags
from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from archpin.errors import UsageError
from archpin.model.numbers import Number, dotted

_LEGACY = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_NUMBERED = re.compile(r"(manylinux|musllinux|macosx)_(\d{1,2})_(\d{1,3})_(\w+)")
#: Short names, and the glibc of the oldest systems that current GPU wheels support.
_ALIASES = {
    "linux": "manylinux_2_28_x86_64",
    "linux_x86_64": "manylinux_2_28_x86_64",
    "linux_aarch64": "manylinux_2_28_aarch64",
    "windows": "win_amd64",
    "macos": "macosx_14_0_arm64",
}
#: The Pythons that archpin can install into.
_MINORS = range(8, 15)
_WINDOWS = {"win_amd64": "AMD64", "win_arm64": "ARM64", "win32": "x86"}


def platform_named(text: str) -> str:
    tag = _ALIASES.get(text.lower(), text.lower())
    legacy, _, arch = tag.partition("_")
    if legacy in _LEGACY and arch:
        tag = f"manylinux_2_{_LEGACY[legacy]}_{arch}"
    if tag not in _WINDOWS and not _NUMBERED.fullmatch(tag):
        raise UsageError(
            f"Unknown platform {text!r}.", ["Give a wheel tag, such as manylinux_2_28_x86_64 or win_amd64."]
        )
    return tag


def marker_of(platform: str) -> str:
    return Python((3, 12, 0), platform).platform_marker


def one_for_each_system(platforms: Iterable[str]) -> list[str]:
    """Markers cannot tell a system's versions apart, so the oldest stands for all."""
    groups: dict[str, list[str]] = {}
    for platform in map(platform_named, platforms):
        groups.setdefault(marker_of(platform), []).append(platform)
    if mixed := next((each for each in groups.values() if len({tag[:4] for tag in each}) > 1), None):
        raise UsageError(f"No marker tells {' from '.join(dict.fromkeys(mixed))}.", ["Lock for each apart."])
    return [min(each, key=lambda tag: list(map(int, re.findall(r"\d+", tag)))) for each in groups.values()]


def version_named(text: str) -> tuple[Number, bool]:
    """The version, and whether it is a free-threaded build such as 3.14t."""
    match = re.fullmatch(r"3\.?(\d{1,2})(?:\.(\d{1,3}))?(t?)", text.strip())
    if not match or int(match[1]) < 7:
        raise UsageError(f"{text!r} is not a Python version from 3.7 up.", ["Give one such as 3.12."])
    return (3, int(match[1]), int(match[2] or 0)), bool(match[3])


@dataclass(frozen=True, eq=False)
class Python:
    """A Python version on a platform: which wheels fit it, and which markers hold."""

    version: Number
    #: The newest wheel platform tag that it accepts.
    platform: str
    free_threaded: bool = False
    #: Markers that a real interpreter reported. Without them, all follow from `platform`.
    observed: Mapping[str, str] = field(default_factory=dict)
    _ranks: dict[str, int | None] = field(default_factory=dict, init=False, repr=False)
    _accepted: dict[str, bool] = field(default_factory=dict, init=False, repr=False)

    def __str__(self) -> str:
        return f"Python {self.series}"

    @property
    def series(self) -> str:
        return dotted(self.version[:2]) + ("t" if self.free_threaded else "")

    @property
    def system(self) -> str:
        """The value of `sys.platform`."""
        return self.markers["sys_platform"]

    @property
    def glibc(self) -> Number:
        """Empty on a system without it."""
        match = _NUMBERED.fullmatch(self.platform)
        return (int(match[2]), int(match[3])) if match and match[1] == "manylinux" else ()

    @cached_property
    def markers(self) -> dict[str, str]:
        """Every marker, so that `packaging` takes none from the interpreter that runs archpin."""
        numbered = _NUMBERED.fullmatch(self.platform)
        if self.platform in _WINDOWS:
            system = ("nt", "win32", "Windows", _WINDOWS[self.platform])
        elif numbered and numbered[1] == "macosx":
            system = ("posix", "darwin", "Darwin", numbered[4])
        else:
            system = ("posix", "linux", "Linux", numbered[4] if numbered else "")
        return {
            **dict(
                zip(("os_name", "sys_platform", "platform_system", "platform_machine"), system, strict=True)
            ),
            "implementation_name": "cpython",
            "implementation_version": dotted(self.version),
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_version": "",
            "python_full_version": dotted(self.version),
            "python_version": dotted(self.version[:2]),
            **self.observed,
        }

    @property
    def platform_marker(self) -> str:
        return f"sys_platform == '{self.system}' and platform_machine == '{self.markers['platform_machine']}'"

    def other_series(self) -> list[Python]:
        """On the same platform, oldest first."""
        minors = (each for each in _MINORS if each != self.version[1])
        return [Python((3, minor, 99), self.platform, observed=self.observed) for minor in minors]

    def applies(self, marker: Marker | None, extra: str = "") -> bool:
        try:
            return marker is None or marker.evaluate({**self.markers, "extra": extra})
        except (UndefinedComparison, UndefinedEnvironmentName):
            return False

    def applies_with(self, marker: Marker | None, extras: Iterable[str]) -> bool:
        """As in uv and Poetry: `extra == "a"` holds if any chosen extra is a, and `!=` if none is."""
        holds = [self.applies(marker, extra) for extra in list(extras) or [""]]
        return all(holds) if "extra !=" in str(marker) else any(holds)

    def accepts(self, requires_python: str) -> bool:
        if requires_python not in self._accepted:
            try:
                accepted = SpecifierSet(requires_python).contains(dotted(self.version), prereleases=True)
            except InvalidSpecifier:
                accepted = True  # As in pip. Old releases have values such as ">=3.6.*".
            self._accepted[requires_python] = accepted
        return self._accepted[requires_python]

    @cached_property
    def tags(self) -> list[tags.Tag]:
        """From most to least preferred."""
        version, platforms = self.version[:2], list(self._platforms())
        interpreter = f"cp{version[0]}{version[1]}"
        abi = "cp37m" if version == (3, 7) else "cp" + self.series.replace(".", "")
        return [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        ]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {str(tag): position for position, tag in reversed(list(enumerate(self.tags)))}

    def rank(self, wheel_tags: str) -> int | None:
        """How well a wheel with these tags fits, lowest best. None if it does not."""
        if wheel_tags not in self._ranks:
            pythons, abis, platforms = (part.split(".") for part in wheel_tags.lower().split("-"))
            found = (self._positions.get(f"{a}-{b}-{c}") for a in pythons for b in abis for c in platforms)
            self._ranks[wheel_tags] = min((each for each in found if each is not None), default=None)
        return self._ranks[wheel_tags]

    def fits(self, wheel_tags: str) -> bool:
        return self.rank(wheel_tags) is not None

    def _platforms(self) -> Iterator[str]:
        match = _NUMBERED.fullmatch(self.platform)
        if not match:
            yield self.platform
        elif match[1] == "macosx":
            yield from tags.mac_platforms((int(match[2]), int(match[3])), match[4])
        else:
            legacy = {minor: name for name, minor in _LEGACY.items() if match[1] == "manylinux"}
            for minor in range(int(match[3]), -1, -1):
                yield f"{match[1]}_{match[2]}_{minor}_{match[4]}"
                if minor in legacy:
                    yield f"{legacy[minor]}_{match[4]}"
            yield f"linux_{match[4]}"

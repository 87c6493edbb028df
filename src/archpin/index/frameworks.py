"""A framework's own index of builds, which archpin searches beside the user's indexes. No I/O."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from archpin.index.urls import checked

if TYPE_CHECKING:
    from archpin.index.pages import File
    from archpin.index.settings import Index


class FrameworkIndex(ABC):
    """It is first given the user's lines that name it, and then asked which pages to read."""

    framework: ClassVar[str]
    title: ClassVar[str]
    default_url: ClassVar[str]

    def __init__(self, given: str | None) -> None:
        self._given = given
        #: Its address or its mirror's. None if it is not to be used.
        self.url = None if given == "off" else checked(given or self.default_url)
        #: The user's lines for it.
        self.lines: list[str] = []
        #: The build that such a line names, such as `cu126`.
        self.variant: str | None = None
        #: The projects that may come only from here, each with its variant or "".
        self.ties: dict[str, str] = {}
        #: Whether it is left out only because the user has an index of their own.
        self.left_out = False

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.url)

    def close(self, *, private: bool) -> None:
        """All lines are in. Those who have a `private` index do not want their requests to go elsewhere."""
        self.left_out = private and not self._given and not self.lines
        if self.left_out:
            self.url = None
        if not self.url:
            self.ties = {}

    @abstractmethod
    def recognizes(self, url: str) -> bool:
        """Whether a user's line is for this index."""

    def is_replaced_by_pins(self, url: str) -> bool:
        return self.recognizes(url)

    def add_line(self, url: str, *, for_all: bool) -> None:
        """Without `for_all`, it is for the framework's own projects alone."""
        self.lines.append(url)

    def add_backend(self, backend: str) -> None:
        """uv's setting that chooses a build."""
        return

    def tie(self, project: str, url: str) -> bool:
        """Take note of a tie. False if the project is to use that URL as an ordinary index."""
        return True

    @abstractmethod
    def mirrored(self, index: Index) -> Index | None:
        """A line at the address that archpin may use. None if the index is off."""

    @abstractmethod
    def owns(self, project: str) -> bool:
        """Whether its files of this project are originals, and not stale copies of PyPI's."""

    @abstractmethod
    def pages(self, project: str, *, build_named: bool) -> Iterable[str]:
        """Where it lists a project. `build_named` says that a need asks for a certain build."""

    @abstractmethod
    def must_exist(self, page: str) -> bool:
        """Whether a server that denies this page is blocked or broken."""

    def lists(self, file: File) -> bool:
        """False for a file that is best ignored."""
        return True

    def offers_dev_releases(self, project: str) -> bool:
        return False

    @abstractmethod
    def source_for(self, file: File, project: str, build: str) -> tuple[str, str] | None:
        """For a file from here: the address to write into a user's file, and a name for it."""

    def missing_note(self, project: str, *, build_named: bool) -> str | None:
        """What to say if a project has no candidate while this index is off."""
        return None

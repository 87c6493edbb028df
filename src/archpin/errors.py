"""Every failure that archpin expects, with its exit code."""

from __future__ import annotations

from collections.abc import Iterable

from archpin.secrets import redact


class ArchpinError(Exception):
    """What failed, with `hints` on what to try. Neither holds credentials."""

    exit_code = 1

    def __init__(self, message: str, hints: Iterable[str] = ()) -> None:
        self.message = redact(message)
        self.hints = [redact(hint) for hint in hints]
        super().__init__(self.message)

    def __str__(self) -> str:
        return "\n".join([self.message, *self.hints])


class InstallError(ArchpinError):
    """A build or an installer failed."""


class ValidationError(ArchpinError):
    """The packages do not work. Whatever they replaced is back, unless they were to be kept."""


class SearchLimitError(ArchpinError):
    """The search for a plan was stopped before it had an answer."""


class UsageError(ArchpinError):
    """An option or an input file is wrong."""

    exit_code = 2


class DriverError(UsageError):
    """The GPU's driver is there and does not answer."""

    #: Whether its libraries and its kernel module differ, which matters even where no GPU is used.
    half_upgraded = False


class NoGpuError(UsageError):
    """No GPU was found and none was named."""


class NothingFitsError(ArchpinError):
    """No set of packages meets the request on these machines."""

    exit_code = 3


class FetchError(ArchpinError):
    """An index, or a file that it lists, could not be read."""

    exit_code = 4

"""Every failure that archpin expects, with its exit code."""

from __future__ import annotations

import re
from collections.abc import Iterable

_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_QUERY = re.compile(
    r"(?i)([?&][\w.-]*(?:token|signature|sig|key|password|secret|credential)=)[^&\s#'\"]+"
)


def redact(text: str) -> str:
    """Hide the credentials of every URL in `text`."""
    return _SECRET_QUERY.sub(r"\1****", _USERINFO.sub("****@", text))


def redact_broken(url: str) -> str:
    """Hide all up to the last `@`. A password that breaks a URL's syntax also defeats `redact`."""
    return re.sub(r"(?<=://).*@", "****@", url)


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


class UsageError(ArchpinError):
    """An option or an input file is wrong."""

    exit_code = 2


class DriverError(UsageError):
    """The NVIDIA driver is there and does not answer."""


class NoGpuError(UsageError):
    """No GPU was found and none was named."""


class NothingFitsError(ArchpinError):
    """No set of packages meets the request on these machines."""

    exit_code = 3


class FetchError(ArchpinError):
    """An index, or a file that it lists, could not be read."""

    exit_code = 4

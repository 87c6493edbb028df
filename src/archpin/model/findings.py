"""What an audit finds, and what a trial shows."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """An error stops ordinary training. A warning stops a part, such as compiling kernels."""

    severity: Literal["error", "warning"]
    package: str
    message: str
    #: A command, where one exists.
    fix: str
    #: The packages that `check --fix` plans anew for it.
    repair: tuple[str, ...] = ()
    #: Whether it is only that another process has the GPU.
    busy: bool = False

"""Which conda package installed a Python distribution, from the environment's conda-meta folder."""

from __future__ import annotations

import contextlib
import re
from functools import cached_property
from pathlib import Path

_INFO = re.compile(rb'site-packages/([^/"]+\.(?:dist|egg)-info)[/"]')


class CondaMeta:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix

    @cached_property
    def exists(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @cached_property
    def packages(self) -> dict[str, str]:
        """The conda package for each .dist-info or .egg-info. The records are too large to parse them all."""
        found = {}
        for path in self.prefix.glob("conda-meta/*.json"):
            with contextlib.suppress(OSError):
                for info in set(_INFO.findall(path.read_bytes())):
                    found[info.decode(errors="replace")] = path.name.rsplit("-", 2)[0]
        return found

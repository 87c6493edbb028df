"""The packages in an environment, from their files."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from archpin.target.interpreter import Interpreter

_INFO = re.compile(r"(.+?)(?:-(\d[^-]*)(?:-py.*)?)?\.(?:dist|egg)-info")


@dataclass(frozen=True, eq=False)
class Installed:
    name: str
    version: Version
    #: Its .dist-info or .egg-info.
    info: Path
    #: Whether it is in the environment's own site-packages, and not one that it only sees.
    local: bool
    prefix: Path

    def read(self, name: str) -> bytes:
        try:
            return (self.info / name).read_bytes()
        except OSError:
            return b""

    @property
    def metadata_bytes(self) -> bytes:
        return (
            self.read("METADATA")
            or self.read("PKG-INFO")
            or (self.info.read_bytes() if self.info.is_file() else b"")
        )

    @cached_property
    def owner(self) -> str | None:
        """Who manages it, if not pip or uv: "conda" or "the system"."""
        installer = self.read("INSTALLER").strip().decode(errors="replace")
        unrecorded = self.info.suffix == ".egg-info" and not (self.info / "installed-files.txt").exists()
        if installer == "conda" or (unrecorded and (self.prefix / "conda-meta").is_dir()):
            return "conda"
        return (
            "the system" if not self.local or unrecorded or installer in ("debian", "rpm", "dpkg") else None
        )

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """Where it came from, if not from an index (PEP 610)."""
        with contextlib.suppress(ValueError):
            return dict(json.loads(self.read("direct_url.json")))
        return {}

    @cached_property
    def record(self) -> dict[str, tuple[str, str]]:
        """Its files, relative to site-packages, each with the hash and size that it was installed with."""
        lines = self.read("RECORD").decode("utf-8", "surrogateescape").splitlines()
        return {row[0]: (row[1], row[2]) for row in csv.reader(lines) if len(row) == 3}

    @property
    def altered_libraries(self) -> list[str]:
        return self.altered(r"\.(so|dll)\b")

    def altered(self, pattern: str = "") -> list[str]:
        """Those of its files that match `pattern` and are gone or have another size."""
        wanted = re.compile(pattern)
        listed = ((name, size) for name, (_, size) in self.record.items() if size and wanted.search(name))
        return [name for name, size in listed if str(_size(os.path.join(self.info.parent, name))) != size]


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except OSError:
        return None


def installed_in(interpreter: Interpreter) -> dict[str, Installed]:
    """By normalized name. Of two copies, the one that an import finds."""
    found: dict[str, Installed] = {}
    own = {os.path.realpath(folder) for folder in interpreter.site_folders}
    for folder in interpreter.sys_path:
        local = os.path.realpath(folder) in own
        for entry in sorted(os.listdir(folder)) if folder.is_dir() and os.access(folder, os.R_OK) else ():
            if not (match := _INFO.fullmatch(entry)) or entry.startswith("~"):
                continue
            name = canonicalize_name(match[1])
            with contextlib.suppress(InvalidVersion):
                version = Version((match[2] or _stated_version(folder / entry)).replace("_", "+"))
                found.setdefault(name, Installed(name, version, folder / entry, local, interpreter.prefix))
    return found


def _stated_version(info: Path) -> str:
    with contextlib.suppress(OSError):
        if match := re.search(
            r"^Version: *(\S+)", (info / "PKG-INFO").read_text("utf-8", "replace"), re.MULTILINE
        ):
            return match[1]
    return ""

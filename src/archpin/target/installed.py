"""The packages in an environment, from their files."""

from __future__ import annotations

import base64
import contextlib
import csv
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from archpin.files import sha256_of
from archpin.target.conda import CondaMeta
from archpin.target.interpreter import Interpreter

#: For each file, its hash and size.
Record = dict[str, tuple[str, str]]

#: In the dist-info folder of a package that archpin compiled.
BUILD_RECORD = "archpin-build.json"
_INFO = re.compile(r"(.+?)(?:-(\d[^-]*)(?:-py.*)?)?\.(?:dist|egg)-info")


@dataclass(frozen=True, eq=False)
class Installed:
    """A package in an environment, as its dist-info folder describes it."""

    name: str
    version: Version
    #: Its .dist-info or .egg-info.
    info: Path
    #: Whether it is in the environment's own site-packages, and not one that it only sees.
    local: bool
    conda: CondaMeta
    #: Whether Python looks in its folder first, so that it would hide a copy in site-packages.
    hides: bool = False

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
        if installer == "conda" or (self.local and self.conda.exists and (unrecorded or self.conda_package)):
            return "conda"
        return (
            "the system" if not self.local or unrecorded or installer in ("debian", "rpm", "dpkg") else None
        )

    @property
    def conda_package(self) -> str | None:
        return self.conda.packages.get(self.info.name)

    @property
    def origin(self) -> Literal["editable", "vcs", "folder", "archive"] | None:
        """What the user installed it from, if not an index."""
        direct = self.direct_url
        # `setup.py develop` leaves the metadata in the source tree.
        in_source_tree = self.info.suffix == ".egg-info" and not self.info.parent.name.endswith("-packages")
        if direct.get("dir_info", {}).get("editable") or (in_source_tree and not self.hides):
            return "editable"
        if "url" not in direct:
            return None
        return "vcs" if "vcs_info" in direct else "folder" if "dir_info" in direct else "archive"

    @property
    def standing(self) -> str:
        """Why archpin does not replace it unasked, as words that follow its name."""
        if self.hides:
            return f"is in {self.info.parent}, where Python looks first"
        if self.origin and not (self.local and self.owner):
            kind = "is an editable install of" if self.origin == "editable" else "was installed from"
            return f"{kind} {self.direct_url.get('url', self.info.parent)}"
        return f"belongs to {self.owner}"

    @property
    def fingerprint(self) -> int:
        """Tells this copy from another version, or from a copy of another origin."""
        return zlib.crc32(self.info.name.encode() + self.metadata_bytes + self.read("direct_url.json"))

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """Where it came from, if not from an index (PEP 610)."""
        with contextlib.suppress(ValueError):
            return dict(json.loads(self.read("direct_url.json")))
        return {}

    @cached_property
    def built_against(self) -> dict[str, str]:
        """For a package that archpin compiled, the framework and its version."""
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return {
                str(name): str(Version(version))
                for name, version in dict(json.loads(self.read(BUILD_RECORD))["against"]).items()
            }
        return {}

    @cached_property
    def record(self) -> Record:
        """Its files, relative to site-packages, each with the hash and size that it was installed with."""
        return parse_record(self.read("RECORD"))

    @property
    def modules(self) -> set[str]:
        """The top-level modules and packages that it provides."""
        found = (re.fullmatch(r"(\w+)(/__init__)?\.py", path) for path in self.record if path.count("/") < 2)
        return {match[1] for match in found if match}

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


def record_hash(path: Path) -> str:
    """A file's hash as a RECORD spells it."""
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256_of(path))).decode().rstrip("=")


def parse_record(data: bytes) -> Record:
    lines = data.decode("utf-8", "surrogateescape").splitlines()
    return {row[0]: (row[1], row[2]) for row in csv.reader(lines) if len(row) == 3}


def installed_in(interpreter: Interpreter) -> dict[str, Installed]:
    """By normalized name. Of two copies, the one that an import finds."""
    found: dict[str, Installed] = {}
    for each in copies_in(interpreter, interpreter.sys_path):
        found.setdefault(each.name, each)
    return found


def copies_in(interpreter: Interpreter, folders: Iterable[Path]) -> Iterator[Installed]:
    """Every package in these folders, hidden or not."""
    own = {os.path.realpath(folder) for folder in interpreter.site_folders}
    conda, seen = CondaMeta(interpreter.prefix), set()
    for folder in folders:
        real = os.path.realpath(folder)
        if real in seen or not (folder.is_dir() and os.access(folder, os.R_OK)):
            continue
        seen.add(real)
        for entry in sorted(os.listdir(folder)):
            if not (match := _INFO.fullmatch(entry)) or entry.startswith("~"):
                continue
            with contextlib.suppress(InvalidVersion):
                version = Version((match[2] or _stated_version(folder / entry)).replace("_", "+"))
                name, hides = canonicalize_name(match[1]), folder in interpreter.searched_first
                yield Installed(name, version, folder / entry, real in own, conda, hides)


def _stated_version(info: Path) -> str:
    with contextlib.suppress(OSError):
        if match := re.search(
            r"^Version: *(\S+)", (info / "PKG-INFO").read_text("utf-8", "replace"), re.MULTILINE
        ):
            return match[1]
    return ""

"""The cache folder. Every entry is written whole and checked when read, so damage only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng as zlib

from archpin import secrets
from archpin.tasks import Once


class Cache:
    """Files under the cache folder, written whole or not at all."""

    def __init__(self, folder: Path | None) -> None:
        """With no `folder`, nothing outlives `close`."""
        self.folder = folder
        self._made: Once[str, None] = Once(lambda kind: os.makedirs(Path(folder or "", kind), exist_ok=True))
        self._cleanup = contextlib.ExitStack()
        self._scratch: Once[None, Path] = Once(self._make_scratch)

    @property
    def scratch(self) -> Path:
        """A private folder that lasts until `close`."""
        return self._scratch(None)

    def _make_scratch(self, _: None) -> Path:
        path = Path(tempfile.mkdtemp(prefix="archpin-"))
        self._cleanup.callback(shutil.rmtree, path, ignore_errors=True)
        return path

    def close(self) -> None:
        self._cleanup.close()

    def get(self, kind: str, key: str) -> bytes | None:
        if self.folder is None:
            return None
        try:
            data = (self.folder / kind / _name(key)).read_bytes()
        except OSError:
            return None
        return secrets.unseal(data[4:]) if data[:4] == _check(key, data[4:]) else None

    def put(self, kind: str, key: str, *parts: bytes) -> None:
        """A lock makes hundreds of entries, so this takes as few system calls and copies as it can."""
        if self.folder is None:
            return
        parts, path = tuple(map(secrets.seal, parts)), os.path.join(self.folder, kind, _name(key))
        temporary = f"{path}.{os.urandom(6).hex()}.tmp"
        try:
            self._made(kind)
            with open(temporary, "wb") as stream:
                stream.writelines([_check(key, *parts), *parts])
            os.replace(temporary, path)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(temporary)

    def get_json(self, kind: str, key: str) -> Any:
        data = self.get(kind, key)
        return None if data is None else json.loads(data)

    def put_json(self, kind: str, key: str, value: object) -> None:
        self.put(kind, key, json.dumps(value).encode())

    def kept_path(self, key: str, filename: str) -> Path | None:
        return self.folder and self.folder / "files" / _name(key) / filename

    def download_path(self, key: str, filename: str) -> Path:
        """Where a whole file goes: in the cache, if that can be written."""
        if path := self.kept_path(key, filename):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.access(path.parent, os.W_OK):
                    return path
        return self.scratch_path(key, filename)

    def scratch_path(self, key: str, filename: str) -> Path:
        return self.scratch / "files" / _name(key) / filename


def _name(key: str) -> str:
    """Keys come from indexes, so they are never used as paths."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]


def _check(key: str, *parts: bytes) -> bytes:
    value = int(_name(key)[:8], 16)
    for part in parts:
        value = zlib.crc32(part, value)
    return value.to_bytes(4, "big")

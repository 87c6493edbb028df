"""Reading users' text files, and replacing files all at once."""

from __future__ import annotations

import codecs
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from archpin import limits, toml
from archpin.errors import UsageError

# Windows PowerShell's `>` writes UTF-16. Python's own codecs would not write the same mark back.
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class TextFile(NamedTuple):
    text: str
    mark: bytes

    def encode(self, text: str) -> bytes:
        """`text` as this file stores it."""
        return self.mark + text.encode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")


def read_text(path: Path) -> TextFile:
    """Read a user's file. Bytes that are not UTF-8, as in an old comment, survive a rewrite."""
    try:
        with path.open("rb") as stream:
            return decode(stream.read(limits.INPUT_FILE_BYTES + 1), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def decode(data: bytes, where: str) -> TextFile:
    if len(data) > limits.INPUT_FILE_BYTES:
        raise UsageError(f"{where} is over the limit of {limits.INPUT_FILE_BYTES // limits.MIB} MiB.")
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    try:
        text = data[len(mark) :].decode(_MARKS.get(mark, "utf-8"), "surrogateescape")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{where} is not text in UTF-8, or in UTF-16 with a byte-order mark.")
    return TextFile(text, mark)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path).text, path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        data: dict[str, Any] = toml.loads(text)
    except (toml.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    return data


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while chunk := stream.read(limits.MIB):
            digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` if the block succeeds."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_all(contents: Mapping[Path, bytes]) -> None:
    """Replace these files. None is touched until all are on disk, and each keeps its owner, mode and kind."""
    with ExitStack() as stack:
        steps = [stack.enter_context(_prepared(path, data)) for path, data in contents.items()]
        for step in steps:
            step()


@contextmanager
def _prepared(path: Path, data: bytes) -> Iterator[Callable[[], object]]:
    """Gives the last step of writing a file: a rename, or a plain write where a rename would change what it
    is.
    """
    status = path.stat() if path.exists() else None
    if status and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    real = Path(os.path.realpath(path))
    temporary = real.with_name(f".{os.urandom(6).hex()}.tmp")

    def in_place() -> None:
        path.write_bytes(data)

    def rename() -> None:
        try:
            os.replace(temporary, real)
        except OSError as error:
            if error.errno != errno.EBUSY:  # A single file that is mounted into a container.
                raise
            in_place()

    if status and (
        not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or not os.access(real.parent, os.W_OK)
    ):
        yield in_place
        return
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        yield rename if not status or _made_like(temporary, real, status) else in_place
    finally:
        temporary.unlink(missing_ok=True)


def _made_like(new: Path, old: Path, status: os.stat_result) -> bool:
    try:
        if ((own := new.stat()).st_uid, own.st_gid) != (status.st_uid, status.st_gid):
            os.chown(new, status.st_uid, status.st_gid)
        shutil.copystat(old, new)
    except PermissionError:
        return False
    os.utime(new)
    return True

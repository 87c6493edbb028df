"""Reading users' text files, and replacing files all at once."""

from __future__ import annotations

import codecs
import os
import shutil
from collections.abc import Iterator, Mapping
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
    try:
        data: dict[str, Any] = toml.loads(read_text(path).text)
    except (toml.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    return data


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` if the block succeeds."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_all(contents: Mapping[Path, bytes]) -> None:
    """Replace these files. None is touched until all are on disk."""
    with ExitStack() as stack:
        for path, data in contents.items():
            with stack.enter_context(replacing(path)).open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())

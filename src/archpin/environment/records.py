"""Keep a staged package's RECORD true to the changes that archpin makes to it."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

from archpin.target.installed import Installed, parse_record, record_hash


def record(package: Installed, paths: Iterable[str]) -> None:
    """Enter these files as they are now: changed, new or gone."""
    rows = parse_record(package.read("RECORD"))
    for name in paths:
        rows.pop(name, None)
        if (path := package.info.parent / name).is_symlink():
            rows[name] = ("", "")
        elif path.exists():
            rows[name] = (record_hash(path), str(path.stat().st_size))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows((name, *row) for name, row in rows.items())
    (package.info / "RECORD").unlink()  # It may be a link into uv's cache.
    (package.info / "RECORD").write_bytes(text.getvalue().encode("utf-8", "surrogateescape"))


def write_metadata(package: Installed, name: str, text: str | None) -> None:
    """Replace a file in its dist-info folder, or with no text remove it."""
    (package.info / name).unlink(missing_ok=True)
    if text is not None:
        (package.info / name).write_text(text, "utf-8")
    record(package, [f"{package.info.name}/{name}"])

"""Drop the large saved files that a public wheel can give back byte for byte, and fetch them again."""

from __future__ import annotations

import contextlib
import os
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from archpin import limits
from archpin.environment.history import Change, Source
from archpin.errors import FetchError
from archpin.events import Event
from archpin.index.pages import File
from archpin.index.settings import pypi
from archpin.planning.listings import public
from archpin.planning.sources import Sources
from archpin.secrets import redact
from archpin.target.installed import record_hash
from archpin.target.python import Python
from archpin.tasks import concurrently

#: Small files and small packages are always kept, so that most changes can be undone with no network.
_LARGE_FILE = limits.MIB // 4
_LARGE_PACKAGE = 16 * limits.MIB


def shrink(change: Change, sources: Sources, python: Python) -> None:
    summary = change.summary
    large: dict[str, dict[int, os.stat_result]] = defaultdict(dict)
    for number, (_, owner) in enumerate(change.files):
        with contextlib.suppress(FileNotFoundError):
            if (
                summary.before.get(owner)
                and (status := os.lstat(change.saved(number))).st_size >= _LARGE_FILE
            ):
                large[owner][number] = status
    names = [
        name
        for name, files in large.items()
        if sum(each.st_size for each in files.values()) >= _LARGE_PACKAGE
    ]

    def source_of(name: str) -> Source | None:
        version, actual = summary.before[name], {}
        with contextlib.suppress(FetchError):
            for file in _public_wheels(name, Version(version), sources, python):
                stated = sources.reader.wheels.record(file)
                same = []
                for number, status in large[name].items():
                    digest, size = stated.get(change.files[number][0], ("", ""))
                    if size == str(status.st_size):
                        if number not in actual:
                            actual[number] = record_hash(Path(change.saved(number)))
                        if actual[number] == digest:
                            same.append((number, digest, status.st_mode, status.st_mtime_ns))
                if 2 * len(same) > len(large[name]):
                    return Source(name, version, file.filename, redact(file.url), file.key, same)
        return None

    if names:
        sources.client.progress(Event("detail", "Checking which replaced files can be downloaded again"))
    summary.sources = list(filter(None, concurrently(source_of, names)))
    dropped = [(source.name, number) for source in summary.sources for number, *_ in source.files]
    summary.size -= sum(large[name][number].st_size for name, number in dropped)
    change.save()
    for _, number in dropped:
        os.unlink(change.saved(number))


def _public_wheels(name: str, version: Version, sources: Sources, python: Python) -> Iterator[File]:
    """Private indexes and nightlies may be gone tomorrow. The catalog vouches for a mirror's files."""
    for file in sources.listings.of(name, python).get(public(version), []):
        is_stable = file.is_wheel and file.sha256 and file.version == version and not version.is_devrelease
        if is_stable and (
            file.from_framework
            or file.source.startswith(f"{pypi()}/")
            or sources.reader.wheels.is_catalogued(file)
        ):
            yield file


def fetch(change: Change, sources: Sources, python: Python, stage: Path) -> dict[int, Path]:
    """Download the files that `shrink` dropped into `stage`. Gives the place of each by its number."""

    def unpack(source: Source) -> dict[int, Path]:
        missing = [each for each in source.files if not os.path.lexists(change.saved(each[0]))]
        if not missing:
            return {}
        wheel = _download(source, sources, python, stage / source.filename)
        with zipfile.ZipFile(wheel) as archive:
            for number, digest, mode, time in missing:
                path = stage / str(number)
                with archive.open(change.files[number][0]) as member, path.open("wb") as copy:
                    shutil.copyfileobj(member, copy, limits.MIB)
                if record_hash(path) != digest:
                    raise FetchError(f"{source.filename} does not hold the files that its RECORD lists.")
                path.chmod(mode)
                os.utime(path, ns=(time, time))
        (stage / source.filename).unlink(missing_ok=True)
        return {number: stage / str(number) for number, *_ in missing}

    found = concurrently(unpack, change.summary.sources or (), 4)
    return {number: path for each in found for number, path in each.items()}


def _download(source: Source, sources: Sources, python: Python, path: Path) -> Path:
    """From where it was, or else from wherever today's indexes have a file with its hash."""
    client, version = sources.client, Version(source.version)
    file = File.at(source.url, version, source.sha256, source.filename)
    try:
        return client.download_to(file, path).path
    except FetchError:
        listed = sources.listings.of(source.name, python).get(public(version), [])
        if moved := next(
            (each for each in listed if each.sha256 == file.sha256 and each.url != file.url), None
        ):
            return client.download_to(moved, path).path
        raise

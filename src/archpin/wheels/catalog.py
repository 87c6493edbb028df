"""The shipped catalog: one file for each project, holding what a read of each wheel gave."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from archpin.index.pages import File
from archpin.tables import FOLDER
from archpin.tasks import Once
from archpin.wheels.metadata import Metadata

FORMAT = 2
SHIPPED = FOLDER / "wheels"


class Entry(NamedTuple):
    filename: str
    metadata: Metadata
    #: By the kind of observation, its result as JSON.
    observed: Mapping[str, Any]


class Catalog:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or SHIPPED
        self._projects = Once(self._load)

    @cached_property
    def _names(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.json")}

    def lookup(self, project: str, file: File) -> Entry | None:
        """Matched by hash, so a file that only shares a name is read afresh."""
        return self.entry(project, file.sha256 or "")

    def entry(self, project: str, sha256: str) -> Entry | None:
        data = self._projects(project) if project in self._names else {}
        if not (row := data.get("files", {}).get(sha256)):
            return None
        filename, version, metadata, observed = row
        described = Metadata.from_json(data["metadata"][metadata])._replace(version=version)
        return Entry(filename, described, {kind: data["results"][at] for kind, at in observed.items()})

    def hashes(self, project: str) -> list[str]:
        return list(self._projects(project).get("files", ()))

    def _load(self, project: str) -> dict[str, Any]:
        try:
            data: dict[str, Any] = json.loads((self._folder / f"{project}.json").read_bytes())
        except (OSError, ValueError):
            return {}
        return data if data.get("format") == FORMAT else {}


def render(entries: Mapping[str, Entry]) -> bytes:
    """A project's catalog file: the same bytes for the same entries, and one line for each."""
    metadata: dict[str, int] = {}
    results: dict[str, int] = {}
    files = []
    for sha256, entry in sorted(entries.items(), key=lambda item: (item[1].filename, item[0])):
        described = metadata.setdefault(json.dumps(entry.metadata._replace(version="")), len(metadata))
        observed = {
            kind: results.setdefault(json.dumps(result), len(results))
            for kind, result in sorted(entry.observed.items())
        }
        files.append(
            f'"{sha256}": {json.dumps([entry.filename, entry.metadata.version, described, observed])}'
        )
    rows = ",\n".join
    return (
        f'{{"format": {FORMAT}, "source": "read from each wheel",\n'
        f'"files": {{\n{rows(files)}\n}},\n'
        f'"results": [\n{rows(results)}\n],\n'
        f'"metadata": [\n{rows(metadata)}\n]}}\n'
    ).encode()

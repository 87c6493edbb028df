"""Options in pip's spelling, and how those from several places combine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass
class PipOptions:
    """Options in pip's spelling, from one place: a command line, a requirements file or a configuration."""

    index_url: str | None = None
    extra_index_url: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    no_index: bool | None = None
    trusted_host: list[str] = field(default_factory=list)
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    timeout: float | None = None
    retries: int | None = None
    constraint: list[str] = field(default_factory=list)
    pre: bool | None = None
    only_binary: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    prefer_binary: bool | None = None
    require_hashes: bool | None = None
    require_virtualenv: bool | None = None
    break_system_packages: bool | None = None
    no_cache: bool | None = None
    #: uv's kind of extra index, and its per-project sources.
    first_indexes: list[str] = field(default_factory=list)
    pinned_indexes: list[tuple[str, str]] = field(default_factory=list)
    unapplied: list[str] = field(default_factory=list)


def merge(layers: Sequence[PipOptions]) -> PipOptions:
    """Strongest first. The first value given wins, and lists add up."""
    merged: dict[str, Any] = {}
    for each in fields(PipOptions):
        values = [getattr(layer, each.name) for layer in layers]
        if isinstance(values[0], list):
            merged[each.name] = list(dict.fromkeys(item for value in values for item in value))
        else:
            merged[each.name] = next((value for value in values if value is not None), None)
    return PipOptions(**merged)

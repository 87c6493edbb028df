"""The parts of a package's core metadata that resolution needs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from archpin import registry

_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", re.MULTILINE)
_GPU_WORD = re.compile(r"\bgpus?\b", re.IGNORECASE)


class Metadata(NamedTuple):
    name: str
    version: str
    requires_python: str = ""
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    #: Whether it speaks of GPUs or depends on GPU packages, so that its libraries deserve a read.
    gpu_hint: bool = False

    @classmethod
    def from_json(cls, data: list[Any]) -> Metadata:
        return cls(*(tuple(value) if isinstance(value, list) else value for value in data))  # type: ignore[arg-type]

    @classmethod
    def from_fields(cls, fields: Mapping[str, list[str]]) -> Metadata:
        def first(key: str) -> str:
            return next(iter(fields.get(key, ())), "")

        requires = tuple(fields.get("requires-dist", ()))
        words = [first("name").replace("_", "-"), first("summary"), first("keywords")]
        described = " ".join([*words, *fields.get("classifier", ())])
        return cls(
            first("name"),
            first("version"),
            first("requires-python"),
            requires,
            tuple(fields.get("provides-extra", ())),
            bool(_GPU_WORD.search(described))
            or any(each.hints_at_gpu(described, requires) for each in registry.plugins()),
        )


def header_fields(data: bytes) -> dict[str, list[str]]:
    """The headers of a METADATA file by lower-case name. The long description is never parsed.

    `packaging.metadata` parses as fast, but takes up to 35 ms to import: a tenth of a small lock.
    """
    head = data.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode("utf-8", "replace")
    fields = defaultdict(list)
    for name, value in _FIELD.findall(head):
        fields[name.lower()].append(" ".join(value.split()) if "\n" in value else value.strip())
    return fields


def parse_metadata(data: bytes) -> Metadata:
    return Metadata.from_fields(header_fields(data))

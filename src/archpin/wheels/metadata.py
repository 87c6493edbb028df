"""The parts of a package's core metadata that resolution needs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from archpin import registry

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
    def from_fields(cls, fields: Mapping[str, Any]) -> Metadata:
        """`fields` has the keys of packaging's `RawMetadata`, or of pip's report."""
        name, requires = (
            fields.get("name", ""),
            tuple(" ".join(each.split()) for each in fields.get("requires_dist", ())),
        )
        listed = (word for key in ("keywords", "classifiers", "classifier") for word in fields.get(key, ()))
        described = " ".join([name.replace("_", "-"), fields.get("summary", ""), *listed])
        hinted = any(each.hints_at_gpu(described, requires) for each in registry.plugins())
        return cls(
            name.strip(),
            fields.get("version", "").strip(),
            fields.get("requires_python", "").strip(),
            requires,
            tuple(map(str.strip, fields.get("provides_extra", ()))),
            hinted or bool(_GPU_WORD.search(described)),
        )


def header_fields(data: bytes) -> Mapping[str, Any]:
    """The headers of a METADATA file. The long description is never parsed."""
    from packaging.metadata import parse_email

    return parse_email(data.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode("utf-8", "replace"))[0]


def parse_metadata(data: bytes) -> Metadata:
    return Metadata.from_fields(header_fields(data))

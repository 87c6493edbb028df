"""Dotted numbers: runtime and driver versions, and GPUs' capabilities."""

from __future__ import annotations

Number = tuple[int, ...]


def number(text: str) -> Number:
    return tuple(int(part) for part in text.split("."))


def dotted(value: Number) -> str:
    return ".".join(map(str, value))

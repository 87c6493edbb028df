"""GPU names and driver versions as people, Slurm and nvidia-smi write them, from indexes/gpus.tsv."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from archpin.errors import UsageError
from archpin.model.hardware import Gpu
from archpin.model.numbers import number
from archpin.tables import FOLDER
from archpin.vendors.names import without_gres
from archpin.vendors.nvidia.toolkits import sm

QUERY = "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"
VERSION = r"\d{1,4}(?:\.\d{1,4}){0,3}"
_CAPABILITY = re.compile(r"(?:sm|compute|cc)[_ -]?(\d{1,2})\.?(\d)[af]?|(\d{1,2})\.(\d)", re.IGNORECASE)
_BRANDS = {"nvidia", "geforce", "tesla", "gpu", "generation", "tensor", "core"}
#: Memory, form factor, MIG slices and vGPU profiles: none changes the chip.
_DETAIL = re.compile(r"\d+(gb?|[abcq])|sxm\d?|pcie|hbm\d?e?|nvl|mig|grid|dgxs|fhhl|ls|laptop|mobile")


class _Row(NamedTuple):
    name: str
    words: tuple[str, ...]
    capabilities: tuple[str, ...]


def _spaced(names: str) -> str:
    """Lower-case words with spaces between them. Lines stay lines."""
    text = re.sub(r"(nvidia|geforce|tesla|quadro|titan|[rg]tx)(?=[a-z\d])", r"\1 ", names.lower())
    text = re.sub(r"(?<=\d)(ti|super|ada)", r" \1 ", re.sub(r"(?<=\d) gb\b", "gb", text))
    return re.sub(r"[^a-z\d\n ]", " ", text)


def _unbranded(text: str) -> tuple[str, ...]:
    return tuple([word for word in text.split() if word not in _BRANDS])


def _words(name: str) -> tuple[str, ...]:
    return _unbranded(_spaced(name))


@cache
def _rows() -> list[_Row]:
    cells = [line.split("\t") for line in (FOLDER / "gpus.tsv").read_text("utf-8").splitlines()[1:]]
    spaced = _spaced("\n".join(name for name, _, _ in cells)).split("\n")
    return [
        _Row(row[0], _unbranded(text), tuple(row[1].split("|")))
        for row, text in zip(cells, spaced, strict=True)
    ]


def driver_version(text: str) -> str:
    match = re.fullmatch(rf"[Rr]?({VERSION})", text.strip())
    if not match or int(match[1].partition(".")[0]) < 100:
        hint = "Give the driver's own number, such as 535 or 535.161.08, not a CUDA version."
        raise UsageError(f"{text!r} is not a driver version.", [hint])
    return match[1]


def gpu_named(text: str) -> Gpu:
    """The GPU that `text` means. A name that ends in `...` is one that nvidia-smi cut short."""
    typed = without_gres(text)
    if match := _CAPABILITY.fullmatch(typed):
        capability = tuple(int(part) for part in match.groups() if part)
        return Gpu(sm(capability), capability)
    rows = _matches(typed)
    capabilities = {capability for row in rows for capability in row.capabilities}
    if len(capabilities) == 1:
        return Gpu(rows[0].name if len(rows) == 1 else typed.rstrip(". "), number(capabilities.pop()))
    choices = _choices(rows) if rows else _near(typed)
    raise UsageError(
        f"{typed!r} could be several GPUs." if rows else f"Unknown GPU {typed!r}.",
        [
            *([f"Did you mean one of these? {', '.join(choices)}"] if choices else []),
            "A compute capability always works, such as --gpu sm_86. This shows it:",
            f"  {QUERY}",
        ],
    )


def _matches(typed: str) -> list[_Row]:
    words = _words(typed)
    if typed.endswith("..."):
        start = "".join(words)
        if rows := [row for row in _rows() if "".join(row.words).startswith(start)]:
            return rows
        words = words[:-1]
    essential = tuple(word for word in words if not _DETAIL.fullmatch(word))
    # Some clusters write v100l for the model with more memory.
    # A Tesla's last letters say how it is cooled.
    plain = tuple(re.sub(r"(?<=100)[ld]$|(?<=^[km]\d\d)[cmst]+$", "", word) for word in essential)
    for wanted in filter(None, (words, essential, plain)):
        if exact := [row for row in _rows() if "".join(row.words) == "".join(wanted)]:
            return exact[:1] if len({row.capabilities for row in exact}) == 1 else exact
        if containing := [row for row in _rows() if set(wanted) <= set(row.words)]:
            return containing
    return []


def _choices(rows: list[_Row]) -> list[str]:
    """The shortest unambiguous name for each capability that the rows may mean."""
    related = [*rows, *(row for row in _rows() if set(rows[0].words) <= set(row.words))]
    choices = []
    for capability in sorted(
        {each for row in rows for each in row.capabilities if "x" not in each}, key=number
    ):
        names = [row.name for row in related if row.capabilities == (capability,)]
        arch = sm(number(capability))
        choices.append(f"{min(names, key=len)} ({arch})" if names else arch)
    return choices[-6:]


def _near(typed: str) -> list[str]:
    import difflib

    names = {"".join(row.words): row.name for row in reversed(_rows()) if len(row.capabilities) == 1}
    return [names[key] for key in difflib.get_close_matches("".join(_words(typed)), names, 4, 0.6)]

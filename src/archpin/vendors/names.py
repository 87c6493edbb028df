"""GPU names and PCI ids, from a vendor's table in indexes/."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from archpin.errors import UsageError
from archpin.tables import FOLDER

#: Brands, memory sizes and form factors: none tells one chip from another.
_NOISE = re.compile(
    r"amd|ati|intel|radeon|instinct|rx|r|tm|graphics|gpu|series|data|center|accelerator|oam|pcie|vf|\d+gb?"
)


class Row(NamedTuple):
    name: str
    #: Several, where the name is used for several chips.
    targets: list[str]
    pci_id: str
    words: frozenset[str]


def without_gres(text: str) -> str:
    """Slurm writes gpu:a100:4."""
    return " ".join(re.sub(r"^(?:gres[/:])?gpu:|:\d+(?:\(.*\))?$", "", text.strip().strip("'\"")).split())


def _words(name: str) -> frozenset[str]:
    text = re.sub(r"(amd|radeon|instinct|rx|arc|max|flex|vega)(?=[abm]?i?\d|rx)", r"\1 ", name.lower())
    text = re.sub(
        r"(?<=\d)(xtx?|gre)\b", r" \1", re.sub(r"\bmi (?=\d)", "mi", re.sub(r"(?<=\d) gb", "gb", text))
    )
    return frozenset(word for word in re.findall(r"[a-z\d]+", text) if not _NOISE.fullmatch(word))


@cache
def rows(vendor: str) -> list[Row]:
    lines = (FOLDER / f"gpus-{vendor}.tsv").read_text("utf-8").splitlines()[1:]
    cells = (line.split("\t") for line in lines)
    return [Row(name, targets.split("|"), pci_id, _words(name)) for name, targets, pci_id, _ in cells]


def by_pci_id(vendor: str, device: int) -> tuple[str, str] | None:
    """Its name and its target. The PCI database puts the product in brackets after the chip."""
    row = next((each for each in rows(vendor) if each.pci_id == f"{device:04x}"), None)
    return (re.sub(r".*\[(.*)\]", r"\1", row.name), row.targets[0]) if row else None


def by_name(vendor: str, typed: str, hint: str) -> tuple[str, str]:
    """The name and the target that `typed` means. `hint` says how else to name a GPU."""
    words, known = _words(typed), rows(vendor)
    products = [row for row in known if not row.pci_id]
    tries = (
        [row for row in products if row.words == words],
        [row for row in products if words and words <= row.words],
        [row for row in known if words and words <= row.words],
        # MI300 is the MI300X and the MI300A.
        [
            row
            for row in products
            if words and words <= {re.sub(r"(?<=\d)[a-z]$", "", each) for each in row.words}
        ],
    )
    found = next(filter(None, tries), [])
    targets = list(dict.fromkeys(target for row in found for target in row.targets))
    if len(targets) == 1:
        return found[0].name if len(found) == 1 and not found[0].pci_id else typed, targets[0]
    if targets:
        raise UsageError(f"{typed!r} could be several GPUs: {', '.join(targets)}.", [hint])
    import difflib

    names = {" ".join(sorted(row.words)): row.name for row in products}
    near = [names[key] for key in difflib.get_close_matches(" ".join(sorted(words)), names, 4, 0.6)]
    raise UsageError(
        f"Unknown GPU {typed!r}.",
        [*([f"Did you mean one of these? {', '.join(near)}"] if near else []), hint],
    )

"""Which modules stand for a package, from the paths of its files. No I/O."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

#: What wheels often ship at the top level by mistake.
_STRAYS = re.compile(
    r"_.*|tests?|testing|docs?|examples?|benchmarks?|scripts|tools|setup|conftest|build|dist"
)
_MODULE = re.compile(r"([A-Za-z_]\w*)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


def _plain(name: str) -> str:
    return re.sub(r"(?<=.)[-_.]", "", name).lower()


def main_module(project: str, paths: Iterable[str]) -> str | None:
    """The one that is named like the project, or else the largest. None if it has only data or programs."""
    sizes: Counter[str] = Counter()
    sources = [path.split("/") for path in paths if _MODULE.fullmatch(path.rpartition("/")[2])]
    packages = {tuple(parts[:-1]) for parts in sources if parts[-1] == "__init__.py"}
    for parts in sources:
        depth = next((depth for depth in range(1, len(parts)) if tuple(parts[:depth]) in packages), 0)
        # Below a folder without __init__.py, a library is seldom a module.
        if depth or len(parts) == 1 or parts[-1].endswith(".py"):
            names = parts[:depth] or [*parts[:-1], parts[-1].partition(".")[0]]
            if all(map(str.isidentifier, names)) and not (
                parts[-1].startswith("lib") and len(parts) == 1 and ".so" in parts[-1]
            ):
                sizes[".".join(names if depth or len(names) == 1 else names[:1])] += 1

    def merit(module: str) -> tuple[bool, bool, int]:
        return _plain(module) == _plain(project), _plain(module) in _plain(project), sizes[module]

    usable = (
        each
        for each in sizes
        if _plain(each) == _plain(project) or not _STRAYS.fullmatch(each.partition(".")[0])
    )
    return max(usable, key=merit, default=None)

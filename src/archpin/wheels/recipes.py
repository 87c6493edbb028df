"""Whether a project is compiled for GPUs, and what indexes/builds.toml says about that. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.utils import canonicalize_name

from archpin import registry
from archpin.tables import table

if TYPE_CHECKING:
    from archpin.wheels.source import Source


class Recipe(NamedTuple):
    """A project that archpin builds itself, so that it gets the planned framework and the target GPUs."""

    source: Source
    #: The framework that it is compiled against, if any.
    framework: str
    #: Whether its build is to give device code.
    has_kernels: bool
    row: Mapping[str, Any]

    @property
    def forcing(self) -> dict[str, str]:
        """The variables that stop its setup.py from downloading a wheel in place of building."""
        return {name: "TRUE" for name in self.source.variables if name.endswith("FORCE_BUILD")}


def row_for(name: str) -> Mapping[str, Any]:
    return next((row for row in table("builds")["project"] if re.fullmatch(row["package"], name)), {})


def filled_variables(vendor: str, own: Mapping[str, str], **values: object) -> dict[str, str]:
    """A vendor's common variables and a project's `own`, with `values` in their places."""
    return {name: text.format(**values) for name, text in {**table("builds")[vendor], **own}.items()}


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def has_device_source(source: Source) -> bool:
    return any(set(each.source_languages) & set(source.languages) for each in registry.vendors())


def recipe_for(name: str, source: Source) -> Recipe | None:
    """None for a project that pip or uv can build in isolation."""
    row, has_kernels = row_for(name), has_device_source(source)
    used = {*source.imports, *(source.tries if has_kernels else ())}
    if source.languages:
        used.update(map(name_in, source.build_requires))
    framework = next(
        (each.name for each in registry.frameworks() if each.lends_runtime and each.name in used), ""
    )
    if row.get("ordinary") or name == framework or not (framework or "libraries" in row):
        return None
    return Recipe(source, framework, has_kernels or "libraries" in row, row)

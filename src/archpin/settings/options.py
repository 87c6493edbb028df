"""The options that archpin shares with pip and uv, and how those from several places combine."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from archpin.errors import UsageError
from archpin.index.settings import Index


class Refusal(NamedTuple):
    """A setting that archpin cannot follow."""

    setting: str
    hint: str
    #: "install" or "build", if it matters only then.
    when: str = ""


class Tie(NamedTuple):
    """A package that may come from one index alone."""

    project: str
    #: If the project does not define the index, uv's configuration may. "" stands for the main index.
    index_name: str
    defined: Index | None
    where: str


@dataclass
class PipOptions:
    """The options from one place, in pip's spelling where pip has them. None stands for not given."""

    place: Literal["flags", "requirements", "pip", "uv", "project"] = "flags"

    # Where packages come from.
    index_url: str | None = None
    extra_index_url: list[str] = field(default_factory=list)
    #: A requirements file's `--index-url` and `--extra-index-url` lines, whose order matters.
    index_lines: list[tuple[str, str]] = field(default_factory=list)
    #: uv's, Poetry's or PDM's indexes.
    indexes: list[Index] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    index_strategy: str | None = None
    find_links: list[str] = field(default_factory=list)
    no_index: bool | None = None
    torch_backend: str | None = None
    exclude_newer: str | None = None
    exclude_newer_package: list[tuple[str, str]] = field(default_factory=list)
    #: Names whose `[tool.uv.sources]` do not count, or ":all:".
    no_sources: list[str] = field(default_factory=list)

    # How to reach them.
    offline: bool | None = None
    trusted_host: list[str] = field(default_factory=list)
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    #: As the variables `http_proxy`, `https_proxy` and `no_proxy` would give them.
    proxy_variables: list[tuple[str, str]] = field(default_factory=list)
    no_proxy_env: bool | None = None
    keyring_provider: str | None = None
    timeout: float | None = None
    retries: int | None = None
    no_cache: bool | None = None

    # What may be chosen. The first three are files, and the next three their lines.
    constraint: list[str] = field(default_factory=list)
    override: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    constraint_dependencies: list[str] = field(default_factory=list)
    override_dependencies: list[str] = field(default_factory=list)
    exclude_dependencies: list[str] = field(default_factory=list)
    dependency_metadata: list[dict[str, Any]] = field(default_factory=list)
    pre: bool | None = None
    all_releases: list[str] = field(default_factory=list)
    only_final: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    prefer_binary: bool | None = None
    require_hashes: bool | None = None
    no_require_hashes: bool | None = None
    no_deps: bool | None = None
    no_editable: bool | None = None
    upgrade: bool | None = None
    upgrade_strategy: str | None = None
    upgrade_packages: list[str] = field(default_factory=list)

    # How to build and install.
    no_build: bool | None = None
    no_build_isolation: bool | None = None
    no_build_isolation_package: list[str] = field(default_factory=list)
    build_constraint: list[str] = field(default_factory=list)
    build_constraint_dependencies: list[str] = field(default_factory=list)
    #: KEY=VALUE for every package, and (name or link, KEY=VALUE) for one.
    config_settings: list[str] = field(default_factory=list)
    config_settings_package: list[tuple[str, str]] = field(default_factory=list)
    interpreter: str | None = None
    dry_run: bool | None = None
    force_reinstall: bool | None = None
    compile_bytecode: bool | None = None
    require_virtualenv: bool | None = None
    break_system_packages: bool | None = None
    #: Settings for pip or uv itself, as variables.
    passed_on: list[tuple[str, str]] = field(default_factory=list)

    refused: list[Refusal] = field(default_factory=list)
    #: Keys that the table of settings lacks.
    unknown: list[str] = field(default_factory=list)

    def refuse(self, when: str, purpose: str = "") -> None:
        """Stop at the first setting that cannot be followed and matters now."""
        for refusal in self.refused:
            if refusal.when == when:
                raise UsageError(
                    f"archpin cannot follow {refusal.setting}{purpose}.", [f"Unset it. {refusal.hint}"]
                )

    def allows_format(self, name: str, *, is_wheel: bool) -> bool:
        """Whether --only-binary and --no-binary let such a file in."""
        return not applies_to(
            name, *((self.no_binary, self.only_binary) if is_wheel else (self.only_binary, self.no_binary))
        )


def applies_to(name: str, names: Collection[str], opposite: Collection[str]) -> bool:
    """For two lists such as --only-binary and --no-binary: a name in either beats :all: in the other."""
    return name in names or (":all:" in names and name not in opposite)


def merge(layers: Sequence[PipOptions]) -> PipOptions:
    """Strongest first. The first value given wins, and lists add up."""
    merged: dict[str, Any] = {}
    for each in fields(PipOptions):
        values = [getattr(layer, each.name) for layer in layers]
        if each.default is None or each.name == "place":
            merged[each.name] = next((value for value in values if value is not None), None)
        else:
            merged[each.name] = list({repr(item): item for value in values for item in value}.values())
    weakest_first = layers[::-1]
    merged["only_binary"], merged["no_binary"] = _opposites(
        (layer.only_binary, layer.no_binary) for layer in weakest_first
    )
    merged["all_releases"], merged["only_final"] = _opposites(
        ([":all:"] * bool(layer.pre) + layer.all_releases, layer.only_final) for layer in weakest_first
    )
    return PipOptions(**merged)


def _opposites(layers: Iterable[tuple[list[str], list[str]]]) -> tuple[list[str], list[str]]:
    """pip's rule for lists such as --only-binary and --no-binary: a later name overrules."""
    sets: tuple[set[str], set[str]] = set(), set()
    for pair in layers:
        named = [(side, name) for side in (0, 1) for value in pair[side] for name in value.split(",") if name]
        for side, name in sorted(named, key=lambda each: each[1] not in (":all:", ":none:")):
            own, other = sets[side], sets[1 - side]
            if name in (":all:", ":none:"):
                own.clear()
            if name == ":all:":
                other.clear()
            if name != ":none:":
                own.add(name := re.sub(r"[-_.]+", "-", name).lower())
                other.discard(name)
    return sorted(sets[0]), sorted(sets[1])

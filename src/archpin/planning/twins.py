"""Twins: packages that write the same files, such as CPU and GPU editions. Only one is installed."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from archpin.planning.model import Package
from archpin.planning.reader import PackageReader
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.target.installed import Installed, Record
from archpin.wheels.reader import is_native

_METADATA = re.compile(r"-info/|\.pyc$|^\.\./|^[^/]*\.data/")


class Twins(NamedTuple):
    winner: Package
    loser: Package


def are_twins(one: Record, other: Record) -> bool:
    """Whether most of the smaller one's files are also the other's, and not all with the same bytes."""
    own, others = ({path for path in each if not _METADATA.search(path)} for each in (one, other))
    shared = own & others
    return 2 * len(shared) > min(len(own), len(others)) and any(
        one[path][0] != other[path][0] for path in shared
    )


def _is_native(package: Package) -> bool:
    if package.installed:
        return bool(re.search(rb"\.(so|pyd)[.,]", package.installed.read("RECORD")))
    return bool(package.file and is_native(package.file))


def _folders(package: Package) -> set[str]:
    return set(package.facts.survey.folders) if package.facts else set()


def _has_device_code(package: Package) -> bool:
    return bool(package.facts and package.facts.uses_gpu)


def _are_named_alike(one: str, other: str) -> bool:
    own, others = set(one.split("-")), set(other.split("-"))
    return own <= others or others <= own or len(own & others) > 1 or bool({"cpu", "gpu"} & (own | others))


def _are_suspects(one: Package, other: Package) -> bool:
    """Whether two packages with a first word or a folder in common are worth comparing file by file."""
    if rules.without_major(one.name) == rules.without_major(other.name):
        return False  # Editions for two runtime majors are settled with the runtime.
    if _folders(one) and _folders(other):
        return bool(_folders(one) & _folders(other))
    if _has_device_code(one) or _has_device_code(other):
        return True
    return _are_named_alike(one.name, other.name) and _is_native(one) and _is_native(other)


def suspects(
    planned: Iterable[Package], others: Mapping[str, Installed]
) -> Iterator[tuple[Package, Package]]:
    """Pairs of a planned package with another, or with one of the `others` that are installed."""
    by_name = {each.name: each for each in planned}
    for name, package in by_name.items():
        if (replaced := rules_for(name).replaces(name)) and replaced in by_name:
            yield package, by_name[replaced]
        elif replaced and replaced in others:
            yield package, Package.on_disk(others[replaced])
    groups: dict[str, dict[str, Package]] = defaultdict(dict)
    own = [each for each in by_name.values() if not (each.needs_build or rules.is_brought_along(each.name))]
    for package in own:
        for key in {package.name.partition("-")[0], *_folders(package)}:
            groups[key][package.name] = package
    sites = {each.info.parent for each in others.values()}
    at_risk = (
        each
        for each in own
        if not each.installed or (_has_device_code(each) and each.installed.altered_libraries)
    )
    taken = {
        name
        for each in at_risk
        for name in _folders(each)
        if any(os.path.isdir(site / name) for site in sites)
    }
    for name, installed in others.items():
        record = b"\n" + installed.read("RECORD") if taken else b""
        for key in {name.partition("-")[0], *(each for each in taken if f"\n{each}/".encode() in record)}:
            if key in groups and not rules.is_brought_along(name):
                groups[key][name] = Package.on_disk(installed)
    pairs = {
        (one.name, other.name): (one, other, key in taken)
        for key, group in groups.items()
        for one, other in itertools.combinations(group.values(), 2)
        if one.name not in others
    }
    for one, other, shares_folder in pairs.values():
        is_rival = rules.without_major(one.name) == rules.without_major(other.name)
        if (shares_folder and other.name in others and not is_rival) or _are_suspects(one, other):
            yield one, other


def settle(one: Package, other: Package, typed: Collection[str], reader: PackageReader) -> Twins | None:
    """The GPU one wins, then the one that the user named, then the installed one, then the larger.

    None if they are not twins, or if nothing is gained: both are installed, and neither is for GPUs.
    """
    records = {each: reader.record(each) for each in (one, other)}

    def is_for_gpus(package: Package) -> bool:
        name = package.name
        return _has_device_code(package) or "gpu" in name.split("-") or bool(rules_for(name).replaces(name))

    def merit(package: Package) -> tuple[bool, bool, bool, int, str]:
        size = sum(int(size) for _, size in records[package].values() if size.isdigit())
        return is_for_gpus(package), package.name in typed, bool(package.installed), size, package.name

    winner, loser = sorted(records, key=merit, reverse=True)
    if (winner.installed and loser.installed and not is_for_gpus(winner)) or not are_twins(*records.values()):
        return None
    return Twins(winner, loser)

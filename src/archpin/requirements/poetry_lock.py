"""The packages that Poetry would install from its lock. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archpin.errors import NothingFitsError, UsageError
from archpin.index import urls
from archpin.index.settings import Index
from archpin.requirements import poetry
from archpin.requirements.model import Inputs, Link, Wanted, parse_wanted
from archpin.settings.options import PipOptions, Tie
from archpin.target.python import Python
from archpin.toml import as_list, dig

Entry = Mapping[str, Any]


def records_markers(lock: Mapping[str, Any]) -> bool:
    """From format 2.1 on, each package says where it is needed."""
    return all("groups" in each for each in lock.get("package", ()))


def by_markers(
    lock: Mapping[str, Any], python: Python, extras: Collection[str], groups: Collection[str]
) -> Iterator[Entry]:
    def is_needed(entry: Entry, group: str) -> bool:
        text = entry.get("markers", "")
        text = text if isinstance(text, str) else text.get(group, "")
        return python.applies_with(Marker(text) if text else None, extras)

    for entry in lock.get("package", ()):
        if any(is_needed(entry, group) for group in entry["groups"] if canonicalize_name(group) in groups):
            yield entry


def by_graph(lock: Mapping[str, Any], python: Python, roots: Iterable[Wanted]) -> list[Entry]:
    """What `roots` lead to, by the lock's own lists of dependencies."""
    listed: dict[str, list[Entry]] = {}
    for entry in lock.get("package", ()):
        listed.setdefault(canonicalize_name(entry["name"]), []).append(entry)
    chosen: dict[str, Entry] = {}
    pending, seen = list(roots), set()
    while pending:
        wanted = pending.pop()
        key = (wanted.name, wanted.extras)
        if key in seen or wanted.name not in listed or not python.applies(wanted.marker):
            continue
        seen.add(key)
        entries = listed[wanted.name]
        fitting = (each for each in entries if wanted.specifier.contains(each["version"], prereleases=True))
        entry = chosen.setdefault(wanted.name, next(fitting, entries[-1]))
        pending += _dependencies(entry, wanted.extras, python)
    return list(chosen.values())


def _dependencies(entry: Entry, extras: Collection[str], python: Python) -> Iterator[Wanted]:
    for name, values in entry.get("dependencies", {}).items():
        for value in ({"version": each} if isinstance(each, str) else each for each in as_list(values)):
            version = value.get("version", "")
            simple = {"extras": value.get("extras"), "version": "" if "|" in version else version}
            marker = Marker(value["markers"]) if "markers" in value else None
            if any(python.applies(marker, extra) for extra in ["", *extras]):
                yield parse_wanted(poetry.requirement(name, simple))


def inputs_for(lock: Mapping[str, Any], entries: Iterable[Entry], path: Path, python: Python) -> Inputs:
    """Exact requirements with hashes, each tied to its source."""
    allowed = str(dig(lock, ("metadata", "python-versions"), "*"))
    if not any(python.accepts(poetry.specifier(each)) for each in allowed.split("||")):
        raise NothingFitsError(
            f"{path} is for Python {allowed}, not {python.series}.", ["Pass --python-version or --python."]
        )
    inputs, options = Inputs(), PipOptions("project")
    for entry in entries:
        name, source = canonicalize_name(entry["name"], validate=True), entry.get("source", {})
        if source.get("type", "legacy") != "legacy":
            inputs.requirements.append(Wanted(name, link=_link(source, entry, path), where=str(path)))
            continue
        files = entry.get("files") or dig(lock, ("metadata", "files", entry["name"]), ())
        hashes = (each["hash"].partition(":") for each in files)
        sha256 = tuple(value for kind, _, value in hashes if kind == "sha256")
        inputs.requirements.append(
            Wanted(name, SpecifierSet(f"=={entry['version']}"), hashes=sha256, where=str(path))
        )
        if source:
            index = Index(source["url"], source["reference"], explicit=True)
            options.ties.append(Tie(name, index.name, index, str(path)))
    inputs.options.append(options)
    return inputs


def _link(source: Mapping[str, str], entry: Entry, path: Path) -> Link:
    inside = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    if source["type"] == "git":
        # Poetry also takes git@host:path.
        url = source["url"] if "://" in source["url"] else f"ssh://{source['url'].replace(':', '/', 1)}"
        return Link(f"git+{url}@{source.get('resolved_reference') or source['reference']}{inside}")
    if source["type"] not in ("directory", "file", "url"):
        raise UsageError(
            f"{path} takes {entry['name']} from a source of the unknown type {source['type']!r}."
        )
    return Link(urls.as_url(source["url"], path.parent) + inside, bool(entry.get("develop")))

"""Where a project says that its dependencies come from: the sources of uv, Poetry and PDM."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from archpin import secrets
from archpin.errors import UsageError
from archpin.files import read_toml
from archpin.index import urls
from archpin.index.settings import Index
from archpin.requirements.model import Inputs, Link, Wanted
from archpin.requirements.pyproject import Project, Selection, well_formed
from archpin.settings import uv, workspace
from archpin.settings.options import PipOptions, Tie
from archpin.target.python import Python
from archpin.toml import as_list, dig


def read_project(project: Project, selection: Selection, inputs: Inputs, given: PipOptions) -> None:
    """Add a project's requirements and settings. `given` is what the flags and the configuration say."""
    with well_formed(project.path):
        project.check_python()
        if project.has_dynamic_dependencies:  # Only its build backend knows them.
            link = Link(urls.as_url(str(project.path.parent)))
            inputs.requirements.append(
                Wanted(project.name, extras=tuple(selection.extras), link=link, where=str(project.path))
            )
            selection = selection._replace(extras=())
        sources = _Sources(project, selection, given)
        options = replace(
            uv.of_project(sources.root.path.parent, sources.root.data, os.environ), place="project"
        )
        options.indexes += [*_poetry_indexes(project), *_pdm_indexes(project)]
        _add_pdm_rules(project, options)
        inputs.requirements += [sources.apply(entry.wanted, options) for entry in project.entries(selection)]
        for key in ("override-dependencies", "constraint-dependencies"):
            for entry in sources.root.listed(("tool", "uv", key), set()):
                if (wanted := sources.apply(entry.wanted, options)).link and not entry.wanted.link:
                    inputs.constraints.append(wanted)
        inputs.options.append(options)


def follow_local_projects(inputs: Inputs, python: Python, given: PipOptions) -> None:
    """The sources of a project that is installed from a folder hold for its own dependencies."""
    options, seen = PipOptions("project"), set()
    pending = [
        (wanted, True) for wanted in inputs.requirements if wanted.link and python.applies(wanted.marker)
    ]
    while pending:
        wanted, is_named = pending.pop()
        folder = wanted.link and urls.local_path(wanted.link.url)
        path = (
            folder / (wanted.link.fragment("subdirectory") or "") / workspace.PROJECT
            if wanted.link and folder
            else None
        )
        if not (path and os.path.isfile(path)) or (path, wanted.extras) in seen:
            continue
        seen.add((path, wanted.extras))
        with well_formed(path):
            project = Project(path, read_toml(path), python)
            selection = Selection([extra for extra in wanted.extras if extra in project.extras])
            sources = _Sources(project, selection, given)
            listed = [
                entry.wanted for entry in project.entries(selection) if python.applies(entry.wanted.marker)
            ]
            if project.has_dynamic_dependencies or "project" not in project.data:
                listed += map(Wanted, sources.names)
            for stated in listed:
                if (dependency := sources.apply(stated, options)).link:
                    pending.append((dependency, False))
                    inputs.constraints += [dependency._replace(extras=())] if not stated.link else []
            if is_named:  # Other requirements are not this project's, so its indexes take no other's place.
                for index in (*_poetry_indexes(project), *_pdm_indexes(project)):
                    options.indexes.append(
                        index._replace(default=False, priority="preferred") if index.default else index
                    )
    if options.ties or options.indexes:
        inputs.options.append(options)


class _Sources:
    """One project's sources, over those of its workspace's root."""

    def __init__(self, project: Project, selection: Selection, given: PipOptions) -> None:
        self._project, self._selection = project, selection
        folder = workspace.root_of(project.path.parent, project.data)
        is_root = folder == Path(os.path.abspath(project.path.parent))
        path = folder / workspace.PROJECT
        self.root = project if is_root else Project(path, read_toml(path), project.python)
        own = uv.of_project(folder, self.root.data, os.environ)
        self._ignored = {*map(canonicalize_name, (*given.no_sources, *own.no_sources))}

    @property
    def names(self) -> list[str]:
        tables = (dig(each.data, ("tool", "uv", "sources"), {}) for each in (self._project, self.root))
        return [canonicalize_name(name) for table in tables for name in table]

    def apply(self, wanted: Wanted, options: PipOptions) -> Wanted:
        """The requirement with its link, if it has one. A tie to an index goes into `options`."""
        project = self._project
        if not project.python.applies(wanted.marker):
            return wanted
        options.ties += _poetry_ties(project, wanted.name)
        holder = project if project.sources(wanted.name)[1] else self.root
        applying = (
            each for each in holder.sources(wanted.name)[1] if project.source_applies(each, self._selection)
        )
        source = None if self._ignored & {":all:", wanted.name} else next(applying, None)
        if source and any(other != source for other in applying):
            raise UsageError(
                f"{holder.path}: several sources of {wanted.name} apply at once, which uv refuses."
            )
        if source and "index" in source:
            options.ties.append(
                Tie(wanted.name, source["index"], self._index(source["index"]), str(holder.path))
            )
        elif source:
            return wanted._replace(link=self._link(wanted.name, source, holder))
        return wanted

    def _index(self, name: str) -> Index | None:
        defined = list(uv.from_variables(os.environ).indexes)
        for each in (self._project, self.root):
            defined += [
                uv.index_from(entry, each.path.parent, os.environ)
                for entry in dig(each.data, ("tool", "uv", "index"), ())
            ]
        return next((index for index in defined if index.name == name), None)

    def _link(self, name: str, source: Mapping[str, Any], holder: Project) -> Link:
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        if "git" in source:
            reference = source.get("rev") or source.get("tag") or source.get("branch")
            return Link(
                f"git+{source['git'].removeprefix('git+')}{f'@{reference}' if reference else ''}{inside}"
            )
        if not source.get("workspace"):
            url = urls.as_url(source.get("url") or source["path"], holder.path.parent)
            return Link(url + inside, bool(source.get("editable")))
        for folder in workspace.members(Path(os.path.abspath(self.root.path.parent)), self.root.data):
            path = folder / workspace.PROJECT
            if Project(path, read_toml(path), holder.python).name == name:
                return Link(urls.as_url(str(folder)), source.get("editable", True))
        raise UsageError(f"{holder.path}: no workspace member is named {name}.")


def _poetry_index(entry: Mapping[str, Any]) -> Index:
    variable = "POETRY_HTTP_BASIC_" + re.sub(r"\W", "_", entry["name"]).upper()
    login = (os.environ.get(f"{variable}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    priority = entry.get("priority") or ("secondary" if entry.get("secondary") else "primary")
    return Index(
        urls.with_credentials(entry["url"], *login) if "url" in entry else "",
        entry["name"],
        default=priority in ("primary", "default"),
        explicit=priority == "explicit",
        priority="fallback" if priority == "supplemental" else "pooled",
        ignored_statuses=(403,),
    )


def _poetry_indexes(project: Project) -> list[Index]:
    """A primary source takes the place of PyPI, unless PyPI is one too."""
    indexes = [_poetry_index(entry) for entry in dig(project.data, ("tool", "poetry", "source"), ())]
    if any(index.default and not index.url for index in indexes):
        return [index._replace(default=False) for index in indexes if index.url]
    return indexes


def _poetry_ties(project: Project, name: str) -> Iterator[Tie]:
    for source in project.poetry_sources(name):
        entries = dig(project.data, ("tool", "poetry", "source"), ())
        entry = next((each for each in entries if each["name"].lower() == source.lower()), None)
        is_pypi = source.lower() == "pypi"
        yield Tie(
            name,
            "" if is_pypi else source,
            _poetry_index(entry) if entry and not is_pypi else None,
            str(project.path),
        )


def _pdm_indexes(project: Project) -> Iterator[Index]:
    entries = dig(project.data, ("tool", "pdm", "source"), ())
    in_order = dig(project.data, ("tool", "pdm", "resolution", "respect-source-order"))
    # PyPI comes first, unless a source has its name.
    replaces_pypi = any(entry["name"] == "pypi" for entry in entries)
    for entry in entries:
        if "url" not in entry:
            raise UsageError(
                f"{project.path}: the PDM source {entry['name']!r} has no "
                "url, and archpin reads no other file of PDM's."
            )
        url = secrets.expand(
            entry["url"].replace("/${PROJECT_ROOT}", project.path.absolute().parent.as_posix())
        )
        login = (secrets.expand(entry.get(part, "")) for part in ("username", "password"))
        yield Index(
            urls.with_credentials(url, *login),
            entry["name"],
            flat=entry.get("type") == "find_links",
            default=replaces_pypi,
            priority="pooled" if not in_order else "preferred" if replaces_pypi else "fallback",
            includes=tuple(map(canonicalize_name, entry.get("include_packages", ()))),
            excludes=tuple(map(canonicalize_name, entry.get("exclude_packages", ()))),
        )


def _add_pdm_rules(project: Project, options: PipOptions) -> None:
    rules = dig(project.data, ("tool", "pdm", "resolution"), {})
    for name, value in rules.get("overrides", {}).items():
        operator = " @ " if "://" in value else "==" if value[:1].isdigit() else ""
        options.override_dependencies.append(f"{name}{operator}{value}")
    options.exclude_dependencies += rules.get("excludes", ())
    options.only_binary += as_list(rules.get("only-binary"))
    options.no_binary += as_list(rules.get("no-binary"))
    options.pre = options.pre or rules.get("allow-prereleases")
    if "exclude-newer" in rules:
        options.exclude_newer = str(rules["exclude-newer"])
    entries = dig(project.data, ("tool", "pdm", "source"), ())
    options.trusted_host += [
        urls.origin(each["url"])[1] for each in entries if each.get("verify_ssl") is False
    ]

"""Read uv's variables and configuration files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from archpin import secrets
from archpin.errors import UsageError
from archpin.files import read_toml
from archpin.index import urls
from archpin.index.settings import Index
from archpin.settings import known, workspace
from archpin.settings.options import PipOptions, merge
from archpin.toml import dig

_SWITCHES = {
    **{
        name: name
        for name in ("offline", "no_cache", "no_index", "no_deps", "no_editable", "no_build", "upgrade")
    },
    **{
        name: name
        for name in ("no_build_isolation", "require_hashes", "compile_bytecode", "break_system_packages")
    },
    "reinstall": "force_reinstall",
}
_TEXTS = ("index_strategy", "keyring_provider", "torch_backend")
_LISTS = {
    "allow_insecure_host": "trusted_host",
    "no_build_package": "only_binary",
    "no_binary_package": "no_binary",
    "no_sources_package": "no_sources",
    "upgrade_package": "upgrade_packages",
    **{
        name: name
        for name in ("only_binary", "no_build_isolation_package", "constraint", "override", "exclude")
    },
    **{f"{name}_dependencies": f"{name}_dependencies" for name in ("constraint", "override", "exclude")},
    **{name: name for name in ("build_constraint", "build_constraint_dependencies")},
}
#: uv tries its indexes in this order of their keys, whichever files they are in.
_INDEX_KEYS = ("default-index", "index", "extra-index-url", "index-url")


def from_variables(environ: Mapping[str, str]) -> PipOptions:
    given: dict[str, Any] = {
        key[3:]: value for key, value in environ.items() if key.startswith("UV_") and value
    }
    for key in given.keys() & {"DEFAULT_INDEX", "INDEX", "INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS"}:
        given[key] = given[key].split("," if key == "FIND_LINKS" else None)
        for url in given[key]:
            secrets.notice_tokens(re.sub(r"^[\w.-]+=", "", url))
    options = _options(given, "UV_{}".format, Path())
    options.indexes = [
        index._replace(key=f"${key}")
        for key in _INDEX_KEYS
        for index in _indexes(given, key, Path(), environ)
    ]
    return options


def from_files(environ: Mapping[str, str], folder: Path) -> PipOptions:
    return _combined(list(_files(environ, folder)), environ)


def of_project(root: Path, data: Mapping[str, Any], environ: Mapping[str, str]) -> PipOptions:
    """The settings of the project or workspace in `root`, whose pyproject.toml holds `data`."""
    table = dig(data, ("tool", "uv"), {})
    if os.path.isfile(path := root / "uv.toml"):  # It takes the place of all but the lists of requirements.
        lists = {key: value for key, value in table.items() if key.endswith("-dependencies")}
        return _combined([(path, read_toml(path)), (root / workspace.PROJECT, lists)], environ)
    return _combined([(root / workspace.PROJECT, table)], environ)


def _files(environ: Mapping[str, str], folder: Path) -> Iterator[tuple[Path, Any]]:
    if named := environ.get("UV_CONFIG_FILE"):
        yield Path(named), read_toml(Path(named))
    if named or known.is_on(environ.get("UV_NO_CONFIG", "")):
        return
    folder = Path(os.path.abspath(folder / environ.get("UV_PROJECT", "")))
    if project := next(
        (each for each in (folder, *folder.parents) if os.path.isfile(each / workspace.PROJECT)), None
    ):
        is_project = "project" in (data := read_toml(project / workspace.PROJECT))
        folder = (
            workspace.root_of(project, data)
            if is_project or dig(data, ("tool", "uv", "workspace"))
            else folder
        )
    for parent in (folder, *folder.parents):
        if os.path.isfile(path := parent / "uv.toml"):
            yield path, read_toml(path)
            break
        if (
            os.path.isfile(path := parent / workspace.PROJECT)
            and (table := dig(read_toml(path), ("tool", "uv"))) is not None
        ):
            yield path, table
            break
    user = [environ.get("APPDATA") or environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"]
    system = [
        *(environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep),
        environ.get("PROGRAMDATA") or "/etc",
    ]
    for folders in (user, [] if known.is_on(environ.get("UV_NO_SYSTEM_CONFIG", "")) else system):
        if found := next(
            filter(os.path.isfile, (Path(each, "uv/uv.toml") for each in folders if each)), None
        ):
            yield found, read_toml(found)


def _combined(files: list[tuple[Path, Any]], environ: Mapping[str, str]) -> PipOptions:
    """Strongest first. Any file's `[pip]` table beats every file's top level."""
    layers, indexes = [], []
    tables = [*((path, dig(data, ("pip",), {})) for path, data in files), *files]
    for path, table in tables:
        try:
            layers.append(
                _options(
                    table,
                    f"{{}} in {str(path).replace('{', '{{').replace('}', '}}')}".format,
                    path.parent,
                )
            )
            layers[-1].unknown = [
                f"{key} in {path}" for key in table if not known.is_listed("uv", known.canonical("uv", key))
            ]
            indexes += [
                (_INDEX_KEYS.index(key), index)
                for key in _INDEX_KEYS
                for index in _indexes(table, key, path.parent, environ)
            ]
        except (TypeError, AttributeError, KeyError, ValueError):
            raise UsageError(f"uv's settings in {path} have the wrong form.") from None
    options = merge([PipOptions("uv"), *layers])
    options.indexes = [index for _, index in sorted(indexes, key=lambda each: each[0])]
    return options


def _options(given: Mapping[str, Any], spelled: Callable[[str], str], base: Path) -> PipOptions:
    options = PipOptions("uv")
    for key, value in known.followed("uv", given, spelled, options).items():
        name = key.replace("-", "_")
        if name in _SWITCHES:
            setattr(options, _SWITCHES[name], known.is_on(value))
        elif name in _TEXTS:
            setattr(options, name, str(value))
        elif name in _LISTS:
            if not all(isinstance(each, str) for each in _words(value)):
                raise UsageError(f"archpin cannot follow {spelled(key)}: an entry is not a plain string.")
            getattr(options, _LISTS[name]).extend(_words(value))
        else:
            _set_special(options, name, value, base)
    options.no_build_isolation_package = [
        canonicalize_name(each) for each in options.no_build_isolation_package
    ]
    if options.no_build:
        options.only_binary.insert(0, ":all:")
    return options


def _words(value: Any) -> list[Any]:
    return value.split() if isinstance(value, str) else list(value)


def _set_special(options: PipOptions, name: str, value: Any, base: Path) -> None:
    if name in ("no_binary", "no_sources"):
        getattr(options, name).extend(value if isinstance(value, list) else [":all:"] * known.is_on(value))
    elif name == "python":
        options.interpreter = str(value)
    elif name == "find_links":
        options.find_links = [urls.as_url(link, base) for link in _words(value) if link]
    elif name == "exclude_newer":
        options.exclude_newer = _date(value)
    elif name == "exclude_newer_package":
        options.exclude_newer_package = list(_dates(value))
    elif name in ("prerelease", "prerelease_package"):
        for package, mode in value.items() if name == "prerelease_package" else [(":all:", value)]:
            {"allow": options.all_releases, "disallow": options.only_final}.get(mode, []).append(package)
    elif name == "config_settings":
        options.config_settings = list(_assignments(value))
    elif name == "config_settings_package":
        options.config_settings_package = [
            (canonicalize_name(package), each)
            for package, table in value.items()
            for each in _assignments(table)
        ]
    elif name == "dependency_metadata":
        options.dependency_metadata = [{**entry, "name": canonicalize_name(entry["name"])} for entry in value]
    elif name.endswith("_proxy"):
        options.proxy_variables.append((name, ",".join(_words(value))))
    elif name in ("http_timeout", "http_retries") and str(value).isdigit():
        setattr(options, name.removeprefix("http_"), int(value))
    elif name in ("cache_dir", "link_mode", "git_lfs"):
        text = os.path.abspath(base / os.path.expanduser(value)) if name == "cache_dir" else str(value)
        options.passed_on.append((f"UV_{name.upper()}", text))


def _date(value: Any) -> str:
    """As text, in which "false" stands for no limit."""
    return "false" if value is False else str(value)


def _dates(table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    return ((canonicalize_name(package), _date(value)) for package, value in table.items())


def _assignments(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        for each in value if isinstance(value, list) else [value]:
            yield f"{key}={each if isinstance(each, str) else json.dumps(each)}"


def _indexes(values: Mapping[str, Any], key: str, base: Path, environ: Mapping[str, str]) -> Iterator[Index]:
    given = values.get(key) or values.get(key.upper().replace("-", "_")) or []
    for entry in [given] if isinstance(given, str) else given:
        if isinstance(entry, str):
            name, url = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", entry).groups("")  # type: ignore[union-attr]
            entry = {"name": name, "url": url, "default": key in ("default-index", "index-url")}
        yield index_from(entry, base, environ)._replace(key=key)


def index_from(entry: Mapping[str, Any], base: Path, environ: Mapping[str, str]) -> Index:
    """One `[[tool.uv.index]]`, with the credentials that uv would take from its variables."""
    name = str(entry.get("name") or "")
    variable = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    login = (environ.get(f"{variable}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    dates = [("", _date(entry["exclude-newer"]))] if "exclude-newer" in entry else []
    return Index(
        urls.with_credentials(urls.as_url(str(entry["url"]), base), *login),
        name,
        flat=entry.get("format") == "flat",
        default=bool(entry.get("default")),
        explicit=bool(entry.get("explicit")),
        priority="first",
        ignored_statuses=tuple(map(int, entry.get("ignore-error-codes", ()))),
        exclude_newer=(*_dates(entry.get("exclude-newer-package", {})), *dates),
    )

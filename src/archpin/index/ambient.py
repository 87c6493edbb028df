"""Read what pip and uv are already set up to do: their files and their variables."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any
from urllib.parse import quote

from archpin.errors import UsageError
from archpin.files import read_text, read_toml
from archpin.index import urls
from archpin.index.options import PipOptions

_PIP_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url", "no-cache-dir": "no-cache"}
#: Settings that would change what pip or uv does, and that archpin does not follow.
_UNAPPLIED = ("user", "target", "prefix", "root", "uploaded-prior-to", "exclude-newer", "keyring-provider")


def ambient(environ: Mapping[str, str], prefix: Path, folder: Path) -> list[PipOptions]:
    """What pip and uv are set up to do for the environment at `prefix`, strongest first."""
    variables = {key[4:]: value for key, value in environ.items() if key.startswith("PIP_") and value}
    from_variables = _pip_keys(variables)
    # As in pip, a variable replaces the files' value, lists too.
    from_files = {
        key: value for key, value in _pip_files(environ, prefix).items() if key not in from_variables
    }
    return [
        _uv_variables(environ),
        _from_pip(from_variables, "pip's PIP_* variables"),
        *(from_uv(settings, path.parent, environ) for path, settings in _uv_files(environ, folder)),
        _from_pip(from_files, "pip's configuration"),
    ]


def _pip_keys(values: Mapping[str, str]) -> dict[str, str]:
    names = ((key.lower().replace("_", "-").removeprefix("--"), value) for key, value in values.items())
    return {_PIP_ALIASES.get(name, name): value for name, value in names}


def _pip_paths(environ: Mapping[str, str], prefix: Path) -> list[Path]:
    named, home = environ.get("PIP_CONFIG_FILE"), Path.home()
    if named == os.devnull:
        return []
    if sys.platform == "win32":
        system = [Path(environ.get("PROGRAMDATA", "C:/ProgramData"), "pip/pip.ini")]
        user, site = (
            [home / "pip/pip.ini", Path(environ.get("APPDATA", home), "pip/pip.ini")],
            prefix / "pip.ini",
        )
    else:
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        system = [*(Path(each, "pip/pip.conf") for each in shared), Path("/etc/pip.conf")]
        user = [
            home / ".pip/pip.conf",
            Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf"),
        ]
        site = prefix / "pip.conf"
        if sys.platform == "darwin":
            system.append(Path("/Library/Application Support/pip/pip.conf"))
            user.append(home / "Library/Application Support/pip/pip.conf")
    return [*system, site, Path(named)] if named and os.path.exists(named) else [*system, *user, site]


def _pip_files(environ: Mapping[str, str], prefix: Path) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _pip_paths(environ, prefix)):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path).text)
        except configparser.Error as error:
            line = getattr(error, "lineno", None) or getattr(error, "errors", [["?"]])[0][0]
            raise UsageError(f"pip's configuration in {path} is not valid, at line {line}.") from None
        for name in sections.keys() & parser.sections():
            sections[name].update(_pip_keys(parser[name]))
    return {key: value for key, value in (sections["global"] | sections["install"]).items() if value}


def _from_pip(values: Mapping[str, str], where: str) -> PipOptions:
    off = ("0", "false", "no", "off", "n", "f", "disabled")
    options = PipOptions(
        unapplied=[f"{key} in {where}" for key in _UNAPPLIED if values.get(key, "0").lower() not in off]
    )
    for each in fields(PipOptions):
        key, kind = each.name.replace("_", "-"), str(each.type)
        if key not in values or key in ("first-indexes", "pinned-indexes", "unapplied"):
            continue
        value: Any = values[key].strip()
        if kind.startswith("list"):
            value = re.split(r"[\s,]+" if "binary" in key else r"\s+", value)
        elif kind.startswith("bool"):
            value = key == "no-cache" or value.lower() not in off  # Any value of no-cache-dir disables pip's.
        elif kind.startswith(("int", "float")):
            try:
                value = int(value) if kind.startswith("int") else float(value)
            except ValueError:
                raise UsageError(f"{key} in {where} is {value!r}, which is not a number.") from None
        setattr(options, each.name, value)
    return options


def _uv_variables(environ: Mapping[str, str]) -> PipOptions:
    def indexes(*names: str) -> list[str]:
        words = (word for name in names for word in environ.get(name, "").split())
        parts = (re.fullmatch(r"(?:([\w.-]+)=)?(.*)", word) for word in words)
        return [uv_index_url({"name": part[1], "url": part[2]}, Path(), environ) for part in parts if part]

    return PipOptions(
        index_url=next(iter(indexes("UV_DEFAULT_INDEX", "UV_INDEX_URL")), None),
        first_indexes=indexes("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        find_links=[link for link in environ.get("UV_FIND_LINKS", "").split(",") if link],
        trusted_host=environ.get("UV_INSECURE_HOST", "").split(),
        constraint=environ.get("UV_CONSTRAINT", "").split(),
        unapplied=["UV_EXCLUDE_NEWER"] if environ.get("UV_EXCLUDE_NEWER") else [],
    )


def _uv_files(environ: Mapping[str, str], folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if named := environ.get("UV_CONFIG_FILE"):
        yield Path(named), read_toml(Path(named))
    if named or environ.get("UV_NO_CONFIG", "0").lower() not in ("0", "false", ""):
        return
    for parent in (folder, *folder.parents):
        if os.path.isfile(path := parent / "uv.toml"):
            yield path, read_toml(path)
            break
        if os.path.isfile(path := parent / "pyproject.toml") and "uv" in (
            tools := read_toml(path).get("tool", {})
        ):
            yield path, tools["uv"]
            break
    user = environ.get("APPDATA") or environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    system = environ.get("PROGRAMDATA") or "/etc"
    for path in filter(os.path.isfile, (Path(user, "uv/uv.toml"), Path(system, "uv/uv.toml"))):
        yield path, read_toml(path)


def uv_index_url(index: Mapping[str, Any], base: Path, environ: Mapping[str, str]) -> str:
    """The URL of one of uv's indexes, with the credentials that uv would take from its variables."""
    url = urls.as_url(str(index.get("url", "")), base)
    variable = "UV_INDEX_" + re.sub(r"\W", "_", str(index.get("name") or "")).upper()
    user, password = environ.get(f"{variable}_USERNAME", ""), environ.get(f"{variable}_PASSWORD", "")
    if not (user or password):
        return url
    return urls.public(url).replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def from_uv(settings: Mapping[str, Any], base: Path, environ: Mapping[str, str]) -> PipOptions:
    """The index settings of a uv.toml or a `[tool.uv]` table."""
    try:
        values = {**settings, **settings.get("pip", {})}
        options = PipOptions(
            index_url=values.get("index-url"),
            first_indexes=list(values.get("extra-index-url", ())),
            find_links=[urls.as_url(link, base) for link in values.get("find-links", ())],
            no_index=values.get("no-index"),
            trusted_host=list(values.get("allow-insecure-host", ())),
            unapplied=[
                f"{key} in uv's configuration"
                for key in _UNAPPLIED
                if values.get(key, "disabled") != "disabled"
            ],
        )
        for index in reversed([index for index in settings.get("index", ()) if not index.get("explicit")]):
            url = uv_index_url(index, base, environ)
            if index.get("format") == "flat":
                options.find_links.append(url)
            elif index.get("default"):
                options.index_url = url
            else:
                options.first_indexes.insert(0, url)
    except (TypeError, AttributeError):
        raise UsageError(f"uv's index settings in {base} have the wrong form.") from None
    return options

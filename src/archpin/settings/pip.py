"""Read pip's variables and configuration files."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path

from archpin import secrets
from archpin.errors import UsageError
from archpin.files import read_text
from archpin.settings import known
from archpin.settings.options import PipOptions


def read(environ: Mapping[str, str], prefix: Path | None) -> tuple[PipOptions, PipOptions]:
    """What the variables say, and what the files do, for the environment at `prefix`."""
    variables = {key[4:]: value for key, value in environ.items() if key.startswith("PIP_") and value}
    for key, value in variables.items():
        for url in value.split() if key.endswith(("_URL", "_LINKS")) else ():
            secrets.notice_tokens(url)
    # As in pip, a variable replaces the files' value, lists too.
    replaced = {known.canonical("pip", key) for key in variables}
    settings = {key: each for key, each in _from_files(environ, prefix).items() if key not in replaced}
    values = {key: value for key, (value, _) in settings.items() if value}
    return _options(variables, "PIP_{}".format), _options(values, lambda key: f"{key} in {settings[key][1]}")


def _paths(environ: Mapping[str, str], prefix: Path | None) -> list[Path]:
    named, home = environ.get("PIP_CONFIG_FILE"), Path.home()
    if named == os.devnull:
        return []
    if sys.platform == "win32":
        system = [Path(environ.get("PROGRAMDATA", "C:/ProgramData"), "pip/pip.ini")]
        user = [home / "pip/pip.ini", Path(environ.get("APPDATA", home), "pip/pip.ini")]
    else:
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        system = [*(Path(each, "pip/pip.conf") for each in shared), Path("/etc/pip.conf")]
        user = [
            home / ".pip/pip.conf",
            Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf"),
        ]
        if sys.platform == "darwin":
            system.append(Path("/Library/Application Support/pip/pip.conf"))
            user.append(home / "Library/Application Support/pip/pip.conf")
    site = [prefix / user[0].name] if prefix else []
    return [*system, *site, Path(named)] if named and os.path.exists(named) else [*system, *user, *site]


def _from_files(environ: Mapping[str, str], prefix: Path | None) -> dict[str, tuple[str, Path]]:
    sections: dict[str, dict[str, tuple[str, Path]]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _paths(environ, prefix)):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_file(read_text(path).text.splitlines())
        except configparser.Error as error:
            line = getattr(error, "lineno", None) or getattr(error, "errors", [["?"]])[0][0]
            raise UsageError(f"pip's configuration in {path} is not valid, at line {line}.") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {
                known.canonical("pip", key): (value, path) for key, value in parser[name].items()
            }
    return sections["global"] | {key: each for key, each in sections["install"].items() if each[0]}


def _options(given: Mapping[str, str], spelled: Callable[[str], str]) -> PipOptions:
    options = PipOptions("pip")
    for name, text in known.followed("pip", given, spelled, options).items():
        attribute, text = name.replace("-", "_"), text.strip()
        if name == "no-cache-dir":  # Any value disables pip's cache.
            options.no_cache = True
        elif name == "no-build-isolation":  # pip takes the value as that of the opposite, as it does below.
            options.no_build_isolation = not known.is_on(text)
        elif name in ("compile", "no-compile"):
            options.compile_bytecode = known.is_on(text)
        elif name == "uploaded-prior-to":  # pip takes a date for the start of that day, and uv for its end.
            options.exclude_newer = text if "T" in text or " " in text or text[0] == "P" else f"{text}T00:00"
        elif name == "cache-dir":
            options.passed_on.append(("PIP_CACHE_DIR", os.path.abspath(os.path.expanduser(text))))
        elif name in ("timeout", "retries"):
            try:
                setattr(options, name, int(text) if name == "retries" else float(text))
            except ValueError:
                raise UsageError(f"pip's setting {name} is {text!r}, which is not a number.") from None
        elif name == "python":
            options.interpreter = text
        elif name == "config-settings":
            options.config_settings.append(text)
        elif field := next((each for each in fields(PipOptions) if each.name == attribute), None):
            kind = str(field.type)
            value = text.split() if kind.startswith("list") else known.is_on(text) if "bool" in kind else text
            setattr(options, attribute, value)
    return options

"""Run pip and uv as child processes, with archpin's merged settings in place of their own.

Credentials reach them through a private netrc file and git's environment, never a command line.
"""

from __future__ import annotations

import base64
import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from archpin import libraries, processes
from archpin.errors import InstallError, UsageError
from archpin.events import Event
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.settings import IndexSettings
from archpin.target.interpreter import Interpreter

#: Variables that say how to work, and not what to install or where.
_KEPT = re.compile(
    r"PIP_(CACHE_DIR|SRC)|UV_(CACHE_DIR|NO_CACHE|LINK_MODE|COMPILE_BYTECODE|CONCURRENT_\w+|HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS)"
)

#: How uv reports a folder that is forbidden, missing, not a folder, full, read-only or over its quota.
_DISK_FAULT = re.compile(r"\(os error (1|13|28|30|69|112|122)\)|Failed to initialize cache")


@dataclass(frozen=True)
class Children:
    interpreter: Interpreter
    settings: IndexSettings
    client: Client
    build_isolation: bool = True

    def pip(self, arguments: Sequence[str], doing: str, *, anywhere: bool = False) -> None:
        """Run pip for the target interpreter. `anywhere` allows archpin's own if that one cannot run pip."""
        target = self.interpreter
        if target.python.version >= (3, 10):
            command = [*libraries.pip_command(), "--python", target.executable]
        elif any((folder / "pip").is_dir() for folder in target.sys_path) and not anywhere:
            command = [target.executable, "-m", "pip"]
        elif anywhere:
            command = libraries.pip_command()
        else:
            raise UsageError(
                f"{target.executable} has no pip, and is too old for archpin's.", ["Use --installer uv."]
            )
        variables = self._pip_variables()
        if "--no-index" in arguments:  # Only the links in `arguments` count.
            del variables["PIP_FIND_LINKS"]
        self._run([*command, *arguments], variables, f"pip failed {doing}.")

    def uv(self, arguments: Sequence[str], doing: str, *, show: bool = False) -> None:
        """With `show`, uv draws its own progress on the terminal."""
        command = [libraries.uv_program(), "--no-config", *arguments, "--python", self.interpreter.executable]
        variables, failure = self._uv_variables(), f"uv failed {doing}."
        try:
            self._run(command, variables, failure, show)
        except InstallError as error:
            if variables["UV_NO_CACHE"] or not _DISK_FAULT.search(" ".join(str(error).split())):
                raise
            self.client.progress(
                Event("note", "uv could not write its files. Trying again without its cache.")
            )
            self._run(command, variables | {"UV_NO_CACHE": "1"}, failure, show)

    @property
    def build_options(self) -> list[str]:
        return [] if self.build_isolation else ["--no-build-isolation"]

    @property
    def uv_sources(self) -> list[str]:
        """What uv has no variable for."""
        return ["--no-index"] if self.settings.no_index else []

    def scratch_file(self, name: str, text: str) -> Path:
        path = self.client.cache.scratch / os.urandom(4).hex() / name
        path.parent.mkdir()
        path.write_text(text, "utf-8")
        return path

    def _run(self, command: list[str], variables: dict[str, str], failure: str, show: bool = False) -> None:
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_")) or _KEPT.fullmatch(k)
        }
        environment = (
            inherited | self._credentials() | {key: value for key, value in variables.items() if value}
        )
        # Not where a user's own pip.py or build/ could be picked up.
        code, said = processes.run(command, environment, self.client.cache.scratch, show=show)
        if code:
            raise InstallError(failure, [f"  {line}" for line in said.strip().splitlines()[-30:]])

    def _pip_variables(self) -> dict[str, str]:
        settings, network = self.settings, self.settings.network
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            "PIP_ROOT_USER_ACTION": "ignore",
            "PIP_BREAK_SYSTEM_PACKAGES": "1",  # archpin has applied PEP 668 itself.
            "PIP_INDEX_URL": urls.public(settings.index_url or ""),
            "PIP_EXTRA_INDEX_URL": _spaced([*settings.first_indexes, *settings.extra_index_urls]),
            "PIP_FIND_LINKS": _spaced(settings.find_links),
            "PIP_NO_INDEX": _switch(settings.no_index or network.offline),
            "PIP_NO_CACHE_DIR": _switch(self.client.cache.folder is None),
            "PIP_TRUSTED_HOST": " ".join(network.trusted_hosts),
            "PIP_CERT": network.cert or "",
            "PIP_CLIENT_CERT": network.client_cert or "",
            "PIP_TIMEOUT": str(network.timeout),
            **self._proxy(),
        }

    def _uv_variables(self) -> dict[str, str]:
        settings, network = self.settings, self.settings.network
        bundle = network.cert or os.environ.get("REQUESTS_CA_BUNDLE", "")
        links = [url for url in settings.find_links if not (path := urls.local_path(url)) or path.exists()]
        return {
            "UV_BREAK_SYSTEM_PACKAGES": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_DEFAULT_INDEX": urls.public(settings.index_url or ""),
            "UV_INDEX": _spaced([*settings.first_indexes, *settings.extra_index_urls]),
            "UV_INDEX_STRATEGY": "" if settings.first_indexes else "unsafe-best-match",
            "UV_FIND_LINKS": ",".join(map(urls.public, links)),
            "UV_OFFLINE": _switch(network.offline),
            "UV_NO_CACHE": _switch(self.client.cache.folder is None),
            "UV_INSECURE_HOST": " ".join(network.trusted_hosts),
            "UV_HTTP_TIMEOUT": os.environ.get("UV_HTTP_TIMEOUT") or str(int(2 * network.timeout) + 1),
            "UV_HTTP_RETRIES": str(network.retries),
            "UV_NATIVE_TLS": _switch(not bundle and "SSL_CERT_FILE" not in os.environ),
            "SSL_CERT_DIR" if os.path.isdir(bundle) else "SSL_CERT_FILE": bundle,
            "SSL_CLIENT_CERT": network.client_cert or "",
            **self._proxy(),
        }

    def _proxy(self) -> dict[str, str]:
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        return dict.fromkeys(names, self.settings.network.proxy or "")

    def _credentials(self) -> dict[str, str]:
        if not self.client.credentials:
            return {}
        entries, variables = [], {}
        count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for (scheme, host, port), (user, password) in self.client.credentials.items():
            entries.append(f"machine {host} login {_quoted(user)} password {_quoted(password)}\n")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            variables[f"GIT_CONFIG_KEY_{count}"] = f"http.{scheme}://{host}:{port}/.extraHeader"
            variables[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: Basic {token}"
            count += 1
        with contextlib.suppress(OSError):  # Of two entries for one host, the later wins.
            entries.insert(
                0,
                Path(os.environ.get("NETRC") or Path.home() / ".netrc").read_text("utf-8", "replace") + "\n",
            )
        netrc = self.scratch_file("netrc", "".join(entries))
        return {**variables, "GIT_CONFIG_COUNT": str(count), "NETRC": str(netrc)}


def _switch(on: bool) -> str:
    return "1" if on else ""


def _spaced(locations: Sequence[str]) -> str:
    return " ".join(map(urls.public, locations))


def _quoted(value: str) -> str:
    if re.fullmatch(r"[^\s\"\\#]+", value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'

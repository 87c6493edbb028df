"""Run pip and uv as child processes, with archpin's merged settings in place of their own.

No secret reaches them on a command line or in a file that has a name.
"""

from __future__ import annotations

import base64
import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from archpin import libraries, processes, secrets
from archpin.errors import InstallError, UsageError
from archpin.events import Event
from archpin.index import urls
from archpin.index.client import Client
from archpin.index.credentials import Login
from archpin.index.finder import Finder
from archpin.settings.options import PipOptions
from archpin.target.interpreter import Interpreter
from archpin.tasks import Once

if TYPE_CHECKING:
    from archpin.index.relay import Relay

#: Variables that say how to work, and not what to install or where.
_KEPT = re.compile(
    r"UV_(CONCURRENT_\w+|HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS|TLS_CA_STORE|LOCK_TIMEOUT|STACK_SIZE)"
)
#: How uv reports a folder that is forbidden, missing, not a folder, full, read-only or over its quota.
_DISK_FAULT = re.compile(r"\(os error (1|13|28|30|69|112|122)\)|Failed to initialize cache")


class Subprocesses:
    """Runs pip and uv with the user's settings, and owns the scratch files that they are given."""

    def __init__(self, interpreter: Interpreter, finder: Finder, client: Client, options: PipOptions) -> None:
        self.interpreter, self.client, self.options = interpreter, client, options
        self._finder, self._settings = finder, finder.settings
        self._relay: Once[None, Relay] = Once(self._start_relay)
        self._started: Relay | None = None

    def close(self) -> None:
        if self._started:
            self._started.close()

    def pip(
        self,
        arguments: Sequence[str],
        doing: str,
        *,
        builds: bool,
        anywhere: bool = False,
        own: Mapping[str, str] | None = None,
    ) -> None:
        """Run pip for the target interpreter. `anywhere` allows archpin's own if that one cannot run pip."""
        target = self.interpreter
        if target.python.version >= (3, 10):
            command = [*libraries.pip_command(), "--python", target.executable]
        elif any((folder / "pip").is_dir() for folder in target.sys_path) and not anywhere:
            command = [target.executable, "-m", "pip"]
        elif anywhere:
            command = libraries.pip_command()
        else:
            message = f"{target.executable} has no pip, and is too old for archpin's."
            raise UsageError(message, ["Use --installer uv."])
        variables = self._pip_variables() | (self._build_variables(arguments) if builds else {})
        self._run([*command, *arguments], variables | _unless_set(own), f"pip failed {doing}.")

    def uv(
        self,
        arguments: Sequence[str],
        doing: str,
        *,
        builds: bool,
        logins: Mapping[str, Login] | None = None,
        cache: bool = True,
        show: bool = False,
        own: Mapping[str, str] | None = None,
    ) -> None:
        """`own` are variables for the builds, which the user's beat. `logins` are by host.

        With `show`, uv draws its own progress on the terminal.
        """
        command = [libraries.uv_program(), "--no-config", *arguments, "--python", self.interpreter.executable]
        variables = self._uv_variables(cache=cache) | (self._build_variables(arguments) if builds else {})
        variables |= _unless_set(own)
        if builds and variables["PIP_NO_INDEX"] and not variables["UV_OFFLINE"]:
            command.append("--no-index")  # uv has no variable for it.
        failure = f"uv failed {doing}."
        with self._netrc(logins or {}) as (netrc, descriptors):
            try:
                self._run(command, variables | netrc, failure, show, descriptors)
            except InstallError as error:
                if variables["UV_NO_CACHE"] or not _DISK_FAULT.search(" ".join(str(error).split())):
                    raise
                self.client.progress(
                    Event("note", "uv could not write its files. Trying again without its cache.")
                )
                self._run(command, variables | netrc | {"UV_NO_CACHE": "1"}, failure, show, descriptors)

    def install_tools(
        self, requirements: Iterable[str], folder: Path, without: Iterable[str], *, no_deps: bool = False
    ) -> None:
        """Install what a build needs into a folder of its own, leaving out some packages."""
        never = self.scratch_file(
            "overrides.txt", "".join(f"{name} ; python_version < '0'\n" for name in without)
        )
        lines = self.scratch_file(
            "tools.txt", "\n".join(each for each in requirements if not each.startswith("-"))
        )
        arguments = ["pip", "install", "--target", str(folder), "--override", str(never), "-r", str(lines)]
        arguments += (f"--constraint={each}" for each in self._build_constraints())
        self.uv(arguments + ["--no-deps"] * no_deps, "to install what the build needs", builds=True)

    def export_lock(self, folder: Path, flags: Sequence[str]) -> Path:
        """A project's uv.lock as it stands, as a pylock.toml. It needs no network, and builds nothing."""
        target = self.scratch_file("pylock.toml", "")
        arguments = ["export", "--frozen", "--offline", "--no-emit-project", "--format=pylock.toml", *flags]
        where = [f"--project={folder.absolute()}", f"--output-file={target}"]
        self.uv([*arguments, *where], f"to read {folder / 'uv.lock'}", builds=False)
        return target

    def git(self, folder: Path, *arguments: str) -> None:
        if not shutil.which("git"):
            raise InstallError("A requirement is in a git repository, and git is not installed.")
        self._run(
            ["git", "-C", str(folder), *arguments],
            {"GIT_TERMINAL_PROMPT": "0"},
            "git failed to fetch a requirement.",
        )

    def logged(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        folder: Path,
        log: Path,
        watch: Callable[[str], None],
    ) -> int:
        """Run a build, and give its exit code. Each line that it prints goes to `log` and to `watch`."""
        with log.open("a", encoding="utf-8", buffering=1) as file:

            def said(line: str) -> None:
                file.write(secrets.redact(line))
                watch(line)

            return processes.stream(
                command, {**variables, **self._proxies(), "PYTHONUNBUFFERED": "1"}, folder, said
            )

    def check_build(self, what: str, *, is_folder: bool = False) -> None:
        """Refuse a build that the user's settings forbid, or would make differently."""
        if self.options.no_build and not is_folder:
            raise UsageError(f"{what} would have to be built, and uv's no-build forbids that.")
        self.options.refuse("build", f" to build {what}")

    def is_isolated(self, *names: str) -> bool:
        """`names` are a package's name and its link, as far as they are known."""
        return not (
            self.options.no_build_isolation or set(names) & set(self.options.no_build_isolation_package)
        )

    def config_settings(self, *names: str) -> list[str]:
        own = [setting for name, setting in self.options.config_settings_package if name in names]
        return [*self.options.config_settings, *own]

    def isolation_flags(self, *names: str) -> list[str]:
        return [] if self.is_isolated(*names) else ["--no-build-isolation"]

    def pip_line(self, requirement: str, *names: str) -> str:
        """For a requirements file, whose lines pip does not give the settings on its command line."""
        return " ".join(
            [
                requirement,
                *(f"--config-settings={shlex.quote(each)}" for each in self.config_settings(*names)),
            ]
        )

    def scratch_file(self, name: str, text: str) -> Path:
        path = self.client.cache.scratch / os.urandom(4).hex() / name
        path.parent.mkdir()
        path.write_text(text, "utf-8")
        return path

    def _run(
        self,
        command: list[str],
        variables: dict[str, str],
        failure: str,
        show: bool = False,
        descriptors: Sequence[int] = (),
    ) -> None:
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_")) or _KEPT.fullmatch(k)
        }
        merged = (
            inherited
            | dict(self.options.passed_on[::-1])
            | self._git_variables()
            | self._proxies()
            | variables
        )
        environment = {name: value for name, value in merged.items() if value}
        # Not where a user's own pip.py or build/ could be picked up.
        code, said = processes.run(command, environment, self.client.cache.scratch, descriptors, show=show)
        if code and self._started and self._started.errors:
            raise self._started.errors[0]
        if code:
            raise InstallError(failure, [f"  {line}" for line in said.strip().splitlines()[-30:]])

    def _pip_variables(self) -> dict[str, str]:
        network = self._settings.network
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            "PIP_ROOT_USER_ACTION": "ignore",
            "PIP_BREAK_SYSTEM_PACKAGES": "1",  # archpin has applied PEP 668 itself.
            "PIP_NO_CACHE_DIR": _switch(self.client.cache.folder is None),
            "PIP_TRUSTED_HOST": " ".join(network.trusted_hosts),
            "PIP_CERT": network.cert or "",
            "PIP_CLIENT_CERT": network.client_cert or "",
            "PIP_TIMEOUT": str(network.timeout),
        }

    def _uv_variables(self, *, cache: bool) -> dict[str, str]:
        network = self._settings.network
        bundle = network.cert or os.environ.get("REQUESTS_CA_BUNDLE", "")
        certificates = {
            "UV_NATIVE_TLS": _switch(not bundle and "SSL_CERT_FILE" not in os.environ),
            "SSL_CERT_DIR" if os.path.isdir(bundle) else "SSL_CERT_FILE": bundle,
            "SSL_CLIENT_CERT": network.client_cert or "",
        }
        return {
            "UV_BREAK_SYSTEM_PACKAGES": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            # JetPack's wheels have a longer label in their names than inside. archpin has compared the rest.
            "UV_SKIP_WHEEL_FILENAME_CHECK": "1",
            "UV_OFFLINE": _switch(network.offline),
            "UV_NO_CACHE": _switch(self.client.cache.folder is None or not cache),
            "UV_INSECURE_HOST": " ".join(network.trusted_hosts),
            "UV_HTTP_TIMEOUT": str(int(2 * network.timeout) + 1),
            "UV_HTTP_RETRIES": str(network.retries),
            **{name: value for name, value in certificates.items() if value},
        }

    def _build_constraints(self) -> list[str]:
        options = self.options
        constraints = [
            each if urls.is_url(each) else os.path.abspath(each) for each in options.build_constraint
        ]
        if options.build_constraint_dependencies:
            constraints.append(
                str(self.scratch_file("build.txt", "\n".join(options.build_constraint_dependencies)))
            )
        return constraints

    def _build_variables(self, arguments: Sequence[str]) -> dict[str, str]:
        """Where a build gets its own requirements."""
        settings = self._settings
        constraint = "" if "--no-build-isolation" in arguments else " ".join(self._build_constraints())
        indexes = [index.url for index in sorted(settings.indexes, key=lambda index: not index.default)]
        links = [url for url in settings.plain_links if not (path := urls.local_path(url)) or path.exists()]
        variables = {"PIP_BUILD_CONSTRAINT": constraint, "UV_BUILD_CONSTRAINT": constraint}
        if self._needs_relay():
            indexes, links = [self._relay(None).url], []
            bypassed = ",".join(
                filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
            )
            variables |= {"no_proxy": bypassed, "NO_PROXY": bypassed}
        return variables | {
            "PIP_NO_INDEX": _switch(not indexes or settings.network.offline),
            **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), "".join(indexes[:1])),
            **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_INDEX"), " ".join(indexes[1:])),
            "UV_INDEX_STRATEGY": "unsafe-best-match",
            "PIP_FIND_LINKS": " ".join(links),
            "UV_FIND_LINKS": ",".join(links),
        }

    def _needs_relay(self) -> bool:
        """Whether the settings hold more than a pool of open indexes, which both tools can be told of."""
        settings = self._settings
        ordered = any(
            each.priority != "pooled" or each.flat or each.ignored_statuses or each.includes or each.excludes
            for each in settings.indexes
        )
        guarded = self.client.credentials.logins or settings.network.keyring
        secret = any(map(secrets.holds_secret, settings.configured_urls))
        return bool(
            ordered
            or guarded
            or secret
            or settings.ties
            or settings.exclude_newer
            or self.options.only_binary
        )

    def _start_relay(self, _: None) -> Relay:
        from archpin.index.relay import Relay

        self._started = Relay(self._finder, self.client, self.options.allows_format)
        return self._started

    def _proxies(self) -> dict[str, str]:
        network = self._settings.network
        given = dict.fromkeys(("http_proxy", "https_proxy"), network.proxy) if network.proxy else {}
        values = dict(network.proxy_variables) | given
        return values | {name.upper(): value for name, value in values.items()}

    def _git_variables(self) -> dict[str, str]:
        variables, count = {}, int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for url, (user, password) in list(self.client.credentials.logins.items()):
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            variables[f"GIT_CONFIG_KEY_{count}"] = f"http.{re.sub('@[^@]*$', '', url)}.extraHeader"
            variables[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: Basic {token}"
            count += 1
        return {**variables, "GIT_CONFIG_COUNT": str(count)} if variables else {}

    @contextlib.contextmanager
    def _netrc(self, logins: Mapping[str, Login]) -> Iterator[tuple[dict[str, str], list[int]]]:
        """The variable that names a netrc with these logins, and the descriptors to pass for it."""
        if not logins:
            yield {}, []
            return
        text = "".join(_entries(logins.items()))
        with contextlib.suppress(OSError):  # Of two entries for one host, the later wins.
            text = (
                Path(os.environ.get("NETRC") or Path.home() / ".netrc").read_text("utf-8", "replace")
                + "\n"
                + text
            )
        if sys.platform != "linux":
            yield {"NETRC": str(self.scratch_file("netrc", text))}, []
            return
        with tempfile.TemporaryFile() as file:  # It has no name, so not even a kill leaves it behind.
            file.write(text.encode())
            file.flush()
            yield {"NETRC": f"/proc/self/fd/{file.fileno()}"}, [file.fileno()]


def _unless_set(variables: Mapping[str, str] | None) -> dict[str, str]:
    return {name: value for name, value in (variables or {}).items() if name not in os.environ}


def _switch(on: bool) -> str:
    return "1" if on else ""


def _entries(logins: Iterable[tuple[str, Login]]) -> Iterator[str]:
    for host, (user, password) in logins:
        yield f"machine {host} login {_quoted(user)} password {_quoted(password)}\n"


def _quoted(value: str) -> str:
    if re.fullmatch(r"[^\s\"\\#]+", value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'

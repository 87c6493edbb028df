"""One run of one command: its options, and the environment, machines and indexes that follow from them."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from packaging.utils import canonicalize_name

from archpin import limits
from archpin.apply.record import Recorded
from archpin.children import Children
from archpin.compat.hardware import Machine
from archpin.errors import DriverError, FetchError, NoGpuError, UsageError, redact
from archpin.events import Event, Progress, silent
from archpin.files import decode, read_text, read_toml
from archpin.index import urls
from archpin.index.ambient import ambient
from archpin.index.cache import Cache
from archpin.index.client import Client
from archpin.index.config import index_settings
from archpin.index.finder import Finder
from archpin.index.options import PipOptions, merge
from archpin.jobs.options import Options, with_defaults
from archpin.requirements.model import Inputs, Wanted, parse_wanted
from archpin.requirements.pyproject import Project, Selection
from archpin.requirements.txt import Opener, TxtReader
from archpin.resolver.model import Plan, Request
from archpin.resolver.sources import Sources
from archpin.stacks import rules
from archpin.target import interpreter, machines
from archpin.target.interpreter import Interpreter
from archpin.target.python import Python, platform_named, version_named
from archpin.wheels.builds import Builder
from archpin.wheels.catalog import Catalog
from archpin.wheels.reader import is_native

if TYPE_CHECKING:
    from archpin.target.nvml import Detection

T = TypeVar("T")


class Session:
    def __init__(
        self,
        options: Options,
        progress: Progress = silent,
        *,
        foreign: bool = False,
        ask: Callable[[], str] | None = None,
    ) -> None:
        """A `foreign` job may be for another system. `ask` gets a GPU's name from the user."""
        self.options = with_defaults(options, os.environ, Path.cwd(), foreign=foreign)
        self.progress: Progress = lambda event: progress(event._replace(message=redact(event.message)))
        self._given, self._foreign, self._ask = options, foreign, ask
        #: Set before first use, these stand in for targets that the user did not name.
        self.recorded: Recorded | None = None
        self._clients: list[Client] = []
        self._sources: list[Sources] = []

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        for sources in self._sources:
            sources.background.close()
        for client in self._clients:
            client.close()
        if "cache" in self.__dict__:
            self.cache.close()

    def note(self, message: str) -> None:
        self.progress(Event("note", message))

    # The Python

    @cached_property
    def interpreter(self) -> Interpreter:
        return interpreter.find(self.options.python)

    @cached_property
    def python(self) -> Python:
        options, recorded = self.options, None if self.options.python else self.recorded
        version = options.python_version or (recorded and recorded.python_version)
        platform = options.platform or self._profiled_platform() or (recorded and recorded.platform)
        own = self.interpreter.python
        if not self._foreign or not (version or platform):
            return own
        numbers, free_threaded = version_named(version) if version else (own.version, own.free_threaded)
        if not options.python_version and version == own.series:
            numbers = own.version  # A record has no patch number.
        return Python(
            numbers,
            platform_named(platform) if platform else own.platform,
            free_threaded,
            {} if platform else own.observed,
        )

    def _profiled_platform(self) -> str | None:
        """The oldest platform among the saved profiles."""
        named = machines.named((), None, list(map(Path, self.options.machine)), windows=False)
        platforms = {platform_named(machine.platform) for machine in named if machine.platform}
        kinds = {Python((3, 12, 0), platform).platform_marker for platform in platforms}
        if len(kinds) > 1:
            raise UsageError(
                f"These machines are of different platforms: {', '.join(sorted(platforms))}.",
                ["Lock for each platform apart."],
            )
        return min(platforms, key=lambda platform: (len(platform), platform), default=None)

    # The GPUs

    @cached_property
    def detection(self) -> Detection | DriverError:
        from archpin.target.nvml import detect

        try:
            return detect()
        except DriverError as error:
            return error

    @property
    def here(self) -> Machine:
        return machines.NO_GPU if isinstance(self.detection, DriverError) else self.detection.machine

    @cached_property
    def machines(self) -> tuple[Machine, ...] | None:
        """The targets: named, else recorded, else detected. None if there are none."""
        options, windows = self.options, self.python.system == "win32"
        found = machines.named(options.gpu, options.driver, list(map(Path, options.machine)), windows=windows)
        if found and not self._foreign and any(machine.driver.assumed for machine in found):
            # Where the named GPU is right here, its real driver beats an assumption.
            present = {gpu.capability for gpu in self.here.gpus}
            real = (
                each._replace(driver=self.here.driver)
                if each.driver.assumed and each.gpus[0].capability in present
                else each
                for each in found
            )
            return tuple(real)
        if found:
            return found
        if self.recorded and self.recorded.machines:
            self.note(
                f"Using the targets recorded in {self.recorded.where}. --gpu or --machine chooses others."
            )
            found = self.recorded.machines
        elif self.python.system == "darwin":
            return (machines.NO_GPU,)
        elif self.here.gpus and not isinstance(self.detection, DriverError):
            for note in self.detection.notes:
                self.note(note)
            found = (self.here,)
        stated = machines.stated_driver(options.driver, windows) if options.driver else None
        return tuple(each._replace(driver=stated) if stated and each.gpus else each for each in found) or None

    def require_machines(self) -> tuple[Machine, ...]:
        """Never guess: ask, or fail."""
        if self.machines:
            return self.machines
        if isinstance(self.detection, DriverError):
            raise self.detection
        if self._ask and (answer := self._ask().strip()):
            self.machines = machines.named(
                [answer], self.options.driver, [], windows=self.python.system == "win32"
            )
            return self.require_machines()
        hidden = " CUDA_VISIBLE_DEVICES hides those that are here." if self.detection.hidden else ""
        hints = [
            "For a GPU that is elsewhere, name it:  --gpu NAME, such as --gpu T4 --driver 535",
            "For CPU builds:                        --gpu none",
        ]
        raise NoGpuError(f"No NVIDIA GPU was found, and none was named.{hidden}", hints)

    def for_machines(
        self,
        wanted: Iterable[Wanted],
        sources: Sources,
        work: Callable[[tuple[Machine, ...]], T],
        plan_of: Callable[[T], Plan],
    ) -> T:
        """Do `work` for the targets. A request with no GPU package in it needs none."""
        if not self.machines and not any(rules.is_gpu_name(each.name) for each in wanted):
            result = work((machines.NO_GPU,))
            native = (each for each in plan_of(result).changes if each.file and is_native(each.file))
            if not any(each.is_gpu for each in plan_of(result).changes) and not any(
                sources.metadata(each).gpu_hint and (facts := sources.facts(each)) and facts.is_cuda
                for each in native
            ):
                return result
        return work(self.require_machines())

    @property
    def flags(self) -> str:
        """What another archpin command needs in order to act on the same environment and GPUs."""
        given = self._given
        pairs = [
            ("--python", given.python),
            *(("--gpu", each) for each in given.gpu),
            *(("--machine", each) for each in given.machine),
            ("--driver", given.driver),
        ]
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in pairs if value)

    # The indexes

    @cached_property
    def _ambient(self) -> list[PipOptions]:
        layers = ambient(os.environ, self.interpreter.prefix, Path.cwd())
        for setting in merge(layers).unapplied:
            self.note(f"archpin does not follow {setting}.")
        return layers

    def layers(self, inputs: Inputs | None = None) -> list[PipOptions]:
        return [self.options.pip, *(inputs.options if inputs else ()), *self._ambient]

    @cached_property
    def cache(self) -> Cache:
        if merge(self.layers()).no_cache:
            return Cache(None)
        if self.options.cache_dir:
            return Cache(Path(self.options.cache_dir).expanduser().absolute())
        import platformdirs

        return Cache(platformdirs.user_cache_path("archpin", appauthor=False))

    def connect(self, inputs: Inputs | None = None) -> Sources:
        settings = index_settings(
            self.layers(inputs), self.options.torch_index, self.options.jax_index, self.options.offline
        )
        client = Client(settings.network, self.cache, self.progress)
        children = Children(self.interpreter, settings, client, not self.options.no_build_isolation)
        sources = Sources(client, Finder(settings, client), Builder(children), Catalog())
        self._clients.append(client)
        self._sources.append(sources)
        return sources

    # The request

    @property
    def selection(self) -> Selection:
        return Selection(self.options.extras, self.options.groups, self.options.all_extras)

    def open(self, location: str) -> str:
        """The text of a requirements file."""
        if location == "-":
            return decode(sys.stdin.buffer.read(limits.INPUT_FILE_BYTES + 1), "Standard input").text
        if not location.startswith(("http://", "https://")):
            return read_text(urls.local_path(location) or Path(location)).text
        if (data := self.connect().client.small(location, limits.INPUT_FILE_BYTES)) is None:
            raise FetchError(f"Cannot read {location}.")
        return decode(data, location).text

    def read(self, arguments: Sequence[str], files: Sequence[str], opener: Opener | None = None) -> Inputs:
        inputs = Inputs()
        reader = TxtReader(inputs, opener or self.open)
        projects = [each for each in arguments if each.endswith(".toml") and os.path.isfile(each)]
        for argument in arguments:
            if argument.endswith((".txt", ".in")) and os.path.isfile(argument):
                raise UsageError(f"{argument} is a file, not a package.", [f"Did you mean: -r {argument}"])
            inputs.requirements += [] if argument in projects else [parse_wanted(argument)]
        inputs.requirements += [parse_wanted(each, editable=True) for each in self.options.editables]
        for file in (*projects, *files):
            if file.lower().endswith(".toml"):
                Project(Path(file), read_toml(Path(file)), self.python).read_into(inputs, self.selection)
            else:
                reader.read(file)
        for file in merge(self.layers()).constraint:
            reader.read(file, constraints=True)
        return inputs

    def read_request(self, *, default_project: bool = False) -> Inputs:
        """The requirements in the options. With none, and `default_project`, those of the project here."""
        options = self.options
        files = list(options.requirement_files)
        selects = any(self.selection)
        has_project = any(each.endswith(".toml") for each in (*files, *options.requirements))
        empty = not (options.requirements or files or options.editables)
        if (
            not has_project
            and (options.groups or (empty and (default_project or selects)))
            and os.path.isfile("pyproject.toml")
        ):
            files.append("pyproject.toml")
        elif empty:
            raise UsageError(
                "No requirements were given.", ["Name a package, such as torch, or a file with -r."]
            )
        elif selects and not has_project:
            raise UsageError(
                "--extra, --all-extras and --group select from a pyproject.toml, and none was given."
            )
        return self.read(options.requirements, files)

    def request(self, inputs: Inputs, sources: Sources) -> Request:
        """The request for an empty environment. It has no machines yet."""
        options, pip, python = self.options, merge(self.layers(inputs)), self.python
        named = {canonicalize_name(name) for name in options.upgrade_packages}
        return Request(
            sources.named(inputs.requirements, python),
            (),
            python,
            sources.named(inputs.constraints, python),
            sources.named(inputs.overrides, python),
            upgrade=frozenset(named | {"*"} if options.upgrade else named),
            no_deps=options.no_deps,
            prereleases=bool(pip.pre),
            only_binary=_format_names(pip.only_binary),
            no_binary=_format_names(pip.no_binary),
            prefer_binary=bool(pip.prefer_binary),
            require_hashes=bool(pip.require_hashes),
            relax=options.relax,
            allow_unsupported=options.allow_unsupported,
        )


def _format_names(values: Iterable[str]) -> frozenset[str]:
    names = [name for value in values for name in value.split(",")]
    return frozenset(
        name if name == ":all:" else canonicalize_name(name) for name in names if ":none:" not in names
    )

"""One run of one command: its options, its targets, and its connections to the indexes."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from archpin import registry
from archpin.events import Event, Progress, silent
from archpin.index.cache import Cache
from archpin.index.client import Client
from archpin.index.finder import Finder
from archpin.index.settings import Network
from archpin.jobs.options import Options, with_defaults
from archpin.jobs.targets import Targets
from archpin.planning.sources import Sources
from archpin.requirements.model import Inputs
from archpin.secrets import redact
from archpin.settings import pip, uv
from archpin.settings.indexes import index_settings
from archpin.settings.options import PipOptions, merge
from archpin.subprocesses import Subprocesses
from archpin.wheels.builds import Builder
from archpin.wheels.catalog import Catalog


class Session(ExitStack):
    """One command's options, targets and open connections."""

    def __init__(
        self,
        options: Options,
        progress: Progress = silent,
        *,
        foreign: bool = False,
        ask: Callable[[], str] | None = None,
    ) -> None:
        """A `foreign` job may be for another system. `ask` gets a GPU's name from the user."""
        super().__init__()
        self._given, self._progress = options, progress
        self._noted: set[str] = set()
        self.options = with_defaults(options, os.environ, Path.cwd(), foreign=foreign)
        self.targets = Targets(self.options, self._early_options, self.note, ask, foreign=foreign)
        self.callback(self.targets.cleanup.close)
        #: Set by a job that resolves under several settings, so that it fetches each page once.
        self.keeps_pages = False
        self._catalog = Catalog()
        self._clients: dict[Network, Client] = {}
        self._sources: dict[object, Sources] = {}

    def progress(self, event: Event) -> None:
        self._progress(event._replace(message=redact(event.message)))

    def note(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self.progress(Event("note", message))

    @property
    def flags(self) -> str:
        """What another archpin command needs in order to act on the same environment and GPUs."""
        given = self._given
        pairs = [
            ("--python", given.venv or given.python),
            *(("--gpu", each) for each in given.gpu),
            *(("--machine", each) for each in given.machine),
            ("--driver", given.driver),
        ]
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in pairs if value)

    @property
    def dry_run(self) -> bool:
        return bool(self.pip_options().dry_run)

    @cached_property
    def _uv(self) -> tuple[PipOptions, PipOptions]:
        return uv.from_variables(os.environ), uv.from_files(os.environ, Path.cwd())

    @cached_property
    def _pip(self) -> tuple[PipOptions, PipOptions]:
        return pip.read(os.environ, self.targets.interpreter.prefix)

    def _early_options(self) -> PipOptions:
        """All that can be known before the interpreter is."""
        return merge(self._layers(None, pip.read(os.environ, None)))

    def _layers(
        self, inputs: Inputs | None, from_pip: tuple[PipOptions, PipOptions] | None = None
    ) -> list[PipOptions]:
        """Strongest first."""
        (uv_variables, uv_files), (pip_variables, pip_files) = self._uv, from_pip or self._pip
        in_files = inputs.options if inputs else []
        lines, projects = (
            [each for each in in_files if each.place == place] for place in ("requirements", "project")
        )
        # A project's indexes take their places among those of uv's other files, if it is one of them.
        projects = [
            replace(each, indexes=uv_files.indexes)
            if each.indexes and {*each.indexes} <= {*uv_files.indexes}
            else each
            for each in projects
        ]
        return [self.options.pip, *lines, uv_variables, *projects, pip_variables, uv_files, pip_files]

    def pip_options(self, inputs: Inputs | None = None) -> PipOptions:
        """From the flags, the files in `inputs`, and pip's and uv's own settings."""
        return merge(self._layers(inputs))

    @cached_property
    def cache(self) -> Cache:
        if self.pip_options().no_cache:
            cache = Cache(None)
        elif self.options.cache_dir:
            cache = Cache(Path(self.options.cache_dir).expanduser().absolute())
        else:
            import platformdirs

            cache = Cache(platformdirs.user_cache_path("archpin", appauthor=False))
        self.callback(cache.close)
        return cache

    def connect(self, inputs: Inputs | None = None, *, as_written: bool = False) -> Sources:
        """With `as_written`, lines for a framework's index mean what they do to pip and uv."""
        layers, options = self._layers(inputs), self.options
        given = {each.name: getattr(options, f"{each.name}_index", None) for each in registry.frameworks()}
        settings = index_settings(layers, given, as_written=as_written)
        key = (settings, repr(merged := merge(layers)))
        if key not in self._sources:
            if settings.network not in self._clients:
                self._clients[settings.network] = Client(
                    settings.network, self.cache, self.progress, self.keeps_pages
                )
                self.callback(self._clients[settings.network].close)
            client = self._clients[settings.network]
            finder = Finder(settings, client)
            subprocesses = Subprocesses(self.targets.interpreter, finder, client, merged)
            self._sources[key] = Sources(client, finder, Builder(subprocesses), self._catalog)
            self.callback(subprocesses.close)
            self.callback(self._sources[key].background.close)
            if not any(each.url for each in settings.frameworks):  # So `as_written` can share what is read.
                self._sources.setdefault((replace(settings, frameworks=()), key[1]), self._sources[key])
        return self._sources[key]

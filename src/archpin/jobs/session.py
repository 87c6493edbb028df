"""One run of one command: its options, its targets, and its connections to the indexes."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from archpin.children import Children
from archpin.errors import redact
from archpin.events import Event, Progress, silent
from archpin.index.ambient import ambient
from archpin.index.cache import Cache
from archpin.index.client import Client
from archpin.index.config import index_settings
from archpin.index.finder import Finder
from archpin.index.options import PipOptions, merge
from archpin.jobs.options import Options, with_defaults
from archpin.jobs.targets import Targets
from archpin.requirements.model import Inputs
from archpin.resolver.sources import Sources
from archpin.wheels.builds import Builder
from archpin.wheels.catalog import Catalog


class Session(ExitStack):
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
        self.options = with_defaults(options, os.environ, Path.cwd(), foreign=foreign)
        self.targets = Targets(self.options, self.note, ask, foreign=foreign)
        self.callback(self.targets.cleanup.close)

    def progress(self, event: Event) -> None:
        self._progress(event._replace(message=redact(event.message)))

    def note(self, message: str) -> None:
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
        return self.options.dry_run

    @cached_property
    def _ambient(self) -> list[PipOptions]:
        layers = ambient(os.environ, self.targets.interpreter.prefix, Path.cwd())
        for setting in merge(layers).unapplied:
            self.note(f"archpin does not follow {setting}.")
        return layers

    def _layers(self, inputs: Inputs | None) -> list[PipOptions]:
        return [self.options.pip, *(inputs.options if inputs else ()), *self._ambient]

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

    def connect(self, inputs: Inputs | None = None) -> Sources:
        options = self.options
        settings = index_settings(
            self._layers(inputs), options.torch_index, options.jax_index, options.offline
        )
        client = Client(settings.network, self.cache, self.progress)
        children = Children(self.targets.interpreter, settings, client, not options.no_build_isolation)
        sources = Sources(client, Finder(settings, client), Builder(children), Catalog())
        self.callback(client.close)
        self.callback(sources.background.close)
        return sources

"""The Python and the GPUs that a command is for: named, else recorded in its file, else those here."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from archpin.errors import DriverError, NoGpuError, UsageError
from archpin.jobs.options import Options
from archpin.model.hardware import Detection, Machine, has_several_vendors
from archpin.outputs.record import Recorded
from archpin.settings.options import PipOptions
from archpin.target import interpreter, machines
from archpin.target.interpreter import Interpreter
from archpin.target.python import Python, marker_of, one_for_each_system, platform_named, version_named

_NAME_ONE = (
    "For a GPU that is elsewhere, name it:  --gpu NAME, such as --gpu T4 --driver 535",
    "For CPU builds:                        --gpu none",
)


class Targets:
    """Works out the interpreter and the machines, each when it is first needed."""

    def __init__(
        self,
        options: Options,
        settings: Callable[[], PipOptions],
        note: Callable[[str], None],
        ask: Callable[[], str] | None,
        *,
        foreign: bool,
    ) -> None:
        """`ask` gets a GPU's name from the user. A `foreign` job may be for another system."""
        self._options, self._note, self._ask, self._foreign = options, note, ask, foreign
        self._settings = settings
        #: What the file in hand was written for. Set it before anything else is read.
        self.recorded: Recorded | None = None
        #: Set by a job that gives each vendor's machines a plan of their own.
        self.may_mix_vendors = False
        self.cleanup = ExitStack()
        #: While `each_system` runs, the platform whose turn it is.
        self._turn: str | None = None

    @cached_property
    def interpreter(self) -> Interpreter:
        options = self._options
        if not options.venv:
            return interpreter.find(options.python) if options.python else self._configured_interpreter()
        dry_run = self._settings().dry_run
        folder = Path(options.venv).expanduser().absolute()
        if dry_run and not interpreter.python_in(folder):  # An empty one stands in for it.
            import tempfile

            folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), folder.name)
        if not interpreter.python_in(folder):
            interpreter.create_venv(folder, options.python, with_pip=options.installer == "pip")
            self._note(f"{'Would create' if dry_run else 'Created'} the environment {options.venv}.")
        found = interpreter.find(str(folder))
        if (
            options.python
            and (asked := interpreter.find(options.python).python).series != found.python.series
        ):
            raise UsageError(
                f"{options.venv} has {found.python}, not {asked}.", ["Delete it, or leave out --python."]
            )
        return found

    def _configured_interpreter(self) -> Interpreter:
        """pip's or uv's `python` setting. For uv, a version only says which environment will do."""
        named = self._settings().interpreter
        if not (named and (version := re.fullmatch(r"(?:c?python)?@?(3\.\d+)[.\d]*", named))):
            return interpreter.find(named)
        active = interpreter.find(None)
        if active.python.series != version[1] and not (self._foreign and self._options.python_version):
            message = (
                f"archpin cannot follow the setting python = {named}: {active.prefix} has {active.python}."
            )
            raise UsageError(message, ["Name the environment with --python."])
        return active

    @cached_property
    def python(self) -> Python:
        options, own = self._options, self.interpreter.python
        if not self._foreign:
            return own
        if self._turn is None and self.has_several_systems:
            message = f"These machines are of different platforms: {', '.join(self._platforms)}."
            raise UsageError(
                message, ["Only pin, and lock without --split, serve several. Choose one with --platform."]
            )
        version, platform = options.python_version, self._turn or next(iter(self._platforms), None)
        if self.recorded and not options.python and self.recorded.python_version != own.series:
            version = version or self.recorded.python_version
        numbers, free_threaded = version_named(version) if version else (own.version, own.free_threaded)
        if platform:
            return Python(numbers, platform, free_threaded)
        return Python(numbers, own.platform, free_threaded, own.observed)

    @cached_property
    def _profiles(self) -> list[Machine]:
        return machines.saved(map(Path, self._options.machine))

    @cached_property
    def _platforms(self) -> list[str]:
        """One that is named is for all the machines, whatever their profiles say."""
        named = one_for_each_system(self._options.platform)
        if len(named) == 1:
            return named
        profiled = one_for_each_system(each.platform for each in self._profiles if each.platform)
        recorded = self.recorded.systems if self.recorded and not self._options.python else ()
        found = [*named, *(each for each in profiled if marker_of(each) not in map(marker_of, named))]
        return found or [platform_named(each.platform) for each in recorded if each.platform]

    @property
    def has_several_systems(self) -> bool:
        return len(self._platforms) > 1

    def each_system(self) -> Iterator[Python]:
        """Give each system a turn as the target. With only one, nothing changes."""
        if not self.has_several_systems:
            yield self.python
            return
        for platform in self._platforms:
            self._turn = platform
            for name in ("python", "machines", "detection"):
                vars(self).pop(name, None)
            yield self.python

    def prefer_own_system(self) -> None:
        """Of the systems in the record, take this one, unless another was named."""
        own = self.interpreter.python.platform_marker
        if self._foreign and self.recorded and self.recorded.others and not self._options.platform:
            self._turn = next(
                (each for each in self._platforms if marker_of(each) == own), self._platforms[0]
            )

    @property
    def own_record(self) -> Recorded | None:
        """The part of the record that is about the target's system. A Mac takes no other system's GPUs."""
        if not self.recorded or not (self.recorded.others or self._turn):
            return self.recorded
        marker = self.python.platform_marker
        own = (each for each in self.recorded.systems if each.platform and marker_of(each.platform) == marker)
        return next(own, None if self.python.system == "darwin" else self.recorded)

    @cached_property
    def _detections(self) -> list[Detection | DriverError]:
        return machines.detect_each()

    @cached_property
    def detection(self) -> Detection | DriverError:
        """Of this machine's vendors, the one whose GPU was named, or else the best."""
        found = self._detections
        named = {each.driver.maker for each in self._named(*self._options.gpu) if each.gpus}
        own = (each for each in found if isinstance(each, Detection) and each.machine.gpus)
        return next((each for each in own if each.machine.driver.maker in named), machines.choose(found))

    @property
    def here(self) -> Machine:
        return machines.NO_GPU if isinstance(self.detection, DriverError) else self.detection.machine

    @cached_property
    def machines(self) -> tuple[Machine, ...]:
        """Empty if none was named or found."""
        found = self._machines()
        if has_several_vendors(found) and not self.may_mix_vendors:
            hint = "Name one vendor's. `archpin lock --split` writes a lock for each."
            raise UsageError("One environment cannot serve the GPUs of several vendors.", [hint])
        return found

    def _machines(self) -> tuple[Machine, ...]:
        if named := self._named(*self._options.gpu):
            return named if self._foreign else tuple(map(self._with_real_driver, named))
        # To install, the GPU that is here beats the file's. To write the file again, it does not.
        recorded = self.own_record
        if recorded and recorded.machines and (self._foreign or not self._beats(recorded)):
            self._note(f"Using the targets recorded in {recorded.where}. --gpu chooses others.")
            return tuple(map(self._with_stated_driver, recorded.machines))
        is_other_mac = (self.python.system == "darwin") != (sys.platform == "darwin")
        if self.python.system == "darwin" and (is_other_mac or not self.here.gpus):
            return (machines.NO_GPU,)
        if not self._has_discrete_gpu and self._settings().torch_backend == "cpu":
            return (machines.NO_GPU,)
        if is_other_mac or isinstance(self.detection, DriverError) or not self.here.gpus:
            return ()
        for note in self.detection.notes:
            self._note(note)
        return (self._with_stated_driver(self.here),)

    @property
    def _has_discrete_gpu(self) -> bool:
        return (
            isinstance(self.detection, Detection) and bool(self.here.gpus) and not self.detection.integrated
        )

    def _beats(self, recorded: Recorded) -> bool:
        """An integrated GPU counts only if the file is for its vendor: the work may run elsewhere."""
        makers = {each.driver.maker for each in recorded.machines if each.gpus}
        return self._has_discrete_gpu or (bool(self.here.gpus) and self.here.driver.maker in makers)

    def require_machines(self) -> tuple[Machine, ...]:
        """Never guess: ask, or fail."""
        if self.machines:
            return self.machines
        if isinstance(self.detection, DriverError):
            raise self.detection
        if self._ask and (answered := self._named(self._ask())):
            self.machines = answered
            return answered
        hidden = f" {self.detection.hidden_by} hides those that are here." if self.detection.hidden else ""
        raise NoGpuError(f"No GPU was found, and none was named.{hidden}", _NAME_ONE)

    def _named(self, *gpus: str) -> tuple[Machine, ...]:
        """Among several systems, a profile is for its own, and a GPU for those that it can be in."""
        python = self.python
        found = machines.named(gpus, self._options.driver, self._profiles, windows=python.system == "win32")

        def belongs(machine: Machine) -> bool:
            if machine.platform:
                return marker_of(platform_named(machine.platform)) == python.platform_marker
            return not machine.gpus or machine.driver.vendor.serves(python.system)

        return tuple(filter(belongs, found)) if self._turn else found

    def _with_real_driver(self, machine: Machine) -> Machine:
        """Where a named GPU is right here, its real driver beats an assumption."""
        is_open = machine.driver.assumed or not (
            machine.driver.vendor.driver_matters or machine.driver.runtime
        )
        if is_open and any(map(self.here.has, machine.gpus)):
            return machine._replace(driver=self.here.driver)
        return machine

    def _with_stated_driver(self, machine: Machine) -> Machine:
        if self._options.driver and machine.gpus:
            return machine._replace(driver=machines.stated_driver(self._options.driver, machine.driver))
        return machine

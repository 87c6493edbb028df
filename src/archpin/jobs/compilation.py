"""Compile one package against the planned framework for the target GPUs, and judge the result."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from archpin import registry
from archpin.environment import resources
from archpin.errors import InstallError
from archpin.events import Event
from archpin.files import replacing, sha256_of
from archpin.index.pages import File, parse_version, split_filename
from archpin.jobs.session import Session
from archpin.model.verdicts import Status
from archpin.outputs.addresses import file_of
from archpin.planning import compiling
from archpin.planning.attempts import context_for
from archpin.planning.candidates import allows
from archpin.planning.loading import Loading
from archpin.planning.model import Package, Plan
from archpin.planning.sources import Sources
from archpin.planning.stated import dependency
from archpin.plugins import rules
from archpin.plugins.interfaces import Toolchain
from archpin.tables import table
from archpin.target.installed import Installed
from archpin.wheels import git
from archpin.wheels.backends import Backend, BuildFailedError, first_error, unpack
from archpin.wheels.recipes import name_in

#: How ninja and CMake count their steps, and how a compiler's command names its file.
_STEP = re.compile(r"^\[ *(\d+/\d+|\d+%)\]")
_FILE = re.compile(r" -c (?:\S*/)?(\S+\.(?:c|cc|cpp|cu))\b|Building \w+ object \S*/(\S+)\.o")
#: Where there is no terminal to redraw a line on, progress is shown this often.
_SECONDS_BETWEEN_STEPS = 30


class Compilation:
    """One package's build. `check` needs none of the plan installed, and `wheel` needs all the rest."""

    def __init__(self, session: Session, package: Package, plan: Plan, sources: Sources) -> None:
        self._session, self.package, self._plan, self._sources = session, package, plan, sources
        self._recipe, self._context = plan.recipes[package.name], context_for(plan.request)
        self._gpus = [each.gpu for each in plan.request.devices]
        self.framework = plan.by_name.get(self._recipe.framework)
        self._names = [package.name, *([package.link.url] if package.link else [])]
        self._settings = sources.subprocesses.config_settings(*self._names)
        typed = (*(f"{name}={value}" for name, value in os.environ.items()), *self._settings)
        is_opted_out = any(re.search(table("builds")["opt_out"], each) for each in typed)
        self._runtime = () if is_opted_out else compiling.runtime_of(package, plan)
        self._jobs = resources.jobs(self._recipe.row.get("gigabytes", table("builds")["gigabytes"]))
        self._toolchain: Toolchain | None = None

    def check(self) -> None:
        """Fail now if a tool is missing."""
        if self._cached or not self._recipe.source.languages or sys.platform != "linux":
            return
        interpreter, needing = self._session.targets.interpreter, f"{self.package} must be compiled"
        if not shutil.which((os.environ.get("CXX") or "c++").split()[0]) and not shutil.which("g++"):
            raise InstallError(
                f"{needing}, and there is no C++ compiler.",
                ["Fix: install one, such as with: apt-get install g++"],
            )
        if self._recipe.framework and not (interpreter.include / "Python.h").exists():
            hint = f"Fix: install them, such as with: apt-get install python{interpreter.python.series}-dev"
            raise InstallError(f"{needing}, and Python's headers are not in {interpreter.include}.", [hint])
        if self._runtime:
            cache = self._sources.client.cache
            folder = (cache.folder or cache.scratch) / "toolchains"
            try:
                self._toolchain = self._context.vendor.toolchain(
                    self._runtime, self._gpus, os.environ, folder
                )
            except InstallError as error:
                raise InstallError(f"{needing}. {error.message}", error.hints) from None

    def wheel(self, sites: Sequence[Path], present: Mapping[str, Installed]) -> Package:
        """`sites` and `present` have the rest of the plan, staged or installed."""
        if path := self._cached:
            self._session.progress(Event("step", f"Using the earlier build of {self.package}"))
            return self._judged(path, present, "")
        log = self._log()
        try:
            path = self._build(sites, present, log)
        except BuildFailedError:
            said = (f"  {line}" for line in first_error(log.read_text("utf-8", "replace").splitlines()))
            raise InstallError(
                f"{self.package} failed to compile.", [*said, f"The whole log is in {log}"]
            ) from None
        built = self._judged(path, present, f"The log is in {log}")
        if self._key and (kept := self._sources.client.cache.kept_path(self._key, path.name)):
            try:
                with replacing(kept) as temporary:
                    shutil.copyfile(path, temporary)
            except OSError:
                self._session.note(f"The build of {self.package} could not be kept in the cache.")
        if not self._sources.client.cache.folder:
            log.unlink()
        return built

    @cached_property
    def _key(self) -> str | None:
        """All that decides what the build gives. None for a folder, which may change."""
        file, python = file_of(self.package), self._plan.request.python
        source = self.package.commit or (file and (file.sha256 or self._sources.client.download(file).sha256))
        ours = self._variables(self._runtime, 0)
        common = re.compile(table("builds")["common_variables"])
        read = {*ours, *self._recipe.source.variables} - {"MAX_JOBS", "PATH"}
        theirs = {name: value for name, value in os.environ.items() if name in read or common.fullmatch(name)}
        framework = self.framework and (self.framework.version.public, self.framework.release.build)
        inside = self.package.link and self.package.link.fragment("subdirectory")
        parts = [
            source,
            inside,
            python.series,
            python.platform,
            framework,
            self._runtime,
            ours,
            theirs,
            self._settings,
        ]
        return (
            f"built-1 {hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()}"
            if source
            else None
        )

    @cached_property
    def _cached(self) -> Path | None:
        import zipfile

        folder = self._key and self._sources.client.cache.kept_path(self._key, "")
        return next(filter(zipfile.is_zipfile, folder.glob("*.whl")), None) if folder else None

    def _variables(self, runtime: tuple[int, ...], jobs: int) -> dict[str, str]:
        vendor = self._context.vendor
        own = (
            vendor.build_variables(self._recipe.row.get(vendor.name, {}), self._gpus, runtime, jobs)
            if runtime
            else {}
        )
        return {**own, **dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(jobs))}

    def _log(self) -> Path:
        """It must outlast this process."""
        folder, name = self._sources.client.cache.folder, f"{self.package.name}-{self.package.version}-"
        try:
            (logs := (folder / "logs" if folder else Path(tempfile.gettempdir()))).mkdir(
                parents=True, exist_ok=True
            )
            descriptor, path = tempfile.mkstemp(".log", name, logs)
        except OSError:
            descriptor, path = tempfile.mkstemp(".log", name)
        os.close(descriptor)
        return Path(path)

    def _build(self, sites: Sequence[Path], present: Mapping[str, Installed], log: Path) -> Path:
        package, subprocesses = self.package, self._sources.subprocesses
        work = subprocesses.scratch_file("build", "").parent
        backend = Backend(self._recipe, self._tree(work / "source"), subprocesses, log)
        backend.folders = [site for site in sites if site not in subprocesses.interpreter.sys_path]
        ours = self._variables(self._toolchain.runtime if self._toolchain else self._runtime, self._jobs)
        backend.variables = {name: os.environ.get(name, value) for name, value in ours.items()}
        if "CMAKE_ARGS" in ours:
            backend.variables["CMAKE_ARGS"] = (
                f"{ours['CMAKE_ARGS']} {os.environ.get('CMAKE_ARGS', '')}".strip()
            )
        if toolchain := self._toolchain:
            self._fetch(toolchain)
            backend.variables |= toolchain.assemble(work / "toolchain", sites, self._settings, log)
        kind = "editable" if package.link and package.link.editable else "wheel"
        settings = _as_mapping(self._settings)
        self._provide(backend, [*backend.requirements, *self._helpers()], present)
        self._provide(backend, backend.call(f"get_requires_for_build_{kind}", settings), present)
        how = compiling.summary(package, self._plan).removeprefix("to be compiled") if self._runtime else ""
        self._session.progress(
            Event("step", f"Compiling {package}{how}{f', with {toolchain}' if toolchain else ''}")
        )
        backend.watch = _Progress(self._session, package.name)
        return work / str(backend.call(f"build_{kind}", str(work), settings))

    def _tree(self, folder: Path) -> Path:
        package, reader = self.package, self._sources.reader
        if not package.link:
            assert package.file
            return unpack(self._sources.client.download(package.file).path, folder)
        path = reader.fetched(package.link).path
        assert path
        if package.link.is_vcs:
            git.add_submodules(path, self._sources.subprocesses)
        return (path if path.is_dir() else unpack(path, folder)) / (
            package.link.fragment("subdirectory") or ""
        )

    def _helpers(self) -> Iterator[str]:
        """Without ninja, a framework's build helper compiles one file at a time."""
        listings, python = self._sources.listings, self._plan.request.python
        if self._recipe.has_kernels and not shutil.which("ninja") and listings.of("ninja", python):
            yield "ninja"

    def _provide(
        self, backend: Backend, requirements: Sequence[str], present: Mapping[str, Installed]
    ) -> None:
        """The planned framework is used whatever they say. So is any planned package that meets them."""
        is_isolated = self._sources.subprocesses.is_isolated(*self._names)

        def is_met(line: str) -> bool:
            wanted, name = dependency(line), name_in(line)
            is_there = name in present and (name in self._plan.by_name or not is_isolated)
            return bool(
                wanted and is_there and wanted.specifier.contains(present[name].version, prereleases=True)
            )

        framework = registry.framework(self._recipe.framework) if self._recipe.framework else None
        family = (
            [name for name in (framework.name, *framework.companions) if name in present] if framework else []
        )
        backend.provide([line for line in requirements if not is_met(line)], without=family)

    def _fetch(self, toolchain: Toolchain) -> None:
        if toolchain.to_fetch and not toolchain.home.exists():
            self._session.progress(Event("step", f"Fetching a compiler into {toolchain.home}"))
            partial = toolchain.home.with_name(f"partial-{os.urandom(4).hex()}")
            try:
                self._sources.subprocesses.install_tools(toolchain.to_fetch, partial, (), no_deps=True)
                if not toolchain.home.exists():
                    partial.rename(toolchain.home)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def _judged(self, path: Path, present: Mapping[str, Installed], where: str) -> Package:
        """As any wheel is judged."""
        package, context, reader = self.package, self._context, self._sources.reader
        version = parse_version((split_filename(path.name) or ("", ""))[1]) or package.version
        file = File.at(path.as_uri(), version, sha256_of(path))
        facts = context.vendor.conclude(reader.wheels.thorough_survey(file, context.vendor))
        release = package.release._replace(version=version, build="")
        built = Package(release, file, facts=facts, verdict=rules.judge(release, facts, context))
        if package.name in context.accepted or (package.link and package.link.editable):
            return built
        if why := next(self._faults(built, present), None):
            hints = [*filter(None, [where]), f"--accept {package.name} takes it all the same."]
            raise InstallError(f"{package} was compiled, and {why}.", hints)
        return built

    def _faults(self, built: Package, present: Mapping[str, Installed]) -> Iterator[str]:
        if self._runtime and not (built.facts and built.facts.uses_gpu):
            yield "the result has no device code, so it would compute only on the CPU"
        if built.verdict and built.verdict.status is Status.CANNOT:
            yield f"the result cannot use the GPU: {built.verdict.reason}"
        loading = Loading(self._sources, self._plan.request.python, self._context)
        for need in loading.symbol_needs(built):
            if need.name in present and not allows(need, Package.on_disk(present[need.name])):
                yield f"the result uses symbols that {need.name} {present[need.name].version} lacks"


def _as_mapping(settings: Sequence[str]) -> dict[str, str | list[str]] | None:
    """A key that is repeated gets a list, as in pip."""
    found: dict[str, list[str]] = {}
    for key, _, value in (each.partition("=") for each in settings):
        found.setdefault(key, []).append(value)
    return {key: values if values[1:] else values[0] for key, values in found.items()} or None


class _Progress:
    """Turns the lines of a build's output into events."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self._start = self._shown = time.monotonic()

    def __call__(self, line: str) -> None:
        step, file = _STEP.match(line), _FILE.search(line)
        if step or file:
            now = time.monotonic()
            is_due = now - self._shown > _SECONDS_BETWEEN_STEPS
            self._shown = now if is_due else self._shown
            parts = [f"{(now - self._start) // 60:.0f} min", step and step[1], file and (file[1] or file[2])]
            self._session.progress(
                Event(
                    "step" if is_due else "detail",
                    f"Compiling {self._name}: {', '.join(filter(None, parts))}",
                )
            )

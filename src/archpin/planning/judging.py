"""Turn a file, link or installed package into candidates that run, or rejections that say why not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from packaging.version import Version

from archpin.index import urls
from archpin.index.finder import variant_of
from archpin.index.pages import File, parse_version
from archpin.model.facts import Facts
from archpin.model.numbers import dotted
from archpin.model.verdicts import Reason, Status, Verdict
from archpin.planning.model import Package, Rejection, Request
from archpin.planning.sources import Sources
from archpin.planning.stated import framework_need
from archpin.plugins import rules
from archpin.plugins.packages import Context, Release, rules_for
from archpin.requirements.model import Link
from archpin.resolver.model import Need
from archpin.target.installed import Installed
from archpin.tasks import Once
from archpin.wheels import observations
from archpin.wheels.metadata import Metadata
from archpin.wheels.reader import is_native
from archpin.wheels.recipes import row_for

Outcome = Package | Rejection

_NO_EXECUTABLE_STACKS = (2, 41)


def has_checked_stack(name: str, metadata: Metadata) -> bool:
    return (metadata.gpu_hint or rules.is_framework(name)) and rules_for(name).role(name) not in (
        "library",
        "tool",
    )


def release_of(name: str, file: File) -> Release:
    return Release(name, file.version, variant_of(file) or "")


class Judge:
    """Gives each file its verdict for the target GPUs, reading no more of it than that takes."""

    def __init__(
        self,
        sources: Sources,
        request: Request,
        context: Context,
        outcomes: Callable[[Need], Iterator[Outcome]],
    ) -> None:
        """`outcomes` gives the outcomes for a need on a framework."""
        free = request.no_deps or request.overrides or request.excluded
        self._outcomes = outcomes if context.devices and not free else None
        self._sources, self._python, self._context = sources, request.python, context
        self.file: Once[tuple[str, File], list[Outcome]] = Once(
            lambda key: self.package(Package(release_of(*key), key[1]))
        )
        self.installed: Once[Installed, list[Outcome]] = Once(
            lambda each: self.package(Package.on_disk(each))
        )
        self.link: Once[Link, list[Outcome]] = Once(lambda link: self.package(sources.reader.linked(link)))

    def package(self, package: Package) -> list[Outcome]:
        """One outcome for each build that it can stand for. What needs no read is checked first."""
        release, context = package.release, self._context
        accepted = release.name in self._context.accepted
        if not (context.allow_unsupported or accepted) and (why := rules.floor(release, context.devices)):
            return [Rejection(release, "floor", why)]
        if rejection := self._refusal(release, rules.judge(release, None, context)) or self._unusable(
            package
        ):
            return [rejection]
        if rejection := self._executable_stack(package):
            return [rejection]
        row = row_for(release.name) if package.needs_build and context.devices and not context.plain else {}
        if "libraries" in row and context.vendor.name in row:
            return self._for_each_runtime(package)
        own = rules_for(release.name)
        facts = None
        if rules.reads(release, context) and not _is_sdist(package):
            framework = framework_need(self._sources.reader.metadata(package), self._python)
            if framework and (rejection := self._without_framework(package, framework)):
                return [rejection]
            facts = self._sources.reader.facts(
                package, context.vendor, (each.gpu for each in context.devices)
            )
            if facts and framework and (facts.code or facts.survey.foreign):
                facts = facts._replace(linked=True)  # An extension shares its framework's runtime.
        outcomes: list[Outcome] = []
        for build in own.builds(release, facts, context):
            built = release._replace(build=build)
            metadata = None if _is_sdist(package) else self._sources.reader.metadata(package)
            if metadata and own.extras(built, metadata, context.devices) is None:
                continue
            verdict = rules.judge(built, facts, context)
            outcomes.append(
                self._refusal(built, verdict) or replace(package, release=built, facts=facts, verdict=verdict)
            )
        return outcomes or [Rejection(release, "gpu", f"it has no {context.vendor.runtime_title} extra")]

    def _for_each_runtime(self, package: Package) -> list[Outcome]:
        """A project that uses a runtime and no framework can be compiled for any major that runs."""
        vendor, outcomes = self._context.vendor, []
        for major in vendor.majors():
            release, facts = (
                package.release._replace(build=vendor.label_for(major)),
                Facts(runtime=(major,), linked=True),
            )
            verdict = rules.judge(release, facts, self._context)
            outcomes.append(
                self._refusal(release, verdict)
                or replace(package, release=release, facts=facts, verdict=verdict)
            )
        return sorted(outcomes, key=lambda each: isinstance(each, Rejection))

    def _executable_stack(self, package: Package) -> Rejection | None:
        """Looked for only in GPU packages: their libraries often hold assembly that asks for one."""
        context, reader = self._context, self._sources.reader
        if self._python.glibc < _NO_EXECUTABLE_STACKS or context.plain or package.name in context.accepted:
            return None
        if package.needs_build or not has_checked_stack(package.name, reader.metadata(package)):
            return None
        why = f"it needs an executable stack, which glibc {dotted(self._python.glibc)} refuses"
        return (
            Rejection(package.release, "gpu", why)
            if reader.observe(package, observations.EXECUTABLE_STACKS)
            else None
        )

    def _without_framework(self, package: Package, framework: Need) -> Rejection | None:
        """A wheel that is tied to a framework which cannot run is in no plan, and not worth a read."""
        if (
            not (self._outcomes and framework.is_one_series and package.file and is_native(package.file))
            or package.name == framework.name
        ):
            return None
        outcomes = []
        for outcome in self._outcomes(framework):
            if isinstance(outcome, Package):
                return None
            if outcome.kind == "gpu":
                outcomes.append(outcome)
        if not outcomes:
            return None
        why = f"its {framework.name} cannot run: {outcomes[0].reason}"
        return Rejection(package.release, "gpu", why, about=framework.name, code=Reason.FRAMEWORK)

    def has_device_code(self, name: str, file: File) -> bool:
        facts = self._sources.reader.facts(Package(release_of(name, file), file), self._context.vendor)
        return bool(facts and facts.uses_gpu)

    def _unusable(self, package: Package) -> Rejection | None:
        """What pip would also refuse. An sdist is not built for this: its index speaks for it."""
        release, python = package.release, self._python
        if _is_sdist(package):
            return None
        if package.link and package.file and not python.fits(package.file.tags):
            return Rejection(
                release, "python", f"{package.file.filename} is not for {python} on {python.platform}"
            )
        metadata = self._sources.reader.metadata(package)
        if package.installed:
            return None
        if not python.accepts(metadata.requires_python):
            return Rejection(release, "python", f"it requires Python {metadata.requires_python}")
        stated = parse_version(metadata.version)
        if stated is None or not _is_same_release(stated, release):
            return Rejection(release, "other", f"its metadata says that it is version {metadata.version}")
        if "musllinux" in python.platform and _is_published_for_glibc(package):
            return Rejection(release, "other", "it is built for glibc, not musl")
        return None

    def _refusal(self, release: Release, verdict: Verdict | None) -> Rejection | None:
        if verdict is None or verdict.status is not Status.CANNOT or release.name in self._context.accepted:
            return None
        return Rejection(release, "gpu", verdict.reason, verdict.evidence, code=verdict.code)


def _is_same_release(stated: Version, release: Release) -> bool:
    """Prebuilt extensions are renamed after their build, and some lose their ".post1" in that."""
    if release.properties.series:
        return stated.base_version == release.version.base_version
    return stated.public == release.version.public


def _is_published_for_glibc(package: Package) -> bool:
    """A bare `linux` tag promises nothing. From an index it means glibc; a user's own wheel may be either."""
    file = package.file
    return bool(file and "-linux_" in file.filename and not package.link and not urls.local_path(file.url))


def _is_sdist(package: Package) -> bool:
    return package.file is not None and not package.file.is_wheel

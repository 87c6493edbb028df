"""Turn a file, link or installed package into candidates that run, or rejections that say why not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from archpin.compat.rule import Status, Verdict
from archpin.index.finder import variant_of
from archpin.index.pages import File, parse_version
from archpin.planning.model import Package, Rejection, Request
from archpin.planning.sources import Sources, dependency
from archpin.requirements.model import Link
from archpin.resolver.model import Need
from archpin.stacks import rules
from archpin.stacks.base import Context, Release
from archpin.target.installed import Installed
from archpin.tasks import Once
from archpin.wheels.reader import is_native

Outcome = Package | Rejection


def release_of(name: str, file: File) -> Release:
    return Release(name, file.version, variant_of(file) or "")


class Judge:
    """Gives each file its verdict for the target GPUs, reading no more of it than that takes."""

    def __init__(
        self,
        sources: Sources,
        request: Request,
        context: Context,
        torches: Callable[[Need], Iterator[Outcome]],
    ) -> None:
        """`torches` gives the outcomes for a need on torch."""
        free = request.no_deps or request.overrides or request.excluded or request.accepted
        self._torches = torches if context.seats and not free else None
        self._accepted = request.accepted
        self._sources, self._python, self._context = sources, request.python, context
        self.file: Once[tuple[str, File], list[Outcome]] = Once(
            lambda key: self.package(Package(release_of(*key), key[1]))
        )
        self.installed: Once[Installed, list[Outcome]] = Once(
            lambda each: self.package(Package.on_disk(each))
        )
        self.link: Once[Link, list[Outcome]] = Once(lambda link: self.package(sources.linked(link)))

    def package(self, package: Package) -> list[Outcome]:
        """One outcome for each build that it can stand for. What needs no read is checked first."""
        release, context = package.release, self._context
        accepted = release.name in self._accepted
        if not (context.allow_unsupported or accepted) and (why := rules.floor(release, context.seats)):
            return [Rejection(release, "floor", why)]
        if rejection := self._refusal(release, rules.judge(release, None, context)) or self._unusable(
            package
        ):
            return [rejection]
        stack = rules.stack_of(release.name)
        facts = None
        if rules.reads(release, context) and not _is_sdist(package):
            torch = self._torch_need(package)
            if torch and (rejection := self._without_framework(package, torch)):
                return [rejection]
            facts = self._sources.facts(package)
            if facts and torch and facts.code:
                facts = facts._replace(linked=True)  # An extension shares torch's CUDA runtime.
        outcomes: list[Outcome] = []
        for build in stack.builds(release, facts, context):
            built = release._replace(build=build)
            if not _is_sdist(package) and stack.extras(built, self._sources.metadata(package)) is None:
                continue
            verdict = rules.judge(built, facts, context)
            outcomes.append(
                self._refusal(built, verdict) or replace(package, release=built, facts=facts, verdict=verdict)
            )
        return outcomes or [Rejection(release, "gpu", "it has no CUDA extra")]

    def _torch_need(self, package: Package) -> Need | None:
        lines = (line for line in self._sources.metadata(package).requires if line.startswith("torch"))
        stated = (each for each in map(dependency, lines) if each and each.name == "torch" and not each.link)
        return next(
            (Need("torch", each.specifier) for each in stated if self._python.applies(each.marker)), None
        )

    def _without_framework(self, package: Package, torch: Need) -> Rejection | None:
        """A wheel that is tied to a torch which cannot run is not worth a read."""
        tied = any(each.operator in ("==", "~=") for each in torch.specifier)
        if (
            not (self._torches and tied and package.file and is_native(package.file))
            or package.name == "torch"
        ):
            return None
        outcomes = []
        for outcome in self._torches(torch):
            if isinstance(outcome, Package):
                return None
            if outcome.kind == "gpu":
                outcomes.append(outcome)
        return (
            Rejection(package.release, "gpu", f"its torch cannot run: {outcomes[0].reason}")
            if outcomes
            else None
        )

    def _unusable(self, package: Package) -> Rejection | None:
        """What pip would also refuse. An sdist is not built for this: its index speaks for it."""
        release, python = package.release, self._python
        if _is_sdist(package):
            return None
        if package.link and package.file and not python.fits(package.file.tags):
            return Rejection(
                release, "python", f"{package.file.filename} is not for {python} on {python.platform}"
            )
        metadata = self._sources.metadata(package)
        if package.installed:
            return None
        if not python.accepts(metadata.requires_python):
            return Rejection(release, "python", f"it requires Python {metadata.requires_python}")
        stated = parse_version(metadata.version)
        if stated is None or stated.public != release.version.public:
            return Rejection(release, "other", f"its metadata says that it is version {metadata.version}")
        if (
            "musllinux" in python.platform
            and package.file
            and package.file.vendor
            and "-linux_" in package.file.filename
        ):
            return Rejection(release, "other", "it is built for glibc, not musl")
        return None

    def _refusal(self, release: Release, verdict: Verdict | None) -> Rejection | None:
        if verdict is None or verdict.status is not Status.CANNOT or release.name in self._accepted:
            return None
        return Rejection(release, "gpu", verdict.reason, verdict.evidence)


def _is_sdist(package: Package) -> bool:
    return package.file is not None and not package.file.is_wheel

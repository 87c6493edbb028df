"""How the packages in an environment depend on each other, and what a plan would do to them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from packaging.utils import canonicalize_name

from archpin.planning.candidates import allows
from archpin.planning.loading import Loading
from archpin.planning.model import Package, Plan
from archpin.planning.sources import Sources
from archpin.planning.stated import dependency, framework_need
from archpin.plugins import rules
from archpin.plugins.packages import Context, rules_for
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.target.installed import BUILD_RECORD, Installed
from archpin.target.python import Python
from archpin.tasks import Once
from archpin.wheels.recipes import name_in

_EXTRA_MARKER = re.compile(r";.*\bextra\b")


def rival_editions(installed: Mapping[str, Installed]) -> list[list[str]]:
    """The projects that are installed for several runtime majors at once, in one folder."""
    grouped: dict[object, list[str]] = {}
    for name in sorted(installed):
        if rules.is_brought_along(name) or rules.edition_template(name):
            folder = None if rules_for(name).allows_one_edition(name) else installed[name].info.parent
            grouped.setdefault((rules.without_major(name), folder), []).append(name)
    return [names for names in grouped.values() if len(names) > 1]


class InstalledPackages:
    """The installed packages with their needs and builds, each read when it is first asked for."""

    def __init__(
        self,
        installed: Mapping[str, Installed],
        python: Python,
        sources: Sources,
        context: Context,
        plan: Plan | None = None,
        *,
        every_library: bool = False,
    ) -> None:
        """Libraries are read only where a name or metadata speaks of GPUs, unless `every_library` is set.

        What a `plan` has read from its wheels is not read again from the disk.
        """
        self._planned = {each.name: each for each in plan.packages if each.facts} if plan else {}
        self._every_library = every_library
        self.installed = installed
        self._python, self._sources, self._context = python, sources, context
        self.package: Once[str, Package] = Once(self._package)
        self.loading = Loading(sources, python, context)
        self.needs: Once[str, list[Need]] = Once(self._needs)

    def _package(self, name: str) -> Package:
        if name in self._planned:
            return self._planned[name]
        package = Package.on_disk(self.installed[name])
        release = package.release
        if rules_for(name).build_is_extra(name) or not rules.reads(release, self._context):
            return package
        if not (
            self._every_library
            or (self.installed[name].info / BUILD_RECORD).exists()
            or rules.is_gpu_name(name)
            or self._sources.reader.metadata(package).gpu_hint
        ):
            return package
        facts = self._sources.reader.facts(package, self._context.vendor)
        if facts and facts.survey.foreign:
            facts = facts._replace(
                linked=bool(framework_need(self._sources.reader.metadata(package), self._python))
            )
        return replace(
            package,
            release=release._replace(build=rules_for(name).builds(release, facts, self._context)[0]),
            facts=facts,
        )

    def _lines(self, name: str) -> tuple[str, ...]:
        return self._sources.reader.on_disk.metadata(self.installed[name]).requires

    def _stated(self, lines: Iterable[str], extras: Iterable[str]) -> list[Wanted]:
        active = ["", *extras]
        relevant = (line for line in lines if active[1:] or not _EXTRA_MARKER.search(line))
        parsed = filter(None, map(dependency, relevant))
        return [each for each in parsed if any(self._python.applies(each.marker, extra) for extra in active)]

    @cached_property
    def _asked_extras(self) -> dict[str, set[str]]:
        """For each package, the extras that the GPUs or other installed packages require of it."""
        asked = {name: set(self._extras_for_gpus(name)) for name in self.installed}
        pending = list(self.installed)
        while pending:
            name = pending.pop()
            for wanted in self._stated((line for line in self._lines(name) if "[" in line), asked[name]):
                if wanted.name in asked and not asked[wanted.name].issuperset(wanted.extras):
                    asked[wanted.name].update(wanted.extras)
                    pending.append(wanted.name)
        return asked

    def _extras_for_gpus(self, name: str) -> list[str]:
        release, on_disk = Package.on_disk(self.installed[name]).release, self._sources.reader.on_disk
        return (
            rules_for(name).extras(release, on_disk.metadata(self.installed[name]), self._context.devices)
            or []
        )

    def _present_extras(self, name: str, lines: list[str]) -> Iterator[Wanted]:
        """Nothing records which extras a user asked for, so take each whose packages are all there."""
        if not lines or rules_for(name).build_is_extra(name) or rules_for(name).is_metapackage(name):
            return
        for extra in self._sources.reader.on_disk.metadata(self.installed[name]).extras:
            brought = self._stated(lines, [canonicalize_name(extra)])
            if all(wanted.name in self.installed for wanted in brought):
                yield from brought

    def _needs(self, name: str) -> list[Need]:
        """Its requirements, with the extras that others ask for or that brought a vendor's libraries."""
        lines = self._lines(name)
        optional = [line for line in lines if _EXTRA_MARKER.search(line)]
        stated = self._stated(lines, self._asked_extras[name] if optional else ())
        stated += self._present_extras(
            name, [line for line in optional if rules_for(name_in(line)).is_vendor_library(name_in(line))]
        )
        return [Need(*each) for each in dict.fromkeys((wanted.name, wanted.specifier) for wanted in stated)]

    def may_need(self, name: str, among: set[str]) -> set[str]:
        """Those of `among` that it requires, or that an extra of it may have brought."""
        optional = [line for line in self._lines(name) if _EXTRA_MARKER.search(line)]
        named = map(name_in, optional)
        by_extras = self._present_extras(name, optional if among.intersection(named) else [])
        loaded = (need.name for need in self.libraries(name) if not need.optional)
        return among & {
            *loaded,
            *(need.name for need in self.needs(name)),
            *(wanted.name for wanted in by_extras),
        }

    def required_by(self, package: Package) -> set[str]:
        """What a package that is yet to be installed requires."""
        lines = () if package.needs_build else self._sources.reader.metadata(package).requires
        return {wanted.name for wanted in self._stated(lines, ())}

    def overwrites(self, package: Package, name: str) -> bool:
        """Whether the package has a file of the installed `name`, with other bytes."""
        files = (
            {} if package.installed and not package.installed.local else self._sources.reader.record(package)
        )
        own = self.installed[name].record
        return any(files[path][0] != own[path][0] for path in own.keys() & files.keys())

    def implied(self, name: str) -> list[Need]:
        """What it needs and does not say."""
        package = self.package(name)
        # The system may have the libraries, so they bind only where their packages are installed.
        loaded = (replace(need, optional=True) for need in self.libraries(name))
        return [
            *rules.needs(package.release, self._context),
            *self.loading.inferred(package).required,
            *loaded,
        ]

    def libraries(self, name: str) -> tuple[Need, ...]:
        """Its needs on the packages that hold the vendor's shared libraries."""
        return self.loading.inferred(self.package(name)).libraries

    def finds_libraries(self, name: str) -> bool:
        return self._context.vendor.finds_libraries(self._lines(name))

    def providers(self, name: str) -> list[str]:
        """The installed packages whose libraries it loads, and has no means of its own to find."""
        added = {need.name for need in self.libraries(name) if not need.optional}
        unstated = (added & self.installed.keys()) - {
            each.name for each in self._stated(self._lines(name), ())
        }
        return (
            sorted(unstated | self.brought_by(unstated))
            if unstated and not self.finds_libraries(name)
            else []
        )

    def owner_of(self, module: str) -> str | None:
        """The package that holds a module, or else the nearest package above it."""
        parts = module.split(".")
        for path in ("/".join(parts[:length]) for length in range(len(parts), 0, -1)):
            for name, each in self.installed.items():
                if f"{path}/__init__.py" in each.record or f"{path}.py" in each.record:
                    return name
        return None

    def is_incidental(self, name: str) -> bool:
        """Whether it is a framework that is there only for other packages' side tasks."""
        if not rules.may_be_incidental(name):
            return False
        users = [each for each in self.installed if any(need.name == name for need in self.needs(each))]
        parts = (each for each in self.installed if rules_for(each).framework == name)
        is_for_gpus = any(self.package(each).majors for each in parts)
        return bool(users) and not is_for_gpus and all(rules.is_incidental(user, name) for user in users)

    def brought_by(self, names: Iterable[str]) -> set[str]:
        """The libraries and tools that came along with these packages."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            for need in self.needs(pending.pop()):
                if (
                    need.name in self.installed
                    and need.name not in found
                    and rules.is_brought_along(need.name)
                ):
                    found.add(need.name)
                    pending.append(need.name)
        return found

    def disturbed(self, plan: Plan, leaving: Iterable[str]) -> Iterator[tuple[str, Need | None]]:
        """Each package outside the plan that it would break, with the need.

        None means another runtime major.
        """
        changed = {package.name: package for package in plan.changes}
        if not changed:
            return
        is_gpu_change = any(map(rules.is_gpu_name, changed))
        bound = [package.majors for package in changed.values() if package.majors and self._context.devices]
        for name in self.installed.keys() - plan.by_name.keys() - set(leaving):
            for need in (
                *self.needs(name),
                *(self.implied(name) if is_gpu_change or rules.is_gpu_name(name) else ()),
            ):
                if need.name in changed and not allows(need, changed[need.name]) and self._counts(name, need):
                    yield name, need
            if bound and rules.stands_alone(name):
                own = self.package(name).majors
                if own and not all(own & majors for majors in bound):
                    yield name, None

    def _counts(self, name: str, need: Need) -> bool:
        """A need that was already unmet is not the plan's business, unless it ties GPU packages together."""
        return (
            need.name not in self.installed
            or rules.is_gpu_name(name)
            or allows(need, self.package(need.name))
        )

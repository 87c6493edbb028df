"""How the packages in an environment depend on each other, and what a plan would do to them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from archpin.resolver.candidates import allows
from archpin.resolver.model import Package, Plan
from archpin.resolver.sources import Sources, dependency
from archpin.stacks import rules
from archpin.stacks.base import Context, Need
from archpin.target.installed import Installed
from archpin.target.python import Python
from archpin.tasks import Once

_BROUGHT_BY_EXTRA = re.compile(r"nvidia[-_]", re.IGNORECASE)


def family(name: str) -> str:
    """One name for a project's editions for every CUDA major. They may share files."""
    return re.sub(r"-cu(da)?1\dx?(?=-|$)", "-cu", name)


def twins(installed: Iterable[str]) -> list[list[str]]:
    """The projects that are installed for several CUDA majors at once."""
    grouped: dict[str, list[str]] = {}
    for name in sorted(installed):
        if rules.is_brought_along(name) or rules.per_major_template(name):
            grouped.setdefault(family(name), []).append(name)
    return [names for names in grouped.values() if len(names) > 1]


class Neighbours:
    def __init__(
        self,
        installed: Mapping[str, Installed],
        python: Python,
        sources: Sources,
        context: Context,
        *,
        every_library: bool = False,
    ) -> None:
        """Libraries are read only where a name or metadata speaks of GPUs, unless `every_library` is set."""
        self._every_library = every_library
        self.installed = installed
        self._python, self._sources, self._context = python, sources, context
        self.package: Once[str, Package] = Once(self._package)
        self.needs: Once[str, list[Need]] = Once(self._needs)

    def _package(self, name: str) -> Package:
        package = Package.on_disk(self.installed[name])
        release = package.release
        if name == "jax" or not rules.reads(release, self._context):
            return package
        if not (self._every_library or rules.is_gpu_name(name) or self._sources.metadata(package).gpu_hint):
            return package
        facts = self._sources.facts(package)
        return replace(
            package,
            release=release._replace(build=rules.stack_of(name).builds(release, facts, self._context)[0]),
            facts=facts,
        )

    def _needs(self, name: str) -> list[Need]:
        """Its requirements, with those of each extra that brought NVIDIA's libraries."""
        metadata = self._sources.on_disk.metadata(self.installed[name])
        lines = (line for line in metadata.requires if "extra" not in line or _BROUGHT_BY_EXTRA.match(line))
        stated = [wanted for wanted in map(dependency, lines) if wanted]
        active = [wanted for wanted in stated if self._python.applies(wanted.marker)]
        for extra in map(canonicalize_name, metadata.extras if len(active) < len(stated) else ()):
            brought = [
                wanted
                for wanted in stated
                if self._python.applies(wanted.marker, extra) and wanted not in active
            ]
            if all(wanted.name in self.installed for wanted in brought):
                active += brought
        return [Need(wanted.name, wanted.specifier) for wanted in active]

    def implied(self, name: str) -> list[Need]:
        """What it needs and does not say."""
        return list(rules.needs(self.package(name).release, self._context)) if rules.is_gpu_name(name) else []

    def orphans(self, plan: Plan) -> set[str]:
        """What replaced builds brought along, and other majors' editions of the plan's packages."""
        planned, families = plan.by_name.keys(), {family(name) for name in plan.by_name}
        others = {name for name, each in self.installed.items() if name not in planned and not each.owner}
        rivals = {name for name in others if family(name) in families}
        if "jax" in planned and plan.by_name["jax"].release.build:
            rivals |= {name for name in others if name.startswith("jax-cuda")}
        replaced = {package.name for package in plan.changes if package.name in self.installed}
        loose = (self.brought_by(replaced | rivals) & others) - rivals
        if not loose:
            return rivals
        # cuda-toolkit names every library in its extras, so it speaks only for a package that needs it.
        staying = self.installed.keys() - loose - rivals - replaced - {"cuda-toolkit"}
        return rivals | (loose - self.brought_by(staying, but=planned))

    def brought_by(self, names: Iterable[str], but: Iterable[str] = ()) -> set[str]:
        found: set[str] = set()
        pending, skipped = list(names), set(but)
        while pending:
            for need in self.needs(pending.pop()):
                if (
                    need.name in self.installed
                    and need.name not in found | skipped
                    and rules.is_brought_along(need.name)
                ):
                    found.add(need.name)
                    pending.append(need.name)
        return found

    def disturbed(self, plan: Plan) -> Iterator[tuple[str, Need | None]]:
        """Each package outside the plan that it would break, with the need. None means another CUDA major."""
        changed = {package.name: package for package in plan.changes}
        if not changed:
            return
        leaving = self.orphans(plan)
        bound = [package.majors for package in changed.values() if package.majors and self._context.seats]
        for name in self.installed.keys() - plan.by_name.keys() - leaving:
            for need in (*self.needs(name), *self.implied(name)):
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

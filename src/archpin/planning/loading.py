"""What a package needs in order to load, and does not state: shared libraries, symbols, a newer framework.

A *required* need binds. A *preferred* one is for a package that survives without it.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from archpin import registry
from archpin.model.facts import Facts
from archpin.model.linkage import Linkage, symbol_hash
from archpin.model.numbers import dotted, number
from archpin.planning import compiling
from archpin.planning.model import Package
from archpin.planning.sources import Sources
from archpin.planning.stated import extras_of, framework_need
from archpin.plugins import rules
from archpin.plugins.interfaces import Framework
from archpin.plugins.packages import Binary, Context, rules_for
from archpin.resolver.model import Need
from archpin.tables import rows_for
from archpin.target.python import Python
from archpin.tasks import Once
from archpin.wheels import observations


class Inferred(NamedTuple):
    required: tuple[Need, ...] = ()
    preferred: tuple[Need, ...] = ()
    #: Needs on the packages that hold the vendor's shared libraries.
    libraries: tuple[Need, ...] = ()
    #: Those that bind only if the user asked for the package itself.
    if_asked: tuple[Need, ...] = ()


def has_linkage(package: Package, framework: Need | None) -> bool:
    """Whether its libraries are worth a read. Its authors have tried a framework that it pins."""
    own, facts = rules_for(package.name), package.facts
    if (
        own.role(package.name) in ("framework", "library", "tool")
        or own.planned_through(package.name) != package.name
    ):
        return False
    if framework:
        return not framework.is_one_series
    return bool(own.framework or (facts and (facts.survey.samples or facts.uses_gpu)))


def _built_against(package: Package) -> Iterator[Need]:
    """Symbols may resolve in another release whose objects are laid out differently."""
    for name, version in package.installed.built_against.items() if package.installed else ():
        series = SpecifierSet(f"=={'.'.join(version.split('.')[:2])}.*")
        yield Need(name, series, why=f"it was compiled against {name} {version}")


class Loading:
    """Reads each package's libraries when its turn comes, and turns what they show into needs."""

    def __init__(self, sources: Sources, python: Python, context: Context) -> None:
        self._reader, self._python, self._context = sources.reader, python, context
        self.inferred: Once[Package, Inferred] = Once(self._inferred)
        self._exports: Once[tuple[Package, Framework], Container[int] | None] = Once(
            lambda key: self._exports_of(*key)
        )

    def binary(self, package: Package) -> Binary:
        metadata = self._reader.metadata(package)
        framework = framework_need(metadata, self._python)
        linkage = Linkage()
        if self._python.system == "linux" and has_linkage(package, framework):
            linkage = self._reader.observe(package, observations.LINKAGE)
        facts = package.facts or Facts()
        extras = extras_of(metadata, self._python) if facts.uses_gpu and not framework else {}
        return Binary(package.release, facts, linkage, extras, bool(framework or linkage.is_extension))

    def read_ahead(self, package: Package) -> None:
        """For a wheel that is being surveyed. One that speaks of GPUs is taken to have device code."""
        if rules.reads(package.release, self._context) and self._reader.metadata(package).gpu_hint:
            self.binary(replace(package, facts=Facts(unsettled=True)))

    def _inferred(self, package: Package) -> Inferred:
        context = self._context
        if (
            context.plain
            or package.incidental
            or (package.name in context.accepted and not package.needs_build)
            or not rules.stands_alone(package.name)
        ):
            return Inferred()
        if recipe := self._reader.recipe(package):
            found = (
                compiling.needs(package, recipe, self._python, context),
                (),
                compiling.libraries(package, recipe, context),
            )
            return Inferred(*(tuple(replace(need, inferred=True) for need in each) for each in found))
        if package.needs_build and context.no_deps:
            return Inferred()
        floors, ceilings = self._limits_in_extras(package)
        floors += _built_against(package)
        binary = self.binary(package)
        compiled = [
            *self._symbols(binary, or_newer=True),
            *(need for each in registry.frameworks() for need in each.extension_needs(binary, context)),
        ]
        libraries: list[Need] = []
        if context.devices and rules_for(package.name).role(package.name) == "other":
            requires = self._reader.metadata(package).requires
            libraries += context.vendor.library_needs(binary, requires, context)
        if package.verdict and package.verdict.flaw:
            ceilings.append(Need.ruling_out(package.name, package.version, package.verdict.flaw))
        survives = rows_for("survives", package.name, package.version)
        groups = (floors, [*ceilings, *compiled]) if survives else ([*floors, *compiled], ceilings)
        is_for_each = any(series for series, _ in binary.linkage.symbols)
        listed = (*groups, libraries, self._symbols(binary) if is_for_each and not survives else ())
        return Inferred(*(tuple(replace(need, inferred=True) for need in each) for each in listed))

    def _limits_in_extras(self, package: Package) -> tuple[list[Need], list[Need]]:
        """What an extra that is named for a framework says of it. Upper limits there are often stale."""
        metadata = self._reader.metadata(package)
        stale = {row["framework"] for row in rows_for("stale_extra", package.name, package.version)}
        names = {each.name for each in registry.frameworks() if each.name in metadata.extras} - stale
        floors: list[Need] = []
        ceilings: list[Need] = []
        if not names or rules_for(package.name).framework:
            return floors, ceilings
        for name, requirements in extras_of(metadata, self._python, names).items():
            for clause in (clause for each in requirements if each.name == name for clause in each.specifier):
                why = f"its extra {name!r} says so"
                listed = floors if clause.operator in (">=", ">") else ceilings
                listed.append(Need(name, SpecifierSet(str(clause)), optional=True, why=why))
        return floors, ceilings

    def symbol_needs(self, package: Package) -> list[Need]:
        """Read whatever it states or pins."""
        linkage = self._reader.observe(package, observations.LINKAGE)
        return list(self._symbols(Binary(package.release, Facts(), linkage, {}, linkage.is_extension)))

    def _symbols(self, binary: Binary, *, or_newer: bool = False) -> Iterator[Need]:
        """Symbols that are missing rule a framework out. Those that resolve prove nothing.

        `or_newer` lets in a framework that came after all that its libraries are named for. Such libraries
        often add what later releases have themselves, and their users go on depending on the package.
        """
        linkage = binary.linkage
        framework = next((each for each in registry.frameworks() if each.name == linkage.framework), None)
        if not (framework and binary.has_framework):
            return
        wanted = {
            series: [symbol_hash(name.encode("latin-1")) for name in names]
            for series, names in linkage.symbols
        }
        common = wanted.pop("", [])

        def resolves(other: Package) -> bool:
            series = dotted(other.version.release[:2])
            if wanted and series not in wanted:
                return or_newer and number(series) > max(map(number, wanted))
            exports = self._exports((other, framework))
            return exports is None or all(each in exports for each in (*common, *wanted.get(series, ())))

        if wanted:
            why = f"it has libraries only for {framework.name} {', '.join(wanted)}"
        else:
            why = f"its libraries use symbols of {framework.releases_exporting(common)}"
        yield Need(framework.name, condition=resolves, why=why)

    def _exports_of(self, package: Package, framework: Framework) -> Container[int] | None:
        """None where they cannot be known."""
        file = package.file
        is_official = file and (file.from_framework or self._reader.wheels.is_catalogued(file))
        if is_official and (known := framework.known_exports(package.release, self._python)) is not None:
            return known
        return frozenset(self._reader.observe(package, observations.exports(framework))) or None

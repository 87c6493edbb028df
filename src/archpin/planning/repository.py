"""The resolver's view of the indexes, the environment and the user's options, for one request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin import registry
from archpin.errors import SearchLimitError
from archpin.index import urls
from archpin.planning import compiling
from archpin.planning.candidates import Candidates, SameIndex, allows, is_in_use
from archpin.planning.loading import Inferred, Loading
from archpin.planning.model import Package, Rejection, Request
from archpin.planning.prefetch import Prefetcher
from archpin.planning.sources import Sources
from archpin.planning.stated import dependency, extras_named_in
from archpin.plugins import rules
from archpin.plugins.packages import Context, Release, rules_for
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.tables import rows_for
from archpin.tasks import Once, concurrently
from archpin.wheels.reader import is_native

#: The virtual package that builds depend on, with a version for each major. It is never installed.
RUNTIME = "the runtime"
_MAJORS = range(30, 0, -1)


class IndexRepository:
    """It turns requirements into needs, and notes what it rejects."""

    def __init__(self, sources: Sources, request: Request, context: Context, candidates: Candidates) -> None:
        self._sources, self._request, self._context, self._candidates = sources, request, context, candidates
        self._overrides: dict[str, list[Wanted]] = defaultdict(list)
        for wanted in request.overrides:
            self._overrides[wanted.name].append(wanted)
        self._stated: Once[tuple[Package, str], list[Need]] = Once(lambda key: self._stated_needs(*key))
        self._implied: Once[Package, list[Need]] = Once(self._implied_needs)
        self._loading = Loading(sources, request.python, context)
        self._to_load: Once[Package, list[Need]] = Once(self._loading_needs)
        #: For each package, the libraries that it loads and that the plan will not bring.
        self.left_to_system: dict[Package, list[Need]] = defaultdict(list)
        self._allowed: dict[tuple[Need, Package], bool] = {}
        self._runtimes = [Package(Release(RUNTIME, Version(str(major)))) for major in _MAJORS]
        self._kept_builds = {
            name
            for name in request.kept
            if rules.is_gpu_name(name) and rules.stands_alone(name) and not request.upgrades(name)
        }
        #: For each package, in the order met and without repeats.
        self.rejections: dict[str, dict[Release, Rejection]] = defaultdict(dict)
        self.unknown_extras: dict[tuple[Package, str], str] = {}
        #: Each of the request's needs, with the requirement or constraint that it stands for.
        self.roots: dict[Need, Wanted | None] = {
            need: wanted for wanted in request.requirements for need in self._needs_for(wanted, typed=True)
        }
        for wanted in request.constraints:
            limits = self._needs_for(wanted._replace(extras=()), typed=True, optional=True)
            self.roots |= dict.fromkeys(limits, wanted)
        self.roots |= dict.fromkeys(
            need for each in registry.frameworks() for need in each.request_needs(context)
        )
        self._prefetch = Prefetcher(
            sources, candidates, self._loading, self.roots, self._stated_by, self._to_load
        )
        self._prefetch.for_chosen(self.roots)

    def candidates(self, name: str, needs: Sequence[Need]) -> Iterator[Package]:
        if name == RUNTIME:
            yield from (each for each in self._runtimes if all(allows(need, each) for need in needs))
            return
        for outcome in self._candidates.outcomes(name, needs):
            if self._request.is_past_limit(self._sources.client.received):
                raise SearchLimitError("The search was stopped at its limit of bytes.")
            if isinstance(outcome, Rejection):
                self.rejections[name].setdefault(outcome.release, outcome)
            else:
                yield outcome

    def versions(self, name: str, needs: Sequence[Need]) -> Iterable[Version]:
        return (
            [each.version for each in self._runtimes]
            if name == RUNTIME
            else self._candidates.versions(name, needs)
        )

    def needs(self, candidate: Package, extra: str) -> Iterator[Sequence[Need]]:
        """Those that it does not state come first: a conflict there saves building an sdist."""
        if candidate.name == RUNTIME:
            return
        if not extra:
            yield self._implied(candidate)
        stated = self._stated_by(candidate, extra)
        # Where its framework cannot be had, the rest is not worth a read.
        if frameworks := [need for need in stated if rules.is_framework(need.name)]:
            self._prefetch.for_chosen(frameworks)
            yield frameworks
        if not extra and (to_load := self._to_load(candidate)):
            self._prefetch.for_chosen(to_load)
            yield to_load
        self._prefetch.for_chosen(stated)
        yield [need for need in stated if need not in frameworks]

    def allows(self, need: Need, candidate: Package) -> bool:
        if (need, candidate) not in self._allowed:
            self._allowed[need, candidate] = allows(need, candidate)
        return self._allowed[need, candidate]

    def rank(self, name: str) -> int:
        """A GPU package that is installed or locked settles the runtime before a new one can."""
        if name == RUNTIME:
            return 1_000_000
        if name in self._kept_builds:
            return 0
        return 2 if self._kept_builds and rules.is_gpu_name(name) else 1

    def _needs_for(
        self, given: Wanted, *, typed: bool, optional: bool = False, user: str = ""
    ) -> Iterator[Need]:
        if given.name in self._request.excluded:
            return
        if twin := self._request.stand_ins.get(given.name):
            given = Wanted(twin, given.specifier, where=given.where)
        is_used = (
            not optional and rules.may_be_incidental(given.name) and not rules.is_incidental(user, given.name)
        )
        condition = is_in_use if is_used and self._context.devices else None
        for each in self._overrides.get(given.name, [given]) if not optional else [given]:
            merged = each._replace(extras=tuple(dict.fromkeys(given.extras + each.extras)))
            wanted, build = rules_for(each.name).translate(
                merged, self._context, typed=typed or each is not given
            )
            extras = () if self._request.no_deps else wanted.extras
            why = wanted.where if typed else ""
            for extra in extras or [""]:
                yield Need(wanted.name, wanted.specifier, extra, wanted.link, build, optional, why, condition)

    def _implied_needs(self, package: Package) -> list[Need]:
        request = self._request
        added = () if request.verbatim else tuple(rules.needs(package.release, self._context))
        if not (request.verbatim or request.plain or package.name in request.leeway.accepted):
            added = (*added, *compiling.inherited_needs(package, self._sources.reader))
        needs = [need for need in added if need.name not in request.excluded]
        is_exempt = package.name in request.leeway.accepted or rules.is_foreign(package.name, self._context)
        if request.devices and (majors := package.majors) and not is_exempt:
            between = (f"!={major}" for major in range(min(majors), max(majors)) if major not in majors)
            needs.insert(
                0,
                Need(
                    RUNTIME,
                    SpecifierSet(",".join([f">={min(majors)},<={max(majors)}", *between])),
                    why=self._context.vendor.runtime_title,
                ),
            )
        return needs

    def preferred(self, package: Package) -> tuple[Need, ...]:
        return self._inferred(package).preferred

    def _inferred(self, package: Package) -> Inferred:
        return Inferred() if self._request.verbatim else self._loading.inferred(package)

    def _loading_needs(self, package: Package) -> list[Need]:
        request = self._request
        required, preferred, libraries, if_asked = self._inferred(package)
        needs = [
            *required,
            *(if_asked if any(each.name == package.name for each in request.requirements) else ()),
            *(self._insisting(package, preferred) if package.name in request.insisted else ()),
        ]
        if package.build.series:  # Prebuilt extensions often state no requirement on their framework.
            lenders = (Need(each.name) for each in registry.frameworks() if each.lends_runtime)
            needs += filter(self._is_offered, lenders)
        needs = [need if self._may_add(need, package) else replace(need, optional=True) for need in needs]

        def can_be_had(need: Need) -> bool:
            return need.optional or (
                request.python.system == "linux" and self._may_add(need, package) and self._is_offered(need)
            )

        for need, is_there in zip(libraries, concurrently(can_be_had, libraries), strict=True):
            needs.append(need if is_there else replace(need, optional=True))
            self.left_to_system[package] += [] if is_there else [need]
        return [
            need
            for need in needs
            if need.name not in request.excluded and (need.condition or need.name not in self._overrides)
        ]

    def _insisting(self, package: Package, preferred: Iterable[Need]) -> Iterator[Need]:
        yield from preferred
        is_compiled = package.installed or (package.file and is_native(package.file))
        if not is_compiled and rows_for("survives", package.name, package.version):
            yield Need.ruling_out(package.name, package.version, "none of its compiled wheels loads here")

    def _may_add(self, need: Need, package: Package) -> bool:
        """Nothing is added to a closed request, but for an installed framework that a build needs."""
        request = self._request
        is_for_build = (
            package.needs_build and rules.is_framework(need.name) and need.name in request.installed
        )
        return (
            not request.is_closed
            or is_for_build
            or any(each.name == need.name for each in request.requirements)
        )

    def _is_offered(self, need: Need) -> bool:
        """Whether the user's indexes have this package for this system at all."""
        request = self._request
        if need.name in request.installed or need.name in request.locked:
            return True
        listed = self._sources.listings.of(need.name, request.python).items()
        return any(
            need.specifier.contains(version) and any(each.is_wheel for each in files)
            for version, files in listed
        )

    def _stated_by(self, package: Package, extra: str) -> list[Need]:
        return [] if self._request.no_deps else self._stated((package, extra))

    def _stated_needs(self, package: Package, extra: str) -> list[Need]:
        """What the metadata asks for, for a package or for one of its extras."""
        metadata = self._sources.reader.metadata(package)
        if extra and extra not in [canonicalize_name(each) for each in metadata.extras]:
            self.unknown_extras[package, extra] = f"{package} has no extra {extra!r}."
        extras = (
            [extra]
            if extra
            else rules_for(package.name).extras(package.release, metadata, self._context.devices)
        )
        if extras is None:
            return [
                Need.ruling_out(package.name, package.version, f"it has no extra {package.release.build!r}")
            ]
        active = [extra] if extra else ["", *extras]
        needs: list[Need] = []
        for line in metadata.requires:
            # Most lines of a large package are for extras that nobody asked for, and are not worth parsing.
            named = extras_named_in(line)
            if (named and " or " not in line and named[0] not in active) or (extra and "extra" not in line):
                continue
            if wanted := dependency(line):
                if any(self._request.python.applies(wanted.marker, each) for each in active):
                    found = self._needs_for(wanted, typed=False, user=package.name)
                    needs += (self._tied_to_index(need, package) for need in found)
            elif not package.installed and (not named or set(named) & set(active)):
                return [
                    Need.ruling_out(package.name, package.version, f"its requirement {line!r} is not valid")
                ]
        return needs

    def _tied_to_index(self, need: Need, user: Package) -> Need:
        """A GPU build's runtime comes from that build's index. A folder of wheels need not be complete."""
        file = user.file
        if not (file and file.source and rules_for(need.name).comes_with_user(need.name)) or user.link:
            return need
        is_build = (
            user.version.local or file.from_framework or rules_for(user.name).comes_with_user(user.name)
        )
        if not is_build or urls.local_path(file.url) or self._request.plain:
            return need
        root = self._sources.finder.root_of(file, user.name, user.release.build)
        return replace(need, condition=SameIndex(root), why=f"from {root}")

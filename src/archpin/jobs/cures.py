"""Repair by evidence: find the releases with which the packages that failed to import do import.

Each try unpacks the packages that would change into a scratch folder, and puts that first on the path.
The environment is not touched.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin.audit.environment import Environment
from archpin.audit.trials import Trials
from archpin.environment import protection
from archpin.errors import InstallError, NothingFitsError, SearchLimitError, UsageError
from archpin.events import Event
from archpin.jobs import staging
from archpin.jobs.session import Session
from archpin.jobs.validation import Cure, Validation
from archpin.planning.attempts import NoPlanError
from archpin.planning.filters import exclusion
from archpin.planning.inplace import solve_in_place
from archpin.planning.installed import InstalledPackages
from archpin.planning.listings import public
from archpin.planning.model import Plan, Request
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.requirements.model import Wanted, parse_wanted
from archpin.target.installed import Installed
from archpin.validate import culprits
from archpin.validate.bisection import Tried, current_at, newest_working, one_that_cures
from archpin.validate.run import Result

#: For all culprits together.
TRIES = 30
_SUSPECTS = 3


def find(session: Session, request: Request, sources: Sources, validation: Validation) -> Cure | None:
    """None unless every failed import is cured."""
    failures, trials = validation.curable, validation.trials
    if not (failures and trials) or request.is_closed:
        return None
    session.progress(
        Event("step", f"{failures[0].package} does not import. Trying other releases, up to {TRIES}")
    )
    search = _Search(session, request, sources, trials)
    cure = search.run(failures)
    if cure is None:
        session.note(f"No other release was found to cure {failures[0].package}, in {search.tries} tries.")
    return cure


def _is_heavy(name: str) -> bool:
    """Whether another release of it means another framework."""
    return rules_for(name).role(name) in ("framework", "companion")


class _Search:
    """The tries so far, and the limits that they have shown."""

    def __init__(self, session: Session, request: Request, sources: Sources, trials: Trials) -> None:
        self._session, self._sources, self._trials, self._env = session, sources, trials, trials.env
        installed = self._env.present.installed
        self._request = replace(
            request,
            installed=installed,
            held=protection.held(installed, ()),
            upgrade=frozenset(),
            files=replace(request.files, only_binary=frozenset([":all:"])),
        ).with_leeway(relax=False)
        self.tries = 0
        #: The state after the limits that have been found so far.
        self._limits: dict[str, Wanted] = {}
        self._versions = {name: each.version for name, each in installed.items()}

    def run(self, failures: list[Result]) -> Cure | None:
        names, notes = list(dict.fromkeys(each.package for each in failures)), []
        while failures:
            if not (limit := next(self._limits_for(failures[0]), None)):
                return None
            error = culprits.cause(failures[0])[:200]
            notes.append(
                f"{failures[0].package} failed to import ({error}). "
                f"It imports with {limit}, so keep that in your requirements."
            )
            self._limits[limit.name] = limit
            if not (found := self._try([], names)):
                return None
            plan, failures = found
            self._versions |= {each.name: each.version for each in plan.changes}
        return Cure(tuple(self._limits.values()), self._versions, tuple(notes))

    def _limits_for(self, failure: Result) -> Iterator[Wanted]:
        if (known := culprits.known_cure(failure)) and (
            limit := parse_wanted(known)
        ) not in self._limits.values():
            found = self._try([limit], [failure.package])
            if found and all(culprits.known_cure(each) != known for each in found[1]):
                yield limit
        running, named = culprits.involved(failure, self._env.present.owner_of)
        frameworks = [name for name in self._versions if rules.is_framework(name)]
        suspects = culprits.in_order(running, named, self._released)
        # Another framework is gigabytes, so it takes an error that says the framework has dropped a name.
        dropping = suspects[: suspects.index(running[0])]
        if suspects[0] == running[0] and (later := self._later_dependency(running[0], failure)):
            suspects, frameworks = list(dict.fromkeys([later, *suspects])), []
        for name in [
            each for each in suspects if self._older(each) and (each in dropping or not _is_heavy(each))
        ][:_SUSPECTS]:
            dates = (self._released(each) for each in (*running, *named, *frameworks) if each != name)
            older = self._older(name)
            guess = current_at(list(older.values()), min(filter(None, dates), default=None))
            if good := newest_working(list(older), guess, partial(self._outcome_at, name, failure)):
                yield Wanted(name, SpecifierSet(f"<={good}"))

    def _later_dependency(self, name: str, failure: Result) -> str | None:
        """A dependency that came out after the package and broke it, with no trace in the traceback."""
        time, limits = self._released(name), []
        for need in self._env.present.needs(name) if time else ():
            date, older = self._released(need.name), self._older(need.name)
            then = [
                version
                for version, each in older.items()
                if each and time and each <= time and version in need.specifier
            ]
            if date and time and date > time and then and not _is_heavy(need.name):
                limits.append(Wanted(need.name, SpecifierSet(f"=={then[0]}")))
        found = one_that_cures(limits, lambda some: self._outcome(name, failure, some) is Tried.WORKS)
        return found.name if found else None

    def _outcome_at(self, name: str, failure: Result, version: Version) -> Tried:
        return self._outcome(name, failure, [Wanted(name, SpecifierSet(f"=={version}"))])

    def _outcome(self, name: str, failure: Result, limits: list[Wanted]) -> Tried:
        """It also works if the import now gets past this package, and fails in another."""
        if not (found := self._try(limits, [failure.package])):
            return Tried.OTHER_ERROR
        for result in found[1][:1]:
            if culprits.cause(result) == culprits.cause(failure):
                return Tried.SAME_ERROR
            if any(name in names for names in culprits.involved(result, self._env.present.owner_of)):
                return Tried.OTHER_ERROR
        return Tried.WORKS

    def _dates(self, name: str) -> dict[Version, datetime | None]:
        """Of the releases that have a wheel, newest first."""
        request = self._request
        return {
            version: wheels[0].uploaded
            for version, files in self._sources.listings.of(name, request.python).items()
            if (
                wheels := [
                    each
                    for each in files
                    if each.is_wheel and not exclusion(name, each, request, pinned=False)
                ]
            )
        }

    def _released(self, name: str) -> datetime | None:
        return self._dates(name).get(public(self._versions[name])) if name in self._versions else None

    def _older(self, name: str) -> dict[Version, datetime | None]:
        """The releases that it could go back to."""
        request, own = self._request, self._versions.get(name)
        typed = [each for each in request.typed if each.name == name]
        if (
            not own
            or name in request.held
            or rules.is_brought_along(name)
            or any(each.link for each in typed)
        ):
            return {}
        older = {
            version: date
            for version, date in self._dates(name).items()
            if version < public(own)
            and not version.is_prerelease
            and all(version in each.specifier for each in typed)
        }
        last_of_series = {version.release[:2]: version for version in reversed(older)}.values()
        return {
            version: date
            for version, date in older.items()
            if version in last_of_series or not _is_heavy(name)
        }

    def _try(self, more: list[Wanted], names: list[str]) -> tuple[Plan, list[Result]] | None:
        """The plan with these limits, and the trials of `names` that still fail. None if there is no plan."""
        if more and self.tries >= TRIES:
            return None
        self.tries += bool(more)
        session, request = self._session, self._request
        limits = (*self._limits.values(), *more)
        session.progress(Event("detail", f"Trying {', '.join(map(str, limits))}"))
        wanted = (*request.requirements, *map(Wanted, names), *limits)
        moving = {rules_for(each.name).framework for each in limits if _is_heavy(each.name)}
        staying = (name for name in self._versions if rules.is_framework(name) and name not in moving)
        same = (Wanted(name, SpecifierSet(f"=={self._versions[name].public}")) for name in staying)
        request = replace(request, requirements=wanted, constraints=(*request.constraints, *same))
        folder = self._sources.client.cache.scratch / f"try-{os.urandom(4).hex()}"
        folder.mkdir()
        try:
            with contextlib.suppress(
                NoPlanError, NothingFitsError, SearchLimitError, InstallError, UsageError
            ):
                plan = solve_in_place(request, self._sources)
                staged = staging.stage(session, folder, plan, self._sources, quiet=True)
                trials = self._trials.within(self._beside(staged.packages), plan.changes)
                return plan, [
                    each for each in trials.run(names) if not each.ok and each.check.startswith("import")
                ]
            return None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _beside(self, staged: Mapping[str, Installed]) -> Environment:
        env = self._env
        present = InstalledPackages(
            {**env.present.installed, **staged}, env.interpreter.python, self._sources, env.context
        )
        folders = dict.fromkeys(str(each.info.parent) for each in staged.values())
        path = os.pathsep.join(filter(None, [*folders, env.environ.get("PYTHONPATH")]))
        return replace(env, present=present, environ={**env.environ, "PYTHONPATH": path})

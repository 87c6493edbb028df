"""When nothing fits: say what is in the way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from archpin import limits, registry
from archpin.errors import ArchpinError, NothingFitsError
from archpin.events import Event
from archpin.index import urls
from archpin.index.pages import File
from archpin.index.settings import pypi
from archpin.planning import rejections
from archpin.planning.attempts import NoPlanError, context_for, solve
from archpin.planning.conflicts import demands_of, is_contradiction
from archpin.planning.filters import Exclusion, exclusion
from archpin.planning.model import Request
from archpin.planning.remedies import remedies, smallest_change
from archpin.planning.repository import RUNTIME
from archpin.planning.sources import Sources
from archpin.plugins.packages import rules_for
from archpin.requirements.model import Wanted
from archpin.resolver.blame import smallest
from archpin.resolver.model import Demand
from archpin.target.python import Python

_MOST_LINES = 6
_EXCLUDED = {
    Exclusion.PYTHON: "{asked} has no wheel for {python} on {python.platform}",
    Exclusion.HASH: "no file of {asked} for this system has one of the given hashes",
    Exclusion.YANKED: "every release of {asked} has been yanked; only an exact pin takes one",
    Exclusion.FORMAT: "--only-binary or --no-binary rules out every file of {asked}",
    Exclusion.PRERELEASE: "{asked} has only pre-releases, which --only-final rules out",
}
#: Bounds on the searches that narrow a failure down.
_MOST_BLOCKERS, _ROUNDS = 8, 500


def explain(failed: NoPlanError, request: Request, sources: Sources) -> NothingFitsError:
    sources.client.progress(Event("detail", "Nothing fits. Looking for what would work"))
    request = replace(request, stop_at_bytes=sources.client.received + limits.REMEDY_BYTES)
    blockers, narrowed = _blockers(failed, request, sources)
    working = list(remedies(failed, request, sources))
    lines = _sections(obstacles(narrowed, request, sources), working)
    if request.is_past_limit(sources.client.received) and not working:
        lines.append("The search for what would work was cut short. It goes further if you run this again.")
    refused = {each.release.name for each in failed.rejections if each.kind == "gpu"}
    context = context_for(request, sources.finder.settings.frameworks)
    lines += [
        line for each in registry.frameworks() if not request.locked for line in each.leads(refused, context)
    ]
    return NothingFitsError(_headline(request, blockers), lines)


def explain_lock(obstacle: str, request: Request, sources: Sources) -> NothingFitsError:
    """For a lock that cannot run, though each of its packages can."""
    working = [*smallest_change(request, sources), "--gpu none, to run on the CPU"]
    return NothingFitsError(_headline(request, ()), _sections([obstacle], working))


def _headline(request: Request, blockers: Sequence[Wanted]) -> str:
    subject = f"{request.lock_name} cannot run" if request.locked else f"Nothing fits {_few(blockers, ', ')}"
    machines = f" {_few(request.machines, '; ')}," if request.devices else ""
    return f"{subject} on{machines} {request.python}."


def _sections(found: list[str], working: list[str]) -> list[str]:
    heading = ["What would work:"] if working else []
    return [*(f"  {line}" for line in found), *heading, *(f"  {line}" for line in working)]


def _blockers(failed: NoPlanError, request: Request, sources: Sources) -> tuple[list[Wanted], NoPlanError]:
    """The fewest requirements that cannot hold together, and why they cannot."""
    names = {wanted.name for wanted in failed.blamed}
    blamed = [each for each in request.requirements if each.name in names] or list(request.requirements)
    failures = [failed]

    def fails(some: list[Wanted]) -> bool:
        with contextlib.suppress(ArchpinError):
            try:
                solve(replace(request, requirements=tuple(some)), sources, _ROUNDS)
            except NoPlanError as error:
                failures.append(error)
                return True
        return False

    return smallest(blamed, fails) if len(blamed) <= _MOST_BLOCKERS else blamed, failures[-1]


def obstacles(failed: NoPlanError, request: Request, sources: Sources) -> list[str]:
    found = list(dict.fromkeys(_obstacles(failed, request, sources)))
    return found[:_MOST_LINES] + [f"and {len(found) - _MOST_LINES} more"] * (len(found) > _MOST_LINES)


def _few(items: Sequence[object], separator: str) -> str:
    return separator.join([*dict.fromkeys(map(str, items[:4])), *(["..."] if items[4:] else [])])


def _obstacles(failed: NoPlanError, request: Request, sources: Sources) -> Iterator[str]:
    """For each package that ran out of candidates, the first dead end: that of the best candidates."""
    refusals = [each for each in failed.rejections if each.kind != "unchecked"]
    dead_ends = {each.name: each for each in reversed(failed.conflicts) if is_contradiction(each)}
    first = [each for each in failed.conflicts if dead_ends.get(each.name) is each] or failed.conflicts[:1]
    # Where the runtime is the trouble, a GPU's objections to other builds are only its background.
    if RUNTIME in dead_ends:
        yield from demands_of(dead_ends[RUNTIME])
    yield from rejections.summarize(each for each in refusals if each.is_for_gpu)
    for conflict in (each for each in first if each.name != RUNTIME):
        name, demands = conflict.name, conflict.demands
        refused = [each for each in refusals if each.release.name == name]
        yield from rejections.summarize(each for each in refused if not each.is_for_gpu)
        if name in request.held:
            held = request.installed[name]
            yield f"{name} {held.version} {held.standing}, so archpin leaves it alone"
        if not refused or len(demands) > 1 or demands[0].by:
            yield from demands_of(conflict)
        listed = name not in request.locked and name not in request.held
        if not refused and listed and not any(need.link for need, _ in demands):
            yield from _supply(name, demands, request, sources)


def _supply(name: str, causes: Sequence[Demand], request: Request, sources: Sources) -> Iterator[str]:
    """Why the indexes have nothing to offer, if that is the trouble."""
    settings, python = sources.finder.settings, request.python
    index, build_named = (
        settings.index_of(name),
        rules_for(name).names_build(name, [need for need, _ in causes]),
    )
    if note := index and index.missing_note(name, build_named=build_named):
        yield note
        return
    files = sources.finder.files(name, lambda tags: True)
    if name in sources.finder.too_new:
        yield f"exclude-newer leaves out what {name} has published since {settings.date_for(name)}"
    if not files:
        links = () if settings.only_sources(name) else settings.find_links
        places = map(urls.public, (*(index.url or pypi() for index in settings.searched_for(name)), *links))
        yield f"{name} was not found in {', '.join(places) or 'any index: none is configured'}"
        return
    for need, _ in causes:
        matching = [file for file in files if need.specifier.contains(file.version, prereleases=True)]
        fitting = (file for file in matching if not file.tags or python.fits(file.tags))
        why = {exclusion(name, file, request, pinned=need.is_exact) for file in fitting}
        if not matching:
            newest = sorted({file.version for file in files if not file.version.is_prerelease})[-4:]
            yield f"no release of {name} matches {need.specifier}; the newest are {_few(newest, ', ')}"
            return
        if None not in why:
            last = next((each for each in reversed(Exclusion) if each in why), Exclusion.PYTHON)
            line = _EXCLUDED[last].format(asked=f"{name}{need.specifier}", python=python)
            others = _pythons_for(matching, python) if last is Exclusion.PYTHON else []
            yield f"{line}; there are some for Python {', '.join(others)}" if others else line
            return


def _pythons_for(files: Sequence[File], python: Python) -> list[str]:
    """The series that one of these wheels fits, on the same platform."""
    return [
        other.series
        for other in python.other_series()
        if any(file.tags and other.fits(file.tags) and other.accepts(file.requires_python) for file in files)
    ]

"""When nothing fits: say what is in the way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from archpin.errors import NothingFitsError
from archpin.index import urls
from archpin.index.settings import pypi
from archpin.resolver import remarks
from archpin.resolver.model import Request
from archpin.resolver.remedies import remedies
from archpin.resolver.solver import Cause, StuckError
from archpin.resolver.sources import Sources
from archpin.stacks import rules, torch

_MOST_LINES = 6


def explain(stuck: StuckError, request: Request, sources: Sources) -> NothingFitsError:
    subject = "This lock cannot run" if request.locked else f"Nothing fits {_few(request.requirements, ', ')}"
    where = f" on {_few(request.machines, '; ')}," if request.seats else " on"
    lines = [f"  {line}" for line in obstacles(stuck, request, sources)]
    if working := list(remedies(stuck, request, sources)):
        lines += ["What would work:", *(f"  {line}" for line in working)]
    torch_refused = any(each.release.name in torch.FAMILY and each.kind == "gpu" for each in stuck.rejections)
    if torch_refused and not request.locked and not sources.finder.settings.torch_index:
        lines.append("The PyTorch index, which has more builds, was not used. See --torch-index.")
    return NothingFitsError(f"{subject}{where} {request.python}.", lines)


def obstacles(stuck: StuckError, request: Request, sources: Sources) -> list[str]:
    found = list(dict.fromkeys(_obstacles(stuck, request, sources)))
    return found[:_MOST_LINES] + [f"and {len(found) - _MOST_LINES} more"] * (len(found) > _MOST_LINES)


def _few(items: Sequence[object], separator: str) -> str:
    return separator.join([*dict.fromkeys(map(str, items[:4])), *(["..."] if items[4:] else [])])


def _obstacles(stuck: StuckError, request: Request, sources: Sources) -> Iterator[str]:
    if stuck.mixed:
        # Name what the user asked for, where there is one, and not its libraries.
        ordered = sorted(stuck.mixed, key=lambda package: not rules.is_brought_along(package.name))
        by_major = sorted({max(package.majors): package for package in ordered}.items())
        builds = " and ".join(f"{package} is built for CUDA {major}" for major, package in by_major)
        yield f"{builds}, but an environment can hold only one CUDA major"
        return
    grouped: dict[str, list[Cause]] = {}
    for cause in stuck.causes:
        grouped.setdefault(cause[0].name, []).append(cause)
    involved = grouped.keys() | {wanted.name for wanted in request.requirements}
    refusals = [each for each in stuck.rejections if each.kind != "conflict"]
    # A GPU's objection is the root cause, even where the resolver got stuck on its consequences.
    yield from remarks.summarize(each for each in refusals if each.release.name in involved)
    yield from remarks.summarize(each for each in refusals if each.kind in ("gpu", "floor"))
    for name, causes in list(grouped.items())[:3]:
        refused = any(each.release.name == name for each in refusals)
        if name in request.held:
            held = request.installed[name]
            yield f"{name} {held.version} {held.standing}, so archpin leaves it alone"
        if not refused or len(causes) > 1 or causes[0][1]:
            yield from _demands(causes)
        listed = name not in request.locked and name not in request.held
        if not refused and listed and not any(need.link for need, _ in causes):
            yield from _supply(name, causes, request, sources)
    # After backjumping, the last cause may be only a bystander of the conflict.
    conflicts = (each for each in stuck.rejections if each.kind == "conflict" and each.about not in grouped)
    yield from remarks.summarize(each for each in conflicts if each.release.name in involved)


def _demands(causes: list[Cause]) -> Iterator[str]:
    """A package that was tried in many versions speaks through its first."""
    first: dict[str, Cause] = {}
    for need, parent in causes:
        first.setdefault(f"{parent.name} {need.optional}" if parent else str(need), (need, parent))
    for need, parent in first.values():
        if need.exactly is None:
            user = "a constraint demands" if need.optional else "you asked for"
            yield f"{f'{parent} needs' if parent else user} {need.explained}"


def _supply(name: str, causes: list[Cause], request: Request, sources: Sources) -> Iterator[str]:
    """Why the indexes have nothing to offer, if that is the trouble."""
    settings, python = sources.finder.settings, request.python
    if name == "jaxlib" and any(need.build for need, _ in causes) and not settings.jax_page:
        yield "a CUDA jaxlib comes only from JAX's page, which was not used (see --jax-index)"
        return
    files = sources.finder.files(name, lambda tags: True)
    if name in sources.finder.too_new:
        yield f"exclude-newer leaves out what {name} has published since {settings.date_for(name)}"
    if not files:
        links = () if settings.only_sources(name) else settings.find_links
        places = map(urls.public, (*(index.url or pypi() for index in settings.searched_for(name)), *links))
        yield f"{name} was not found in {', '.join(places) or 'any index: none is configured'}"
        return
    hashes = {each for wanted in request.requirements if wanted.name == name for each in wanted.hashes}
    for need, _ in causes:
        matching = [file for file in files if need.specifier.contains(file.version, prereleases=True)]
        fitting = [file for file in matching if not file.tags or python.fits(file.tags)]
        fitting = [file for file in fitting if python.accepts(file.requires_python)]
        if not matching:
            newest = sorted({file.version for file in files if not file.version.is_prerelease})[-4:]
            yield f"no release of {name} matches {need.specifier}; the newest are {_few(newest, ', ')}"
        elif not fitting:
            yield f"{name}{need.specifier} has no wheel for {python} on {python.platform}"
        elif hashes and not any(file.sha256 in hashes for file in fitting):
            yield f"no file of {name}{need.specifier} for this system has one of the given hashes"
        elif all(file.yanked for file in fitting):
            yield f"every release of {name}{need.specifier} has been yanked; only an exact pin takes one"
        elif not any(request.allows_format(name, file) for file in fitting):
            yield f"--only-binary or --no-binary rules out every file of {name}{need.specifier}"
        else:
            continue
        return

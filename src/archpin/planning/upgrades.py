"""Say why a package that was to be upgraded is not at its newest release."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from archpin.planning.filters import exclusion
from archpin.planning.installed import InstalledPackages
from archpin.planning.listings import public
from archpin.planning.model import Package, Plan
from archpin.planning.sources import Sources

#: In a longer list of packages, those that are up to date go without saying.
_MOST_NAMES = 12


def held_back(plan: Plan, present: InstalledPackages, sources: Sources) -> Iterator[str]:
    request = plan.request
    for package in (each for each in plan.packages if request.upgrades(each.name) and not each.link):
        name, earlier = package.name, present.installed.get(package.name)
        if earlier and name in request.held:
            yield f"{name} {earlier.standing}, so it was not upgraded."
            continue
        listing = sources.listings.of(name, request.python)
        offered = (
            version
            for version, files in listing.items()
            if (request.files.allows_prereleases(name) or not version.is_prerelease)
            and not all(exclusion(name, file, request, pinned=False) for file in files)
        )
        newest = next(offered, None)
        stays = bool(earlier and public(earlier.version) >= public(package.version))
        if newest is None or newest <= public(package.version):
            if stays and len(request.upgrade) <= _MOST_NAMES:
                yield f"{package} is the newest release for {request.python} on the indexes."
        elif why := next(_obstacles(package, newest, plan, present, stays), None):
            yield f"{name} {'stays at' if stays else 'goes only to'} {package.version}, not {newest}: {why}."
        elif stays:
            yield f"{name} stays at {package.version}: no newer release fits this Python and these packages."


def _obstacles(
    package: Package, newest: Version, plan: Plan, present: InstalledPackages, stays: bool
) -> Iterator[str]:
    name = package.name
    users = {
        **{user: present.needs(user) for user in present.installed if user not in plan.by_name},
        **{user: needs for user, needs in plan.needs.items() if user},
    }
    for user, needs in users.items():
        for need in needs:
            if need.name == name and not need.specifier.contains(newest, prereleases=True):
                yield f"{user} needs {need}"
    for wanted in plan.request.typed:
        if wanted.name == name and not wanted.specifier.contains(newest, prereleases=True):
            yield f"{wanted.where or 'your request'} says {wanted}"
    for rejection in plan.rejected if stays else ():  # Otherwise the plan's own list of rejections says it.
        if rejection.release.name == name and public(rejection.release.version) == newest:
            yield rejection.reason

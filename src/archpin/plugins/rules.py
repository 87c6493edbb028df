"""Questions about any package, answered by all the plug-ins together. No I/O."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from packaging.requirements import Requirement

from archpin import registry
from archpin.model.facts import Facts
from archpin.model.hardware import Device, vendor_of
from archpin.model.verdicts import Status, Verdict, for_all_gpus
from archpin.plugins.interfaces import Vendor
from archpin.plugins.packages import Context, PackageRules, Release, foreign_build, rules_for
from archpin.resolver.model import Need
from archpin.tables import rows_for, rows_named, table


def is_brought_along(name: str) -> bool:
    """Whether it is there for a framework's sake, so that it comes and goes with that framework's build."""
    return rules_for(name).is_brought_along(name)


def is_framework(name: str) -> bool:
    return rules_for(name).role(name) == "framework"


def stands_alone(name: str) -> bool:
    """Whether it is more than a framework's library. A plugin is: it says which runtime is used."""
    return rules_for(name).allows_one_edition(name) or not is_brought_along(name)


@registry.cached
def is_gpu_name(name: str) -> bool:
    """Whether the name alone marks a GPU package."""
    stated = edition_template(name) or any(vendor.has_floor(name) for vendor in registry.vendors())
    return bool(stated) or type(rules_for(name)) is not PackageRules


@registry.cached
def edition_template(name: str) -> str | None:
    """For a project whose name carries the runtime major, that name with `{}` in its place."""
    return next(filter(None, (vendor.edition_template(name) for vendor in registry.vendors())), None)


def without_major(name: str) -> str:
    """One name for a project's editions for every major. Only their files tell whether they clash."""
    for vendor in registry.vendors():
        name = vendor.without_major(name)
    return name


@registry.cached
def may_be_incidental(name: str) -> bool:
    return any(name in row["needs"] for row in table("packages")["incidental"])


def is_incidental(user: str, name: str) -> bool:
    """Whether `user` requires a framework for some side task, and does not compute with it."""
    return any(name in row["needs"] for row in rows_named("incidental", user))


@registry.cached
def vendor_named_in(name: str) -> Vendor | None:
    """The vendor whose own package this is, or whose runtime its name carries."""
    return next((each for each in registry.vendors() if each.rules_for(name) or each.major_in(name)), None)


def is_foreign(name: str, context: Context) -> bool:
    """Whether its name says that it is for other GPUs than the targets."""
    return bool(context.devices) and vendor_named_in(name) not in (None, context.vendor)


def is_optional(name: str, device: Device, context: Context) -> bool:
    """Whether it is a library that ordinary training does without."""
    rows = [] if name in context.essential else rows_named("optional", name)
    return any(not (device.shared and row.get("needed_with_several_gpus")) for row in rows)


def asked_for_alone(names: Collection[str]) -> frozenset[str]:
    """Those that are optional only for certain users, none of which is among these."""
    return frozenset(
        name
        for name in names
        for row in rows_named("optional", name)
        if "users" in row and not any(re.fullmatch(row["users"], each) for each in names)
    )


def reads(release: Release, context: Context) -> bool:
    """Whether its device code matters."""
    optional = context.devices and all(is_optional(release.name, each, context) for each in context.devices)
    is_unread = context.vendor.unread and context.vendor.unread.fullmatch(release.name)
    is_moot = context.plain or optional or is_unread or is_foreign(release.name, context)
    return not is_moot and rules_for(release.name).reads(release, context)


def floor(release: Release, devices: Sequence[Device]) -> str | None:
    """Why the package's own authors rule out one of these GPUs."""
    reasons = (
        plugin.floor(release, gpu) for gpu, _, _ in devices for plugin in (gpu.vendor, *registry.frameworks())
    )
    return next(filter(None, reasons), None)


def ceiling(release: Release, devices: Sequence[Device]) -> str | None:
    return next(filter(None, (gpu.vendor.ceiling(release, gpu) for gpu, _, _ in devices)), None)


def faults(release: Release, devices: Sequence[Device]) -> Iterator[tuple[str, str]]:
    yield from vendor_of(devices).faults(release, devices)


def _judge_one(release: Release, facts: Facts | None, device: Device, context: Context) -> Verdict | None:
    if release.build and (why := ceiling(release, (device,))):
        return Verdict(Status.CANNOT, why)
    if is_optional(release.name, device, context):
        return None
    if (vendor := vendor_named_in(release.name)) and vendor is not context.vendor:
        is_idle = rules_for(release.name).role(release.name) in ("library", "tool")
        return None if is_idle else foreign_build(vendor.runtime)
    return rules_for(release.name).judge(release, facts, device, context)


def judge(release: Release, facts: Facts | None, context: Context) -> Verdict | None:
    """The verdict for every target GPU together. None if it has nothing to do with the GPU."""
    verdicts = [verdict for each in context.devices if (verdict := _judge_one(release, facts, each, context))]
    return for_all_gpus(verdicts) if verdicts else None


def needs(release: Release, context: Context) -> Iterator[Need]:
    """What the release requires and does not say."""
    yield from rules_for(release.name).needs(release, context)
    for row in rows_for("cap", release.name, release.version):
        for added in map(Requirement, row["adds"]):
            yield Need(added.name, added.specifier, optional=True, why=row["source"])
    is_checked = not context.plain and release.name not in context.accepted
    for row in rows_for("measured", release.name, release.version) if is_checked else ():
        added = Requirement(row["adds"][0])
        why = f"it was seen to fail beside {added.name} {next(iter(added.specifier)).version}"
        yield Need(added.name, added.specifier, optional=True, why=why, inferred=True)
    for plugin in registry.plugins():
        yield from plugin.needs(release, context)


def majors(release: Release, facts: Facts | None) -> frozenset[int]:
    """The runtime majors that it can share an environment with. Empty if any.

    A wheel that has its runtime inside it, and loads none of the vendor's libraries, does not mind.
    """
    own = rules_for(release.name)
    if not (own.role(release.name) != "other" or edition_template(release.name) or (facts and facts.linked)):
        return frozenset()
    named = own.major(release)
    return frozenset([named]) if named else facts.majors if facts else frozenset()

"""What a plan makes unneeded, and what it would overwrite.

A package is removed only if it is part of a build that is going, and nothing that stays needs it.
"""

from __future__ import annotations

from typing import NamedTuple

from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Package, Plan
from archpin.plugins import rules
from archpin.plugins.packages import rules_for


class Clash(NamedTuple):
    """An installed package that must stay, and a planned one that cannot live beside it."""

    name: str
    why_it_stays: str
    planned: Package

    def __str__(self) -> str:
        return f"{self.why_it_stays}, and {self.planned.name} takes its place"


class Removals(NamedTuple):
    names: tuple[str, ...]
    clashes: list[Clash]


def removals(plan: Plan, present: InstalledPackages) -> Removals:
    request, installed = plan.request, present.installed
    if request.no_deps and not request.locked:
        return Removals((), [])
    others = {name for name, each in installed.items() if name not in plan.by_name and each.local}
    replaced = {package.name for package in plan.changes if package.name in installed}

    def unneeded(going: set[str]) -> tuple[set[str], dict[str, str]]:
        candidates = ((going | present.brought_by(replaced | going)) & others) - request.held
        users = _users(candidates, plan, present)
        return candidates - users.keys(), users

    names, users = unneeded(set())
    if rivals := _rivals(others - names, plan, present):
        names, users = unneeded(set(rivals))
    clashes = [
        Clash(
            name,
            f"{users[name]} needs {name}" if name in users else f"{name} {installed[name].standing}",
            planned,
        )
        for name, planned in sorted(rivals.items())
        if name not in names and not planned.installed
    ]
    twins = (plan.stand_ins.keys() & others) - request.held
    return Removals(tuple(sorted(names | twins)), clashes)


def _rivals(names: set[str], plan: Plan, present: InstalledPackages) -> dict[str, Package]:
    """The editions for another runtime major that cannot stay beside a planned package, with that package."""
    by_family = {rules.without_major(name): package for name, package in plan.by_name.items()}
    rivals = {}
    for name in names:
        planned = by_family.get(rules.without_major(name))
        # A framework can load the parts of only one of its builds.
        is_part = rules.is_brought_along(name) and rules_for(name).framework
        owner = plan.by_name.get(rules_for(name).framework)
        if is_part and (rival := planned or (owner if owner and owner.release.build else None)):
            rivals[name] = rival
        elif planned and present.overwrites(planned, name):
            rivals[name] = planned
    return rivals


def _users(candidates: set[str], plan: Plan, present: InstalledPackages) -> dict[str, str]:
    """For each of `candidates` that is still needed, the staying package that it is needed for."""
    if not candidates:
        return {}
    changed = {package.name: package for package in plan.changes}
    users = {}
    pending = [(name, name) for name in sorted((present.installed.keys() | changed.keys()) - candidates)]
    while pending:
        name, user = pending.pop()
        needs = present.required_by(changed[name]) if name in changed else present.may_need(name, candidates)
        for need in sorted(needs & candidates):
            if need not in users:
                users[need] = user
                pending.append((need, user))
    return users

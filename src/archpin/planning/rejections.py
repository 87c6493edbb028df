"""Which rejections are worth showing, and how to say them in a few lines. No I/O."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from archpin.model.verdicts import Reason
from archpin.planning.listings import public
from archpin.planning.model import Plan, Rejection
from archpin.plugins.packages import rules_for, without_label

_MOST_LABELS = 8


def relevant(plan: Plan) -> list[Rejection]:
    """The rejected builds that pip might have picked in place of the planned ones."""
    typed = {wanted.name: wanted.specifier for wanted in plan.request.requirements}
    conflicting = {each.release for each in plan.rejected if each.kind == "conflict"}

    foreign = {each.release.name for each in plan.rejected if each.code is Reason.FOREIGN}

    def is_repeat(each: Rejection) -> bool:
        """Of a release whose builds are extras, the build that was chosen speaks for the others."""
        if each.code is Reason.CPU_BUILD and each.release.name in foreign:
            return True
        release, chosen = each.release, plan.by_name.get(each.release.name)
        own = release._replace(build=chosen.release.build) if chosen else release
        is_extra = each.kind == "conflict" and rules_for(release.name).build_is_extra(release.name)
        return is_extra and own != release and own in conflicting

    return [
        each
        for each in plan.rejected
        if _matters(each, plan, typed.get(each.release.name)) and not is_repeat(each)
    ]


def _matters(rejection: Rejection, plan: Plan, typed: SpecifierSet | None) -> bool:
    release, chosen = rejection.release, plan.by_name.get(rejection.release.name)
    if rejection.kind in ("python", "unchecked") or (
        rejection.kind == "conflict"
        and not (chosen and chosen.is_gpu)
        and not _over_gpu(rejection, plan)
        and rejection.code is not Reason.INFERRED
    ):
        return False  # Any installer would have done the same.
    if rejection.kind == "excluded" and not (chosen and chosen.is_gpu):
        return False
    if chosen is None:
        return typed is not None
    if public(release.version) == public(chosen.version):
        is_other_kind = rejection.code in (Reason.CPU_BUILD, Reason.FOREIGN)
        return release != chosen.release and not is_other_kind and not chosen.needs_build
    if typed is not None and chosen.version not in without_label(typed):
        return release.version in without_label(typed) or release.version > chosen.version
    installed = plan.request.installed.get(release.name)
    return release.version > chosen.version or bool(installed and installed.version == release.version)


def _over_gpu(rejection: Rejection, plan: Plan) -> bool:
    """Whether a conflict is over a package whose builds a GPU ruled out."""
    return any(each.release.name == rejection.about and each.is_for_gpu for each in plan.rejected)


def summarize(rejections: Iterable[Rejection]) -> list[str]:
    """One line for each package and reason, with the range of versions that it covers."""
    groups: dict[tuple[str, str], list[Rejection]] = {}
    for each in rejections:
        groups.setdefault((each.release.title, "" if each.kind == "conflict" else each.reason), []).append(
            each
        )
    return list(map(_line, groups.values()))


def _line(group: list[Rejection]) -> str:
    first = group[0]
    if len(group) == 1:
        return f"{first.release}: {first.reason}"
    versions = sorted({public(each.release.version) for each in group})
    subject = f"{first.release.title} {versions[0]}"
    if len(versions) > 1:
        subject += f" to {versions[-1]}"
    if any(labels := sorted({each.release.version.local or "" for each in group})):
        named = ", ".join(label or "default" for label in labels)
        subject += f" ({named})" if len(labels) <= _MOST_LABELS else f" ({len(labels)} kinds of build)"
    if first.kind == "conflict":
        return f"{subject}: for {first.release.version}, {first.reason}"
    return f"{subject}: {first.reason}"

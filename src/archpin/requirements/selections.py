"""Which of a project's extras and groups are for the GPU, and which are for other builds. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from packaging.utils import canonicalize_name

from archpin import registry
from archpin.errors import UsageError
from archpin.model.builds import parse_label
from archpin.requirements.pyproject import Project, Selection
from archpin.toml import as_list, dig

_OTHER_DEVICE = re.compile(r"\b(cpu(only)?|rocm\w*|xpu|tpu|mps|metal|mac(os)?|osx|apple|amd|intel)\b")
_TOOLING = re.compile(r"\b(dev(el(op(ment)?)?)?|test(s|ing)?|docs?|lint)\b")


def outside(project: Project, chosen: Selection) -> list[Selection]:
    """Each extra and group that `chosen` does not take in, by name or through another."""
    taken = project.entries(chosen)
    rest = (each for each in each_alone(project) if not {*each.extras} & {*chosen.extras})
    return [each for each in rest if any(entry not in taken for entry in project.entries(each))]


def each_alone(project: Project) -> list[Selection]:
    return [
        *(Selection(extras=(name,)) for name in project.extras),
        *(Selection(groups=(name,)) for name in project.groups),
    ]


def union(selections: Iterable[Selection]) -> Selection:
    listed = list(selections)
    return Selection(
        tuple(name for each in listed for name in each.extras),
        tuple(name for each in listed for name in each.groups),
    )


def flags(selection: Selection) -> str:
    return " ".join(
        [*(f"--extra {name}" for name in selection.extras), *(f"--group {name}" for name in selection.groups)]
    )


def guess(project: Project, is_gpu_name: Callable[[str], bool]) -> Selection:
    """With none selected: the one extra or group that holds the GPU packages, if the main list does not."""

    def gpu_names(selection: Selection) -> list[str]:
        listed = (entry.wanted for entry in project.entries(selection))
        return [
            each.name for each in listed if is_gpu_name(each.name) and project.python.applies(each.marker)
        ]

    main = gpu_names(Selection())
    if main and not any(
        {"extra", "group"} & source.keys() for name in main for source in project.sources(name)[1]
    ):
        return Selection()
    holding = [
        each
        for each in each_alone(project)
        if len(gpu_names(each)) > len(main) and not _OTHER_DEVICE.search(flags(each))
    ]
    found = [each for each in holding if not _TOOLING.search(flags(each))]
    if len(found) > 1 and any(is_alternative(project, each, found[0]) for each in found):
        hint = f"Say which to pin: {', '.join(map(flags, found[:8]))}{', ...' if found[8:] else ''}"
        raise UsageError(f"{project.path} has GPU packages in several extras or groups.", [hint])
    return found[0] if found else Selection()


def is_alternative(project: Project, other: Selection, chosen: Selection) -> bool:
    """Whether a single extra or group is for another build than `chosen`, and is not installed with it."""
    if _OTHER_DEVICE.search(flags(other)) or _names_build(flags(other)):
        return True

    def within(keys: dict[str, str], selection: Selection) -> bool:
        extra, group = (canonicalize_name(keys.get(key, "")) for key in ("extra", "group"))
        return extra in map(canonicalize_name, selection.extras) or group in map(
            canonicalize_name, selection.groups
        )

    sources = (
        each
        for listed in dig(project.data, ("tool", "uv", "sources"), {}).values()
        for each in as_list(listed)
    )
    return any(within(source, other) for source in sources) or any(
        any(within(each, other) for each in rivals)
        and any(within(each, chosen) and not within(each, other) for each in rivals)
        for rivals in dig(project.data, ("tool", "uv", "conflicts"), ())
    )


def _names_build(text: str) -> bool:
    """Whether it has a word such as `cu126`, or a framework's name with a number."""
    frameworks = "|".join(each.name for each in registry.frameworks())
    words = re.findall(r"\w+", text)
    return any(parse_label(word).version or re.match(rf"({frameworks})\d", word) for word in words)

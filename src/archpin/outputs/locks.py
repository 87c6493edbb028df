"""The text of a lock, in either format. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin import secrets
from archpin.errors import UsageError
from archpin.index import urls
from archpin.index.pages import parse_version
from archpin.index.settings import IndexSettings
from archpin.model.hardware import Gpu, Machine
from archpin.outputs import pylock, record
from archpin.outputs.addresses import framework_pages, requirement_for
from archpin.outputs.hashes import Hashes
from archpin.outputs.pylock import Located
from archpin.planning.model import Package, Plan
from archpin.plugins.packages import chosen_version
from archpin.requirements.model import Wanted
from archpin.requirements.pins import marked
from archpin.target.python import Python

TITLE = "# Written by `archpin lock`."


def is_pylock(path: str | Path) -> bool:
    return bool(re.fullmatch(r"pylock(\.[^.]+)?\.toml", Path(path).name))


def merged(plans: Sequence[Plan], located: Sequence[Sequence[Located]]) -> list[Located]:
    """Each file once, with a marker for the systems that take it unless all do."""
    users: dict[tuple[str, str], tuple[Located, list[str]]] = {}
    for plan, listed in zip(plans, located, strict=True):
        for each in listed:
            users.setdefault((each.package.name, each.url), (each, []))[1].append(
                plan.request.python.platform_marker
            )
    found = (
        each if len(markers) == len(plans) else each._replace(marker=" or ".join(markers))
        for each, markers in users.values()
    )
    return sorted(found, key=lambda each: each.package.name)


def as_pylock(plans: Sequence[Plan], located: list[Located], base: Path) -> str:
    about = {
        "environments": [plan.request.python.platform_marker for plan in plans],
        "requires-python": f"=={plans[0].request.python.markers['python_version']}.*",
        "tool": {"archpin": record.of(plans, with_reach=True)},
    }
    return pylock.render(located, base, about)


def as_requirements(
    plans: Sequence[Plan],
    located: list[Located],
    base: Path,
    settings: IndexSettings,
    with_settings: Callable[[str, str], str],
) -> str:
    if unhashable := [each.package.name for each in located if each.sha256 is None]:
        hint = "pip refuses a file in which only some lines have hashes. Write pylock.toml instead."
        raise UsageError(f"{', '.join(unhashable)} comes from a folder or a VCS, which has no hash.", [hint])
    lines = [
        f"{TITLE} Install it with pip or uv: pip install -r THIS_FILE",
        record.as_comment(record.of(plans, with_reach=True)),
        *_index_lines([each.package for each in located], base, settings),
    ]
    for each in located:
        line = f"{marked(requirement_for(each, base), [each.marker])} \\\n    --hash=sha256:{each.sha256}"
        lines.append(with_settings(line, each.package.name) if each.package.needs_build else line)
    return "\n".join(lines) + "\n"


def _index_lines(packages: list[Package], base: Path, settings: IndexSettings) -> list[str]:
    """Only the places that the plan uses, so that one machine's settings do not leak into the file."""
    files = [package.file for package in packages if package.file and not package.file.from_framework]

    def used(locations: Iterable[str]) -> list[str]:
        plain = map(urls.public, filter(None, locations))
        return [
            url
            for url in plain
            if any((file.source + "/").startswith(url.rstrip("/") + "/") for file in files)
        ]

    main = next((index.url for index in settings.indexes if index.default and not index.flat), "")
    indexes = (*settings.indexes, *(index for _, index in settings.ties))
    extra = used(index.url for index in indexes if index.url != main and not index.flat)
    links = [
        url if " " in (path := pylock.place(url, base).get("path", url)) else path
        for url in used((*settings.find_links, *(index.url for index in indexes if index.flat)))
    ]
    return [
        *(["--no-index"] if settings.no_index else []),
        *([f"--index-url {urls.public(main)}"] if main else []),
        *(f"--extra-index-url {url}" for url in dict.fromkeys(extra)),
        *(f"--find-links {link}" for link in dict.fromkeys([*links, *framework_pages(packages)])),
    ]


def versions_in_requirements(lines: Iterable[str], python: Python) -> dict[str, Version]:
    """The versions that these requirements pin for one system."""
    found = {}
    for requirement, _, marker in (line.partition(";") for line in lines):
        pin = re.match(r"([\w.-]+)(?:\[.*?\])?===?([\w.+!]+)", requirement)
        if pin and (version := parse_version(pin[2])) and (not marker or python.applies(Marker(marker))):
            found[str(canonicalize_name(pin[1]))] = version
    return found


def hashes_in(requirements: Iterable[Wanted]) -> dict[tuple[str, Version], Hashes]:
    found: dict[tuple[str, Version], Hashes] = {}
    for wanted in (each for each in requirements if each.hashes):
        for version in filter(None, (parse_version(each.version) for each in chosen_version(wanted))):
            earlier = found.get((wanted.name, version))
            found[wanted.name, version] = Hashes([*(earlier.sha256 if earlier else ()), *wanted.hashes])
    return found


def without_secrets(text: str, name: str, *, expands_variables: bool) -> str:
    """A secret's variable is written back where the format allows it.

    Otherwise the file cannot be written.
    """
    safe = secrets.write_back(text)
    hidden = safe.count(secrets.HIDDEN) > text.count(secrets.HIDDEN)
    if safe == text or (expands_variables and not hidden):
        return safe
    line = next(
        new
        for old, new in zip(text.splitlines(), safe.splitlines(), strict=True)
        if old != new and (secrets.HIDDEN in new or not hidden)
    )
    hint = (
        "Put the token in netrc, or in a requirements file as ${NAME}, "
        "and lock with -o NAME.txt, which keeps the variable."
    )
    raise UsageError(f"{name} would hold a secret, in: {line.strip()[:300]}", [hint])


def group_name(plan: Plan) -> str:
    """The `<name>` in pylock.<name>.toml."""
    return _group_name(device.gpu for device in plan.request.devices)


def _group_name(gpus: Iterable[Gpu]) -> str:
    return "-".join(dict.fromkeys(re.sub(r"[\W_]", "", gpu.architecture) for gpu in gpus)) or "cpu"


def is_named_for(path: Path, machines: Iterable[Machine]) -> bool:
    """Whether it has the name that --split gives to the lock for these machines."""
    name = _group_name(gpu for machine in machines for gpu in machine.gpus)
    return name != "cpu" and bool(re.fullmatch(rf"pylock\.{name}(-\d+)?\.toml", path.name))

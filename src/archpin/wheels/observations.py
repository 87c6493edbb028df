"""The kinds of thing that are read from a wheel or an installed package, and then kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from archpin.model.facts import Survey
from archpin.model.linkage import Linkage, is_bundled
from archpin.target.installed import Record, parse_record
from archpin.wheels import linkage
from archpin.wheels.archive import LIBRARY, Contents, read_dist_info

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Framework, Vendor

T = TypeVar("T")


@dataclass(frozen=True)
class Observation(Generic[T]):
    #: Its name in the cache and the catalog. Raise the number when the same bytes would give another result.
    kind: str
    read: Callable[[Contents], T] = field(compare=False)
    from_json: Callable[[Any], T] = field(compare=False)
    #: The result for a package with no libraries.
    nothing: T = field(compare=False)


LINKAGE = Observation("linkage-1", linkage.read_linkage, Linkage.from_json, Linkage())
EXECUTABLE_STACKS: Observation[list[str]] = Observation("stacks-1", linkage.executable_stacks, list, [])


def _read_record(contents: Contents) -> Record:
    return parse_record(read_dist_info(contents, b"RECORD"))


RECORD: Observation[Record] = Observation(
    "record-1", _read_record, lambda data: {path: tuple(row) for path, row in data.items()}, {}
)


def exports(framework: Framework) -> Observation[list[int]]:
    return Observation(
        f"exports-{framework.name}-1", lambda contents: linkage.read_exports(contents, framework), list, []
    )


def survey(
    vendor: Vendor, read: Callable[[Contents], Survey], *, briefly: bool = False
) -> Observation[Survey]:
    def with_folders(contents: Contents) -> Survey:
        names = (member.name for member in contents.find(LIBRARY) if not is_bundled(member.name))
        folders = {name.partition("/")[0] for name in names if "/" in name}
        return read(contents)._replace(folders=tuple(sorted(folders)))

    kind = f"{'glance' if briefly else 'survey'}-{vendor.name}-{vendor.survey_version}"
    return Observation(kind, with_folders, Survey.from_json, Survey())

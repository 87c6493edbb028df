"""Prove an edit before it is written, by resolving the file as plain pip or uv would, before and after."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Generic, Literal, NamedTuple, TypeVar

from archpin.errors import ArchpinError, NothingFitsError, UsageError
from archpin.index import urls
from archpin.jobs.reading import complete, request_for
from archpin.jobs.session import Session
from archpin.planning.attempts import NoPlanError, solve
from archpin.planning.explain import obstacles
from archpin.planning.model import Package, Plan
from archpin.plugins import rules
from archpin.requirements import selections
from archpin.requirements.model import Inputs
from archpin.requirements.pins import Kept, Pin, PinSet
from archpin.requirements.pyproject import Selection
from archpin.target.python import Python, platform_named

#: A file's contents, in whatever form its editor gives them.
Contents = TypeVar("Contents")

#: The words by which a marker names a platform.
_PLATFORMS = {
    "linux": r"""['"](linux|Linux)['"]""",
    "linux_aarch64": r"""['"]aarch64['"]""",
    "windows": r"""['"](win32|Windows|nt)['"]""",
    "macos": r"""['"](darwin|Darwin|arm64)['"]""",
}
_ATTEMPTS = 5


class Case(NamedTuple):
    """One way to install a file, and what it must give after the edit."""

    python: Python
    selection: Selection
    #: The plan's builds, the same builds as before, or any that resolve.
    expects: Literal["plan", "before", "any"]

    def __str__(self) -> str:
        return " with ".join(filter(None, [self.python.platform, selections.flags(self.selection)]))


class _Fault(NamedTuple):
    case: Case
    problem: str
    expected: Package | None = None


def other_platforms(text: str, target: Python) -> list[Python]:
    """Those that markers in `text` name."""
    named = (
        Python(target.version, platform_named(name), target.free_threaded)
        for name, words in _PLATFORMS.items()
        if re.search(words, text)
    )
    return [each for each in named if each.platform_marker != target.platform_marker]


class PinCheck(Generic[Contents]):
    """Resolves an edited file as pip and uv would, to see that it gives the plan."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        cases: Sequence[Case],
        original: Contents,
        read: Callable[[Contents, Case], Inputs],
    ) -> None:
        self._session, self._plan, self._cases = session, plan, cases
        self._original, self._read = original, read
        self._before: dict[int, dict[str, Package] | str] = {}

    def checked(self, pins: PinSet, edit: Callable[[PinSet], Contents], name: str) -> Contents:
        """The plainest edit that holds in every case."""
        for _ in range(_ATTEMPTS):
            edited = edit(pins)
            if not (faults := list(self._faults(edited, pins))):
                return edited
            if (better := self._mended(pins, faults)) == pins:
                break
            pins = better
        problems = dict.fromkeys(f"  On {fault.case}, {fault.problem}." for fault in faults)
        raise NothingFitsError(
            f"{name} was left as it is, because the pins would not hold.", list(problems)[:6]
        )

    def _resolve(self, contents: Contents, case: Case) -> dict[str, Package] | str:
        """The packages, or why there are none."""
        session = self._session
        inputs = complete(session, self._read(contents, case), case.python)
        sources = session.connect(inputs, as_written=True)
        request = request_for(session, inputs, sources, case.python).as_plain()
        try:
            return solve(request, sources).by_name
        except NoPlanError as failed:
            return "; ".join(obstacles(failed, request, sources)[:3])

    def _earlier(self, at: int) -> dict[str, Package] | str:
        if at not in self._before:
            try:
                self._before[at] = self._resolve(self._original, self._cases[at])
            except ArchpinError as error:
                self._session.note(f"The file cannot be tried on {self._cases[at]}: {error.message}")
                self._before[at] = error.message
        return self._before[at]

    def _faults(self, edited: Contents, pins: PinSet) -> Iterator[_Fault]:
        for at, case in enumerate(self._cases):
            if case.expects == "before" and isinstance(self._earlier(at), str):
                continue  # It did not work before either.
            try:
                after = self._resolve(edited, case)
            except ArchpinError as error:
                if case.expects == "plan" and not isinstance(error, UsageError):
                    raise
                after = error.message
            if isinstance(after, str):
                if case.expects == "plan" or not isinstance(self._earlier(at), str):
                    yield _Fault(case, f"it would no longer resolve: {after}")
            elif case.expects == "plan":
                planned = (self._plan.by_name[pin.name] for pin in pins.essential if pin.name in after)
                yield from _differences(case, planned, after)
            elif case.expects == "before" and not isinstance(before := self._earlier(at), str):
                yield from _differences(case, filter(_is_notable, before.values()), after)
                for extra in (
                    each for name, each in after.items() if name not in before and _is_notable(each)
                ):
                    yield _Fault(case, f"it would also get {extra}")

    def _mended(self, pins: PinSet, faults: list[_Fault]) -> PinSet:
        target = self._plan.request.python
        strict = {fault.expected.name for fault in faults if fault.expected and fault.case.expects == "plan"}

        def tightened(pin: Pin) -> Pin:
            return pin._replace(strict=True) if pin.name in strict and not pin.version.local else pin

        pins = replace(
            pins,
            for_lines={name: pin and tightened(pin) for name, pin in pins.for_lines.items()},
            essential=list(map(tightened, pins.essential)),
            confined=pins.confined
            or any(fault.case.python is target and fault.case.expects == "before" for fault in faults),
        )
        if not (elsewhere := [fault for fault in faults if fault.case.python is not target]):
            return pins
        if not pins.guard:
            same_system = any(
                case.python is not target and case.python.system == target.system for case in self._cases
            )
            return replace(pins, guard=tuple(target.platform_marker.split(" and ")[: 1 + same_system]))
        kept = (_kept(fault.expected, fault.case.python, target) for fault in elsewhere if fault.expected)
        return replace(pins, kept=tuple(dict.fromkeys([*pins.kept, *kept])))


def _is_notable(package: Package) -> bool:
    return bool(package.version.local) or (package.is_gpu and rules.stands_alone(package.name))


def _differences(case: Case, expected: Iterable[Package], after: dict[str, Package]) -> Iterator[_Fault]:
    for package in expected:
        got = after.get(package.name)
        hashes = {each.file.sha256 for each in (package, got) if each and each.file and each.file.sha256}
        if got is None or got.version != package.version or len(hashes) > 1:
            what = f"{package.name} {got.version}" if got else f"no {package.name}"
            other = (
                "another file of that version" if got and got.version == package.version else package.version
            )
            yield _Fault(case, f"it would get {what}, and not {other}", package)


def _kept(package: Package, python: Python, target: Python) -> Kept:
    file, name, labelled = package.file, package.name, bool(package.version.local)
    page = urls.public(file.source) if file and labelled else ""
    index = page.removesuffix(f"/{name}/") if page.endswith(f"/{name}/") else ""
    pin = Pin(name, package.version, file.sha256 if file else None, index_url=index, strict=not labelled)
    return Kept(
        pin,
        python.platform_marker if python.system == target.system else f"sys_platform == '{python.system}'",
        page,
    )

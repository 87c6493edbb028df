"""Which of a project's builds may stand in for the better ones before them. No I/O of its own.

Nothing that cannot be checked stands in for a build that a GPU ruled out, or that is tied to a runtime: not
an sdist, a placeholder or an old CPU release. The last resort is a pure-Python wheel that was released
beside such a build. Beside prebuilt extensions, which are each for one framework release, the sdist is the
real thing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from archpin.index.pages import File
from archpin.model.verdicts import Reason, Status
from archpin.planning.judging import Outcome, release_of
from archpin.planning.listings import is_prebuilt
from archpin.planning.model import Package, Rejection
from archpin.plugins import rules
from archpin.plugins.packages import Release, rules_for
from archpin.wheels.reader import is_native

_UNCHECKED = "it shows no device code, so it cannot stand in for a GPU build"


def _unchecked(release: Release) -> Rejection:
    return Rejection(release, "unchecked", _UNCHECKED)


class Sieve:
    """Is shown a project's outcomes, best first, and gives each back now, later, or as a rejection."""

    def __init__(self, name: str, has_device_code: Callable[[File], bool]) -> None:
        self._name, self._own, self._has_device_code = name, rules_for(name), has_device_code
        self._refused = False
        self._unread: File | None = None
        #: Whether an earlier build runs, and is tied to a runtime.
        self._has_runtime = False
        self._reason = "it does not go with the other packages"
        self._first_sdist: Package | None = None
        self._jit: list[Package] = []
        self._unknown: list[Package] = []
        self._pure: list[Package] = []

    @property
    def _ruled_out(self) -> bool:
        """Of the wheels that were skipped for their framework's sake, the newest speaks for all."""
        return self._refused or (self._unread is not None and self._has_device_code(self._unread))

    def refusal(self, file: File) -> Rejection | None:
        """What can be said before the file is judged."""
        return _unchecked(release_of(self._name, file)) if not file.is_wheel and self._ruled_out else None

    def sift(self, outcome: Outcome, file: File, before: Sequence[File]) -> Iterator[Outcome]:
        """`before` are the better files of the same release."""
        counts = file.is_wheel and not is_prebuilt(file)
        if isinstance(outcome, Rejection):
            if outcome.is_for_gpu and (counts or outcome.kind == "floor"):
                self._reason = outcome.reason
                self._unread = self._unread or (file if outcome.code is Reason.FRAMEWORK else None)
                self._refused |= outcome.code is not Reason.FRAMEWORK
            yield outcome
        elif outcome.verdict is None:
            yield from self._without_code(outcome, file, before)
        elif outcome.verdict.status is Status.RUNS:
            self._has_runtime |= bool(counts and outcome.majors and not rules.is_gpu_name(self._name))
            yield outcome
        elif (
            outcome.verdict.status is Status.UNKNOWN
            and outcome.verdict.code is not Reason.LABEL
            and (self._own.must_show_code(self._name) or self._ruled_out)
        ):
            self._unknown.append(outcome)
        else:
            self._jit.append(outcome)

    def _without_code(self, package: Package, file: File, before: Sequence[File]) -> Iterator[Outcome]:
        if not (self._own.accepts_cpu_build(self._name) or not (self._has_runtime or self._ruled_out)):
            if not is_native(file) and any(map(is_native, before)):
                self._pure.append(replace(package, fallback=self._reason))
            else:
                yield _unchecked(package.release)
        elif file.is_wheel or not self._first_sdist:
            self._first_sdist = self._first_sdist or (None if file.is_wheel else package)
            yield package
        else:
            is_older = package.version < self._first_sdist.version
            yield replace(package, successor=self._first_sdist) if is_older else package

    def end_of_version(self) -> list[Package]:
        jit, self._jit = self._jit, []
        return jit

    def last_resorts(self) -> Iterator[Outcome]:
        yield from (_unchecked(each.release) if self._ruled_out else each for each in self._unknown)
        yield from self._pure

"""What a wheel's libraries hold: the raw survey, and the facts that a vendor concludes from it."""

from __future__ import annotations

from typing import Any, NamedTuple

from archpin.model.hardware import Driver, Gpu
from archpin.model.numbers import Number
from archpin.model.verdicts import Reason, Verdict


class Sample(NamedTuple):
    library: str
    #: How many bundles of kernels carry each set of targets.
    counts: dict[str, int]
    #: The version of the code that a driver can compile, if it has any.
    isa: str = ""
    zstd: bool = False
    #: The runtime major of the vendor's libraries that it loads.
    links: int = 0
    #: The vendor's shared libraries that it names.
    names: tuple[str, ...] = ()


class Survey(NamedTuple):
    """The observation that the cache and the catalog keep."""

    samples: tuple[Sample, ...] = ()
    #: The build that the package states for itself: a runtime version such as "12.6", or "cpu".
    stated: str = ""
    #: The targets that it states for itself.
    declared: str = ""
    #: Whether it shows signs of the runtime and the budget ran out before the device code that matters.
    unsettled: bool = False
    #: The top-level folders that hold its libraries.
    folders: tuple[str, ...] = ()
    #: For a CPU build, whether it says that its project is also built for GPUs.
    has_gpu_builds: bool = False
    #: For a build that is only for another vendor's GPUs, that vendor's runtime.
    foreign: str = ""
    #: Whether it is from a glance that stopped before a survey would have.
    brief: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether it shows nothing of the vendor's."""
        return not (self.samples or self.stated or self.declared or self.unsettled)

    @classmethod
    def from_json(cls, data: list[Any]) -> Survey:
        samples = (Sample(*sample) for sample in data[0])
        survey = cls(tuple(each._replace(names=tuple(each.names)) for each in samples), *data[1:])
        return survey._replace(folders=tuple(survey.folders))


class DeviceCode(NamedTuple):
    """The targets that all of a library's ordinary kernels have."""

    #: In the vendor's own type. `str` names each.
    targets: tuple[Any, ...]
    #: The version of the toolkit that built it. Only the major where no more is known.
    runtime: Number | None = None
    isa: Number | None = None
    #: Whether it is compressed in a way that old drivers cannot read.
    zstd: bool = False
    library: str = ""


class Facts(NamedTuple):
    """The baseline that a verdict rests on."""

    code: tuple[DeviceCode, ...] = ()
    #: Whether one item of `code` is enough. Otherwise all must run.
    alternatives: bool = False
    runtime: Number | None = None
    #: Whether it says that it is a CPU build.
    cpu: bool = False
    #: Whether it loads the vendor's shared libraries, and so needs those of its own runtime major.
    linked: bool = False
    unsettled: bool = False
    #: One list that sums up `code`.
    targets: tuple[Any, ...] = ()
    #: Libraries for some GPUs only. They veto nothing, and are used on the GPUs that they have code for.
    partial: tuple[DeviceCode, ...] = ()
    #: What these facts were concluded from.
    survey: Survey = Survey()

    @property
    def uses_gpu(self) -> bool:
        return bool(self.code or self.runtime or self.unsettled)

    @property
    def majors(self) -> frozenset[int]:
        """The runtime majors that it can live with. Empty if it does not care."""
        versions = [code.runtime for code in self.code] if self.alternatives else []
        return frozenset(version[0] for version in (self.runtime, *versions) if version)

    def verdict(self, gpu: Gpu, driver: Driver) -> Verdict | None:
        """None if it has nothing to do with the GPU."""
        return gpu.vendor.judge(self, gpu, driver)

    def has_native_code(self, gpu: Gpu) -> bool:
        """Whatever driver that needs."""
        verdict = self.verdict(gpu, Driver(maker=gpu.maker))
        return verdict is not None and verdict.code is Reason.NATIVE_CODE

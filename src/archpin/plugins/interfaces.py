"""What a vendor or a framework tells archpin. A plug-in overrides only what applies to it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from archpin.model.hardware import Detection, Driver, Machine
from archpin.model.numbers import Number, dotted

if TYPE_CHECKING:
    from archpin.audit.environment import Environment
    from archpin.index.frameworks import FrameworkIndex
    from archpin.model.builds import Build
    from archpin.model.facts import Facts, Sample, Survey
    from archpin.model.findings import Finding
    from archpin.model.hardware import Device, Gpu
    from archpin.model.verdicts import Verdict
    from archpin.planning.model import Plan
    from archpin.plugins.packages import Binary, Context, PackageRules, Release
    from archpin.requirements.model import Wanted
    from archpin.resolver.model import Need
    from archpin.target.python import Python
    from archpin.validate.diagnosis import Diagnosis
    from archpin.validate.run import Result
    from archpin.wheels.archive import Contents, Member


class Plugin:
    """What vendors and frameworks have in common."""

    #: A framework's is the name of its main package.
    name: ClassVar[str]
    title: ClassVar[str]
    #: Variables that point a trial's caches at a scratch folder, and values that turn other caches off.
    cache_variables: ClassVar[Sequence[str]] = ()
    no_cache_variables: ClassVar[Mapping[str, str]] = {}
    #: For each tool that it tries without a GPU, what to say of the targets that passed.
    trial_sentences: ClassVar[Mapping[str, str]] = {}

    def rules_for(self, package: str) -> PackageRules | None:
        """The rules for a package that is this plug-in's own."""
        return None

    def read_label(self, label: str, build: Build) -> Build:
        """`build`, with what this plug-in can read from a version's label."""
        return build

    def hints_at_gpu(self, description: str, requires: Sequence[str]) -> bool:
        """Whether a package's metadata makes its libraries worth a read."""
        return False

    def needs(self, release: Release, context: Context) -> Iterable[Need]:
        """What any package needs of this plug-in's, and does not say."""
        return ()

    def floor(self, release: Release, gpu: Gpu) -> str | None:
        """Why any package's own authors rule out this GPU."""
        return None

    def plan_notes(self, plan: Plan, context: Context) -> Iterable[str]:
        return ()

    def audit(self, env: Environment, *, thorough: bool) -> Iterable[Finding | Result]:
        """What an environment's files show, and the trials that need no GPU."""
        return ()

    def try_without_gpu(self, env: Environment) -> Iterable[Finding | Result]:
        """What can be checked after an install for GPUs that are elsewhere."""
        return ()

    def explain_failure(self, result: Result, diagnosis: Diagnosis, env: Environment) -> Diagnosis:
        """The diagnosis of a failed trial, with what the environment adds to it."""
        return diagnosis


class Generation(NamedTuple):
    """A kind of GPU that a vendor knows of."""

    name: str
    #: Whether it is part of an Arm board, and in no server or desktop.
    embedded: bool = False


class Toolchain(ABC):
    """A compiler for a vendor's GPUs. `str` names it."""

    #: The version of the runtime that it is of.
    runtime: Number
    #: The packages that must be installed into `home` before it can be used.
    to_fetch: Sequence[str] = ()
    home: Path

    @abstractmethod
    def assemble(
        self, folder: Path, sites: Sequence[Path], settings: Iterable[str], log: Path
    ) -> dict[str, str]:
        """Lay it out in `folder` with what it lacks from the wheels in `sites`.

        Gives the variables that select it. `settings` are the user's config settings. Commands go to `log`.
        """


class Vendor(Plugin, ABC):
    """A maker of GPUs: how they are found and named, and which device code runs on them."""

    #: The runtime, as `Build.runtime` and JSON keys spell it, and as users read it.
    runtime: ClassVar[str]
    runtime_title: ClassVar[str]
    #: The variable that hides GPUs from a program, if there is one.
    hiding_variable: ClassVar[str] = ""
    #: Raise this when a survey of the same wheel would come out differently.
    survey_version: ClassVar[int] = 1
    #: The ELF section that holds device code.
    code_section: ClassVar[bytes] = b""
    #: What a library with such code has among its first names, or its sections.
    code_signs: ClassVar[Sequence[bytes]] = ()
    #: Packages of its runtime that need no read: the build that requires them has chosen them.
    unread: ClassVar[re.Pattern[str] | None] = None
    #: The endings of the source files for its GPUs, without the dot.
    source_languages: ClassVar[Collection[str]] = ()
    #: What it calls the device code that a driver compiles on first use.
    portable_code: ClassVar[str] = "SPIR-V"
    #: Whether a driver's version limits the builds that run.
    driver_matters: ClassVar[bool] = True
    #: The hosts of its own package indexes, which answer 403 for a project that they lack.
    index_hosts: ClassVar[re.Pattern[str] | None] = None
    #: A command whose saved output `machines_in` reads.
    listing_command: ClassVar[str] = ""
    #: The columns of `archpin matrix`, each with a GPU that stands for it.
    common_gpus: ClassVar[Mapping[Number, str]] = {}
    #: What `column_for` gives.
    columns_are: ClassVar[str] = "architectures"

    @property
    def without_gpus(self) -> dict[str, str]:
        """The variables that keep a program on the CPU."""
        return {self.hiding_variable: ""} if self.hiding_variable else {}

    def serves(self, system: str) -> bool:
        """Whether its GPUs compute under this `sys.platform`."""
        return system != "darwin"

    def detect(self) -> Detection:
        """The GPUs that a program here can use. A driver that is there and fails raises `DriverError`."""
        return Detection(Machine((), Driver()), [])

    @abstractmethod
    def gpu_named(self, text: str) -> Gpu | None:
        """None leaves the name to the vendors before this one."""

    @abstractmethod
    def architecture(self, capability: Number) -> str: ...

    def column_for(self, capability: Number) -> str:
        """The architecture in five characters or fewer."""
        return self.architecture(capability)

    def spell(self, gpu: Gpu) -> str:
        """Its capability in a profile: numbers, or a name that `gpu_named` reads."""
        return dotted(gpu.capability)

    def generations(self) -> Mapping[Number, Generation]:
        return {}

    def machines_in(self, text: str) -> Iterable[Machine]:
        return ()

    def driver_version(self, text: str) -> str:
        """A version as the user typed it, in its plain form. Raises `UsageError`."""
        return text

    def newest_driver(self, gpus: Sequence[Gpu]) -> str | None:
        """The last driver for these GPUs, if there is a last."""
        return None

    def driver_level(self, version: str) -> Number | None:
        """The newest runtime that a driver supports natively."""
        return None

    def lowest_driver(
        self, runtime: Number, gpus: Sequence[Gpu] = (), *, windows: bool = False
    ) -> str | None:
        """The first driver that offers `runtime` on the oldest of `gpus`, if that is known."""
        return None

    @abstractmethod
    def survey(self, contents: Contents, *, hinted: bool) -> Survey:
        """Look for device code. Unless the metadata `hinted` at GPUs, a cheap look is enough."""

    def glance(self, contents: Contents, *, hinted: bool) -> Survey:
        """A survey that may stop early, and then says that it is `brief`. Such a one rules no GPU out."""
        return self.survey(contents, hinted=hinted)

    def sample(self, library: str, chunks: Iterable[tuple[int, bytes]], *, whole: bool) -> Iterable[Sample]:
        """The same for a library outside a wheel."""
        return ()

    @abstractmethod
    def conclude(self, survey: Survey) -> Facts: ...

    @abstractmethod
    def judge(self, facts: Facts, gpu: Gpu, driver: Driver) -> Verdict | None:
        """None if the facts have nothing to do with the GPU."""

    def majors(self) -> Sequence[int]:
        """The runtime majors that packages are published for, newest first."""
        return ()

    def major_in(self, package: str) -> int | None:
        """The runtime major in a package's name."""
        return None

    def without_major(self, package: str) -> str:
        """One name for a project's editions for every major."""
        return package

    def edition_template(self, package: str) -> str | None:
        """For a project that users choose an edition of, its name with `{}` for the major."""
        return None

    def has_floor(self, package: str) -> bool:
        return False

    def ceiling(self, release: Release, gpu: Gpu) -> str | None:
        """Why the release's GPU builds fail on a GPU that came after it."""
        return None

    def imitation(self, gpu: Gpu, system: str) -> tuple[Gpu, str] | None:
        """Another GPU whose code this one is well known to run, with what the user must set for that."""
        return None

    def library_needs(self, binary: Binary, requires: Sequence[str], context: Context) -> Iterable[Need]:
        """Needs on the packages with the libraries that it loads. `requires` are its stated requirements."""
        return ()

    def libraries_named(self, names: Iterable[str], major: int) -> Iterable[Need]:
        """Needs on the packages with these libraries, for one runtime major."""
        return ()

    def label_for(self, major: int) -> str:
        """The label of a build for a runtime major."""
        return f"{self.runtime}{major}"

    def build_variables(
        self, own: Mapping[str, str], gpus: Sequence[Gpu], runtime: Number, jobs: int
    ) -> dict[str, str]:
        """The variables that make a build compile for these GPUs. `own` are a project's."""
        return {}

    def toolchain(
        self, runtime: Number, gpus: Sequence[Gpu], environ: Mapping[str, str], folder: Path
    ) -> Toolchain | None:
        """`folder` is for toolchains that are fetched. Raises `InstallError` if there is none."""
        return None

    def library_file(self, need: Need) -> str | None:
        """The start of the name of the file that such a need is for. None if a package can do without it."""
        return None

    def finds_libraries(self, requires: Sequence[str]) -> bool:
        """Whether a package with these requirements looks for those libraries in their wheels by itself."""
        return False

    def operation(self, module: str) -> Path | None:
        """A trial script that computes something with a module, if the vendor has one for it."""
        return None

    def faults(self, release: Release, devices: Sequence[Device]) -> Iterable[tuple[str, str]]:
        """What users report of this release on these GPUs, each with the requirement that avoids it."""
        return ()


class Framework(Plugin):
    """A library that computes on GPUs: its packages, its index and its trial."""

    #: Packages that work only beside the build that they were made for.
    companions: ClassVar[Collection[str]] = ()
    #: Whether a package with device code that requires it uses its runtime, and has none of its own.
    lends_runtime: ClassVar[bool] = False
    #: The start of the symbols that compiled extensions take from it.
    symbols: ClassVar[re.Pattern[bytes] | None] = None

    #: A folder that, on a setup.py's path, makes it seem to be installed.
    stand_in: ClassVar[Path]
    #: What stands for its version and its build in the address of a page of extensions.
    placeholder: ClassVar[re.Pattern[str] | None] = None

    def pages_for(self, template: str, release: Release) -> Iterable[str]:
        """The addresses that such a template may stand for, with one of its builds."""
        return ()

    def label_in_address(self, address: str) -> str | None:
        """The label of the extensions on a page, if its address says."""
        return None

    def build_limits(self, standard: int) -> Iterable[Need]:
        """What an extension that hard-codes this C++ standard can be compiled against. 0 is for none."""
        return ()

    def exports_from(self, library: str) -> bool:
        """Whether the library of this file name is one of its own, and so may define such symbols."""
        return False

    def known_exports(self, release: Release, python: Python) -> Container[int] | None:
        """The hashes of those symbols in an official build, if they ship with archpin."""
        return None

    def releases_exporting(self, symbols: Sequence[int]) -> str:
        """Which releases have all the symbols with these hashes, as words for the user."""
        return f"some releases of {self.name}"

    def extension_needs(self, binary: Binary, context: Context) -> Iterable[Need]:
        """What a package's libraries need of its build, beyond symbols."""
        return ()

    def series_in(self, library: str) -> Number:
        """The release series that an extension's library is named for."""
        return ()

    def index(self, given: str | None) -> FrameworkIndex | None:
        """Its own index of builds. `given` is a mirror of it, or "off"."""
        return None

    def wants_cpu(self, context: Context) -> bool:
        """Whether the user asked for its CPU build in so many words."""
        return False

    def request_needs(self, context: Context) -> Iterable[Need]:
        """Limits that follow from the user's settings."""
        return ()

    def declared_build(
        self, contents: Contents, libraries: Sequence[Member], vendor: Vendor
    ) -> Survey | None:
        """What a wheel of its family states about its own build."""
        return None

    def declares_build_in(self, library: str) -> bool:
        """Whether `declared_build` reads this library."""
        return False

    def check_lock(self, plan: Plan) -> str | None:
        """Why a lock cannot run, though each of its packages can."""
        return None

    def leads(self, refused: Collection[str], context: Context) -> Iterable[str]:
        """Where else to look, when GPUs ruled out every build of these packages."""
        return ()

    def matrix_subjects(self, wanted: Wanted, vendor: Vendor) -> Sequence[Wanted]:
        """The packages whose device code decides for the framework."""
        return [wanted]

    def conda_packages(self, names: list[str], prefix: Path) -> list[str]:
        """What conda must remove for these packages to go."""
        return names

    def own_libraries(self, env: Environment, libraries: Collection[str]) -> set[str] | None:
        """Those that it takes from wheels whatever LD_LIBRARY_PATH says. None if it loads none."""
        return None

    def train(self, env: Environment, capabilities: Sequence[Number], *, full: bool) -> Iterable[Result]:
        """Train on the GPUs of these capabilities, or with none on the CPU."""
        return ()

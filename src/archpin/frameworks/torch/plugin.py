"""PyTorch as a framework. What only some commands need is imported when they ask for it."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from packaging.specifiers import SpecifierSet

from archpin import registry
from archpin.frameworks.torch import packages, pages, triton
from archpin.model.builds import Build
from archpin.model.numbers import Number, dotted
from archpin.plugins.interfaces import Framework, Vendor
from archpin.plugins.packages import Binary, Context, PackageRules, Release, label_in
from archpin.resolver.model import Need
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.toolkits import sm

if TYPE_CHECKING:
    from archpin.audit.environment import Environment
    from archpin.index.frameworks import FrameworkIndex
    from archpin.model.facts import Survey
    from archpin.model.findings import Finding
    from archpin.model.hardware import Gpu
    from archpin.planning.model import Plan
    from archpin.target.python import Python
    from archpin.validate.run import Result
    from archpin.wheels.archive import Contents, Member

_DEPENDENCY = re.compile(r"(?:torch|triton)(?![\w.-])", re.IGNORECASE)
_OWN_LIBRARIES = ("libtorch.", "libtorch_", "libc10", "libcaffe2")
#: The first release whose headers need each C++ standard.
_NEEDS_STANDARD_FROM = {17: "2.1", 20: "2.14"}
_JETPACK = (
    'A Jetson needs NVIDIA\'s own builds for its JetPack: see "Installing PyTorch for Jetson Platform"'
    " in NVIDIA's documentation, and give those wheels with --find-links or --extra-index-url."
)
_AMD_INDEX = (
    "AMD's own index has builds for Windows and for more GPUs. To search it too, add: "
    "--extra-index-url https://repo.amd.com/rocm/whl-multi-arch/"
)


class Torch(Framework):
    """Answers the `Framework` interface from this package's modules."""

    name, title = "torch", "PyTorch"
    companions = packages.COMPANIONS
    lends_runtime = True
    #: Not THP_..., torch's copies of CPython's internals, which differ with the Python.
    symbols = re.compile(
        rb"_Z(?:T[VISTHW]|GV)?N[KVRO]*(?:3c10|2at|5torch|6caffe2|4c10d|8pybind11)|aoti_torch_|torch_"
        rb"|(?:_Z\d+)?THP(?!_)"
    )
    stand_in = Path(__file__).parent / "scripts/stand_in"
    placeholder = pages.PLACEHOLDER
    cache_variables = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME")
    trial_sentences: ClassVar = {"triton": "Triton compiled a kernel for {}."}

    def rules_for(self, package: str) -> PackageRules | None:
        if package in triton.PROJECTS:
            return triton.TritonRules()
        return packages.TorchRules() if package in packages.FAMILY else None

    def index(self, given: str | None) -> FrameworkIndex:
        from archpin.frameworks.torch.index import TorchIndex

        return TorchIndex(given)

    def read_label(self, label: str, build: Build) -> Build:
        """Extensions name their torch: +cu12torch2.4cxx11abifalse, +pt24cu121, +cu.12.8.torch.2.11."""
        match = re.search(r"torch\.?(\d)\.(\d+)|pt(\d)(\d+)", label)
        return build._replace(series=tuple(int(part) for part in match.groups() if part)) if match else build

    def pages_for(self, template: str, release: Release) -> Iterable[str]:
        return pages.filled(template, release.version, release.build)

    def label_in_address(self, address: str) -> str | None:
        return pages.label_in(address)

    def build_limits(self, standard: int) -> Iterator[Need]:
        for needed, release in _NEEDS_STANDARD_FROM.items():
            if 0 < standard < needed:
                why = f"its setup.py hard-codes C++{standard}, which torch refuses from {release} on"
                yield Need("torch", SpecifierSet(f"<{release}"), why=why, inferred=True)
                return

    def exports_from(self, library: str) -> bool:
        return library.startswith(_OWN_LIBRARIES)

    def known_exports(self, release: Release, python: Python) -> Container[int] | None:
        from archpin.frameworks.torch import exports

        return exports.shipped(release, python)

    def releases_exporting(self, symbols: Sequence[int]) -> str:
        from archpin.frameworks.torch import exports

        return exports.releases_with(tuple(symbols))

    def extension_needs(self, binary: Binary, context: Context) -> Iterable[Need]:
        if not binary.has_framework:
            return ()
        from archpin.frameworks.torch import extensions

        return extensions.needs(binary, context)

    def series_in(self, library: str) -> Number:
        match = re.search(r"(?:torch|(?<![a-z])pt)[-_]?([1-9])[._]?(\d\d?)(?!\d)", library)
        return (int(match[1]), int(match[2])) if match else ()

    def hints_at_gpu(self, description: str, requires: Sequence[str]) -> bool:
        # Many CPU packages have an extra for torch.
        return any(_DEPENDENCY.match(line) and "extra" not in line for line in requires)

    def declared_build(
        self, contents: Contents, libraries: Sequence[Member], vendor: Vendor
    ) -> Survey | None:
        from archpin.frameworks.torch import declared

        return declared.declared_build(contents, libraries, vendor)

    def declares_build_in(self, library: str) -> bool:
        from archpin.frameworks.torch import declared

        return bool(declared.BINDINGS.fullmatch(library))

    def wants_cpu(self, context: Context) -> bool:
        return packages.wants_cpu(context)

    def request_needs(self, context: Context) -> Iterator[Need]:
        for name in ("torch", *self.companions) if context.cpu_backend and context.system != "darwin" else ():
            yield Need(name, build=Build("cpu"), optional=True, why="uv's torch-backend is cpu")

    def needs(self, release: Release, context: Context) -> Iterator[Need]:
        build = release.properties
        if build.series and release.name not in packages.FAMILY:
            series = SpecifierSet(f"=={dotted(build.series)}.*")
            abi = None if build.cxx11_abi is None else Build(cxx11_abi=build.cxx11_abi)
            yield Need("torch", series, build=abi, optional=True, why="it was built for that torch")
            if (vendor := registry.vendor_for(build.runtime)) and not context.plain:
                why = f"it was built for that {vendor.runtime_title}"
                yield Need("torch", build=Build(build.runtime, build.version[:1]), optional=True, why=why)
        if (
            context.devices
            and context.vendor.runtime == "cuda"
            and triton.REQUIRED_BY.fullmatch(release.name)
        ):
            yield triton.working(context.devices)

    def floor(self, release: Release, gpu: Gpu) -> str | None:
        if (
            gpu.vendor.runtime == "cuda"
            and gpu.capability < triton.FLOOR
            and triton.REQUIRED_BY.fullmatch(release.name)
        ):
            return f"it cannot work without Triton, which needs {sm(triton.FLOOR)} or newer, not {gpu}"
        return None

    def plan_notes(self, plan: Plan, context: Context) -> Iterator[str]:
        torch, variant = plan.by_name.get("torch"), context.variants.get("torch")
        labelled = any(label_in(wanted.specifier) for wanted in context.typed if wanted.name == "torch")
        if torch and variant not in (None, torch.release.build) and not labelled:
            yield f"Your PyTorch index line asks for {variant}. Using {torch.release.build} instead."

    def leads(self, refused: Collection[str], context: Context) -> Iterator[str]:
        if not set(refused) & set(packages.FAMILY):
            return
        runtime = context.vendor.runtime
        if runtime == "cuda" and any(toolkits.is_tegra(device.gpu.capability) for device in context.devices):
            yield _JETPACK
        elif "torch" not in context.indexes and runtime != "mps":
            yield "The PyTorch index, which has more builds, was not used. See --torch-index."
        if runtime == "rocm":
            yield _AMD_INDEX
        if runtime != "cuda":
            yield "For CPU builds: --gpu none"

    def conda_packages(self, names: list[str], prefix: Path) -> list[str]:
        """conda-forge keeps torch's libraries and headers in a package of their own."""
        names = ["pytorch" if name == "torch" else name for name in names]
        return (
            [*names, "libtorch"]
            if "pytorch" in names and any(prefix.glob("conda-meta/libtorch-*.json"))
            else names
        )

    def own_libraries(self, env: Environment, libraries: Collection[str]) -> set[str] | None:
        from archpin.frameworks.torch import audit

        return audit.own_libraries(env, libraries)

    def audit(self, env: Environment, *, thorough: bool) -> Iterable[Finding | Result]:
        from archpin.frameworks.torch import audit, triton_audit

        tried = triton_audit.trials(env, thorough=thorough)
        yield from (*audit.other_major(env), *audit.bitsandbytes(env))
        yield from (*triton_audit.findings(env, tried), *triton_audit.toolchain(env))
        yield from (result for _, result in tried)

    def try_without_gpu(self, env: Environment) -> Iterable[Finding | Result]:
        from archpin.frameworks.torch import triton_audit

        tried = triton_audit.trials(env, thorough=True)
        return [*(result for _, result in tried if result.ok), *triton_audit.findings(env, tried)]

    def train(self, env: Environment, capabilities: Sequence[Number], *, full: bool) -> Iterable[Result]:
        from archpin.frameworks.torch import audit

        return audit.train(env, capabilities, full=full)


PLUGIN = Torch()

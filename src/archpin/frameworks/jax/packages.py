"""JAX: a GPU's extra is a build of jax, and brings a plugin or, before 0.4.30, a CUDA jaxlib."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.frameworks.jax import others
from archpin.model.builds import Build, parse_label
from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.numbers import dotted
from archpin.model.verdicts import Status, Verdict
from archpin.plugins.packages import Context, PackageRules, Release, Role, foreign_build, without_label
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.vendors.amd.targets import hip_of
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.naming import cuda_in
from archpin.vendors.nvidia.rule import judge_runtime
from archpin.wheels.metadata import Metadata

if TYPE_CHECKING:
    from archpin.planning.model import Package
    from archpin.plugins.interfaces import Vendor

PROJECTS = re.compile(r"jax|jaxlib|jax-(cuda\d+|rocm\d+|oneapi)-(plugin|pjrt)")
#: Every spelling there has been: cuda, cuda12, cuda11_pip, cuda12_local, cuda11_cudnn86, cuda111.
CUDA_EXTRA = re.compile(r"cuda(?:(?P<major>1\d)\d?)?(?:-(?:pip|(?P<local>local|cudnn\d+)))?")
_GPU_EXTRA = re.compile(rf"{CUDA_EXTRA.pattern}|rocm.*|oneapi")

#: The first release with a plugin, and the first without a CUDA jaxlib on the JAX page.
_FIRST_PLUGIN, _ONLY_PLUGIN = Version("0.4.22"), Version("0.4.30")
#: Until about this release, XLA takes the ptxas on PATH whatever its version (jax-ml/jax#18578).
PATH_PTXAS_BEFORE = Version("0.4.24")


def _typed_extras(context: Context) -> list[str]:
    return [extra for wanted in context.typed if wanted.name == "jax" for extra in wanted.extras]


def wants_cpu(context: Context) -> bool:
    extras = _typed_extras(context)
    return bool({"cpu", "tpu"} & set(extras)) and not any(map(_GPU_EXTRA.fullmatch, extras))


def has_code_for(package: Package, vendor: Vendor) -> bool:
    """Whether it is a plugin, or a jaxlib, for this vendor's GPUs."""
    name = package.name
    if vendor.runtime != "cuda":
        return name in others.plugins_for(vendor.runtime)
    return bool(package.majors) and (name == "jaxlib" or bool(re.fullmatch(r"jax-cuda\d+-plugin", name)))


def _on_gpu(context: Context) -> bool:
    """JAX has no plugin for Apple's GPUs, and computes on a Mac's CPU."""
    return bool(context.devices) and not wants_cpu(context) and context.vendor.runtime != "mps"


class JaxRules(PackageRules):
    framework = "jax"

    def is_brought_along(self, name: str) -> bool:
        return name.startswith("jax-")

    def planned_through(self, name: str) -> str:
        return "jax"

    def build_is_extra(self, name: str) -> bool:
        return name == "jax"

    def selects_build(self, name: str, extra: str) -> bool:
        return name == "jax" and bool(_GPU_EXTRA.fullmatch(extra))

    def allows_one_edition(self, name: str) -> bool:
        """JAX loads every plugin on the path."""
        return name.endswith("-plugin")

    def names_build(self, name: str, needs: Sequence[Need]) -> bool:
        wants_cuda = name == "jaxlib" and any(need.build and need.build.runtime for need in needs)
        return wants_cuda or super().names_build(name, needs)

    def role(self, name: str) -> Role:
        return "framework" if name == "jax" else "companion"

    def major(self, release: Release) -> int | None:
        version = cuda_in(release.build)
        if release.properties.runtime == "rocm":
            version = hip_of(release.properties.version)
        return version[0] if version else super().major(release)

    def reads(self, release: Release, context: Context) -> bool:
        has_code = release.name.startswith("jax-") or self.major(release) is not None
        return bool(context.devices) and release.name != "jax" and has_code

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        if release.name == "jax" and _on_gpu(context) and context.system != "linux":
            why = f"JAX has {context.vendor.runtime_title} wheels only for Linux, which includes WSL2"
            return Verdict(Status.CANNOT, why)
        if (runtime := release.properties.runtime) not in ("", context.vendor.runtime):
            return foreign_build(runtime)
        if context.vendor.runtime != "cuda":
            if release.name == "jax":
                return others.judge_jax(release, device, context) if _on_gpu(context) else None
            return others.judge_plugin(release, facts, device) if facts else None
        if (major := self.major(release)) is None:
            return None
        if facts is not None:
            return facts._replace(runtime=facts.runtime or (major,)).verdict(device.gpu, device.driver)
        generation = toolkits.generations().get(device.gpu.capability)
        if generation and not generation.first[0] <= major <= (generation.last or (major,))[0]:
            return Verdict(Status.CANNOT, f"the ptxas of CUDA {major} cannot compile for {device.gpu}")
        return judge_runtime((major,), device.driver)

    def builds(self, release: Release, facts: Facts | None, context: Context) -> list[str]:
        if release.name != "jax" or not _on_gpu(context) or context.no_deps:
            return [release.build]
        if context.vendor.runtime != "cuda":
            is_local = any(extra.endswith("-local") for extra in _typed_extras(context))
            return others.builds(release, context, local=is_local and context.vendor.runtime == "rocm")
        matches = filter(None, map(CUDA_EXTRA.fullmatch, _typed_extras(context)))
        if any(match["local"] for match in matches):
            kinds = ["-local"]
        elif release.version < _FIRST_PLUGIN:
            kinds = ["-pip"]
        else:
            kinds = ["", "-pip"] if release.version < _ONLY_PLUGIN else [""]
        # One past the table, so that tomorrow's plugin is tried. `extras` drops those that do not exist.
        majors = range(toolkits.toolkits()[-1].cuda[0] + 1, 10, -1)
        builds = [
            f"cuda{major}{kind}"
            for major in majors
            for kind in kinds
            if major <= 12 or release.version >= _ONLY_PLUGIN
        ]
        label = context.kept["jaxlib"].local or "" if "jaxlib" in context.kept else ""

        def is_kept(build: str) -> bool:
            return f"jax-{build}-plugin" in context.kept or (
                build.endswith("-pip") and label.startswith(build[:6])
            )

        return sorted(builds, key=lambda build: not is_kept(build))

    def only_on_request(self, release: Release, context: Context) -> bool:
        return release.name == "jaxlib" and bool(release.build)

    def translate(self, wanted: Wanted, context: Context, *, typed: bool) -> tuple[Wanted, Build | None]:
        if wanted.name == "jaxlib" and typed and not context.as_typed:
            return wanted._replace(specifier=without_label(wanted.specifier)), None
        if wanted.name != "jax" or not context.devices:
            return wanted, None
        named = (parse_label(extra) for extra in wanted.extras if _GPU_EXTRA.fullmatch(extra))
        chosen = next((Build(each.runtime, each.version[:1]) for each in named if each.version), None)
        left = tuple(extra for extra in wanted.extras if not _GPU_EXTRA.fullmatch(extra) and extra != "cpu")
        keep = context.as_typed and _on_gpu(context) and not context.no_deps
        return wanted._replace(extras=left), chosen if keep else None

    def extras(self, release: Release, metadata: Metadata, devices: Sequence[Device]) -> list[str] | None:
        if release.name != "jax" or not release.build:
            return []
        offered = [canonicalize_name(extra) for extra in metadata.extras]
        if others.plugin_of(release.build):
            return others.extras(release.build, offered, devices)
        if release.build in offered:
            return [release.build]
        older = sorted(
            extra for extra in offered if extra.startswith(release.build.replace("-local", "-cudnn"))
        )
        return [older[-1]] if older and release.build.endswith("-local") else None

    def needs(self, release: Release, context: Context) -> Iterable[Need]:
        if release.name == "jax" and (plugin := others.plugin_of(release.build)):
            same = SpecifierSet(f"=={dotted(release.version.release[:3])}.*")
            yield Need(plugin, same, why="without it, jax computes on the CPU")
        elif release.name == "jax" and release.build:
            from_page = "-" in release.build and release.version < _ONLY_PLUGIN
            # Its extra names this jaxlib too, but only after a build of jax's sdist.
            series = f">={release.version.major}.{release.version.minor},<={release.version.public}"
            if from_page:
                yield Need(
                    "jaxlib", SpecifierSet(series), build=release.properties, why="from JAX's own page"
                )
            else:
                yield Need("jaxlib", build=Build(""), optional=True, why="the plugin holds the CUDA code")
        elif release.name.endswith("-plugin"):
            same = SpecifierSet(f"=={release.version.base_version}")
            yield Need("jaxlib", same, optional=True, why="jaxlib skips a plugin of another version")

    def notes(self, release: Release, plan: Mapping[str, Release], context: Context) -> Iterable[str]:
        if release.name != "jax" or not release.build:
            return
        if release.version < PATH_PTXAS_BEFORE:
            yield (
                f"jax {release.version} prefers a ptxas on PATH to the installed one, however old. "
                "If there is one, put site-packages/nvidia/cuda_nvcc/bin first on PATH."
            )
        if release.build.endswith("-local"):
            used = "CUDA and cuDNN" if release.properties.runtime == "cuda" else release.properties
            yield f"jax[{release.build}] uses this system's own {used}, which archpin has not checked."

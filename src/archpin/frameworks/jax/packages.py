"""JAX: the CUDA extra is a build of jax, and brings a plugin or, before 0.4.30, a CUDA jaxlib."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from archpin.model.builds import Build
from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.verdicts import Status, Verdict
from archpin.plugins.packages import Context, PackageRules, Release, Role, without_label
from archpin.requirements.model import Wanted
from archpin.resolver.model import Need
from archpin.vendors.nvidia import toolkits
from archpin.vendors.nvidia.naming import cuda_in
from archpin.vendors.nvidia.rule import judge_runtime
from archpin.wheels.metadata import Metadata

PROJECTS = re.compile(r"jax|jaxlib|jax-cuda\d+-(plugin|pjrt)")
#: Every spelling there has been: cuda, cuda12, cuda11_pip, cuda12_local, cuda11_cudnn86, cuda111.
CUDA_EXTRA = re.compile(r"cuda(?:(?P<major>1\d)\d?)?(?:-(?:pip|(?P<local>local|cudnn\d+)))?")
_OTHER_DEVICE = re.compile(r"cpu|tpu|rocm.*")

#: The first release with a plugin, and the first without a CUDA jaxlib on the JAX page.
_FIRST_PLUGIN, _ONLY_PLUGIN = Version("0.4.22"), Version("0.4.30")
#: Until about this release, XLA takes the ptxas on PATH whatever its version (jax-ml/jax#18578).
PATH_PTXAS_BEFORE = Version("0.4.24")


def _typed_extras(context: Context) -> list[str]:
    return [extra for wanted in context.typed if wanted.name == "jax" for extra in wanted.extras]


def wants_cpu(context: Context) -> bool:
    extras = _typed_extras(context)
    return any(map(_OTHER_DEVICE.fullmatch, extras)) and not any(map(CUDA_EXTRA.fullmatch, extras))


def major_in(extras: Iterable[str]) -> int | None:
    """The CUDA major that these extras choose."""
    matches = filter(None, map(CUDA_EXTRA.fullmatch, extras))
    return next((int(match["major"]) for match in matches if match["major"]), None)


def _on_gpu(context: Context) -> bool:
    return bool(context.devices) and not wants_cpu(context)


class JaxRules(PackageRules):
    framework = "jax"

    def is_brought_along(self, name: str) -> bool:
        return name.startswith("jax-cuda")

    def planned_through(self, name: str) -> str:
        return "jax"

    def build_is_extra(self, name: str) -> bool:
        return name == "jax"

    def selects_build(self, name: str, extra: str) -> bool:
        return name == "jax" and bool(CUDA_EXTRA.fullmatch(extra))

    def allows_one_edition(self, name: str) -> bool:
        """JAX loads every plugin on the path."""
        return name.endswith("-plugin")

    def names_build(self, name: str, needs: Sequence[Need]) -> bool:
        wants_cuda = name == "jaxlib" and any(need.build and need.build.runtime for need in needs)
        return wants_cuda or super().names_build(name, needs)

    def role(self, name: str) -> Role:
        return "framework" if name == "jax" else "companion"

    def major(self, release: Release) -> int | None:
        cuda = cuda_in(release.build)
        return cuda[0] if cuda else super().major(release)

    def reads(self, release: Release, context: Context) -> bool:
        return bool(context.devices) and release.name != "jax" and self.major(release) is not None

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        if release.name == "jax" and _on_gpu(context) and context.system != "linux":
            return Verdict(Status.CANNOT, "JAX has CUDA wheels only for Linux, which includes WSL2")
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

    def only_on_request(self, release: Release) -> bool:
        return release.name == "jaxlib" and bool(release.build)

    def translate(self, wanted: Wanted, context: Context, *, typed: bool) -> tuple[Wanted, Build | None]:
        if wanted.name == "jaxlib" and typed and not context.as_typed:
            return wanted._replace(specifier=without_label(wanted.specifier)), None
        if wanted.name != "jax" or not context.devices:
            return wanted, None
        chosen = major_in(wanted.extras)
        left = tuple(extra for extra in wanted.extras if not CUDA_EXTRA.fullmatch(extra) and extra != "cpu")
        keep = chosen and context.as_typed and _on_gpu(context) and not context.no_deps
        return wanted._replace(extras=left), Build("cuda", (chosen,)) if keep and chosen else None

    def extras(self, release: Release, metadata: Metadata) -> list[str] | None:
        if release.name != "jax" or not release.build:
            return []
        offered = [canonicalize_name(extra) for extra in metadata.extras]
        if release.build in offered:
            return [release.build]
        older = sorted(
            extra for extra in offered if extra.startswith(release.build.replace("-local", "-cudnn"))
        )
        return [older[-1]] if older and release.build.endswith("-local") else None

    def needs(self, release: Release, context: Context) -> Iterable[Need]:
        if release.name == "jax" and release.build:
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
            yield f"jax[{release.build}] uses this system's own CUDA and cuDNN, which were not checked."

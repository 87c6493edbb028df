"""JAX as a framework. What only some commands need is imported when they ask for it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

from archpin.frameworks.jax import others, packages
from archpin.model.hardware import vendor_of
from archpin.plugins import rules
from archpin.plugins.interfaces import Framework, Vendor
from archpin.requirements.model import Wanted
from archpin.vendors.nvidia import toolkits

if TYPE_CHECKING:
    from archpin.audit.environment import Environment
    from archpin.index.frameworks import FrameworkIndex
    from archpin.model.findings import Finding
    from archpin.model.numbers import Number
    from archpin.planning.model import Plan
    from archpin.plugins.packages import Context, PackageRules
    from archpin.validate.diagnosis import Diagnosis
    from archpin.validate.run import Result


class Jax(Framework):
    """Answers the `Framework` interface from this package's modules."""

    name, title = "jax", "JAX"
    trial_sentences: ClassVar = {"ptxas": "ptxas knows {}."}

    def rules_for(self, package: str) -> PackageRules | None:
        return packages.JaxRules() if packages.PROJECTS.fullmatch(package) else None

    def index(self, given: str | None) -> FrameworkIndex:
        from archpin.frameworks.jax.index import JaxIndex

        return JaxIndex(given)

    def wants_cpu(self, context: Context) -> bool:
        return packages.wants_cpu(context)

    def check_lock(self, plan: Plan) -> str | None:
        """In a lock no extra is left to say whether jax has its GPU half."""
        vendor = vendor_of(plan.request.devices)
        if vendor.runtime == "mps" or any(packages.has_code_for(each, vendor) for each in plan.packages):
            return rules.ceiling(plan.by_name["jax"].release, plan.request.devices)
        return f"the lock has no {vendor.runtime_title} plugin for it"

    def matrix_subjects(self, wanted: Wanted, vendor: Vendor) -> Sequence[Wanted]:
        """jax has no device code of its own. Its plugins and cuDNN decide."""
        if vendor.runtime != "cuda":
            return [Wanted(name, wanted.specifier) for name in others.plugins_for(vendor.runtime)]
        return [
            each
            for major in range(toolkits.toolkits()[-1].cuda[0], 11, -1)
            for each in (
                Wanted(f"jax-cuda{major}-plugin", wanted.specifier),
                Wanted(f"nvidia-cudnn-cu{major}"),
            )
        ]

    def own_libraries(self, env: Environment, libraries: Collection[str]) -> set[str] | None:
        from archpin.frameworks.jax import audit

        return audit.own_libraries(env, libraries)

    def audit(self, env: Environment, *, thorough: bool) -> Iterable[Finding]:
        from archpin.frameworks.jax import audit, ptxas

        return [*audit.plugin(env), *ptxas.findings(env)]

    def try_without_gpu(self, env: Environment) -> Iterable[Finding | Result]:
        from archpin.frameworks.jax import ptxas

        return [*ptxas.trials(env), *ptxas.findings(env)]

    def explain_failure(self, result: Result, diagnosis: Diagnosis, env: Environment) -> Diagnosis:
        from archpin.frameworks.jax import audit

        if diagnosis.code == "cpu-fallback" and (finding := next(audit.kept_on_cpu(env), None)):
            return diagnosis._replace(fix=finding.fix)
        return diagnosis

    def train(self, env: Environment, capabilities: Sequence[Number], *, full: bool) -> Iterable[Result]:
        from archpin.frameworks.jax import audit

        return audit.train(env, capabilities, full=full)


PLUGIN = Jax()

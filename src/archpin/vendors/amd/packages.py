"""ROCm's own wheels, and the packages that take ROCm from the system."""

from __future__ import annotations

from collections.abc import Iterator

from archpin.model.facts import Facts
from archpin.model.hardware import Device
from archpin.model.verdicts import Verdict
from archpin.planning.model import Plan
from archpin.plugins import rules
from archpin.plugins.packages import Context, PackageRules, Release, Role, rules_for


class RocmRules(PackageRules):
    """The build that needs them has chosen their GPUs already, so they get no verdict."""

    def role(self, name: str) -> Role:
        return "library"

    def comes_with_user(self, name: str) -> bool:
        return True

    def is_metapackage(self, name: str) -> bool:
        return name == "rocm"

    def is_vendor_library(self, name: str) -> bool:
        return True

    def judge(
        self, release: Release, facts: Facts | None, device: Device, context: Context
    ) -> Verdict | None:
        return None


def notes(plan: Plan) -> Iterator[str]:
    for package in plan.packages if "rocm" not in plan.by_name else ():
        is_alone = not rules_for(package.name).framework and not any(
            rules.is_framework(need.name) for need in plan.needs.get(package.name, ())
        )
        if package.verdict and is_alone and len(package.majors) == 1:
            yield f"{package} needs ROCm {min(package.majors)} from the system."

"""Apple as a vendor. Metal compiles at run time, so there is no device code to read, only a trial."""

from __future__ import annotations

import os
import re
import sys
from typing import TYPE_CHECKING

from archpin.model.facts import Facts, Survey
from archpin.model.hardware import Detection, Driver, Gpu, Machine
from archpin.plugins.interfaces import Vendor

if TYPE_CHECKING:
    from archpin.model.numbers import Number
    from archpin.model.verdicts import Verdict
    from archpin.wheels.archive import Contents

_GPU = Gpu("Apple GPU", (1, 0), "apple")


class Apple(Vendor):
    name, title = "apple", "Apple"
    runtime, runtime_title = "mps", "MPS"
    driver_matters = False

    def serves(self, system: str) -> bool:
        return system == "darwin"

    def detect(self) -> Detection:
        if sys.platform != "darwin" or os.uname().machine != "arm64":
            return super().detect()
        return Detection(Machine((_GPU,), Driver(maker=self.name)), [], integrated=True)

    def gpu_named(self, text: str) -> Gpu | None:
        """A bare M4 is a Tesla."""
        return _GPU if re.fullmatch(r"(?i)apple.*|mps|m[1235]|m\d\W?(pro|max|ultra)", text.strip()) else None

    def architecture(self, capability: Number) -> str:
        return "mps"

    def survey(self, contents: Contents, *, hinted: bool) -> Survey:
        return Survey()

    def conclude(self, survey: Survey) -> Facts:
        return Facts(survey=survey)

    def judge(self, facts: Facts, gpu: Gpu, driver: Driver) -> Verdict | None:
        return None


PLUGIN = Apple()

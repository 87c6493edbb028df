"""`archpin detect`: this machine's profile."""

from __future__ import annotations

import platform

from archpin.model.hardware import Detection
from archpin.target import machines, probe


def detect() -> Detection:
    detection = machines.detect()
    return detection._replace(
        machine=detection.machine._replace(name=platform.node(), platform=probe.platform_tag())
    )

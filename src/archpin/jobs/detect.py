"""`archpin detect`: this machine's profile."""

from __future__ import annotations

import platform

from archpin.target import nvml, probe


def detect() -> nvml.Detection:
    detection = nvml.detect()
    return detection._replace(
        machine=detection.machine._replace(name=platform.node(), platform=probe.platform_tag())
    )

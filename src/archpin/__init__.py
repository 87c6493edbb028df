"""Install the torch, JAX and CUDA wheels that really run on your GPU."""

from __future__ import annotations

from archpin.errors import (
    ArchpinError,
    DriverError,
    FetchError,
    InstallError,
    NoGpuError,
    NothingFitsError,
    UsageError,
    ValidationError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archpin.api import check, detect, install, resolve, restore
    from archpin.events import Event
    from archpin.jobs.results import Checkup, Installation, Resolution, Restoration
    from archpin.model.hardware import Machine

__version__ = "0.2.0"
__all__ = [
    "ArchpinError",
    "Checkup",
    "DriverError",
    "Event",
    "FetchError",
    "InstallError",
    "Installation",
    "Machine",
    "NoGpuError",
    "NothingFitsError",
    "Resolution",
    "Restoration",
    "UsageError",
    "ValidationError",
    "check",
    "detect",
    "install",
    "resolve",
    "restore",
]


def __getattr__(name: str) -> object:
    """Load the API on first use, so that the command line does not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module 'archpin' has no attribute {name!r}")
    from archpin import api

    return getattr(api, name)

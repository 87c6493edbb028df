"""Linux's files about devices. Tests move `ROOT`."""

from __future__ import annotations

import os
from pathlib import Path

from archpin.errors import DriverError
from archpin.model.hardware import Gpu

ROOT = Path("/")
_NAME_IT = "To go on without it, name the GPU with --gpu, or pass --gpu none."


def text(path: Path) -> str:
    """Empty where the file is missing or forbidden, as a container's are for the devices that it lacks."""
    try:
        return path.read_text("ascii", "replace")
    except OSError:
        return ""


def may_use(device: Path) -> bool:
    return os.access(device, os.R_OK | os.W_OK)


def unreachable(gpu: Gpu, flags: str) -> DriverError:
    hint = f"In a container, start it with {flags}. Otherwise the kernel's driver for it is not loaded."
    return DriverError(f"This machine has {gpu}, but its device files are not here.", [hint, _NAME_IT])


def forbidden(device: Path, gpu: Gpu) -> DriverError:
    hint = 'Run `sudo usermod -aG render,video "$USER"`, and log in again. In a container, use --group-add.'
    return DriverError(
        f"This machine has {gpu}, but you have no permission to use {device}.", [hint, _NAME_IT]
    )

"""Ask the CUDA driver itself. Slower than NVML, and the only witness on Jetson."""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path

from archpin.model.hardware import Gpu
from archpin.model.numbers import Number, number

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def cuda_level(encoded: int) -> Number:
    return encoded // 1000, encoded % 1000 // 10


def ask() -> tuple[list[Gpu], Number] | None:
    """The visible GPUs and the driver's CUDA level, or None if CUDA does not start."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None

    def integer(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        getattr(cuda, function)(ctypes.byref(value), *arguments)
        return value.value

    if cuda.cuInit(0):
        return None
    gpus = []
    for index in range(integer("cuDeviceGetCount")):
        device, name = integer("cuDeviceGet", index), ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        capability = tuple(integer("cuDeviceGetAttribute", part, device) for part in (_MAJOR, _MINOR))
        gpus.append(Gpu(name.value.decode(errors="replace"), capability))
    return gpus, cuda_level(integer("cuDriverGetVersion"))


def stale_copy(driver: str | None) -> tuple[str, str] | None:
    """If the libcuda that programs load is older than the driver (error 803): the cause and the fix."""
    try:
        ctypes.CDLL("libcuda.so.1")
        loaded = re.search(
            r"(/.*/libcuda\.so\.(\d+(?:\.\d+)+))$", Path("/proc/self/maps").read_text(), re.MULTILINE
        )
    except OSError:
        return None
    if not (driver and loaded and number(loaded[2]) < number(driver)):
        return None
    folder = Path(loaded[1]).parent
    cause = f"{loaded[1]} comes first on the library path, and is older than driver {driver}"
    return cause, f"take {folder} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, then run ldconfig"

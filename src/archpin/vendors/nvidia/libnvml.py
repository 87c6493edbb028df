"""The few calls that archpin makes to NVIDIA's management library. Names and codes are those of nvml.h.

It is called directly because three projects on PyPI install a `pynvml.py`, and overwrite each other's.
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND, FUNCTION_NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH = 9, 12, 13, 15, 18
_MEANINGS = {
    3: "not supported",
    4: "insufficient permissions",
    DRIVER_NOT_LOADED: "driver not loaded",
    GPU_IS_LOST: "GPU is lost",
    16: "GPU requires restart",
    17: "the operating system has blocked the request",
    999: "unknown error",
}
_TEXT_BYTES = 256

Handle = ctypes.c_void_p


class NvmlError(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(_MEANINGS.get(code, f"NVML error {code}"))
        self.code = code


def _locations() -> list[str]:
    if sys.platform != "win32":
        return ["/usr/lib/wsl/lib/libnvidia-ml.so.1", "libnvidia-ml.so.1"]
    return [
        os.path.join(os.environ.get("WINDIR", "C:/Windows"), "System32/nvml.dll"),
        os.path.join(os.environ.get("PROGRAMFILES", "C:/Program Files"), "NVIDIA Corporation/NVSMI/nvml.dll"),
    ]


class Nvml:
    """The loaded library. A call that fails raises `NvmlError`."""

    def __init__(self) -> None:
        for location in _locations():
            try:
                self._library = ctypes.CDLL(location)
            except OSError:
                continue
            self.call("nvmlInitWithFlags", 0)
            return
        raise NvmlError(LIBRARY_NOT_FOUND)

    def call(self, function: str, *arguments: Any) -> None:
        found = getattr(self._library, function, None)
        if code := found(*arguments) if found else FUNCTION_NOT_FOUND:
            raise NvmlError(code)

    def integer(self, function: str, *arguments: Any) -> int:
        value = ctypes.c_int()
        self.call(function, *arguments, ctypes.byref(value))
        return value.value

    def handle(self, function: str, *arguments: Any) -> Handle:
        value = Handle()
        self.call(function, *arguments, ctypes.byref(value))
        return value

    def text(self, function: str, *arguments: Any) -> str:
        value = ctypes.create_string_buffer(_TEXT_BYTES)
        self.call(function, *arguments, value, _TEXT_BYTES)
        return value.value.decode()

    def capability(self, device: Handle) -> tuple[int, ...]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.call("nvmlDeviceGetCudaComputeCapability", device, ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

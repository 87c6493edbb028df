"""Detect this machine's GPUs and driver through NVML."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TypeVar

from archpin.errors import DriverError, UsageError
from archpin.model.findings import Finding
from archpin.model.hardware import Detection, Driver, Gpu, Machine
from archpin.model.numbers import number
from archpin.vendors.nvidia import libcuda, libnvml, toolkits
from archpin.vendors.nvidia.libnvml import Nvml, NvmlError
from archpin.vendors.nvidia.names import gpu_named
from archpin.vendors.nvidia.toolkits import sm
from archpin.vendors.nvidia.visible import Card, visible

T = TypeVar("T")

_WSL_DEVICE = "/dev/dxg"
_KERNEL_MODULE = "/proc/driver/nvidia/version"
_NAME_IT = "To go on without it, name the GPU and driver: --gpu NAME --driver VERSION."
_FAULTS = {
    libnvml.DRIVER_NOT_LOADED: (
        "The NVIDIA driver's libraries are installed, but its kernel module is not loaded.",
        "If this machine has a GPU, reboot or reinstall the driver. If it has none, pass --gpu none.",
    ),
    libnvml.VERSION_MISMATCH: (
        "The NVIDIA driver has a driver/library version mismatch, as after an upgrade.",
        "Reboot. No wheel can fix this.",
    ),
}


def detect() -> Detection:
    """The GPUs that a program here can use. A driver that is there and fails raises `DriverError`."""
    try:
        nvml = Nvml()
        try:
            return _query(nvml)
        finally:
            _optional(nvml.call, "nvmlShutdown")
    except NvmlError as error:
        return _without_nvml(error)


def _without_nvml(error: NvmlError) -> Detection:
    if error.code != libnvml.VERSION_MISMATCH and (answer := libcuda.ask()):
        return Detection(Machine(tuple(answer[0]), Driver(runtime=answer[1], windows=_windows_driver())), [])
    if error.code == libnvml.LIBRARY_NOT_FOUND:
        if not os.path.exists(_KERNEL_MODULE):
            return Detection(Machine((), Driver()), [])
        problem = "The NVIDIA kernel module is loaded, but the driver's libraries are not here."
        raise DriverError(problem, ["In a container, start it with --gpus all.", _NAME_IT])
    general = (f"The NVIDIA driver does not answer: {error}.", "In a container, restart the container.")
    message, hint = _FAULTS.get(error.code, general)
    failure = DriverError(message, [hint, _NAME_IT])
    failure.half_upgraded = error.code == libnvml.VERSION_MISMATCH
    raise failure


def _windows_driver() -> bool:
    return sys.platform == "win32" or os.path.exists(_WSL_DEVICE)


def _optional(call: Callable[..., T], *arguments: object) -> T | None:
    """Single calls fail on Jetson, in MIG mode and on old drivers. Under WSL2, R555 garbles names."""
    try:
        return call(*arguments)
    except (NvmlError, UnicodeDecodeError):
        return None


def _query(nvml: Nvml) -> Detection:
    devices, notes, failure = [], [], None
    for index in range(nvml.integer("nvmlDeviceGetCount_v2")):
        try:
            devices.append(_device(nvml, index))
        except NvmlError as error:
            notes.append(f"GPU {index} does not answer ({error}), so it is left out.")
            failure = error
    if failure and not devices:
        raise failure
    usable = visible(devices, os.environ)
    if failure and not usable and os.environ.get("CUDA_VISIBLE_DEVICES", "")[:1].isdigit():
        usable = devices  # With a GPU missing, the indices no longer line up.
    if len(usable) < len(devices):
        notes.append(f"CUDA_VISIBLE_DEVICES hides {len(devices) - len(usable)} of {len(devices)} GPUs.")
    gpus = tuple(device.gpu for device in usable)
    driver, faults = _driver(nvml, gpus, notes), []
    # NVML reports the level of whichever libcuda it finds.
    plain = driver._replace(runtime=None)
    if (driver.level or ()) < (plain.level or ()) and (stale := libcuda.stale_copy(driver.version)):
        driver, faults = plain, [Finding("error", "driver", f"CUDA will not start: {stale[0]}.", stale[1])]
        notes.append(f"{faults[0].message} Fix: {stale[1]}")
    return Detection(Machine(gpus, driver), notes, len(devices) - len(usable), tuple(faults))


def _device(nvml: Nvml, index: int) -> Card:
    handle = nvml.handle("nvmlDeviceGetHandleByIndex_v2", index)
    name = _optional(nvml.text, "nvmlDeviceGetName", handle)
    try:
        capability = nvml.capability(handle)
    except NvmlError as error:
        try:
            capability = gpu_named(name or "").capability
        except UsageError:
            raise error from None
        if error.code == libnvml.GPU_IS_LOST:
            raise
    instances = []
    if "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
        for slot in range(_optional(nvml.integer, "nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
            if instance := _optional(nvml.handle, "nvmlDeviceGetMigDeviceHandleByIndex", handle, slot):
                instances.append(_optional(nvml.text, "nvmlDeviceGetUUID", instance) or "")
    uuid = _optional(nvml.text, "nvmlDeviceGetUUID", handle) or ""
    return Card(Gpu(name or sm(capability), capability), uuid, tuple(instances))


def _driver(nvml: Nvml, gpus: tuple[Gpu, ...], notes: list[str]) -> Driver:
    version = _optional(nvml.text, "nvmlSystemGetDriverVersion")
    reported = _optional(nvml.integer, "nvmlSystemGetCudaDriverVersion_v2") or _optional(
        nvml.integer, "nvmlSystemGetCudaDriverVersion"
    )
    plain = Driver(
        version if version and version.replace(".", "").isdigit() else None, windows=_windows_driver()
    )
    if not reported:
        return plain
    driver = plain._replace(runtime=libcuda.cuda_level(reported))
    known = {kit.branch for kit in toolkits.toolkits()}
    ordinary = gpus and not any(toolkits.is_tegra(gpu.capability) for gpu in gpus)
    checkable = ordinary and plain.version and number(plain.version)[0] in known
    # A level above the branch's own comes from a forward-compatibility libcuda, which GeForce refuses.
    if checkable and (driver.level or ()) > (plain.level or ()) and not libcuda.ask():
        notes.append("A forward-compatibility libcuda is first on the library path and does not start here.")
        return plain
    return driver

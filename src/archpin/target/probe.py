"""Describe the interpreter that runs this file. It may be any CPython 3.8 or newer, without archpin.

Every command waits for this, so on Linux it avoids `json`, `platform` and `typing`, which are slow to import.
"""

from __future__ import annotations

import os
import sys
import sysconfig

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def uname() -> tuple[str, str, str, str]:
    """The system, its release and version, and the processor."""
    if sys.platform == "win32":
        import platform

        return platform.system(), platform.release(), platform.version(), platform.machine()
    found = os.uname()
    return found.sysname, found.release, found.version, found.machine


def platform_tag() -> str:
    """The newest wheel platform that this interpreter accepts."""
    if sys.platform == "darwin":
        import platform

        return "macosx_{}_{}_{}".format(*[*platform.mac_ver()[0].split("."), "0"][:2], uname()[3])
    if sys.platform != "linux":
        return sysconfig.get_platform().replace("-", "_").replace(".", "_")
    try:
        major, minor = str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1].split(".")[:2]
    except (OSError, ValueError, IndexError):
        return f"musllinux_1_2_{uname()[3]}"
    return f"manylinux_{major}_{minor}_{uname()[3]}"


def describe() -> dict[str, Any]:
    paths = sysconfig.get_paths()
    system, release, version, machine = uname()
    return {
        "executable": sys.executable,
        "implementation": sys.implementation.name,
        "version": sys.version_info[:3],
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "platform": platform_tag(),
        "markers": {
            "platform_machine": machine,
            "platform_release": release,
            "platform_system": system,
            "platform_version": version,
            "os_name": os.name,
            "sys_platform": sys.platform,
        },
        "prefix": sys.prefix,
        "is_venv": sys.prefix != sys.base_prefix,
        "paths": {name: paths[name] for name in ("stdlib", "purelib", "platlib", "include")},
        "sys_path": list(filter(None, sys.path)),
    }


if __name__ == "__main__":
    print(f"\n{describe()!a}")

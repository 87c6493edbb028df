"""Describe the interpreter that runs this file. It may be any CPython 3.8 or newer, without archpin."""

from __future__ import annotations

import json
import os
import platform
import sys
import sysconfig
from typing import Any


def platform_tag() -> str:
    """The newest wheel platform that this interpreter accepts."""
    machine = platform.machine()
    if sys.platform == "darwin":
        return "macosx_{}_{}_{}".format(*[*platform.mac_ver()[0].split("."), "0"][:2], machine)
    plain = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    if sys.platform != "linux":
        return plain
    try:
        major, minor = str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1].split(".")[:2]
    except (OSError, ValueError, IndexError):
        return plain.replace("linux", "musllinux_1_2")
    return plain.replace("linux", f"manylinux_{major}_{minor}")


def describe() -> dict[str, Any]:
    paths = sysconfig.get_paths()
    return {
        "executable": sys.executable,
        "implementation": sys.implementation.name,
        "version": sys.version_info[:3],
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "platform": platform_tag(),
        "markers": {
            "platform_machine": platform.machine(),
            "platform_release": platform.release(),
            "platform_system": platform.system(),
            "platform_version": platform.version(),
            "os_name": os.name,
            "sys_platform": sys.platform,
        },
        "prefix": sys.prefix,
        "is_venv": sys.prefix != sys.base_prefix,
        "paths": {name: paths[name] for name in ("stdlib", "purelib", "platlib", "include")},
        "sys_path": [
            entry for entry in sys.path if entry and entry != os.path.dirname(os.path.abspath(__file__))
        ],
    }


if __name__ == "__main__":
    print("\n" + json.dumps(describe()))

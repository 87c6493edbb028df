"""How many compilers this machine can run at once."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def jobs(gigabytes_each: float) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, int(_free_memory() / (gigabytes_each * 1e9))))


def _free_memory() -> float:
    """In bytes: the least of the machine's, a container's and a Slurm job's."""
    found = [1e15]
    with contextlib.suppress(OSError):
        found += (
            1024 * int(each)
            for each in re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
        )
    for path in _LIMITS:
        with contextlib.suppress(OSError, ValueError):
            found.append(int(Path(path).read_text()))
    with contextlib.suppress(ValueError):
        found.append(1e6 * int(os.environ.get("SLURM_MEM_PER_NODE", "")) or found[0])
    return min(found)

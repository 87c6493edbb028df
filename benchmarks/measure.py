"""What the benchmarks share: a clean environment, and one timed run of a command."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
ARCHPIN, PIP, UV = ([str(BIN / name)] for name in ("archpin", "pip", "uv"))


class Run(NamedTuple):
    seconds: float
    received: int
    peak: int


def clean_environment(**more):
    """No index settings from this machine, and never the PyTorch or JAX host."""
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_", "ARCHPIN_"))
    }
    own = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
    }
    return kept | own | {"ARCHPIN_TORCH_INDEX": "off", "ARCHPIN_JAX_INDEX": "off"} | more


@contextlib.contextmanager
def delayed_index(latency):
    """The variables that send pip, uv and archpin through relay.py. With no `latency`, none."""
    if not latency:
        yield {}
        return
    command = [sys.executable, Path(__file__).with_name("relay.py"), str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as relay:
        try:
            yield dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), relay.stdout.readline().strip())
        finally:
            relay.kill()


def _received(loopback):
    """Bytes that the network has brought in. Linux only, and the machine must be otherwise quiet."""
    rows = (line.replace(":", " ").split() for line in Path("/proc/net/dev").read_text().splitlines()[2:])
    return sum(int(row[1]) for row in rows if (row[0] == "lo") == loopback)


def timed(command, folder, environment, *, loopback=False, exits=(0,)):
    """Peak memory is that of the largest process."""
    before, start = _received(loopback), time.perf_counter()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, status
        if os.waitstatus_to_exitcode(status) not in exits:
            log.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read().decode()[-2000:]}")
    return Run(seconds, _received(loopback) - before, usage.ru_maxrss * 1024)

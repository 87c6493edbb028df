"""Run a child process and collect what it says."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


def stream(
    command: Sequence[str], variables: Mapping[str, str], folder: Path, said: Callable[[str], None]
) -> int:
    """Gives `said` each line, and then the exit code. If this process is stopped, so are its compilers."""
    with subprocess.Popen(
        command,
        env=variables,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            for line in child.stdout or ():
                said(line)
        except BaseException:
            # ninja passes on this signal to the compilers, which it starts in groups of their own.
            os.killpg(child.pid, signal.SIGTERM) if os.name == "posix" else child.kill()
            raise
    return child.returncode


def run(
    command: Sequence[str],
    variables: Mapping[str, str],
    folder: Path,
    descriptors: Sequence[int],
    *,
    show: bool,
) -> tuple[int, str]:
    """Gives its exit code and its standard error. With `show`, it also draws on the terminal as it goes."""
    if not show or sys.platform == "win32":
        done = subprocess.run(
            command,
            env=variables,
            cwd=folder,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        return done.returncode, done.stderr.decode(errors="replace")
    import fcntl
    import struct
    import termios

    ours, theirs = os.openpty()
    columns, lines = shutil.get_terminal_size()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
    quiet, said = subprocess.DEVNULL, b""
    with (
        open(ours, "rb", buffering=0) as screen,
        subprocess.Popen(
            command, env=variables, cwd=folder, pass_fds=descriptors, stdin=quiet, stdout=quiet, stderr=theirs
        ) as child,
    ):
        os.close(theirs)
        try:
            with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
                while chunk := screen.read(65536):
                    said = (said + chunk)[-65536:]
                    os.write(sys.stderr.fileno(), chunk)
        except BaseException:
            child.kill()
            raise
    plain = _ESCAPES.sub("", said.decode(errors="replace"))
    # What came before the error is progress bars.
    return child.returncode, plain[found.start() :] if (found := re.search("error:|\u00d7", plain)) else ""

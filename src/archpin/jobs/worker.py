"""Run an API call in a child process, where archpin can use the spare copies of its libraries.

The caller's own imports must go on finding what is installed, so its `sys.path` is never changed.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from archpin import libraries
from archpin.errors import InstallError
from archpin.events import Event, Progress
from archpin.signals import interrupt_on_signals

_START = b"archpin worker\n"
_PROGRAM = (
    "import sys; sys.path[:] = filter(None, sys.path); import pickle; "
    "sys.path[:], sys.argv[:] = pickle.load(sys.stdin.buffer); from archpin.jobs.worker import serve; serve()"
)


def call(function: str, options: object, progress: Progress, own: dict[str, Any]) -> Any:
    """Call a function of `archpin.jobs.calls` there."""
    with subprocess.Popen(
        [sys.executable, "-c", _PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                child.stdin.write(pickle.dumps((sys.path, sys.argv)) + pickle.dumps((function, options, own)))
            while not (child.stdout.readline() or _START).endswith(_START):  # A .pth file may print.
                pass
            while isinstance(answer := pickle.load(child.stdout), Event):
                progress(answer)
        except EOFError:
            raise InstallError(f"archpin's child process ended with status {child.wait()}.") from None
        except BaseException:
            child.terminate()
            child.stdout.read()  # Until it has put the environment back.
            raise
    if isinstance(answer, BaseException):
        raise answer
    return answer


def serve() -> None:
    gc.disable()  # As on the command line.
    libraries.prefer_spares()
    from archpin.jobs import calls

    channel, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)

    def send(message: object) -> None:
        with lock, contextlib.suppress(BrokenPipeError):
            channel.write(message if isinstance(message, bytes) else pickle.dumps(message))
            channel.flush()

    send(_START)
    try:
        interrupt_on_signals()
        function, options, own = pickle.load(sys.stdin.buffer)
        send(getattr(calls, function)(options, send, **own))
    except BaseException as error:
        send(error)
    finally:
        os._exit(0)  # Prefetching threads may still be waiting on a server.

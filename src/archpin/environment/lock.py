"""The lock that lets one archpin at a time change an environment. It ends with its process."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the lock in `folder`, which is removed afterwards if nothing else is in it.

    An environment that cannot be written needs no lock, since no change to it can begin.
    """
    path = folder / "lock"
    descriptor = _acquire(path, waiting)
    try:
        yield
    finally:
        if descriptor is not None:
            with contextlib.suppress(OSError):
                path.unlink()
                folder.rmdir()
            os.close(descriptor)


def _acquire(path: Path, waiting: Callable[[], None]) -> int | None:
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EEXIST) and not os.path.lexists(path.parent):
                continue  # The last holder has just removed the folder.
            return None
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor)
            if not _try_lock(descriptor):
                waiting()
                while not _try_lock(descriptor):
                    time.sleep(0.05)
            # A lock on a file that its last holder has removed keeps nobody out.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    stack.pop_all()
                    return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error comes from a file system with no locks, such as Lustre mounted without them.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True

"""Work that is done once, by whichever thread needs it first."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
V = TypeVar("V")


class Once(Generic[K, V]):
    """A function whose result or error is kept. Threads that ask for the same key share one call."""

    def __init__(self, function: Callable[[K], V]) -> None:
        self._function = function
        self._locks: dict[K, threading.Lock] = {}
        self._values: dict[K, V] = {}
        self._errors: dict[K, Exception] = {}

    def __call__(self, key: K) -> V:
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key in self._errors:
                    raise self._errors[key]
                if key not in self._values:
                    try:
                        self._values[key] = self._function(key)
                    except Exception as error:
                        self._errors[key] = error
                        raise
        return self._values[key]


class Background:
    """Threads for work that may never be needed. Unlike an executor's, they do not delay exit."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads = 0
        self._closed = False

    def start(self, job: Callable[[], object]) -> None:
        """Run `job` and drop its errors: whoever needs the result meets them again through `Once`."""
        if self._closed:
            return
        self._jobs.put(job)
        if not self._idle.acquire(blocking=False) and self._threads < self._size:
            self._threads += 1
            with contextlib.suppress(RuntimeError):  # No thread to be had: the caller does the work.
                threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._closed:
            with contextlib.suppress(Exception):
                job()
            self._idle.release()
        self._jobs.put(None)


def ahead(function: Callable[[K], V], items: Iterable[K], depth: int) -> Iterator[V]:
    """`map`, with the next few under way. Each result that is taken adds one to those, up to `depth`."""
    pending: deque[Callable[[], V]] = deque()
    rest = (partial(Once(function), item) for item in items)
    with contextlib.closing(Background(depth)) as background:
        for taken in itertools.count():
            for job in itertools.islice(rest, min(taken, depth) + 1 - len(pending)):
                if pending:
                    background.start(job)
                pending.append(job)
            if not pending:
                return
            yield pending.popleft()()


def concurrently(function: Callable[[T], V], items: Iterable[T], size: int = 8) -> list[V]:
    """`map` on several threads. The first error in order is raised, and the rest is abandoned."""
    listed = list(items)
    if len(listed) < 2:
        return list(map(function, listed))
    result: Once[int, V] = Once(lambda position: function(listed[position]))
    with contextlib.closing(Background(size - 1)) as background:
        for position in range(1, len(listed)):
            background.start(partial(result, position))
        return [result(position) for position in range(len(listed))]

"""Where text goes: results to stdout, progress and notes to stderr. Nothing relies on colour."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable
from typing import TextIO

from archpin.events import Event
from archpin.secrets import redact

#: Names and reasons come from indexes, so they must not be able to steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIRST_SILENCE, _LONGEST_SILENCE = 2.0, 30.0


class Terminal:
    """Sends results to stdout and all else to stderr, as text or JSON."""

    def __init__(self, *, json: bool = False, quiet: bool = False, verbose: bool = False) -> None:
        self.json, self.quiet, self.verbose = json, quiet, verbose
        self.live = sys.stderr.isatty() and not quiet
        self._lock = threading.Lock()
        self._drawn = 0
        self._noted: set[str] = set()
        #: Where no line can be redrawn: what is going on, when it began, and when anything was last written.
        self._doing, self._began, self._written = "", time.monotonic(), time.monotonic()
        self._ended = threading.Event()

    def show(self, lines: Iterable[str]) -> None:
        """Part of the result, as text."""
        if not self.json:
            self._write(sys.stdout, lines)

    def data(self, value: object) -> None:
        """The result, as JSON."""
        if self.json:
            import json

            self._write(sys.stdout, [json.dumps(value, indent=2, default=vars)])

    def error(self, lines: Iterable[str]) -> None:
        self._write(sys.stderr, lines)

    def note(self, message: str) -> None:
        if message not in self._noted and not self.quiet:
            self._noted.add(message)
            self._write(sys.stderr, [f"Note: {message}"])

    def progress(self, event: Event) -> None:
        if event.kind == "note":
            self.note(event.message)
        elif self.live and event.kind == "detail":
            text = _CONTROL.sub("", event.message)[: shutil.get_terminal_size().columns - 1]
            with self._lock:
                sys.stderr.write("\r" + text.ljust(self._drawn))
                sys.stderr.flush()
                self._drawn = len(text)
        elif not self.quiet and (event.kind == "step" or self.verbose):
            self._write(sys.stderr, [f"{event.message}..."])
        if event.kind != "note" and not (self.live or self.quiet):
            is_first, self._doing = not self._doing, event.message
            if is_first:
                with contextlib.suppress(RuntimeError):  # No thread to be had.
                    threading.Thread(target=self._break_silences, daemon=True).start()

    def close(self) -> None:
        self._ended.set()

    def _break_silences(self) -> None:
        """For a log: say what is going on after a short silence, and then ever more rarely."""
        patience = _FIRST_SILENCE
        while not self._ended.wait(self._written + patience - time.monotonic()):
            if (now := time.monotonic()) >= self._written + patience:
                with contextlib.suppress(OSError):
                    self._write(sys.stderr, [f"{self._doing}... ({now - self._began:.0f} s)"])
                self._written, patience = now, min(2 * patience, _LONGEST_SILENCE)

    def ask_for_gpu(self) -> str:
        self._write(
            sys.stderr,
            [
                "No GPU was found here.",
                'Which GPU will this run on? Give a name such as T4 or "RTX 4090", or none:',
            ],
        )
        return sys.stdin.readline()

    def _write(self, stream: TextIO, lines: Iterable[str]) -> None:
        width = shutil.get_terminal_size().columns if stream.isatty() and not self.json else 0
        text = "".join(
            _wrapped(line, width) + "\n"
            for each in lines
            for line in _CONTROL.sub("", redact(each)).split("\n")
        )
        with self._lock:
            if self._drawn:
                sys.stderr.write("\r" + " " * self._drawn + "\r")
                sys.stderr.flush()
                self._drawn = 0
            stream.write(text)
            self._written = time.monotonic() if text else self._written
            stream.flush()


def _wrapped(line: str, width: int) -> str:
    """Commands stay on one line, so that they can be copied."""
    if not width or len(line) <= width or re.search(r"Fix: |archpin restore|^[-+]", line):
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )

"""Turn each signal that asks a process to stop into one KeyboardInterrupt."""

from __future__ import annotations

import signal


def interrupt_on_signals() -> None:
    """Later signals are let pass, so that rolling back and removing temporary files can finish."""
    stopping = False

    def interrupt(*_: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # nohup ignores SIGHUP for a reason.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)

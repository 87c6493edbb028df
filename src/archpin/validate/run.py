"""Run a validation script in a child of the target interpreter, under a time limit."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from archpin import registry
from archpin.errors import UsageError

SCRIPTS = Path(__file__).parent / "scripts"
_PREFIX = "ARCHPIN "
#: Long enough for a first import from a cold network disk, or for the driver to compile PTX.
_SECONDS = 300


class Result(NamedTuple):
    package: str
    #: "GPU 0", "the CPU", a target such as "sm_61", or "" for what happens before any device.
    device: str
    check: str
    ok: bool
    #: What it showed, or the error.
    detail: str
    #: Whether the process died of a signal.
    aborted: bool = False
    #: For an error, the modules whose code was running, the innermost first.
    modules: tuple[str, ...] = ()
    #: False if it needs something that this machine lacks, such as a GPU. That is no failure.
    tried: bool = True


def time_limit() -> float:
    try:
        return float(os.environ.get("ARCHPIN_VALIDATE_TIMEOUT") or _SECONDS)
    except ValueError:
        raise UsageError("ARCHPIN_VALIDATE_TIMEOUT must be a number of seconds.") from None


def exercise(
    executable: str,
    package: str,
    script: Path,
    settings: Mapping[str, Any],
    environ: Mapping[str, str],
    variables: Mapping[str, str],
    scratch: Path,
) -> list[Result]:
    caches = dict.fromkeys(
        ["TMPDIR", *(name for each in registry.plugins() for name in each.cache_variables)], str(scratch)
    )
    given = scratch / f"{os.urandom(4).hex()}.json"
    given.write_text(json.dumps(settings))
    command = [
        executable,
        str(SCRIPTS / "exercise.py"),
        str(script),
        str(given),
    ]
    seconds, hung = time_limit(), False
    # Files, not pipes: a worker that the child leaves behind would hold a pipe open.
    with (
        given.with_suffix(".log").open("w+", encoding="utf-8", errors="replace") as log,
        subprocess.Popen(
            command,
            env={**environ, **caches, **variables},
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as child,
    ):
        try:
            child.wait(seconds)
        except subprocess.TimeoutExpired:
            hung = True
        finally:
            _kill(child)
        log.seek(0)
        output = log.read()
    ending = f"it hung, and was stopped after {seconds:g} s" if hung else _ending(child.returncode)
    return interpret(package, output, ending, aborted=not hung and child.returncode < 0)


def _kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else child.kill()


def _ending(code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"the process aborted with {signal.Signals(-code).name}"
    return f"the process ended with status {code}"


def interpret(package: str, output: str, ending: str, *, aborted: bool) -> list[Result]:
    """The results in a script's output. If it stops short, `ending` is blamed on the check under way."""
    results: list[Result] = []
    said: list[str] = []
    current = {"device": "", "check": "start"}
    for line in output.splitlines():
        try:
            message = json.loads(line.removeprefix(_PREFIX)) if line.startswith(_PREFIX) else None
        except ValueError:
            message = None
        if message is None:
            said += filter(None, [line.strip()])
        elif message.get("done"):
            return results
        elif "error" in message or "detail" in message:
            detail = "\n".join([message["error"], *said[-8:]]) if "error" in message else message["detail"]
            results.append(
                Result(
                    package,
                    message["device"],
                    message["check"],
                    "error" not in message,
                    detail,
                    modules=tuple(message.get("modules", ())),
                )
            )
        else:
            current, said = message, []
    return [
        *results,
        Result(
            package,
            current["device"],
            current["check"],
            False,
            "\n".join([ending, *said[:4], *said[4:][-8:]]),
            aborted,
        ),
    ]

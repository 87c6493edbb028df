"""The entry point, and the one place where an error becomes a message and an exit code."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from typing import NoReturn

from archpin.cli import parser
from archpin.cli.terminal import Terminal
from archpin.errors import ArchpinError, InstallError
from archpin.signals import interrupt_on_signals

_INTERRUPTED = 130


def main(arguments: list[str]) -> int:
    terminal = Terminal()
    try:
        if (parsed := parser.parse(arguments)) is None:
            return 0
        if parsed.command != "completion":
            terminal = Terminal(
                json=parsed.format == "json", quiet=bool(parsed.quiet), verbose=bool(parsed.verbose)
            )
        return _dispatch(parsed, terminal)
    except BrokenPipeError:
        return 1
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # After a hangup there is no terminal.
            terminal.error(["Interrupted."])
        return _INTERRUPTED
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        return _fail(InstallError(f"{error.strerror or error}{place}."), terminal)
    except ArchpinError as error:
        return _fail(error, terminal)
    except Exception:
        from archpin.libraries import unsuitable

        if not (unmet := unsuitable()):
            raise
        message = f"archpin needs {', '.join(unmet)}, which another installer has replaced or removed."
        hint = "Install archpin apart from your packages, with pipx or `uv tool`."
        return _fail(InstallError(message, [hint]), terminal)
    finally:
        terminal.close()


def _fail(error: ArchpinError, terminal: Terminal) -> int:
    with contextlib.suppress(OSError):  # The failure may be that nothing can be written.
        terminal.error([f"error: {error.message}", *error.hints])
        terminal.data(
            {"ok": False, "error": error.message, "hints": error.hints, "exit_code": error.exit_code}
        )
    return error.exit_code


def _dispatch(arguments: Namespace, terminal: Terminal) -> int:
    """Import only what the command needs."""
    from archpin.libraries import prefer_spares

    prefer_spares()
    if arguments.command == "completion":
        from archpin.cli.completion import script

        print(script(arguments.shell))
        return 0
    if arguments.command == "detect":
        return _detect(arguments, terminal)
    from archpin.cli import commands

    return int(getattr(commands, arguments.command)(arguments, terminal))


def _detect(arguments: Namespace, terminal: Terminal) -> int:
    import json
    from pathlib import Path

    from archpin.files import write_all
    from archpin.jobs.detect import detect
    from archpin.model.numbers import dotted
    from archpin.target import profiles

    machine, notes, *_ = detect()
    profile = {"format": profiles.FORMAT, **profiles.to_json(machine)}
    driver, lines = machine.driver, [f"GPU {index}: {gpu}" for index, gpu in enumerate(machine.gpus)]
    level = f"{driver.vendor.runtime_title} {dotted(driver.level)}" if driver.level else ""
    if driver.vendor.driver_matters:
        lines.append(f"Driver {driver.version or 'of unknown version'}, {level}".removesuffix(", "))
    elif level:
        lines.append(f"The system has {level}")
    terminal.show(lines if machine.gpus else ["No GPU was found."])
    terminal.data(profile)
    for note in notes:
        terminal.note(note)
    if arguments.output:
        write_all({Path(arguments.output): json.dumps(profile, indent=2).encode() + b"\n"})
    return 0


def run() -> NoReturn:
    import gc

    gc.disable()  # Little here makes cycles, and collecting walks every parsed index page again and again.
    interrupt_on_signals()
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        print("error: Standard output is closed.", file=sys.stderr)
        sys.exit(1)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    code = main(sys.argv[1:])
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(code)  # Prefetching threads may still be waiting on a server.

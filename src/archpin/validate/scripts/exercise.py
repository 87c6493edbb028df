"""Run one script's checks, and report each on a line of JSON as it starts and as it ends.

Usage: exercise.py SCRIPT SETTINGS.json. The script's `checks(settings)` yields (device, name, function).
"""

from __future__ import annotations

import json
import os
import runpy
import sys
import traceback
from typing import Any


def report(**fields: Any) -> None:
    print("\nARCHPIN " + json.dumps(fields), flush=True)


def failure(error: BaseException) -> dict[str, Any]:
    """The error, its first cause first, and the modules that had a part in it, the nearest first."""
    chain = [error]
    while chain[0].__cause__ and chain[0].__cause__ not in chain:
        chain.insert(0, chain[0].__cause__)
    lines = ["".join(traceback.format_exception_only(type(each), each)).strip() for each in chain]
    modules = []
    for each in chain:
        frames = [frame for frame, _ in traceback.walk_tb(each.__traceback__)]
        modules += [str(frame.f_globals.get("__name__")) for frame in reversed(frames)]
    return {"error": "\n".join(lines), "modules": list(dict.fromkeys(modules))}


def main() -> None:
    del sys.path[0]
    with open(sys.argv.pop(), encoding="utf-8") as file:
        settings = json.load(file)
    script = sys.argv.pop()  # Some packages read the command line as they are imported.
    report(device="", check="start")
    failed = set()
    try:
        for device, check, function in runpy.run_path(script)["checks"](settings):
            if device in failed:
                continue
            report(device=device, check=check)
            try:
                report(device=device, check=check, detail=function() or "")
            except Exception as error:
                report(device=device, check=check, **failure(error))
                if check == "training":  # A GPU error sticks, so the rest would only repeat it.
                    failed.add(device)
            report(device="", check="start")
    except Exception as error:
        report(device="", check="start", **failure(error))
    report(done=True)
    sys.stderr.flush()
    os._exit(0)  # Tearing down the GPU and the frameworks takes half a second, and can hang.


if __name__ == "__main__":
    main()

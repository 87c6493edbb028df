"""Run one script's checks, and report each on a line of JSON as it starts and as it ends.

Usage: exercise.py SCRIPT SETTINGS_AS_JSON. The script's `checks(settings)` yields (device, name, function).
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


def failure(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(type(error), error)).strip()


def main() -> None:
    del sys.path[0]
    report(device="", check="start")
    failed = set()
    try:
        for device, check, function in runpy.run_path(sys.argv[1])["checks"](json.loads(sys.argv[2])):
            if device in failed:
                continue
            report(device=device, check=check)
            try:
                report(device=device, check=check, detail=function() or "")
            except Exception as error:
                report(device=device, check=check, error=failure(error))
                if check == "training":  # A GPU error sticks, so the rest would only repeat it.
                    failed.add(device)
            report(device="", check="start")
    except Exception as error:
        report(device="", check="start", error=failure(error))
    report(done=True)
    sys.stderr.flush()
    os._exit(0)  # Tearing down the GPU and the frameworks takes half a second, and can hang.


if __name__ == "__main__":
    main()

"""Install real stacks with archpin and with uv, and see which work. Linux only. It needs 60 GB.

python benchmarks/stacks.py [--no-uv] [POSITION ...]

Pythons 3.9, 3.10 and 3.12 must be on PATH. judge_stack.py runs in each environment, with no network.
"""

import argparse
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from measure import ARCHPIN, UV, clean_environment

from archpin import toml

HERE = Path(__file__).parent
STACKS = toml.loads((HERE / "stacks.toml").read_text())["stack"]
NO_NETWORK = ["unshare", "--net", "--map-root-user"]


def outcome(tool, stack, cache, log):
    """One of works, refused, failed (with an exit code that says so) and BROKEN (with exit 0), and the reason."""
    gpu, capability, driver, python = stack["machine"]
    with tempfile.TemporaryDirectory() as folder:
        variables = clean_environment(UV_CACHE_DIR=cache, JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1")

        def run(*command):
            done = subprocess.run(
                command, cwd=folder, env=variables, text=True, errors="replace", capture_output=True
            )
            log.write(f"$ {' '.join(map(str, command))}\n{done.stdout}{done.stderr[-6000:]}\n")
            log.flush()
            return done

        run(*UV, "venv", "--python", python, "env")
        own = (
            [*ARCHPIN, "install", "--gpu", gpu, "--driver", driver]
            if tool == "archpin"
            else [*UV, "pip", "install"]
        )
        if code := run(*own, "--python", "env", *stack["install"].split()).returncode:
            return "refused" if code == 3 and "hopeless" in stack else "failed", f"exit {code}"
        judged = run(
            *NO_NETWORK,
            "env/bin/python",
            HERE.absolute() / "judge_stack.py",
            capability,
            driver,
            stack["use"],
        )
    if not judged.returncode and "hopeless" not in stack:
        return "works", ""
    return "BROKEN", (judged.stderr.strip().splitlines() or ["it crashed"])[-1].removeprefix(
        "AssertionError: "
    )[:70]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("positions", nargs="*", type=int)
    parser.add_argument("--no-uv", action="store_true")
    parser.add_argument("--cache", help="uv's cache. By default a temporary one")
    parser.add_argument("--log", default="stacks.log")
    options = parser.parse_args()
    tools, score = ["archpin", "uv"][: 2 - options.no_uv], Counter()
    print(f"| | Request | Machine | {' | '.join(tools)} |\n|---|---|---|{'---|' * len(tools)}")
    with tempfile.TemporaryDirectory() as cache, open(options.log, "a") as log:
        for position in options.positions or range(1, len(STACKS) + 1):
            stack, cells = STACKS[position - 1], []
            for tool in tools:
                start = time.monotonic()
                result, why = outcome(tool, stack, options.cache or cache, log)
                log.write(f"{tool} took {time.monotonic() - start:.0f} s\n")
                score[tool, stack.get("untuned", False), result] += 1
                cells.append(f"{result}: {why}" if why else result)
            gpu, _, driver, python = stack["machine"]
            print(
                f"| {position} | `{stack['install']}` | {gpu}, {driver}, {python} | {' | '.join(cells)} |",
                flush=True,
            )
    for (tool, untuned, result), count in sorted(score.items()):
        print(f"{tool}, {'first try' if untuned else 'tuned'}: {count} {result}")


if __name__ == "__main__":
    main()

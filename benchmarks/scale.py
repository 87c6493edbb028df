"""Time and memory at a usual size and at ten times that, against a loopback index."""

import json
import sys
import tempfile
from pathlib import Path

from measure import ARCHPIN, clean_environment, timed

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support import world
from tests.support.server import Index
from tests.support.wheels import library, wheel


def lines(index, folder, size):
    for number in range(size):
        index.add(wheel(f"p{size}x{number}", "1.0", [f"p{size}x{number // 2}"] if number else []))
    (folder / "r.txt").write_text("".join(f"p{size}x{number}==1.0  # a comment\n" for number in range(size)))
    return ["lock", "-r", "r.txt", "-o", f"pylock.n{size}.toml", "--gpu", "H100"]


def links(index, folder, size):
    for number in range(size):
        index.add((f"many{size}-0.{number // 10}-cp3{number % 10}-none-win32.whl", b""))
    index.add(wheel(f"many{size}", "1.0"))
    index.json = False
    return ["resolve", f"many{size}", "--gpu", "H100"]


def machines(index, folder, size):
    kinds = [("6.0", 535), ("7.0", 550), ("8.0", 570), ("9.0", 580), ("12.0", 580)]
    profiles = (
        {
            "name": f"node{number}",
            "gpus": [{"name": "GPU", "capability": gpu}],
            "driver": f"{driver}.{number}.1",
        }
        for number in range(size)
        for gpu, driver in [kinds[number % 5]]
    )
    (folder / "nodes.json").write_text("\n".join(map(json.dumps, profiles)))
    return ["lock", "torch", "--machine", "nodes.json", "--split"]


def megabytes(index, folder, size):
    with (folder / "big.so").open("wb") as stream:
        for _ in range(size):
            stream.write(library("sm_80 sm_90", payload=bytes(10**6 // 6)))
    return ["inspect", "big.so"]


def main():
    index = Index()
    world.populate(index)
    print("| Input | Size | Seconds | Peak MB |\n|---|---|---|---|")
    for make, usual in ((lines, 200), (links, 5000), (machines, 50), (megabytes, 100)):
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                command = [
                    *ARCHPIN,
                    *make(index, Path(folder), size),
                    "--no-cache",
                    "--index-url",
                    index.simple,
                ]
                run = timed(command, folder, clean_environment())
            print(f"| {make.__name__} | {size} | {run.seconds:.2f} | {run.peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()

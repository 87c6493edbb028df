"""Time archpin, uv and pip in turn on the same work, and print medians as a Markdown table.

python benchmarks/speed.py [--runs N] [--no-pip] [commands|installed|install|lock ...]
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import ARCHPIN, PIP, UV, Run, clean_environment, timed

TORCH = "torch==2.7.1"
LARGE_STACK = [
    "torchvision",
    "transformers",
    "diffusers",
    "lightning",
    "bitsandbytes",
    "cupy-cuda12x",
    "jupyterlab",
]


class Bench:
    def __init__(self, arguments, root):
        self.runs, self.root = arguments.runs, root
        self.with_pip = not arguments.no_pip
        caches = {f"{tool}_CACHE_DIR": str(root / "cold" / tool) for tool in ("ARCHPIN", "PIP", "UV")}
        self.environment = clean_environment(**caches)

    def compare(self, title, commands, prepare=lambda: None):
        """The first command is compared with the others. One unmeasured round warms up the server."""
        results = {name: [] for name in commands}
        for _ in range(self.runs + 1):
            for name, command in commands.items():
                prepare()
                results[name].append(timed(command, self.root / "cold", self.environment))
        medians = {
            name: Run(*map(statistics.median, zip(*runs[1:], strict=True))) for name, runs in results.items()
        }
        first = next(iter(medians.values()))
        for name, run in medians.items():
            ratio = "" if run is first else f"{first.seconds / run.seconds:.2f}"
            cells = [
                title,
                name,
                f"{run.seconds:.2f}",
                ratio,
                f"{run.received / 1e6:.1f}",
                f"{run.peak / 1e6:.0f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)
            title = ""

    def cold(self):
        shutil.rmtree(self.root / "cold", ignore_errors=True)
        (self.root / "cold").mkdir()

    def new_environment(self):
        self.cold()
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.root / "cold/env"], check=True)

    def lock(self):
        """Beside pip. locking.py has the comparison with uv."""
        commands = {"archpin": [*ARCHPIN, "lock", "torch", "--gpu", "H100"], "pip": [*PIP, "lock", "torch"]}
        self.compare("lock torch", commands, self.cold)

    def install(self):
        own = [*ARCHPIN, "install", TORCH, "--gpu", "H100", "--python", "env", "--no-validate"]
        pip, uv = (
            [*PIP, "--python", "env", "install", TORCH],
            [*UV, "pip", "install", TORCH, "--python", "env"],
        )
        # uv alone has no lock, staging or undo, so the ratio bounds what the transaction costs.
        self.compare("install torch", {"archpin": own, "uv": uv}, self.new_environment)
        if self.with_pip:
            self.compare(
                "install torch",
                {"archpin --installer pip": [*own, "--installer", "pip"], "pip": pip},
                self.new_environment,
            )

    def installed(self):
        self.new_environment()
        timed(
            [*UV, "pip", "install", TORCH, "pip", "--python", "env", "--compile-bytecode"],
            self.root / "cold",
            self.environment,
        )
        target, python = ["--gpu", "H100", "--python", "env"], "env/bin/python"
        again = {
            "archpin": [*ARCHPIN, "install", TORCH, *target, "--no-validate"],
            "pip": [python, "-m", "pip", "install", TORCH],
        }
        self.compare("install torch, satisfied", again)
        baseline = {"import torch": [python, "-c", "import torch"]}
        for size, more in (("torch", []), ("a large stack", LARGE_STACK)):
            if more:
                timed(
                    [*UV, "pip", "install", TORCH, *more, "--python", "env"],
                    self.root / "cold",
                    self.environment,
                )
            for flags in ([], ["--no-cache"]):
                check = [*ARCHPIN, "check", "--static", *flags, *target]
                self.compare(
                    " ".join(["check --static", *flags, f"of {size}"]), {"archpin": check, **baseline}
                )

    def commands(self):
        self.cold()
        for words in ("--help", "--version", "detect"):
            self.compare(words, {"archpin": [*ARCHPIN, words], "python": [sys.executable, "-c", "pass"]})
        uv = {"uv": [*UV, "pip", "compile", "../in.txt", "--python", sys.executable]}
        for names in (["vllm"], ["torch", "torchvision", "tqdm"]):
            (self.root / "in.txt").write_text("\n".join(names))
            pin, api = (
                ["pin", "../in.txt", "--diff", "--gpu", "H100"],
                f"import archpin; archpin.resolve(*{names}, gpu='H100')",
            )
            self.compare(f"pin --diff, {names[0]}", {"archpin": [*ARCHPIN, *pin], **uv}, self.cold)
            self.compare(
                f"archpin.resolve(), {names[0]}", {"archpin": [sys.executable, "-c", api], **uv}, self.cold
            )
        self.compare(
            "inspect, outside the catalog",
            {"archpin": [*ARCHPIN, "inspect", "libcugraph-cu12"], **uv},
            self.cold,
        )
        self.compare("inspect torch", {"archpin": [*ARCHPIN, "inspect", "torch"], **uv}, self.cold)
        self.compare("matrix torch", {"archpin": [*ARCHPIN, "matrix", "torch"], **uv}, self.cold)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["commands", "installed", "install", "lock"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-pip", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(arguments, Path(root))
        print("| Work | Tool | Seconds | archpin / this | MB in | Peak MB |\n|---|---|---|---|---|---|")
        for group in arguments.groups:
            getattr(bench, group)()


if __name__ == "__main__":
    main()

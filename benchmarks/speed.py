"""Time archpin, uv and pip in turn on the same requests, and print medians as a Markdown table.

python benchmarks/speed.py [--runs N] [--latency SECONDS] [--no-pip] GROUP_OR_REQUIREMENT...
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import ARCHPIN, PIP, UV, Run, clean_environment, timed

LOCKS = {
    "small": ["torch", "jax[cuda13]"],
    "large": ["unsloth", "vllm", "whisperx"],
    "untuned": ["ultralytics", "autogluon.tabular[all]", "speechbrain"],
}
TORCH = "torch==2.7.1"


class Bench:
    def __init__(self, arguments, root, index):
        self.runs, self.root, self.loopback = arguments.runs, root, bool(index)
        self.with_pip = not arguments.no_pip
        caches = {f"{tool}_CACHE_DIR": str(root / "cold" / tool) for tool in ("ARCHPIN", "PIP", "UV")}
        indexes = {"PIP_INDEX_URL": index, "UV_DEFAULT_INDEX": index} if index else {}
        self.environment = clean_environment(**caches, **indexes)

    def compare(self, title, commands, prepare=lambda: None):
        """The first command is compared with the others. One unmeasured round warms up the server."""
        results = {name: [] for name in commands}
        for _ in range(self.runs + 1):
            for name, command in commands.items():
                prepare()
                results[name].append(
                    timed(command, self.root / "cold", self.environment, loopback=self.loopback)
                )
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

    def lock(self, request, *, pip=False, p100=False):
        (self.root / "in.txt").write_text(request)
        own = [*ARCHPIN, "lock", request, "--gpu"]
        commands = {
            "archpin": [*own, "H100"],
            "uv": [*UV, "pip", "compile", "../in.txt", "-o", "pylock.toml", "--python", sys.executable],
        }
        if pip and self.with_pip:
            commands["pip"] = [*PIP, "lock", request]
        self.compare(f"lock {request}", commands, self.cold)
        if p100:
            older = {"archpin, P100": [*own, "P100", "--allow-unsupported"], "archpin, H100": [*own, "H100"]}
            self.compare(f"lock {request}", older, self.cold)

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
        self.compare("check --static", {"archpin": [*ARCHPIN, "check", "--static", *target], **baseline})
        self.compare(
            "check --static, no cache",
            {"archpin": [*ARCHPIN, "check", "--static", "--no-cache", *target], **baseline},
        )

    def commands(self):
        self.cold()
        for words in ("--help", "--version", "detect"):
            self.compare(words, {"archpin": [*ARCHPIN, words], "python": [sys.executable, "-c", "pass"]})
        (self.root / "in.txt").write_text("torch\ntorchvision\ntqdm\n")
        uv = {"uv": [*UV, "pip", "compile", "../in.txt", "--python", sys.executable]}
        api = "import archpin; archpin.resolve('torch', 'torchvision', 'tqdm', gpu='H100')"
        self.compare(
            "pin --diff",
            {"archpin": [*ARCHPIN, "pin", "../in.txt", "--diff", "--gpu", "H100"], **uv},
            self.cold,
        )
        self.compare("archpin.resolve()", {"archpin": [sys.executable, "-c", api], **uv}, self.cold)
        self.compare("inspect torch", {"archpin": [*ARCHPIN, "inspect", "torch"], **uv}, self.cold)
        self.compare("matrix torch", {"archpin": [*ARCHPIN, "matrix", "torch"], **uv}, self.cold)

    def run(self, group):
        if group in ("install", "installed", "commands"):
            getattr(self, group)()
        else:
            for request in LOCKS.get(group, [group]):
                self.lock(
                    request,
                    pip=group == "small",
                    p100=request in ("torch", "unsloth", "whisperx", "ultralytics"),
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=[*LOCKS, "commands", "installed", "install"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--latency", type=float, help="go through a loopback index that adds this delay")
    parser.add_argument("--no-pip", action="store_true")
    arguments = parser.parse_args()
    relay = None
    if arguments.latency is not None:
        command = [sys.executable, Path(__file__).with_name("relay.py"), str(arguments.latency)]
        relay = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        with tempfile.TemporaryDirectory() as root:
            bench = Bench(arguments, Path(root), relay and relay.stdout.readline().strip())
            print("| Work | Tool | Seconds | archpin / this | MB in | Peak MB |\n|---|---|---|---|---|---|")
            for group in arguments.groups:
                bench.run(group)
    finally:
        if relay:
            relay.kill()


if __name__ == "__main__":
    main()

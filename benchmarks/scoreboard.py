"""Which torch each installer picks for a machine, and whether that build runs there. Linux only.

python benchmarks/scoreboard.py PEERS_PYTHON

PEERS_PYTHON has light-the-torch and torchruntime installed. The peers see a stand-in nvidia-smi and lspci,
and run with no network. Each says which variants it would use; its own rule then picks from the build matrix.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measure import ARCHPIN, UV, clean_environment
from packaging.version import Version

from archpin.model.facts import DeviceCode
from archpin.model.hardware import Driver
from archpin.model.numbers import dotted, number
from archpin.model.verdicts import Status
from archpin.vendors.nvidia.code import parse_targets
from archpin.vendors.nvidia.names import gpu_named
from archpin.vendors.nvidia.rule import judge

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support import world
from tests.support.server import Index

#: Name, PCI device and driver. Each GPU has a driver that it is commonly found with.
MACHINES = [
    ("K80", "102d", "470.256.02"),
    ("M60", "13f2", "535.161.08"),
    ("GTX 980", "13c0", "580.95.05"),
    ("P100", "15f8", "580.95.05"),
    ("P100", "15f8", "560.35.03"),
    ("GTX 1080", "1b80", "580.95.05"),
    ("TITAN Xp", "1b02", "535.161.08"),
    ("P40", "1b38", "550.90.07"),
    ("V100", "1db1", "580.95.05"),
    ("V100", "1db1", "535.161.08"),
    ("T4", "1eb8", "470.256.02"),
    ("T4", "1eb8", "550.90.07"),
    ("RTX 2080 Ti", "1e04", "580.95.05"),
    ("A100", "20b2", "470.256.02"),
    ("A100", "20b2", "535.161.08"),
    ("A10", "2236", "570.124.06"),
    ("RTX 3090", "2204", "595.58.03"),
    ("RTX 4090", "2684", "580.95.05"),
    ("L4", "27b8", "535.161.08"),
    ("H100", "2330", "535.161.08"),
    ("H100", "2330", "580.95.05"),
    ("B200", "2901", "570.124.06"),
    ("B300", "3182", "580.95.05"),
    ("RTX 5090", "2b85", "575.57.08"),
]
BUILDS = [row for row in world.BUILDS if row["platform"] == "linux_x86_64"]
NO_NETWORK = ["unshare", "--net", "--map-root-user"]
LTT = "from light_the_torch._cb import *; print(*detect_compatible_computation_backends())"
RUNTIME = "from torchruntime import device_db, platform_detection as p; print(p.get_torch_platform(device_db.get_gpus()))"
SMI = """#!{python}
import sys
values = {values!r}
fields = next((word.split("=")[1] for word in sys.argv if word.startswith("--query-gpu=")), "name").split(",")
if "noheader" not in " ".join(sys.argv):
    print(", ".join(fields))
print(", ".join(values.get(field, "0") for field in fields))
"""


def newest(rows):
    return max(rows, key=lambda row: Version(row["version"]), default=None)


def in_variant(variant):
    return [row for row in BUILDS if row["variant"] == variant]


def picks(name, device, driver, peers, index, folder):
    values = {"name": name, "driver_version": driver, "compute_cap": dotted(gpu_named(name).capability)}
    (folder / "nvidia-smi").write_text(SMI.format(python=sys.executable, values=values))
    (folder / "lspci").write_text(f"#!/bin/sh\necho '01:00.0 3D controller [0302]: NVIDIA [10de:{device}]'\n")
    for tool in folder.iterdir():
        tool.chmod(0o755)
    environment = clean_environment()
    environment["PATH"] = f"{folder}:{environment['PATH']}"

    def said(*command):
        done = subprocess.run(command, input="torch", env=environment, text=True, capture_output=True)
        return done.stdout + done.stderr

    def variants(*command):
        return [each for each in re.findall(r"\bcu\d+\b", said(*NO_NETWORK, *command)) if in_variant(each)]

    uv = variants(*UV, "pip", "compile", "-", "--offline", "--no-cache", "--torch-backend=auto", "-v")
    # light-the-torch sorts by variant, and then by the version as text.
    ltt = in_variant(max(variants(peers, "-c", LTT), key=lambda each: int(each[2:])))
    own = [
        *ARCHPIN,
        "resolve",
        "torch",
        "--gpu",
        name,
        "--driver",
        driver,
        "--format",
        "json",
        "--quiet",
        "--no-cache",
    ]
    plan = json.loads(said(*own, "--index-url", index.simple, "--torch-index", index.torch))
    torch = next(each for each in plan["packages"] if each["name"] == "torch")
    variant = "cu" + torch["cuda"].replace(".", "")
    return {
        "pip": newest(row for row in BUILDS if row["pypi_default"]),
        "uv": newest(in_variant(uv[0])),
        "light-the-torch": max(ltt, key=lambda row: row["version"]),
        "torchruntime": newest(in_variant(variants(peers, "-c", RUNTIME)[0])),
        "archpin": next(
            row for row in in_variant(variant) if row["version"] == torch["version"].partition("+")[0]
        ),
    }


def runs(row, name, driver):
    """The build's own code, and the code of the cuDNN that it pins."""
    cuda = number(world.cuda_of(row["variant"]))
    lists = [
        world.targets_of(row),
        *filter(None, [world.CUDNN.get((cuda[0], world.cudnn_of(row["version"], row["variant"])))]),
    ]
    spelled = (" ".join(word if "_" in word else f"sm_{word}" for word in each.split()) for each in lists)
    return all(
        judge(DeviceCode(parse_targets(each), cuda), gpu_named(name), Driver(driver)).status <= Status.JIT
        for each in spelled
    )


def main():
    index, score = Index(), Counter()
    world.populate(index)
    print(
        "| GPU | Driver | pip | uv | light-the-torch | torchruntime | archpin |\n|---|---|---|---|---|---|---|"
    )
    for name, device, driver in MACHINES:
        with tempfile.TemporaryDirectory() as folder:
            chosen = picks(name, device, driver, sys.argv[1], index, Path(folder))
        cells = []
        for tool, row in chosen.items():
            works = runs(row, name, driver)
            score[tool] += works
            cells.append(
                f"{row['version']}+{row['variant']}{'*' * row['pypi_default']}{'' if works else ' **fails**'}"
            )
        print("|", " | ".join([name, driver.partition(".")[0], *cells]), "|", flush=True)
    print("| Runs on | |", " | ".join(f"{count} of {len(MACHINES)}" for count in score.values()), "|")


if __name__ == "__main__":
    main()

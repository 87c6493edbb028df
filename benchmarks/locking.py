"""Time locks of real GPU requests beside uv's, and print a Markdown table with the geometric means.

python benchmarks/locking.py [--runs N] [--latency SECONDS] [--warm] [tuned|untuned|refused|REQUEST@GPU ...]
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import ARCHPIN, UV, clean_environment, delayed_index, timed

GROUPS = {
    "tuned": [
        "torch@H100",
        "jax[cuda13]@H100",
        "unsloth@A100",
        "vllm@H100",
        "whisperx@T4",
        "axolotl@H100",
        "sglang[all]@H100",
        "cudf-cu12@A100",
        "ctranslate2<4@T4",
        "tensorflow[and-cuda]@A100",
    ],
    # Chosen after all tuning. None of these projects is in the catalog.
    "untuned": [
        "cuda-quantum-cu12@A100",
        "gsplat@RTX 4090",
        "mooncake-transfer-engine@H100",
        "cuopt-cu12@A100",
        "cvcuda-cu12@T4",
        "faiss-gpu@A100",
        "thundersvm@V100",
        "dgl@RTX 3090",
        "mxnet-cu112@V100",
        "cupy-cuda11x@V100",
    ],
    "refused": ["sglang[all]>=0.5@T4", "vllm@P100", "torch==2.16.0 torchvision@GTX 1080", "cudf-cu13@V100"],
}


def measure(request, gpu, root, variables, options, exits):
    """The medians for archpin and for uv, which take turns. One unmeasured round warms up the server."""
    (root / "in.txt").write_text("\n".join(request.split()))
    commands = [
        ([*ARCHPIN, "lock", "-r", "../in.txt", "--gpu", gpu], exits),
        ([*UV, "pip", "compile", "../in.txt", "-o", "pylock.toml", "--python", sys.executable], (0,)),
    ]
    runs = [[], []]
    for round_ in range(options.runs + 1):
        for own, (command, allowed) in zip(runs, commands, strict=True):
            for name in ("work", "cache")[: 1 if options.warm and (round_ or own is runs[1]) else 2]:
                shutil.rmtree(root / name, ignore_errors=True)
            (root / "work").mkdir()
            own.append(
                timed(command, root / "work", variables, loopback=bool(options.latency), exits=allowed)
            )
    return [[statistics.median(column) for column in zip(*own[1:], strict=True)] for own in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--latency", type=float, help="go through a loopback index that adds this delay")
    parser.add_argument("--warm", action="store_true", help="keep the caches between runs")
    options = parser.parse_args()
    print("| Request | GPU | Seconds | To uv | MB fetched (uv) | Peak MB (uv) |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, delayed_index(options.latency) as indexes:
        caches = {f"{tool}_CACHE_DIR": f"{name}/cache/{tool}" for tool in ("ARCHPIN", "UV", "PIP")}
        variables, means = clean_environment(**caches, **indexes), {}
        for group in options.groups:
            for line in GROUPS.get(group, [group]):
                request, _, gpu = line.rpartition("@")
                ours, uvs = measure(
                    request, gpu, Path(name), variables, options, (3,) if group == "refused" else (0, 3)
                )
                means.setdefault(group if group in GROUPS else "others", []).append(ratio := ours[0] / uvs[0])
                sizes = (f"{ours[at] / 1e6:.0f} ({uvs[at] / 1e6:.0f})" for at in (1, 2))
                print(
                    f"| `{request}` | {gpu} | {ours[0]:.2f} | {ratio:.2f} | {' | '.join(sizes)} |", flush=True
                )
    for group, ratios in means.items():
        print(f"{group}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()

"""Compare the AMD targets that archpin reads by ranges with those that LLVM finds in the whole wheel.

python benchmarks/bundles.py PATH/TO/clang-offload-bundler [REQUIREMENT ...]

It needs LLVM 22: older releases cannot read the newest compressed bundles.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from measure import ARCHPIN, PIP, clean_environment

WHEELS = [
    "bitsandbytes==0.49.0",
    "bitsandbytes==0.51.0",
    "bitsandbytes==0.51.0 win_amd64",
    "cupy-rocm-7-0==14.2.0",
    "cyllama-rocm==0.7.0",
    "jax-rocm60-plugin==0.5.0",
    "jax-rocm7-plugin==0.9.2",
    "jax-rocm10-plugin==0.12.0",
    "jax-rocm10-pjrt==0.12.0",
    "onnxruntime-rocm==1.22.2.post3",
    "torch-scatter-rocm==2.1.2.post7",
]
LINUX = [f"manylinux_2_{minor}_x86_64" for minor in range(35, 16, -1)] + ["manylinux2014_x86_64"]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment()).stdout


def by_llvm(bundler, library, scratch):
    """The targets of the library's first bundle. The tool takes one bundle at a time, and refuses a false start."""
    for start in re.finditer(rb"__CLANG_OFFLOAD_BUNDLE__|CCOB[\2\3]\0", library):
        at, width = start.start(), {2: 4, 3: 8}.get(start[0][4], 0)
        size = int.from_bytes(library[at + 8 : at + 8 + width], "little") or len(library)
        scratch.write_bytes(library[at : at + size])
        if found := re.findall(r"amdhsa--(\S+)", run(bundler, "--list", "--type=o", f"--input={scratch}")):
            return set(found)
    return None


def main():
    for line in sys.argv[2:] or WHEELS:
        requirement, *platforms = line.split()
        target = ["--python-version", "3.12", "--platform", (platforms or LINUX)[0]]
        ours = json.loads(
            run(*ARCHPIN, "inspect", requirement, *target, "--gpu=gfx942", "--no-cache", "--format=json")
        )
        with tempfile.TemporaryDirectory() as name:
            tags = [f"--platform={each}" for each in platforms or LINUX]
            run(
                *PIP,
                "download",
                requirement,
                "--no-deps",
                "--only-binary=:all:",
                *target[:2],
                *tags,
                "-d",
                name,
            )
            with zipfile.ZipFile(path := next(Path(name).iterdir())) as wheel:
                libraries = [each for each in wheel.namelist() if re.search(r"\.(so[.\d]*|dll)$", each)]
                theirs = {each: by_llvm(sys.argv[1], wheel.read(each), Path(name, "b")) for each in libraries}
            size = path.stat().st_size
        theirs = {each: targets for each, targets in theirs.items() if targets}
        read = {each: set(next(iter(counts)).split()) for each, counts in ours["libraries"].items()}
        same = (
            "the same"
            if read == theirs
            else f"DIFFERENT in {[each for each in theirs if read.get(each) != theirs[each]]}"
        )
        print(
            f"{line}: {len(theirs)} libraries, {same}, from {ours['bytes_read'] / 1e6:.1f} of {size / 1e6:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""Time a source build: pip with the project's default GPUs, and archpin with a cold and a warm cache. Linux only.

python benchmarks/building.py [REQUIREMENT]

Each environment has torch already, so that only the build is timed. pip is given all that it needs: the CUDA_HOME that
archpin puts together, with the real nvcc in it, and the variable that stops the project from downloading a wheel.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import ARCHPIN, PIP, UV, clean_environment, timed

from archpin.model.hardware import Gpu
from archpin.vendors.nvidia.toolchain import CudaToolchain

TORCH, CUDA, MACHINE = "torch==2.11.0", (13, 0), ["--gpu", "T4,A100", "--driver", "580"]


def environment_with_torch(folder, name, variables):
    subprocess.run([*UV, "venv", "--quiet", folder / name], check=True, env=variables)
    packages = [TORCH, "setuptools", "wheel", "ninja", "packaging", "numpy"]
    subprocess.run(
        [*UV, "pip", "install", "--quiet", "--python", folder / name, *packages], check=True, env=variables
    )
    return folder / name


def main():
    requirement = sys.argv[1] if sys.argv[1:] else "causal-conv1d"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        variables = clean_environment(
            ARCHPIN_CACHE_DIR=str(folder / "cache"), CAUSAL_CONV1D_FORCE_BUILD="TRUE"
        )
        seconds = {}
        for label in ("archpin", "archpin, second environment"):
            python = environment_with_torch(folder, str(len(seconds)), variables)
            command = [*ARCHPIN, "install", requirement, "--python", python, "--no-validate", *MACHINE]
            seconds[label] = timed(command, folder, variables).seconds
            print(f"{label}: {seconds[label]:.1f} s", flush=True)
        python = environment_with_torch(folder, "pip", variables)
        # With a list of architectures in the variables, the wrapper leaves the project's own as it is.
        toolchain = CudaToolchain(
            CUDA, [Gpu("T4", (7, 5))], {**os.environ, "CUDAARCHS": ""}, folder / "cache/toolchains"
        )
        variables |= toolchain.assemble(
            folder / "cuda", list(python.glob("lib/*/site-packages")), [], folder / "log"
        )
        variables["PATH"] = f"{python}/bin:{variables['PATH']}"
        flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir"]
        theirs = timed(
            [*PIP, "--python", python / "bin/python", "install", *flags, requirement], folder, variables
        ).seconds
    print(
        f"pip: {theirs:.1f} s",
        *(f"{label}: {each / theirs:.3f} of pip's time" for label, each in seconds.items()),
        sep="\n",
    )


if __name__ == "__main__":
    main()

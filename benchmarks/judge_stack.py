"""Say whether this environment would work on a GPU: judge_stack.py CAPABILITY DRIVER CODE. Imports nothing of archpin's.

The GPU's side rests on what each framework says about its own build, on NVIDIA's support notes, and on the dynamic loader.
"""

import ctypes
import glob
import importlib.util
import os
import re
import sys
from importlib import metadata

capability = tuple(map(int, sys.argv[1].split(".")))
driver = int(sys.argv[2])
versions = {
    each.metadata["Name"].lower().replace("_", "-"): each.version for each in metadata.distributions()
}


def check_driver(what, major):
    assert driver >= {10: 440, 11: 450, 12: 525, 13: 580}[int(major)], f"{what} is for CUDA {major}"


def check_code(what, listed):
    found = [
        (kind, divmod(int(arch), 10)) for kind, arch in re.findall(r"(sm|compute)_(\d+)(?![\da])", listed)
    ]
    fits = (built <= capability and (kind == "compute" or built[0] == capability[0]) for kind, built in found)
    assert any(fits), f"{what} has no code for this GPU"


def check_cudnn():
    for name in (each for each in versions if re.fullmatch(r"nvidia-cudnn-cu\d+", each)):
        version = tuple(map(int, versions[name].split(".")[:2]))
        oldest = (7, 5) if version >= (9, 11) else (5, 0) if version >= (8, 9) else (3, 5)
        assert capability >= oldest, f"cuDNN {versions[name]} does not support this GPU"


def check_loads(path):
    """In a fork, since a plug-in may crash once it is linked. Only a missing library counts."""
    reader, writer = os.pipe()
    if not os.fork():
        try:
            ctypes.CDLL(path, os.RTLD_LAZY)
        except OSError as error:
            os.write(writer, str(error).encode())
        os._exit(0)
    os.close(writer)
    said = os.read(reader, 500).decode()
    assert "cannot open" not in said, said


def folder(module):
    return importlib.util.find_spec(module).submodule_search_locations[0]


if "onnxruntime-gpu" in versions:
    import onnxruntime

    assert "CUDAExecutionProvider" in onnxruntime.get_available_providers(), (
        "onnxruntime has no CUDA provider"
    )
    check_loads(f"{folder('onnxruntime')}/capi/libonnxruntime_providers_cuda.so")
    with open(f"{folder('onnxruntime')}/capi/libonnxruntime_providers_cuda.so", "rb") as library:
        check_driver("onnxruntime", re.search(rb"libcudart\.so\.(\d+)", library.read())[1])
if "torch" in versions:
    import torch

    check_code("torch", torch._C._cuda_getArchFlags() or "")
    check_driver("torch", torch.version.cuda.split(".")[0])
if "ctranslate2" in versions:
    assert glob.glob(f"{folder('ctranslate2')}/../nvidia/cublas/lib/libcublas.so.12"), (
        "ctranslate2 has no cuBLAS 12"
    )
    if glob.glob(f"{folder('ctranslate2')}.libs/libcudnn*.so.8*"):
        assert versions.get("nvidia-cudnn-cu12", "").startswith("8."), "ctranslate2 has no cuDNN 8"
if "tensorflow" in versions:
    import tensorflow

    info = tensorflow.sysconfig.get_build_info()
    if "cuda_version" in info:  # From 2.22 on it lists neither.
        check_code("tensorflow", " ".join(info["cuda_compute_capabilities"]))
        check_driver("tensorflow", info["cuda_version"].split(".")[0])
    loader = ctypes.CDLL(f"{folder('tensorflow')}/libtensorflow_framework.so.2")
    for part in (
        "Cublas",
        "Cudnn",
        "Cufft",
        "Cusolver",
        "Cusparse",
    ):  # Its own loader gives a status, which is 1 for "OK".
        status, name = (ctypes.c_size_t * 2)(), f"Get{part}DsoHandle"
        loader[f"_ZN3tsl8internal9DsoLoader{len(name)}{name}Ev"](status)
        assert status[0] <= 1, f"tensorflow cannot load {part}"
if "jax" in versions and "tensorflow" not in versions:
    (major,) = [name[8:10] for name in versions if re.fullmatch(r"jax-cuda\d+-plugin", name)]
    check_driver("jax", major)
    assert capability >= {"12": (5, 2), "13": (7, 5)}[major], "JAX's installation guide rules out this GPU"
check_cudnn()
exec(sys.argv[3])
os._exit(0)

"""A kernel from NVRTC, and a matrix product from cuBLAS. Without a GPU, only NVRTC can be tried."""

import cupy
from cupy.cuda import nvrtc


def run(on_gpu: bool) -> None:
    program = nvrtc.createProgram("__global__ void nothing() {}", "nothing.cu", [], [])
    nvrtc.compileProgram(program, [])
    if on_gpu:
        square = cupy.ones((2, 2), "float32") * 2
        if (total := float((square @ square).sum())) != 32:
            raise RuntimeError(f"it computed {total} in place of 32")

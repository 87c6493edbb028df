"""Run a model that squares a matrix."""

import numpy
import onnxruntime

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def field(number: int, *parts: bytes) -> bytes:
    """A protobuf field of under 128 bytes. The numbers are those of onnx.proto."""
    body = b"".join(parts)
    return bytes([number << 3 | 2, len(body)]) + body


def model() -> bytes:
    floats = field(2, field(1, b"\x08\x01"))
    node = field(1, field(1, b"x"), field(1, b"x"), field(2, b"y"), field(4, b"MatMul"))
    graph = field(
        7, node, field(2, b"g"), field(11, field(1, b"x"), floats), field(12, field(1, b"y"), floats)
    )
    return b"\x08\x06" + graph + field(8, b"\x10\x0b")


def run(on_gpu: bool) -> None:
    provider = CUDA if on_gpu else CPU
    session = onnxruntime.InferenceSession(model(), providers=[provider])
    if session.get_providers()[0] != provider:
        raise RuntimeError("its CUDA provider did not start, and it would compute on the CPU")
    (square,) = session.run(None, {"x": numpy.ones((2, 2), "float32")})
    if square.sum() != 8:
        raise RuntimeError(f"it computed {square.sum()} in place of 8")

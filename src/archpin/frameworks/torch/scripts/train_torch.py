"""Train a small net with torch on each GPU, and compare with the CPU."""

from __future__ import annotations

import copy
import importlib
from functools import partial
from typing import Any, Iterator

import torch
from torch import nn

STEPS = 3


def losses(net: Any, images: Any, labels: Any, device: Any) -> tuple[list[float], Any]:
    """Also gives the first gradients: some GPUs get the forward pass right and the backward pass wrong."""
    net, images, labels = copy.deepcopy(net).to(device), images.to(device), labels.to(device)
    found: list[float] = []
    for _ in range(STEPS + 1):
        loss = nn.functional.cross_entropy(net(images), labels)
        if loss.device != device:
            raise RuntimeError(f"the loss was computed on {loss.device}, not on {device}")
        net.zero_grad()
        loss.backward()
        if not found:
            gradients = torch.cat([each.grad.flatten() for each in net.parameters()])
        with torch.no_grad():  # By hand: the first use of torch.optim takes seconds.
            for parameter in net.parameters():
                parameter -= 0.05 * parameter.grad
        found.append(loss.item())
    return found, gradients


def same(actual: Any, expected: Any, tolerance: float = 0.02) -> None:
    if not torch.allclose(actual.detach().cpu().float(), expected.detach().float(), tolerance, tolerance):
        raise RuntimeError("the results do not match the CPU")


def train(device: Any) -> str:
    # One of torch's own kernels comes first. Inside cuDNN, a missing kernel gives a vaguer error.
    same(torch.ones(4, device=device) * 2, torch.full((4,), 2.0))
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 4)
    )
    images, labels = torch.randn(16, 3, 8, 8), torch.arange(16) % 4
    found, gradients = losses(net, images, labels, device)
    if not found[-1] < found[0]:
        raise RuntimeError(f"the loss did not fall: {found}")
    if device.type == "cpu":
        return "the loss fell"
    expected = losses(net, images, labels, torch.device("cpu"))
    same(torch.tensor(found), torch.tensor(expected[0]))
    same(gradients, expected[1])
    matmul(device, torch.float16)
    return "the loss fell, and results match the CPU"


def matmul(device: Any, dtype: Any) -> None:
    left, right = (torch.randn(64, 64).div(8).to(dtype) for _ in range(2))
    same(left.to(device) @ right.to(device), left.float() @ right.float())


def rnn(device: Any) -> None:
    net, steps = nn.LSTM(8, 8), torch.randn(4, 2, 8)
    expected = net(steps)[0]
    actual = net.to(device)(steps.to(device))[0]
    actual.sum().backward()
    same(actual, expected)


def fft(device: Any) -> None:
    signal = torch.randn(64)
    same(torch.view_as_real(torch.fft.rfft(signal.to(device))), torch.view_as_real(torch.fft.rfft(signal)))


def attention(device: Any) -> None:
    attend, tokens = nn.functional.scaled_dot_product_attention, torch.randn(1, 2, 16, 32)
    moved = tokens.to(device, torch.float16 if device.type != "cpu" else torch.float32)
    same(attend(moved, moved, moved), attend(tokens, tokens, tokens))


def compiled(device: Any) -> None:
    def function(values: Any) -> Any:
        return (values.sin() + 1).sum(1)

    values = torch.randn(8, 64)
    same(torch.compile(function)(values.to(device)), function(values))


def boxes(device: Any) -> None:
    """Runs one of torchvision's own kernels."""
    nms = importlib.import_module("torchvision.ops").nms
    corners = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1]], device=device)
    if nms(corners, torch.tensor([0.9, 0.8], device=device), 0.5).tolist() != [0]:
        raise RuntimeError("torchvision's nms gave a wrong result")


def on_mps() -> str:
    if not torch.backends.mps.is_available():
        raise RuntimeError("MPS is not available")
    return train(torch.device("mps", 0))


def gpus(settings: dict[str, Any]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """The targets among those that torch sees. Only NVIDIA's have a capability."""
    backend = torch.xpu if settings["runtime"] == "xpu" else torch.cuda  # ROCm answers to torch.cuda.
    backend.init()  # Raises the real reason, where is_available() only says no.
    for index in range(backend.device_count()):
        if settings["runtime"] == "xpu":
            yield torch.device("xpu", index), ()
        elif settings["runtime"] == "rocm":
            target = getattr(backend.get_device_properties(index), "gcnArchName", "").partition(":")[0]
            if not target or target in settings["architectures"]:
                yield torch.device("cuda", index), ()
        elif list(backend.get_device_capability(index)) in settings["capabilities"]:
            yield torch.device("cuda", index), backend.get_device_capability(index)


def checks(settings: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    # A Mac may keep its GPU from a process, so the CPU is tried too.
    on_cpu = not settings["capabilities"] or settings["runtime"] == "mps"
    devices = [(torch.device("cpu"), ())] if on_cpu else list(gpus(settings))
    if not devices:
        raise RuntimeError("torch sees none of the GPUs that the driver lists")
    for device, capability in devices:
        name = "the CPU" if on_cpu else f"GPU {device.index}"
        yield name, "training", partial(train, device)
        if settings["full"]:
            yield name, "RNN", partial(rnn, device)
            yield name, "FFT", partial(fft, device)
            if hasattr(nn.functional, "scaled_dot_product_attention"):
                yield name, "attention", partial(attention, device)
            if not on_cpu and (not capability or capability >= (8, 0)):
                yield name, "bf16", partial(matmul, device, torch.bfloat16)
            if settings["vision"]:
                yield name, "vision ops", partial(boxes, device)
            has_triton = not on_cpu and settings["compile"] and (not capability or capability >= (7, 0))
            if has_triton and hasattr(torch, "compile"):
                yield name, "compile", partial(compiled, device)
    if on_cpu and settings["capabilities"]:
        yield "MPS", "training", on_mps

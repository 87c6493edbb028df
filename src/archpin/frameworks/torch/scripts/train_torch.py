"""Train a small net with torch on each GPU, and compare with the CPU."""

from __future__ import annotations

import copy
import importlib
from functools import partial
from typing import Any, Iterator

import torch
from torch import nn

STEPS = 3


def losses(net: Any, images: Any, labels: Any, device: Any) -> list[float]:
    net, images, labels = copy.deepcopy(net).to(device), images.to(device), labels.to(device)
    found = []
    for _ in range(STEPS + 1):
        loss = nn.functional.cross_entropy(net(images), labels)
        if loss.device != device:
            raise RuntimeError(f"the loss was computed on {loss.device}, not on {device}")
        net.zero_grad()
        loss.backward()
        with torch.no_grad():  # By hand: the first use of torch.optim takes seconds.
            for parameter in net.parameters():
                parameter -= 0.05 * parameter.grad
        found.append(loss.item())
    return found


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
    found = losses(net, images, labels, device)
    if not found[-1] < found[0]:
        raise RuntimeError(f"the loss did not fall: {found}")
    if device.type == "cpu":
        return "the loss fell"
    same(torch.tensor(found), torch.tensor(losses(net, images, labels, torch.device("cpu"))))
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
    moved = tokens.to(device, torch.float16 if device.type == "cuda" else torch.float32)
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


def devices(capabilities: list[list[int]]) -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    if not capabilities:
        yield "the CPU", torch.device("cpu"), ()
        return
    torch.cuda.init()  # Raises the real reason, where is_available() only says no.
    found = [(index, torch.cuda.get_device_capability(index)) for index in range(torch.cuda.device_count())]
    wanted = [(index, capability) for index, capability in found if list(capability) in capabilities]
    if not wanted:
        raise RuntimeError("torch sees none of the GPUs that the driver lists")
    for index, capability in wanted:
        yield f"GPU {index}", torch.device("cuda", index), capability


def checks(settings: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for name, device, capability in devices(settings["capabilities"]):
        yield name, "training", partial(train, device)
        if settings["full"]:
            yield name, "RNN", partial(rnn, device)
            yield name, "FFT", partial(fft, device)
            if hasattr(nn.functional, "scaled_dot_product_attention"):
                yield name, "attention", partial(attention, device)
            if capability >= (8, 0):
                yield name, "bf16", partial(matmul, device, torch.bfloat16)
            if settings["vision"]:
                yield name, "vision ops", partial(boxes, device)
            if capability >= (7, 0) and settings["compile"] and hasattr(torch, "compile"):
                yield name, "compile", partial(compiled, device)

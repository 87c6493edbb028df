"""Take jitted training steps with JAX on each GPU, and compare with the CPU."""

from __future__ import annotations

from functools import partial
from typing import Any, Iterator

import jax
import jax.numpy as jnp
import numpy as np

STEPS = 3


def loss_of(weights: Any, images: Any, targets: Any) -> Any:
    hidden = jax.nn.relu(jax.lax.conv(images, weights[0], (1, 1), "VALID"))
    return jnp.mean((hidden.reshape(len(images), -1) @ weights[1] - targets) ** 2)


@jax.jit
def step(weights: Any, images: Any, targets: Any) -> Any:
    loss, gradients = jax.value_and_grad(loss_of)(weights, images, targets)
    return loss, [weight - 0.02 * gradients[at] for at, weight in enumerate(weights)]


def losses(device: Any) -> list[float]:
    random = np.random.RandomState(0)
    shapes = [(8, 3, 3, 3), (8 * 6 * 6, 4), (16, 3, 8, 8), (16, 4)]
    arrays = [
        jax.device_put(random.randn(*shape).astype("float32") * (0.1 if at < 2 else 1), device)
        for at, shape in enumerate(shapes)
    ]
    weights, found = arrays[:2], []
    for _ in range(STEPS + 1):
        loss, weights = step(weights, *arrays[2:])
        found.append(float(loss))
    if set(loss.devices()) != {device}:
        raise RuntimeError(f"the loss was computed on {loss.devices()}, not on {device}")
    return found


def train(device: Any) -> str:
    found = losses(device)
    if not found[-1] < found[0]:
        raise RuntimeError(f"the loss did not fall: {found}")
    if device.platform == "cpu":
        return "the loss fell"
    if not np.allclose(found, losses(jax.devices("cpu")[0]), 0.02, 0.02):
        raise RuntimeError("the results do not match the CPU")
    return "the loss fell, and results match the CPU"


def agrees(device: Any, function: Any, expected: Any, dtype: Any) -> None:
    values = np.random.RandomState(0).randn(16, 16).astype("float32") / 4
    actual = function(jax.device_put(values.astype(dtype), device))
    if not np.allclose(np.asarray(actual).astype("complex64"), expected(values), 0.03, 0.03):
        raise RuntimeError("the results do not match the CPU")


def is_target(device: Any, settings: dict[str, Any]) -> bool:
    """Only NVIDIA's GPUs are told apart."""
    own = getattr(device, "compute_capability", None)
    wanted = [".".join(map(str, capability)) for capability in settings["capabilities"]]
    return not wanted or settings["runtime"] != "cuda" or own is None or own in wanted


def checks(settings: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    wanted = settings["capabilities"]
    if wanted and jax.default_backend() == "cpu":
        try:
            jax.devices({"xpu": "oneapi"}.get(settings["runtime"], settings["runtime"]))
        except RuntimeError as error:
            raise RuntimeError(f"JAX fell back to the CPU: {error}") from None
        raise RuntimeError("JAX fell back to the CPU")
    devices = [each for each in jax.local_devices() if is_target(each, settings)]
    if not devices:
        raise RuntimeError("JAX sees none of the GPUs that the driver lists")
    for device in devices:
        name = f"GPU {device.id}" if wanted else "the CPU"
        yield name, "training", partial(train, device)
        if settings["full"]:
            yield name, "FFT", partial(agrees, device, jnp.fft.fft, np.fft.fft, "float32")
            if wanted and (
                settings["runtime"] != "cuda" or float(getattr(device, "compute_capability", 0)) >= 8
            ):
                yield (
                    name,
                    "bf16",
                    partial(agrees, device, lambda each: each @ each, lambda each: each @ each, jnp.bfloat16),
                )

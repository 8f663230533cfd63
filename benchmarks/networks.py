"""Time one training step of small networks against PyTorch, in float32 on one thread.

    python -m benchmarks.networks [-k SUBSTR]

A step is the loss, its gradient, the running statistics and a gradient descent update. Both sides
start from the same weights, and must agree on the losses of the first steps before they are timed.
PyTorch's time is the better of its two memory formats.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from time import process_time

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_name] = "1"

import numpy as np  # noqa: E402
import torch  # noqa: E402

import undertow as ut  # noqa: E402
from undertow import nn  # noqa: E402

RATE, CLASSES, ROUNDS, TURN = 0.01, 10, 10, 0.05
Step = Callable[[], float]


def flatten(x):
    return x.reshape(len(x), -1)


pool = partial(nn.max_pool2d, kernel_size=2)


def network(channels: int, side: int, pools: int) -> nn.Chain:
    first = nn.Conv(channels, 16, (3, 3), padding=1), nn.BatchNorm(16), nn.relu
    second = nn.Conv(16, 32, (3, 3), padding=1), nn.BatchNorm(32), nn.relu
    dense = nn.Dense(32 * (side >> pools) ** 2, CLASSES)
    return nn.Chain(*first, *[pool] * (pools - 1), *second, pool, flatten, dense)


# name: (batch, channels, side of an image, poolings)
CASES = {
    "digits": (64, 1, 8, 1),
    "digits, two poolings": (64, 1, 8, 2),
    "28x28": (64, 1, 28, 1),
    "28x28, two poolings": (64, 1, 28, 2),
    "3x32x32, batch 10": (10, 3, 32, 2),
    "3x64x64, batch 1": (1, 3, 64, 2),
}


def undertow_step(model: nn.Chain, images: np.ndarray, labels: np.ndarray) -> Step:
    params, state = model.init(0, np.float32)

    @ut.value_and_grad(has_aux=True, backend="native")
    def loss(params, state, images, labels):
        logits, state = model(images, params, state, training=True)
        return -nn.log_softmax(logits)[np.arange(len(labels)), labels].mean(), state

    def step() -> float:
        nonlocal state
        (value, state), gradient = loss(params, state, images, labels)
        for layer, slopes in zip(params, gradient):
            for name in layer:
                layer[name] -= RATE * slopes[name]
        return float(value)

    return step


def as_module(layer, params: dict[str, np.ndarray]) -> torch.nn.Module:
    match layer:
        case nn.Conv():
            module = torch.nn.Conv2d(layer.in_channels, layer.out_channels, 3, padding=1)
        case nn.BatchNorm():
            module = torch.nn.BatchNorm2d(layer.num_features)
        case nn.Dense():
            module = torch.nn.Linear(layer.in_features, layer.out_features)
        case _:
            kinds = {nn.relu: torch.nn.ReLU(True), pool: torch.nn.MaxPool2d(2)}
            module = {**kinds, flatten: torch.nn.Flatten()}[layer]
    module.load_state_dict({name: torch.tensor(x) for name, x in params.items()}, strict=False)
    return module


def torch_step(
    model: nn.Chain, images: np.ndarray, labels: np.ndarray, layout: torch.memory_format
) -> Step:
    modules = map(as_module, model.layers, model.init(0, np.float32)[0])
    twin = torch.nn.Sequential(*modules).to(memory_format=layout)
    optimiser = torch.optim.SGD(twin.parameters(), RATE)
    x, y = torch.tensor(images).to(memory_format=layout), torch.tensor(labels)

    def step() -> float:
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(twin(x), y)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def best_times(steps: list[Step]) -> list[float]:
    """The contenders take turns, so that a busy machine slows them alike."""
    best = [np.inf] * len(steps)
    for _ in range(ROUNDS):
        for k, step in enumerate(steps):
            stop = process_time() + TURN
            while (start := process_time()) < stop:
                step()
                best[k] = min(best[k], process_time() - start)
    return best


def measure(batch: int, channels: int, side: int, pools: int) -> tuple[float, float, float]:
    """Seconds for undertow's first step, for its later ones, and for PyTorch's."""
    rng, model = np.random.default_rng(0), network(channels, side, pools)
    data = rng.random((batch, channels, side, side), np.float32), rng.integers(CLASSES, size=batch)
    ours = undertow_step(model, *data)
    theirs = [torch_step(model, *data, x) for x in (torch.contiguous_format, torch.channels_last)]
    start = process_time()
    losses = [ours(), ours(), ours()]
    first = process_time() - start
    for step in theirs:
        np.testing.assert_allclose(losses, [step() for _ in losses], rtol=2e-3)
    steady, *rivals = best_times([ours, *theirs])
    return first, steady, min(rivals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="SUBSTR", help="only names that contain this")
    wanted = parser.parse_args().k
    np.empty(30 << 20, np.uint8)  # once freed, it stops glibc from returning PyTorch's temporaries
    print(f"{'network':24}{'first step':>12}{'undertow':>12}{'PyTorch':>12}{'ratio':>8}")
    for name, case in CASES.items():
        if wanted in name:
            first, ours, theirs = measure(*case)
            times = f"{first:10.2f} s{1e3 * ours:9.2f} ms{1e3 * theirs:9.2f} ms"
            print(f"{name:24}{times}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()

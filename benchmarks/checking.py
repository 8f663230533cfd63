"""What a contender has to get right before it is timed."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

PEERS = ("jax", "torch", "autograd")
PRIMALS = ("numpy", "numba", "undertow.jit")

Args = tuple[Any, ...]


class Wrong(Exception):
    """A contender returned, but not with the right answer."""


def _expect(what: str, got: Any, want: Any, tolerance: float, floor: float = 0.0) -> None:
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise Wrong(f"{what} is {got.dtype}{got.shape}, expected {want.dtype}{want.shape}")
    error, scale = np.max(np.abs(got - want)), np.max(np.abs(want))
    if not error <= tolerance * scale + floor:
        raise Wrong(f"{what} is off by {error:.3g} on a scale of {scale:.3g}")


class Case:
    """One input, and what plain calls say about it."""

    STEP = 1e-6

    def __init__(self, w: Workload, seed: int) -> None:
        self.argnums, self.before, self.after = w.argnums, w.args(seed), w.args(seed)
        self.value = w.function(*self.after)
        self.mutated = [
            i for i, a in enumerate(self.before) if not np.array_equal(a, self.after[i])
        ]
        self.agreed: tuple[str, Any] | None = None  # the first gradient to pass
        rng = np.random.default_rng(seed + 1000)
        self.slopes = []
        for i in w.argnums:
            x = self.before[i]
            direction = rng.standard_normal(np.shape(x)) * (np.abs(x) + 0.1 * np.mean(np.abs(x)))
            ends = []
            for step in (self.STEP, -self.STEP):
                args = list(copy.deepcopy(self.before))
                args[i] = x + step * direction
                ends.append(w.function(*args))
            self.slopes.append((direction, (ends[0] - ends[1]) / (2 * self.STEP)))

    def check(self, tool: str, out: Any, args: Args) -> None:
        """Raise Wrong unless the value, the gradients and the effects on `args` are right."""
        _expect("value", out if tool in PRIMALS else out[0], self.value, 1e-9)
        if tool not in PEERS:  # the peers' versions are pure
            for i, (got, want) in enumerate(zip(args, self.after, strict=True)):
                _expect(f"argument {i} after the call", got, want, 1e-9)
        if tool in PRIMALS:
            return
        grads = [np.array(g) if tool != "torch" else g.numpy() for g in out[1]]
        for i, grad, (direction, slope) in zip(self.argnums, grads, self.slopes, strict=True):
            if grad.shape != direction.shape:
                raise Wrong(f"gradient {i} has shape {grad.shape}, expected {direction.shape}")
            noise = 1e-5 * np.linalg.norm(grad * direction) + 1e-8 * abs(self.value)
            _expect(f"slope along argument {i}", np.sum(grad * direction), slope, 1e-5, noise)
        rival, wanted = self.agreed = self.agreed or (tool, grads)
        for i, grad, want in zip(self.argnums, grads, wanted, strict=True):
            _expect(f"gradient {i}, against {rival},", grad, want, 1e-7)

"""Adam (Kingma and Ba, 2015), with each step projected onto the bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

MAXITER = 1000
_CONVERGED = 0, "The gradient is within gtol."
_EXHAUSTED = 1, "Maximum number of iterations has been reached."
_NOT_FINITE = 3, "The function or its gradient is not finite."
_STOPPED = 99, "`callback` raised `StopIteration`."


def adam(
    value_and_gradient: Callable[[Any], tuple[Any, Any]],
    start: Any,
    limits: tuple[Any, Any] | None,
    callback: Callable[[Any], None],
    *,
    learning_rate: float | Callable[[int], float] = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    maxiter: int = MAXITER,
    gtol: float = 1e-5,
) -> Any:
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ValueError(f"beta1 and beta2 must lie in [0, 1), but are {beta1} and {beta2}")
    if limits is not None and np.any(limits[0] > limits[1]):
        raise ValueError("An upper bound is less than the corresponding lower bound.")

    def project(x: Any) -> Any:
        return x if limits is None else np.clip(x, *limits)

    def verdict() -> tuple[int, str] | None:
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return _NOT_FINITE
        free = gradient if limits is None else x - project(x - gradient)
        if np.abs(free).max() <= gtol:
            return _CONVERGED
        return _EXHAUSTED if steps >= maxiter else None

    x, steps = project(start), 0
    mean, square = np.zeros_like(x), np.zeros_like(x)
    value, gradient = value_and_gradient(x)
    while (outcome := verdict()) is None:
        rate = learning_rate(steps) if callable(learning_rate) else learning_rate
        steps += 1
        mean += (1 - beta1) * (gradient - mean)
        square += (1 - beta2) * (gradient * gradient - square)
        spread = np.sqrt(square / (1 - beta2**steps)) + eps
        x = project(x - rate / (1 - beta1**steps) * mean / spread)
        value, gradient = value_and_gradient(x)
        try:
            callback(OptimizeResult(x=x, fun=value, nit=steps))
        except StopIteration:
            outcome = _STOPPED
            break
    status, message = outcome
    counts = {"nit": steps, "nfev": steps + 1, "njev": steps + 1}
    return OptimizeResult(
        message=message, success=not status, status=status, fun=value, x=x, jac=gradient, **counts
    )

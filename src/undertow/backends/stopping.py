"""What `stop_gradient` does to the numbers of another tool or backend."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from undertow.backends.flattening import running_backend
from undertow.backends.numerical import ComplexStep
from undertow.backends.tools import is_tracer, load, tool_of


def carries_derivative(x: Any) -> bool:
    return is_tracer(x) or (tool_of(x) == "torch" and x.requires_grad)


def detached(x: Any) -> Any:
    """A constant copy, or None if `x` is nothing that another tool or backend differentiates."""
    tool, backend = tool_of(x), running_backend()
    if tool == "torch":
        return x.detach().clone()
    if tool == "jax":
        return load("jax").lax.stop_gradient(x)
    if tool == "autograd":
        return copy.deepcopy(load("autograd.tracer").getval(x))
    if backend is not None and isinstance(x, backend.array_types):
        return backend.asarray(backend.to_numpy(x))
    if isinstance(backend, ComplexStep):  # the imaginary part is the derivative
        if isinstance(x, complex | np.complexfloating):
            return type(x)(x.real)
        if isinstance(x, np.ndarray) and x.dtype.kind == "c":
            return x.real.astype(x.dtype)
    return None

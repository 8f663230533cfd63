"""Automatic differentiation of the NumPy code you already have, compiled through LLVM."""

from undertow.errors import UnsupportedError
from undertow.operators.differentiate import (
    grad,
    hvp,
    jit,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from undertow.operators.explain import explain
from undertow.trees import Tangent

__all__ = [
    "Tangent",
    "UnsupportedError",
    "explain",
    "grad",
    "hvp",
    "jit",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]

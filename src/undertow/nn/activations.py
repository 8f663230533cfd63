"""Activation functions. At a kink each has the slope that PyTorch gives it."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from undertow.nn.arguments import Array, as_floats


def relu(input: ArrayLike) -> Array:
    """max(0, x), with slope 0 at 0."""
    return np.maximum(0, as_floats(input))


def leaky_relu(input: ArrayLike, negative_slope: float = 0.01) -> Array:
    """x where it is positive, and `negative_slope` times x elsewhere."""
    x = as_floats(input)
    return relu(x) + float(negative_slope) * np.minimum(x, 0)


def elu(input: ArrayLike, alpha: float = 1.0) -> Array:
    """x where it is positive, and alpha (exp(x) - 1) elsewhere."""
    x = as_floats(input)
    return relu(x) + float(alpha) * np.expm1(np.minimum(x, 0))


def selu(input: ArrayLike) -> Array:
    """The multiple of `elu` that keeps a standard normal input at mean 0 and variance 1."""
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


def gelu(input: ArrayLike, approximate: str = "none") -> Array:
    """x times the normal distribution function of x, or with "tanh" its usual approximation."""
    x = as_floats(input)
    if approximate == "none":
        step = special.erf(x * math.sqrt(0.5))
    elif approximate == "tanh":
        step = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return cast(Array, 0.5 * x * (1 + step))


def sigmoid(input: ArrayLike) -> Array:
    """1 / (1 + exp(-x))"""
    return cast(Array, special.expit(as_floats(input)))


def logsigmoid(input: ArrayLike) -> Array:
    """log(sigmoid(x)), with no underflow."""
    return cast(Array, special.log_expit(as_floats(input)))


def tanh(input: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(as_floats(input))


def silu(input: ArrayLike) -> Array:
    """x sigmoid(x), also called swish."""
    x = as_floats(input)
    return x * sigmoid(x)


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """log(1 + exp(beta x)) / beta, or x itself where beta x exceeds `threshold`."""
    x, beta, threshold = as_floats(input), float(beta), float(threshold)
    scaled = beta * x
    return np.where(scaled > threshold, x, np.log1p(np.exp(np.minimum(scaled, threshold))) / beta)


def mish(input: ArrayLike) -> Array:
    """x tanh(softplus(x))"""
    x = as_floats(input)
    return x * np.tanh(softplus(x))


def softmax(input: ArrayLike, dim: int = -1) -> Array:
    """exp(x), scaled to sum to 1 along the axis `dim`."""
    return cast(Array, special.softmax(as_floats(input), dim))


def log_softmax(input: ArrayLike, dim: int = -1) -> Array:
    """log(softmax(x)), with no underflow."""
    return cast(Array, special.log_softmax(as_floats(input), dim))

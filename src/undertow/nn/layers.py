"""Layers: immutable descriptions, whose parameters and state are trees that the caller holds."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from undertow.nn.arguments import (
    Array,
    Shape,
    Sizes,
    as_floats,
    per_axis,
    per_group,
    whole_number,
    with_shape,
)
from undertow.nn.convolution import convolve, margins_for
from undertow.nn.noise import dropout, probability
from undertow.nn.normalisation import as_shape, batch_norm, group_norm, layer_norm

Tree = Any
Generator = np.random.Generator


class Layer(abc.ABC):
    """A subclass defines `__call__`, and `build` if it has parameters or state."""

    def init(self, rng: Generator | int, dtype: DTypeLike = np.float64) -> tuple[Tree, Tree]:
        """New parameters and state, from a generator or a seed."""
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        return self.build(np.random.default_rng(rng), np.dtype(dtype))

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        """What `init` returns."""
        return {}, {}

    @abc.abstractmethod
    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        """The output and the next state."""


def _is_training(layer: Layer, training: bool | None) -> bool:
    """Either default would be silently wrong half of the time."""
    if training is None:
        raise TypeError(
            f"{type(layer).__name__} acts differently in training; "
            "call the model with training=True or training=False"
        )
    return training


def _parameters(layer: Layer, params: Tree, shape: Shape, has_bias: bool) -> tuple[Array, Any]:
    """The weight and the bias, once they are known to be this layer's."""
    names = ["bias", "weight"] if has_bias else ["weight"]
    if not isinstance(params, dict) or sorted(params) != names:
        raise TypeError(
            f"the parameters of {layer} must be a dict of {names}; "
            "call model(x, params, state) with the trees from model.init"
        )
    return with_shape("weight", params["weight"], shape), params["bias"] if has_bias else None


def _uniform(rng: Generator, dtype: np.dtype[Any], shape: Shape, has_bias: bool) -> Tree:
    """PyTorch's default: within 1 / sqrt(the number of inputs to one output)."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    shapes = {"weight": shape, "bias": shape[:1]} if has_bias else {"weight": shape}
    return {name: rng.uniform(-bound, bound, size).astype(dtype) for name, size in shapes.items()}


def _identity(dtype: np.dtype[Any], shape: Sizes, affine: bool) -> Tree:
    return {"weight": np.ones(shape, dtype), "bias": np.zeros(shape, dtype)} if affine else {}


@dataclass(frozen=True)
class Dense(Layer):
    """x @ weight.T + bias, over the last axis."""

    in_features: int
    out_features: int
    bias: bool = True

    def __post_init__(self) -> None:
        whole_number("in_features", self.in_features)
        whole_number("out_features", self.out_features)

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        return _uniform(rng, dtype, (self.out_features, self.in_features), self.bias), {}

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        weight, bias = _parameters(self, params, (self.out_features, self.in_features), self.bias)
        x = as_floats(x)
        if x.shape[-1:] != weight.shape[1:]:
            raise ValueError(
                f"{self} needs a last axis of length {self.in_features}, not shape {x.shape}"
            )
        y = x @ weight.T
        return y if bias is None else y + with_shape("bias", bias, weight.shape[:1]), state


@dataclass(frozen=True)
class Conv(Layer):
    """A convolution over as many axes as `kernel_size` has entries."""

    in_channels: int
    out_channels: int
    kernel_size: Shape
    stride: Sizes = 1
    padding: Sizes | str = 0
    dilation: Sizes = 1
    groups: int = 1
    bias: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.kernel_size, tuple) or len(self.kernel_size) not in (1, 2, 3):
            raise TypeError(
                "kernel_size must be a tuple of 1 to 3 lengths, such as (3, 3) for images, "
                f"not {self.kernel_size!r}"
            )
        dims = len(self.kernel_size)
        per_group("input channels", whole_number("in_channels", self.in_channels), self.groups)
        per_group("output channels", whole_number("out_channels", self.out_channels), self.groups)
        margins_for(
            self.padding,
            per_axis("kernel_size", self.kernel_size, dims),
            per_axis("stride", self.stride, dims),
            per_axis("dilation", self.dilation, dims),
        )

    def _shape(self) -> Shape:
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        return _uniform(rng, dtype, self._shape(), self.bias), {}

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        weight, bias = _parameters(self, params, self._shape(), self.bias)
        options = self.stride, self.padding, self.dilation, self.groups
        return convolve(len(self.kernel_size), x, weight, bias, *options), state


def _scale_and_shift(layer: Layer, params: Tree, shape: Shape, affine: bool) -> tuple[Any, Any]:
    return _parameters(layer, params, shape, has_bias=True) if affine else (None, None)


def _with_channels(layer: Layer, x: ArrayLike, channels: int) -> Array:
    x = as_floats(x)
    if x.shape[1:2] != (channels,):
        raise ValueError(f"{layer} needs a shape (batch, {channels}, ...), not {x.shape}")
    return x


@dataclass(frozen=True)
class BatchNorm(Layer):
    """`batch_norm`, with the running statistics as its state."""

    num_features: int
    eps: float = 1e-5
    momentum: float = 0.1
    affine: bool = True

    def __post_init__(self) -> None:
        whole_number("num_features", self.num_features)

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        n = self.num_features
        state = {"running_mean": np.zeros(n, dtype), "running_var": np.ones(n, dtype)}
        return _identity(dtype, n, self.affine), state

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        weight, bias = _scale_and_shift(self, params, (self.num_features,), self.affine)
        x, training = _with_channels(self, x, self.num_features), _is_training(self, training)
        mean, variance = state["running_mean"].copy(), state["running_var"].copy()
        y = batch_norm(x, mean, variance, weight, bias, training, self.momentum, self.eps)
        return y, {"running_mean": mean, "running_var": variance}


@dataclass(frozen=True)
class LayerNorm(Layer):
    """`layer_norm`, over the last axes."""

    normalized_shape: Sizes
    eps: float = 1e-5
    elementwise_affine: bool = True

    def __post_init__(self) -> None:
        as_shape(self.normalized_shape)

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        return _identity(dtype, self.normalized_shape, self.elementwise_affine), {}

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        shape = as_shape(self.normalized_shape)
        weight, bias = _scale_and_shift(self, params, shape, self.elementwise_affine)
        return layer_norm(x, shape, weight, bias, self.eps), state


@dataclass(frozen=True)
class GroupNorm(Layer):
    """`group_norm`, with a scale and a shift for each channel."""

    num_groups: int
    num_channels: int
    eps: float = 1e-5
    affine: bool = True

    def __post_init__(self) -> None:
        per_group("channels", whole_number("num_channels", self.num_channels), self.num_groups)

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        return _identity(dtype, self.num_channels, self.affine), {}

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        weight, bias = _scale_and_shift(self, params, (self.num_channels,), self.affine)
        x = _with_channels(self, x, self.num_channels)
        return group_norm(x, self.num_groups, weight, bias, self.eps), state


@dataclass(frozen=True)
class Dropout(Layer):
    """`dropout`. Its state holds a generator of its own, which advances in place."""

    p: float = 0.5

    def __post_init__(self) -> None:
        probability(self.p)

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        return {}, {"rng": np.random.default_rng(rng.integers(2**63))}

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        return dropout(x, self.p, _is_training(self, training), rng=state["rng"]), state


@dataclass(frozen=True, init=False)
class Chain(Layer):
    """Layers and plain functions of one array, in order. Its trees have one entry for each."""

    layers: tuple[Layer | Callable[[Array], Array], ...]

    def __init__(self, *layers: Layer | Callable[[Array], Array]) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(
                    "a Chain takes layers and functions, as in Chain(Dense(2, 3), relu), "
                    f"not {layer!r}"
                )
        object.__setattr__(self, "layers", layers)

    def build(self, rng: Generator, dtype: np.dtype[Any]) -> tuple[Tree, Tree]:
        pairs: list[tuple[Tree, Tree]] = [
            x.build(rng, dtype) if isinstance(x, Layer) else ({}, {}) for x in self.layers
        ]
        return tuple(params for params, _ in pairs), tuple(state for _, state in pairs)

    def __call__(
        self, x: ArrayLike, params: Tree, state: Tree, *, training: bool | None = None
    ) -> tuple[Array, Tree]:
        if len(params) != len(self.layers) or len(state) != len(self.layers):
            raise ValueError(
                f"this Chain has {len(self.layers)} layers, but params and state have "
                f"{len(params)} and {len(state)} entries; use the trees from model.init"
            )
        y, states = np.asarray(x), []
        for layer, own_params, own_state in zip(self.layers, params, state):
            if isinstance(layer, Layer):
                y, own_state = layer(y, own_params, own_state, training=training)
            else:
                y = layer(y)
            states.append(own_state)
        return y, tuple(states)

"""Families of functions for the angular velocity.

A regressor maps scaled times `s`, which run from -1 to 1, to one row of three numbers each, in
units of the speed cap. It is an immutable description, and its parameters are a separate tree.
`xp` is NumPy, or the library that was chosen with `vjp=`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from undertow.sphere.checks import require_count
from undertow.sphere.geometry import Array


class Regressor(Protocol):
    def initial(self, rng: np.random.Generator) -> Any:
        """Parameters to start training from."""

    def __call__(self, parameters: Any, s: Array, xp: Any = np) -> Array:
        """An array of shape `(len(s), 3)`, in which row i depends on `s[i]` alone."""


@dataclass(frozen=True)
class Network:
    """Dense tanh layers on sines and cosines of time.

    The slowest wave makes half a cycle over the span, so the two ends are independent. With
    `periodic=True` it makes a whole cycle, as in SphereUDE, which forces L(a) = L(b).
    """

    hidden: tuple[int, ...] = (10, 10, 10)
    frequencies: int = 4
    periodic: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        require_count("The number of hidden layers", len(self.hidden), 0, 8)
        for width in self.hidden:
            require_count("The width of a hidden layer", width, 1, 256)
        require_count("frequencies", self.frequencies, 1, 64)

    def initial(self, rng: np.random.Generator) -> list[list[Array]]:
        sizes = (2 * self.frequencies, *self.hidden, 3)
        layers = [[rng.normal(0, n**-0.5, (n, m)), np.zeros(m)] for n, m in pairwise(sizes)]
        layers[-1][0] *= 0.1  # a slow start, so that the first path does not wind round the globe
        return layers

    def __call__(self, parameters: list[list[Array]], s: Array, xp: Any = np) -> Array:
        slowest = np.pi if self.periodic else np.pi / 2
        phase = s[:, None] * xp.asarray(slowest * np.arange(1, self.frequencies + 1))
        h: Array = xp.concatenate([xp.sin(phase), xp.cos(phase)], axis=1)
        for weight, bias in parameters:
            h = xp.tanh(h @ weight + bias)
        return h


@dataclass(frozen=True)
class Spline:
    """A clamped cubic B-spline with evenly spaced knots."""

    points: int = 10
    _knots: Array = field(init=False, repr=False, compare=False)
    _edges: Array = field(init=False, repr=False, compare=False)
    _scales: tuple[Array, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_count("The number of control points", self.points, 4, 500)
        knots = np.pad(np.linspace(-1, 1, self.points - 2), 3, mode="edge")
        # The first and last pieces go on for ever, so a difference can step past either end.
        edges = np.pad(knots[4:-4], 4, constant_values=(-np.inf, np.inf))
        widths = [knots[degree:] - knots[:-degree] for degree in (1, 2, 3)]
        scales = tuple(np.divide(1, w, out=np.zeros_like(w), where=w > 0) for w in widths)
        for name, value in ("_knots", knots), ("_edges", edges), ("_scales", scales):
            object.__setattr__(self, name, value)

    def initial(self, rng: np.random.Generator) -> Array:
        return rng.normal(0, 0.3, (self.points, 3))

    def __call__(self, parameters: Array, s: Array, xp: Any = np) -> Array:
        return self._basis(s, 3, xp) @ parameters

    def slope(self, parameters: Array, s: Array) -> Array:
        """The derivative in `s`, in closed form."""
        lower = 3 * self._basis(s, 2, np) * self._scales[2]
        slope: Array = (lower[:, :-1] - lower[:, 1:]) @ parameters
        return slope

    def _basis(self, s: Array, degree: int, xp: Any) -> Array:
        """The Cox-de Boor recurrence."""
        s, knots, edges = s[:, None], xp.asarray(self._knots), xp.asarray(self._edges)
        basis: Array = xp.where((xp.real(s) >= edges[:-1]) & (xp.real(s) < edges[1:]), 1.0, 0.0)
        for d, scale in enumerate(self._scales[:degree], 1):
            lower = basis * xp.asarray(scale)
            basis = (s - knots[: -d - 1]) * lower[:, :-1] + (knots[d + 1 :] - s) * lower[:, 1:]
        return basis


def capped(z: Array, xp: Any = np) -> Array:
    """Each row, shrunk smoothly to a length below 1."""
    length = _length(z, xp)
    shrunk: Array = z * (xp.tanh(length) / length)
    return shrunk


def capped_slope(z: Array, slope: Array) -> Array:
    """The derivative of `capped(z)`, given that of `z`."""
    length = _length(z, np)
    gain, along = np.tanh(length) / length, z * np.sum(z * slope, axis=1, keepdims=True) / length**2
    result: Array = gain * slope + (1 - np.tanh(length) ** 2 - gain) * along
    return result


def _length(z: Array, xp: Any) -> Array:
    # No abs or norm, which a complex step cannot pass through.
    length: Array = xp.sqrt(xp.sum(z * z, axis=1, keepdims=True) + 1e-16)
    return length

"""Families of functions for the angular velocity.

A regressor maps scaled times `s`, which run from -1 to 1, to one row of three numbers each, in
units of the speed cap. It is an immutable description, and its parameters are a separate tree.
`xp` is NumPy, or the library that was chosen with `vjp=`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy.interpolate import BSpline

from undertow.sphere.checks import InputError, require_count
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
    """A clamped cubic B-spline. Its `points` - 2 `knots` rise from -1 to 1, evenly by default."""

    points: int = 10
    knots: tuple[float, ...] | None = field(default=None, repr=False)
    _edges: Array = field(init=False, repr=False, compare=False)
    _powers: Array = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_count("The number of control points", self.points, 4, 500)
        edges = np.linspace(-1, 1, self.points - 2) if self.knots is None else np.array(self.knots)
        if edges.shape != (self.points - 2,) or not (
            edges[0] == -1 and edges[-1] == 1 and np.all(np.diff(edges) > 0)
        ):
            raise InputError(
                f"The knots do not suit a spline of {self.points} control points.",
                f"give {self.points - 2} numbers that rise from -1 to 1.",
            )
        # On each piece, the Taylor coefficients of the four basis functions that are not zero.
        basis = BSpline(np.pad(edges, 3, mode="edge"), np.eye(self.points), 3)
        taylor = np.array([basis(edges[:-1], n) / math.factorial(n) for n in range(4)])
        powers = np.stack([taylor[:, piece, piece : piece + 4] for piece in range(len(edges) - 1)])
        for name, value in ("knots", tuple(edges.tolist())), ("_edges", edges), ("_powers", powers):
            object.__setattr__(self, name, value)

    def initial(self, rng: np.random.Generator) -> Array:
        return rng.normal(0, 0.3, (self.points, 3))

    def __call__(self, parameters: Array, s: Array, xp: Any = np) -> Array:
        r, c, nearby = self._pieces(parameters, s, xp)
        basis = c[:, 0] + r * (c[:, 1] + r * (c[:, 2] + r * c[:, 3]))
        z: Array = xp.sum(basis[:, :, None] * nearby, axis=1)
        return z

    def slope(self, parameters: Array, s: Array) -> Array:
        """The derivative in `s`, in closed form."""
        r, c, nearby = self._pieces(parameters, s, np)
        basis = c[:, 1] + r * (2 * c[:, 2] + r * 3 * c[:, 3])
        slope: Array = np.sum(basis[:, :, None] * nearby, axis=1)
        return slope

    def _pieces(self, parameters: Array, s: Array, xp: Any) -> tuple[Array, Array, Array]:
        """For each time: how far it is into its piece, and that piece's powers and points."""
        edges = xp.asarray(self._edges)
        # The first and last pieces go on for ever, so a difference can step past either end.
        piece = xp.sum(xp.real(s)[:, None] >= edges[1:-1], axis=1)
        nearby = parameters[piece[:, None] + xp.arange(4)]
        return (s - edges[piece])[:, None], xp.asarray(self._powers)[piece], nearby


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

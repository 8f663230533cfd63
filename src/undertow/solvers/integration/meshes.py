"""Nodes and weights that suit every derivative of an integrand at once.

A derivative along a direction that mixes all the variables, each in its own unit, is as rough as
the roughest of them. So the mesh is refined for that one function, whatever their number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

ORDER = 12
MOST_ROUNDS = 70
CELLS = 256  # in a piece
ACCEPTABLE = 1e-6  # the estimated error with which refinement may have to stop
_NODES, _WEIGHTS = legendre.leggauss(ORDER)
# From the values at the nodes to the last two Legendre coefficients, which bound the rule's error.
_TAIL = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1))[-2:].T


class Mesh:
    """Gauss rules on intervals, which begin as the pieces between some sorted `ends`.

    An infinite piece is mapped to (0, 1].
    """

    def __init__(self, ends: Any) -> None:
        self.ends = ends
        self.tails = 1.0 * np.isinf(ends[1:]) - np.isinf(ends[:-1])
        self.origins = np.where(self.tails < 0, ends[1:], ends[:-1])
        self.pieces = np.arange(len(ends) - 1)
        self.lows = np.where(self.tails, 0.0, ends[:-1])
        self.highs = np.where(self.tails, 1.0, ends[1:])
        self.left_over: list[tuple[float, float]] = []  # stretches that need extrapolation

    def _rule(self, chosen: Any) -> tuple[Any, Any]:
        """A row of nodes for each of these intervals, and the factors on the standard weights."""
        lows, highs, pieces = self.lows[chosen, None], self.highs[chosen, None], self.pieces[chosen]
        half = (highs - lows) / 2
        x, factors = lows + half + half * _NODES, half * np.ones(ORDER)
        if (is_tail := self.tails[pieces] != 0).any():
            t, own = x[is_tail], pieces[is_tail, None]
            x[is_tail] = self._mapped(t, own)
            factors[is_tail] *= np.maximum(abs(self.origins[own]), 1) / t**2
        return x, factors

    def table(self) -> Any:
        """A row for each node, with its weight."""
        x, factors = self._rule(slice(None))
        return np.column_stack([x.ravel(), (factors * _WEIGHTS).ravel()])

    def pilot(self) -> Any:
        """The same with uneven weights, so that no slope cancels by symmetry."""
        table = self.table()
        table[:, 1] *= generic((len(table),), 0) - 0.9
        return table

    def refine(self, f: Callable[[Any], Any], tolerance: float, most: int) -> None:
        """Until the error is small beside the integral of |f|, or there are `most` intervals."""
        if not len(self.lows):
            return
        errors = sizes = np.zeros(0)
        tolerance /= min(len(self.tails), 100)  # a variable may matter in one piece only
        for round_ in range(MOST_ROUNDS + 1):
            x, factors = self._rule(slice(len(errors), None))
            with np.errstate(all="ignore"):
                y = f(x.ravel()).reshape(x.shape) * factors
                errors = np.concatenate([errors, abs(y @ _TAIL).sum(axis=1)])
                sizes = np.concatenate([sizes, abs(y) @ _WEIGHTS])
            is_finite = np.isfinite(sizes)
            size = sizes[is_finite].sum()
            if is_finite.all() and errors.sum() <= tolerance * size:
                return
            has_room = self.highs - self.lows > 1e-12 * abs(self.highs)
            is_split = is_finite & has_room & (errors > tolerance * size / len(errors))
            if not is_split.any() or len(errors) > most or round_ == MOST_ROUNDS:
                break
            self._halve(is_split)
            errors, sizes = errors[~is_split], sizes[~is_split]
        share = size / len(errors)
        is_stuck = ~is_finite | (errors > tolerance * share) & (~has_room | (round_ == MOST_ROUNDS))
        if not errors[~is_stuck].sum() <= ACCEPTABLE * size:
            is_stuck |= errors > ACCEPTABLE * share
        self._give_up(is_stuck)

    def _give_up(self, is_stuck: Any) -> None:
        """On the cell around each of these intervals, which leaves extrapolation some room."""
        is_tail = self.tails[self.pieces] != 0
        starts = np.where(is_tail, 0, self.ends[:-1][self.pieces])
        widths = np.where(is_tail, 1, np.diff(self.ends)[self.pieces])
        cells = self.pieces * CELLS + ((self.lows + self.highs) / 2 - starts) // (widths / CELLS)
        is_dropped = np.isin(cells, cells[is_stuck])
        for cell in np.unique(cells[is_stuck]):
            own, piece = cells == cell, int(cell // CELLS)
            span = np.array([self.lows[own].min(), self.highs[own].max()])
            with np.errstate(divide="ignore"):
                low, high = np.sort(self._mapped(span, piece) if self.tails[piece] else span)
            self.left_over.append((float(low), float(high)))
        kept = ~is_dropped
        self.lows, self.highs, self.pieces = self.lows[kept], self.highs[kept], self.pieces[kept]

    def _mapped(self, t: Any, pieces: Any) -> Any:
        origins = self.origins[pieces]
        return origins + self.tails[pieces] * np.maximum(abs(origins), 1) * (1 - t) / t

    def _halve(self, chosen: Any) -> None:
        """The new intervals come last."""
        lows, highs, pieces = self.lows[chosen], self.highs[chosen], self.pieces[chosen]
        middles = (lows + highs) / 2
        self.lows = np.concatenate([self.lows[~chosen], lows, middles])
        self.highs = np.concatenate([self.highs[~chosen], middles, highs])
        self.pieces = np.concatenate([self.pieces[~chosen], pieces, pieces])


def generic(shape: tuple[int, ...], seed: int) -> Any:
    """Numbers between 1 and 2 that follow no pattern."""
    index = np.arange(1.0, math.prod(shape) + 1).reshape(shape)
    mixed = (index * index + seed) * 0.6180339887 + index * 0.41421356
    return 1 + mixed - np.floor(mixed)


def in_own_units(values: list[Any], slopes: list[Any]) -> list[Any]:
    """A direction in which each variable matters about equally, given roughly its slope.

    A slope that is nothing beside the others is taken for rounding error, and is not magnified.
    """
    units = [np.max(np.abs(x), initial=0) or 1.0 for x in values]
    slopes = [np.where(np.isfinite(x), abs(x), 0) for x in slopes]
    effect = max(unit * np.max(x, initial=0) for unit, x in zip(units, slopes))
    return [
        generic(x.shape, k) / np.maximum(x, (1e-7 * effect or 1.0) / unit)
        for k, (x, unit) in enumerate(zip(slopes, units))
    ]

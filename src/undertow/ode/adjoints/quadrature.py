"""Integrals of a vector over part of a solve, on panels that follow the solver's steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ode.steppers.marching import (
    EPSILON,
    FINISHED,
    NOT_FINITE,
    TOO_SMALL,
    Control,
    smallest_step,
)

Integrand = Callable[[Any], Any]
OF_ATOL = 1e-7  # each integral is judged by its own size, unless they are all mere rounding


def _gauss(count: int) -> tuple[Any, Any]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _mirrored(half: list[float], sign: int = 1) -> Any:
    return np.array([*(sign * x for x in half[:-1]), *half[::-1]])


# Kronrod's 15 nodes include the 7 of Gauss and Legendre, whose result measures the error.
KRONROD_NODES = 0.5 + 0.5 * _mirrored(
    [
        0.9914553711208126,
        0.9491079123427585,
        0.8648644233597691,
        0.7415311855993944,
        0.5860872354676911,
        0.4058451513773972,
        0.2077849550078985,
        0.0,
    ],
    sign=-1,
)
KRONROD_WEIGHTS = 0.5 * _mirrored(
    [
        0.0229353220105292,
        0.0630920926299786,
        0.1047900103222502,
        0.1406532597155259,
        0.1690047266392679,
        0.1903505780647854,
        0.2044329400752989,
        0.2094821410847278,
    ]
)
_EXCESS = KRONROD_WEIGHTS.copy()
_EXCESS[1::2] -= _gauss(7)[1]


def add_adaptively(
    total: Any,
    integrand: Integrand,
    start: Any,
    end: Any,
    reach: Callable[[Any], Any],
    control: Control,
) -> tuple[int, Any]:
    """Halves a panel until it meets the tolerance. None goes further from `t` than `reach(t)`.

    Returns a solver's status, and the time reached.
    """
    nodes, weights, excess = KRONROD_NODES, KRONROD_WEIGHTS, _EXCESS
    t, size, status = start, np.abs(end - start), FINISHED
    while t != end and status == FINISHED:
        size = np.minimum(size, reach(t))
        edge = end if np.abs(end - t) <= size * (1 + 1e-9) else t + np.copysign(size, end - t)
        part, errors, sizes = np.zeros(len(total)), np.zeros(len(total)), np.zeros(len(total))
        for i in range(len(nodes)):
            value = (edge - t) * integrand(t + nodes[i] * (edge - t))
            part += weights[i] * value
            errors += excess[i] * value
            sizes += weights[i] * np.abs(value)
        rounding = 100 * EPSILON * np.max(sizes, initial=0.0)
        allowed = control.rtol * (np.abs(total) + sizes) + rounding + OF_ATOL * control.atol
        error, size = np.max(np.abs(errors) / allowed, initial=0.0), np.abs(edge - t)
        if error < 1:
            total += part
            t, size = edge, 4 * size
        elif (size := size / 2) < smallest_step(t):
            status = TOO_SMALL if np.isfinite(error) else NOT_FINITE
    return status, t

"""Slopes of special functions by their shapes and orders, most of which have no closed form.

Each is a formula without loops, so it can be differentiated in turn. Operands are float64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from undertow.ir.arithmetic import stop_gradient

# A double exponential rule for an integral from 0 to infinity, whose integrand decays at a rate of
# about one. The nodes are exp(t - exp(-t)) for even steps of t.
_STEPS, _STEP = np.linspace(-3.3, 3.9, 64, retstep=True)
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_STEPS))
# Central differences of order ten. Their error is 2e-12 with a step of _REACH over the rate.
_STENCIL = (5 / 6, -5 / 21, 5 / 84, -5 / 504, 1 / 1260)
_REACH = 0.15


def choose(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


def along_nodes(x: Any) -> Any:
    return np.expand_dims(x, -1)


def _width(slope: Any, curvature: Any) -> Any:
    """Of a tail whose logarithm falls like this. Any width near it gives the same integral."""
    return stop_gradient(1 / (abs(slope) + np.sqrt(curvature)))


def gamma_slope(a: Any, x: Any) -> Any:
    """Of the regularised lower incomplete gamma function, by `a`.

    It is an integral over log(t), along the tail that holds less. The lower one is that of a + 1,
    plus one term, as a small `a` would give it two scales.
    """
    is_inside = np.logical_not((x == 0) | (x == np.inf))
    x = choose(is_inside, x, 1.0)
    is_low = x < a + 1
    shape, way = choose(is_low, a + 1, a), choose(is_low, -1.0, 1.0)
    centred = np.log(x) - choose(is_low, special.digamma(a + 1), special.digamma(a))
    width = _width(x - shape, x)
    s = along_nodes(way * width) * _NODES
    height = np.exp(along_nodes(shape) * s - along_nodes(x) * np.expm1(s))
    integral = width * (_WEIGHTS * height * (along_nodes(centred) + s)).sum(-1)
    term = np.exp(a * np.log(x) - x - special.gammaln(a + 1))
    return choose(is_inside, term * choose(is_low, centred + x * integral, -a * integral), 0.0)


def beta_slope(a: Any, b: Any, x: Any, y: Any, by_first: bool) -> Any:
    """Of the regularised incomplete beta function, by `a` or by `b`. `y` is 1 - x, in full.

    The method is that of `gamma_slope`, over the log-odds, and mirrored so that the tail is low.
    """
    is_inside = np.logical_not((x == 0) | (y == 0))
    x, y = choose(is_inside, x, 0.5), choose(is_inside, y, 0.5)
    is_low = x * (b + 1) < y * (a + 1)
    p, q, z, w = (choose(is_low, *pair) for pair in ((a, b), (b, a), (x, y), (y, x)))
    logs = (choose(u < 0.5, np.log(u), np.log1p(-np.minimum(v, 0.75))) for u, v in ((x, y), (y, x)))
    log_x, log_y = logs
    own, log_own = (a, log_x) if by_first else (b, log_y)
    is_near = is_low if by_first else np.logical_not(is_low)
    centred = log_own + special.digamma(a + b)
    centred = centred - choose(is_near, special.digamma(own + 1), special.digamma(own))
    total = a + b + 1
    width = _width((p + 1) * w - q * z, total * z * w)
    s = along_nodes(width) * _NODES
    shrink = np.log1p(along_nodes(z) * np.expm1(-s))
    height = np.exp(-along_nodes(p + 1) * s - along_nodes(total) * shrink)
    moment = along_nodes(centred + 1 / (a + b)) - shrink - along_nodes(is_near * 1.0) * s
    integral = width * (_WEIGHTS * height * moment).sum(-1)
    term = np.exp(a * log_x + b * log_y - special.betaln(a, b)) / p
    slope = term * (centred + z * (a + b) * integral)
    return choose(is_inside, choose(is_low, slope, -slope), 0.0)


def by_differences(function: Callable[[Any], Any], at: Any, rate: Any) -> Any:
    """For a parameter in which SciPy's function is analytic, and changes by e in 1 / `rate`."""
    step = stop_gradient(_REACH / rate)
    pairs = (function(at + k * step) - function(at - k * step) for k in range(1, len(_STENCIL) + 1))
    return sum(weight * pair for weight, pair in zip(_STENCIL, pairs)) / step


def rate_near(distance: Any) -> Any:
    """The rate that stands for a singularity so far away."""
    return 6 / abs(distance)


def rate_near_poles(b: Any) -> Any:
    """Of a function that has a pole at each integer from zero down."""
    return rate_near(choose(b > 0, b, b - np.rint(b)))


def rate_by_order(v: Any, size: Any) -> Any:
    """A Bessel function goes as (size / 2) ** v / gamma(v), or else turns like sin(pi v)."""
    return np.pi + np.arcsinh((abs(v) + 1) / choose(size == 0, 1.0, size))

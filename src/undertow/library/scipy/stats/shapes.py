"""Formulas that have no special case at shape zero, where SciPy's have one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from undertow.capture.interpreter.attributes import attribute
from undertow.ir import doubts
from undertow.ir.nodes import Doubt
from undertow.library.arrays import to_array, to_operand
from undertow.library.numpy.ufuncs import choose, common_dtype
from undertow.library.sources import by_source
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import call

_X = np.array([0.3, 0.9, 0.1, 0.6])
_SHAPES = np.array([0.0, 0.4, -0.3, 1.0])
_PARETO, _EXTREME = type(stats.genpareto), type(stats.genextreme)


@overlay(stats.rv_continuous._open_support_mask, cases=[Case(stats.uniform, _X - 0.2)])
def open_support_mask(self: Any, x: Any, *shapes: Any) -> Any:
    """At an end of the support, the derivative is the one from inside."""
    low, high = call(attribute(self, "_get_support"), *shapes)
    doubts.doubt(np.less(x, low) | np.greater(x, high), **doubts.attributes(Doubt.OUTSIDE))
    return np.less(low, x) & np.less(x, high)


def _log1p_over(x: Any, c: Any) -> Any:
    """log1p(c * x) / c."""
    x = to_operand(x)
    finite = choose(np.isinf(x), 0, x)
    return to_array(choose(np.isinf(x), x, finite / special.exprel(np.log1p(c * finite))))


@overlay(_PARETO._logsf, cases=[Case(stats.genpareto, _X, _SHAPES)])
def pareto_logsf(self: Any, x: Any, c: Any) -> Any:
    return -_log1p_over(x, c)


@overlay(_PARETO._logpdf, cases=[Case(stats.genpareto, _X, _SHAPES)])
def pareto_logpdf(self: Any, x: Any, c: Any) -> Any:
    hazard = _log1p_over(x, c)
    return -(c + 1) * np.where((c == -1) & np.isinf(hazard), 0, hazard)


@overlay(_EXTREME._loglogcdf, cases=[Case(stats.genextreme, _X, _SHAPES)])
def extreme_loglogcdf(self: Any, x: Any, c: Any) -> Any:
    return -_log1p_over(x, -c)


@overlay(_EXTREME._logpdf, cases=[Case(stats.genextreme, _X, _SHAPES)])
def extreme_logpdf(self: Any, x: Any, c: Any) -> Any:
    t = extreme_loglogcdf(self, x, c)
    at_an_end = np.where((c == 1) & (x == 1), 0, -math.inf)
    return np.where(np.isinf(t), at_an_end, (1 - c) * t - np.exp(t))


@overlay(_EXTREME._ppf, cases=[Case(stats.genextreme, _X, _SHAPES)])
def extreme_ppf(self: Any, q: Any, c: Any) -> Any:
    return -special.boxcox(-np.log(q), c)


@overlay(_EXTREME._isf, cases=[Case(stats.genextreme, _X, _SHAPES)])
def extreme_isf(self: Any, q: Any, c: Any) -> Any:
    return -special.boxcox(-np.log1p(-q), c)


@overlay(stats.yeojohnson, cases=[Case(_X - 0.3, power) for power in (0.0, 0.7, 2.0)])
def yeojohnson(x: Any, lmbda: Any = None) -> Any:
    if lmbda is None:
        return by_source(stats.yeojohnson, x)
    x, power = to_array(x), to_operand(lmbda)
    x = x if x.dtype.kind == "f" else x * 1.0
    x = x.astype(common_dtype(x, power))
    sign = np.where(x >= 0, 1, -1).astype(x.dtype)
    return to_array(sign * special.boxcox1p(sign * x, (1 - sign) + sign * power))

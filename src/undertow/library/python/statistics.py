"""The means and spreads of `statistics`, whose own code works in exact fractions."""

from __future__ import annotations

import functools
import math
import statistics
from typing import Any

import numpy as np

from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import call
from undertow.tracing.tracers import require

_DATA = [0.7, 2.0, -1.3]


def _numbers(data: Any, least: int) -> tuple[Any, Any]:
    """As an array, and the type of the result."""
    items = call(list, data)
    require(call(len, items) >= least, statistics.StatisticsError, "too few data points")
    array = call(np.array, items)
    if array.dtype.kind != "f" or array.ndim != 1:
        raise TypeError("the data are not floats")
    is_plain = type(items) is list and not any(isinstance(x, np.floating) for x in items)
    return array, float if is_plain else array.dtype.type


@overlay(statistics.mean, cases=[Case(_DATA)])
def mean(data: Any) -> Any:
    array, kind = _numbers(data, 1)
    return call(kind, array.mean())


def _variance(lost: int, data: Any) -> Any:
    array, kind = _numbers(data, 1 + lost)
    return call(kind, array.var(ddof=lost))


def _deviation(lost: int, data: Any) -> Any:
    return call(math.sqrt, _variance(lost, data))


for _target, _function, _lost in (
    (statistics.variance, _variance, 1),
    (statistics.pvariance, _variance, 0),
    (statistics.stdev, _deviation, 1),
    (statistics.pstdev, _deviation, 0),
):
    overlay(_target, cases=[Case(_DATA)])(functools.partial(_function, _lost))

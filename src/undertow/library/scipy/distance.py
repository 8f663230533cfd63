"""`scipy.spatial.distance`. A metric reduces the last axis of two arrays that broadcast."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from undertow.ir.nodes import FLOAT, INT
from undertow.library.arrays import empty, into, require_same_length, to_array
from undertow.library.edges import is_finite
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.linalg import euclidean_length
from undertow.library.numpy.matrices import TALL, promoted
from undertow.library.numpy.ufuncs import choose
from undertow.library.samples import MATRIX, OTHER, RISING, SHORT, SQUARE, VECTOR, Expression
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import dispatch, require


def _weights(w: Any, terms: Any) -> Any:
    w = to_array(to_array(w).astype(FLOAT, copy=False))
    require(
        w.ndim == 1 and ~np.any(w < 0), ValueError, "the weights must be a vector, none negative"
    )
    require_same_length(w.shape[0], terms.shape[-1], "the lengths of the weights and the vectors")
    return w


def _total(terms: Any, w: Any) -> Any:
    return (terms if w is None else terms * _weights(w, terms)).sum(-1)


def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _total((u - v) ** 2, w)


def _chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    gaps = _gaps(u, v, w)
    return np.where(np.isnan(without_gradient(gaps)), 0, gaps).max(-1)


def _gaps(u: Any, v: Any, w: Any) -> Any:
    return abs(u - v) if w is None else abs(u - v) * (_weights(w, u) > 0)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if is_certain(p == math.inf):
        return _chebyshev(u, v, w)
    require(
        (p > 0) & (p < math.inf), ValueError, "p must be greater than 0, and finite or constant"
    )
    return _total(abs(u - v) ** p, w) ** (1 / p)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    found = 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))
    # Only rounding leaves the range, and clipping that must not flatten the second derivative.
    return found + without_gradient(np.clip(found, 0, 2) - found)


def _correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    if not centered:
        return _cosine(u, v, w)
    weight = u.shape[-1] if w is None else _weights(w, u).sum()
    u, v = (x - np.expand_dims(_total(x, w) / weight, -1) for x in (u, v))
    return _cosine(u, v, w)


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(size == 0, 1, size), w)


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return np.sqrt((((u - v) @ to_array(VI)) * (u - v)).sum(-1))


_METRICS: dict[str, Any] = {
    "braycurtis": lambda u, v, w=None: _total(abs(u - v), w) / _total(abs(u + v), w),
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": lambda u, v, w=None: _total(abs(u - v), w),
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": lambda u, v, w=None: np.sqrt(_sqeuclidean(u, v, w)),
    "mahalanobis": _mahalanobis,
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: np.sqrt(_sqeuclidean(u, v, np.divide(1, to_array(V)))),
    "sqeuclidean": _sqeuclidean,
}


_NORM_IS_PYTHON_FLOAT = type(distance.euclidean([0.0], [1.0])) is float  # before SciPy 1.18


def _canberra_of_vectors(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    terms = abs(u - v) / np.where(size == 0, 1, size)
    return np.nansum(terms if w is None else terms * _weights(w, terms))


def _chebyshev_of_vectors(u: Any, v: Any, w: Any = None) -> Any:
    """Python's `max` keeps a NaN only if that comes first."""
    first = _gaps(u, v, w)[0]
    return choose(np.isnan(without_gradient(first)), first, _chebyshev(u, v, w))


def _minkowski_of_vectors(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    """By way of `scipy.linalg.norm`. Weights stay outside the power, as they may be zero."""
    gaps = u - v
    weights = None if w is None else _weights(w, gaps)
    is_regular = is_finite(gaps) if w is None else is_finite(gaps, weights)
    require(is_regular, ValueError, "array must not contain infs or NaNs")
    if not is_certain(p == 2):
        return _minkowski(u, v, p, w)
    length = euclidean_length(gaps, weights=weights)
    return dispatch(float, length) if _NORM_IS_PYTHON_FLOAT else length


# SciPy has other code for one pair of vectors than for many, and it treats a NaN differently.
_OF_VECTORS: dict[str, Any] = {
    **_METRICS,
    "canberra": _canberra_of_vectors,
    "chebyshev": _chebyshev_of_vectors,
    "euclidean": lambda u, v, w=None: _minkowski_of_vectors(u, v, 2, w),
    "minkowski": _minkowski_of_vectors,
    "seuclidean": lambda u, v, V: _minkowski_of_vectors(u, v, 2, 1 / to_array(V).astype(FLOAT)),
}


def _between_vectors(name: str, u: Any, v: Any, *args: Any, **options: Any) -> Any:
    u, v = promoted(u, v, at_least=FLOAT)
    require(u.ndim == v.ndim == 1, ValueError, "Input vector should be 1-D.")
    if name in ("braycurtis", "canberra"):
        v = v.astype(FLOAT, copy=False)
    return _OF_VECTORS[name](u, v, *args, **options)


for _name in _METRICS:
    _extra: Any = {"mahalanobis": [np.diag(RISING)], "minkowski": [1.5, RISING]}.get(
        _name, [RISING]
    )
    overlay(getattr(distance, _name), cases=[Case(VECTOR, OTHER, *_extra)])(
        functools.partial(_between_vectors, _name)
    )


def _points(x: Any) -> Any:
    x = to_array(x)
    require(x.ndim == 2, ValueError, "the points must be a 2-dimensional array")
    return to_array(x.astype(FLOAT, copy=False))


def _measured(metric: Any, u: Any, v: Any, samples: list[Any], out: Any, options: Any) -> Any:
    name = metric.lower() if isinstance(metric, str) else None
    if name not in _METRICS:
        return NotImplemented
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(samples), axis=0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        points = np.concatenate(samples)
        require(points.shape[0] > points.shape[1], ValueError, "the covariance matrix is singular")
        centred = points - points.mean(0)
        options["VI"] = np.linalg.inv(centred.T @ centred / (points.shape[0] - 1))
    return into(out, _METRICS[name](u, v, **options))


@overlay(
    distance.cdist,
    cases=[
        Case(TALL, MATRIX),
        Case(TALL, MATRIX, "mahalanobis"),
        Case(MATRIX, TALL, "correlation"),
    ],
)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    a, b = _points(XA), _points(XB)
    require_same_length(a.shape[1], b.shape[1], "the numbers of columns")
    return _measured(metric, a[:, None], b[None], [a, b], out, options)


def _pairs(n: Any) -> tuple[Any, Any]:
    """The row and column of each element above the diagonal, row by row."""
    rows, flat = dispatch(np.arange, n), dispatch(np.arange, n * (n - 1) // 2)
    starts = rows * (2 * n - rows - 1) // 2
    marks = dispatch(np.zeros, n * (n - 1) // 2 + 1, INT)
    marks[starts[1:]] = 1
    row = np.cumsum(marks)[:-1]
    return row, flat - starts[row] + row + 1


@overlay(
    distance.pdist, cases=[Case(TALL), Case(TALL, "seuclidean"), Case(SQUARE, "minkowski", p=3)]
)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    x = _points(X)
    rows, columns = _pairs(x.shape[0])
    return _measured(metric, x[rows], x[columns], [x], out, options)


@overlay(
    distance.squareform,
    cases=[
        Case(SHORT),
        Case(SQUARE, checks=False),
        Expression("target(abs(x - x[:, None]))", x=VECTOR),
    ],
)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = to_array(X)
    allowed = {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2))
    require(x.ndim in allowed, ValueError, "the input has the wrong number of dimensions")
    if x.ndim == 2:
        require_same_length(x.shape[0], x.shape[1], "the lengths of a distance matrix")
        if checks:
            is_valid = np.all(x == x.T) & np.all(np.diagonal(x) == 0)
            require(is_valid, ValueError, "a distance matrix is symmetric, with a zero diagonal")
        return x[_pairs(x.shape[0])]
    n = np.floor(np.sqrt(2 * x.shape[0])).astype(INT) + 1
    require(n * (n - 1) == 2 * x.shape[0], ValueError, "Incompatible vector size.")
    upper = empty((n, n), x.dtype)
    upper[_pairs(n)] = x
    return upper + upper.T

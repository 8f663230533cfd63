"""`zero_tangent` and `ravel`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow import trees
from undertow.runtime.nesting import visible
from undertow.tracing.trace import call, state
from undertow.tracing.tracers import dispatch, is_traced, require
from undertow.trees.floats import size_of, spans


def _visible(tree: Any) -> Any:
    return visible(tree) if state.trace else tree


def zero_tangent(primal: Any) -> Any:
    """The tangent of `primal` in which every number is zero."""
    leaves: list[Any] = []
    structure = trees.Structure.of(_visible(primal), leaves)
    zeros = [call(np.zeros, x.shape, x.dtype) if isinstance(x, np.ndarray) else 0.0 for x in leaves]
    return structure.tangent(iter(zeros))


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the differentiable numbers of a value or a tangent as one real vector, and the way back.

    `unravel(vector)` returns a copy of `tree` that holds the vector's numbers, and shares with
    `tree` whatever has no tangent. A complex number takes two entries. A value and its tangent
    ravel in the same order. Both functions can be differentiated.
    """
    template, leaves = _copy_and_leaves(_visible(tree))
    parts = [call(np.ravel, leaf) for leaf in leaves]
    vector = call(np.concatenate, parts) if parts else call(np.zeros, 0)
    return vector, functools.partial(_unravel, template)


def _copy_and_leaves(tree: Any) -> tuple[Any, list[Any]]:
    leaves: list[Any] = []
    return trees.map_floats(lambda leaf: leaves.append(leaf) or leaf, tree), leaves  # type: ignore[func-returns-value]


def _unravel(template: Any, vector: Any) -> Any:
    template = _visible(template)
    sizes = [size_of(leaf) for leaf in _copy_and_leaves(template)[1]]
    vector, total = call(np.asarray, vector), sum(sizes)
    reason = "unravel needs a real vector as long as the one that ravel returned"
    require(vector.ndim == 1 and vector.dtype.kind != "c", ValueError, reason)
    require(vector.shape[0] == total, ValueError, reason)
    places = iter(spans(sizes))

    def take(leaf: Any) -> Any:
        span = next(places)
        if isinstance(leaf, np.ndarray):
            return vector[span].astype(leaf.dtype).reshape(leaf.shape)
        kind = leaf.__class__ if isinstance(leaf, np.floating) else float
        return dispatch(kind, vector[span.start]) if is_traced(vector) else kind(vector[span.start])

    return trees.map_floats(take, template)

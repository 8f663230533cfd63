"""Arrays as sets. Of equal elements, the first is kept and takes the derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.nodes import INT
from undertow.library.arrays import empty, require_same_shape, to_array, to_inexact
from undertow.library.registering import without_values
from undertow.library.samples import INDICES, MATRIX, OTHER, VECTOR
from undertow.tracing.registry import Case, overlay


@overlay(np.unique, cases=[Case(MATRIX), Case(INDICES, True, True, True)])
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    ar = to_array(ar)
    if axis is not None and ar.ndim != 1:
        return NotImplemented
    order = np.argsort(ar.ravel(), kind="stable")
    ordered, is_first = ar.ravel()[order], empty(ar.size, INT)
    differs = ordered[1:] != ordered[:-1]
    is_first[:1] = 1
    is_first[1:] = differs & (ordered[:-1] == ordered[:-1]) if equal_nan else differs
    starts = np.flatnonzero(is_first)
    results = [ordered[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        results.append((np.cumsum(is_first) - 1)[np.argsort(order)].reshape(ar.shape))
    if return_counts:
        results.append(np.diff(starts, append=ar.size))
    return results[0] if len(results) == 1 else tuple(results)


@without_values(
    np.isin,
    cases=[Case(INDICES, [1, 3, 7]), Case(VECTOR, OTHER, invert=True)],
)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    element, ordered = to_array(element), np.sort(to_array(test_elements), None)
    first, end = (np.searchsorted(ordered, element, side) for side in ("left", "right"))
    return to_array(((first < end) & (element == element)) != invert)


@without_values(np.lexsort, cases=[Case((VECTOR[:4], INDICES))])
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(to_array, keys)
    order = np.argsort(first, axis, kind="stable")
    for key in others:
        require_same_shape(key.shape, first.shape, "the shapes of the keys")
        again = np.argsort(np.take_along_axis(key, order, axis), axis, kind="stable")
        order = np.take_along_axis(order, again, axis)
    return order


@overlay(np.sort_complex, cases=[Case(VECTOR)])
def sort_complex(a: Any) -> Any:
    return np.sort(to_inexact(a)).astype(complex)

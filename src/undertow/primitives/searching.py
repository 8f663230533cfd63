"""Primitives that find positions. Their results are integers, so they have no derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.arithmetic import is_tie
from undertow.ir.doubts import choice
from undertow.ir.nodes import INT, Primitive, array_type

_ROWS = np.array([[0.5, -1.2, 2.0, 2.0, 0.1], [1.5, np.nan, -0.7, 3.0, np.nan]])


def _precedes(a: Any, b: Any) -> Any:
    """NumPy's sort order, in which NaN is last."""
    return (a < b) | ((b != b) & (a == a))


def _equal_the_chosen(rows: Any, out: Any) -> Any:
    chosen = np.take_along_axis(rows, out[:, None], 1)
    return is_tie(rows, chosen) & (np.arange(rows.shape[1]) != out[:, None])


def _equal_the_next(rows: Any, out: Any, kind: str | None = None) -> Any:
    ordered = np.take_along_axis(rows, out, 1)
    return is_tie(ordered[:, 1:], ordered[:, :-1])


def _has_equals(rows: Any, *kth: Any, kind: str | None = None) -> Any:
    return _equal_the_next(rows, argsort(rows))


_TIES_IN_ORDER = [choice(_equal_the_next)]


def _equal_a_leader(rows: Any, largest: bool, out: Any) -> Any:
    return is_tie(rows[:, 1:], np.take_along_axis(rows, out, 1)[:, :-1])


def _equal_a_knot(ordered: Any, wanted: Any, right: bool, out: Any) -> Any:
    ends = np.full(1, np.nan, ordered.dtype)
    return is_tie(wanted, np.concatenate([ends, ordered, ends])[out + (not right)])


def _argextremum(name: str) -> Primitive:
    return Primitive(
        name,
        lambda rows: getattr(rows, name)(1),
        lambda rows: array_type(INT, rows.shape[:1]),
        expand=lambda rows: _first_extremum(rows, name == "argmax"),
        special=[choice(_equal_the_chosen)],
        cases=[(_ROWS,)],
    )


def _first_extremum(rows: Any, largest: bool) -> Any:
    out = np.empty(rows.shape[0], INT)
    for r in range(rows.shape[0]):
        best, where = rows[r, 0], 0
        for i in range(1, rows.shape[1]):
            x = rows[r, i]
            if (best == best) & ~(x <= best if largest else x >= best):
                best, where = x, i
        out[r] = where
    return out


argmax = _argextremum("argmax")
argmin = _argextremum("argmin")


def _merge_sort(rows: Any) -> Any:
    count, n = rows.shape
    out = np.empty((count, n), INT)
    for r in range(count):
        order, merged = np.arange(n), np.empty(n, INT)
        width = 1
        while width < n:
            for start in range(0, n, 2 * width):
                middle, end = min(start + width, n), min(start + 2 * width, n)
                i, j = start, middle
                for k in range(start, end):
                    if j < end and (i == middle or _precedes(rows[r, order[j]], rows[r, order[i]])):
                        merged[k] = order[j]
                        j += 1
                    else:
                        merged[k] = order[i]
                        i += 1
            order, merged = merged, order
            width *= 2
        out[r] = order
    return out


argsort = Primitive(
    "argsort",
    lambda rows: np.argsort(rows, 1, kind="stable"),
    lambda rows: array_type(INT, rows.shape),
    expand=_merge_sort,
    special=_TIES_IN_ORDER,
    cases=[(_ROWS,)],
)


def _by_numpy(rows: Any, *kth: Any, kind: str | None = None) -> Any:
    if kind == "partition":  # which need not arrange the numbers as `argpartition` does
        ranks = np.argsort(np.argsort(np.partition(rows, kth[0]), kind="stable"))
        return np.take_along_axis(np.argsort(rows, kind="stable"), ranks, 1)
    return np.argpartition(rows, kth[0]) if kth else np.argsort(rows, kind=kind)  # type: ignore[arg-type]


# The order in which NumPy leaves ties, or the two sides of a partition, is that of its algorithm.
numpy_order = Primitive(
    "numpy_order",
    _by_numpy,
    lambda rows, *kth, kind=None: array_type(INT, rows.shape),
    special=[choice(_has_equals)],
)


def _stable_unless_tied(rows: Any, kind: str | None) -> Any:
    order, has_ties = argsort(rows), False
    for r in range(rows.shape[0]):
        for i in range(1, rows.shape[1]):
            has_ties |= not _precedes(rows[r, order[r, i - 1]], rows[r, order[r, i]])
    return numpy_order(rows, kind=kind) if has_ties else order


unstable_argsort = Primitive(
    "unstable_argsort",
    _by_numpy,
    numpy_order.infer,
    expand=_stable_unless_tied,
    special=_TIES_IN_ORDER,
)


def _positions_of_true(mask: Any) -> Any:
    out, found = np.empty(mask.sum(), INT), 0
    for i in range(len(mask)):
        if mask[i]:
            out[found] = i
            found += 1
    return out


flatnonzero = Primitive(
    "flatnonzero",
    np.flatnonzero,
    lambda mask: array_type(INT, [None]),
    expand=_positions_of_true,
    cases=[(np.array([True, False, True, True]),)],
)


def _bisect(ordered: Any, wanted: Any, right: bool) -> Any:
    out = np.empty(len(wanted), INT)
    for k in range(len(wanted)):
        low, high = 0, len(ordered)
        while low < high:
            middle = (low + high) // 2
            x = ordered[middle]
            if ~_precedes(wanted[k], x) if right else _precedes(x, wanted[k]):
                low = middle + 1
            else:
                high = middle
        out[k] = low
    return out


searchsorted = Primitive(
    "searchsorted",
    lambda ordered, wanted, right: np.searchsorted(ordered, wanted, "right" if right else "left"),
    lambda ordered, wanted, right: array_type(INT, wanted.shape),
    expand=_bisect,
    special=[choice(_equal_a_knot)],
    cases=[(np.array([0.1, 0.5, 0.5, 2.0]), _ROWS[0], {"right": side}) for side in (False, True)],
)


def _leaders(rows: Any, largest: bool) -> Any:
    best = (np.maximum if largest else np.minimum).accumulate(rows, 1)
    is_new = np.zeros(rows.shape, bool)
    is_new[:, 1:] = (best[:, 1:] != best[:, :-1]) & (best[:, :-1] == best[:, :-1])
    return np.maximum.accumulate(is_new * np.arange(rows.shape[1]), 1)


def _leaders_by_loops(rows: Any, largest: bool) -> Any:
    out = np.zeros(rows.shape, INT)
    for r in range(rows.shape[0]):
        for i in range(1, rows.shape[1]):
            x, best = rows[r, i], rows[r, out[r, i - 1]]
            is_new = (best == best) & ~(x <= best if largest else x >= best)
            out[r, i] = i if is_new else out[r, i - 1]
    return out


# The argmax, or argmin, of every prefix of each row.
leaders = Primitive(
    "leaders",
    _leaders,
    lambda rows, largest: array_type(INT, rows.shape),
    expand=_leaders_by_loops,
    special=[choice(_equal_a_leader)],
    cases=[(_ROWS, {"largest": largest}) for largest in (False, True)],
)

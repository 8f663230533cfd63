"""Reductions over axes, and scans along the rows of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.arithmetic import scale
from undertow.ir.nodes import Primitive, Type, Value, array_or_scalar
from undertow.primitives.linalg import add_tangents

Axes = tuple[int, ...]
_MATRIX = np.array([[0.5, -1.2, 2.0], [1.5, 0.3, -0.7]])

# The elementwise primitive with which each reduction combines two elements.
COMBINERS: dict[Primitive, Primitive] = {}


def identity(combine: Primitive, dtype: np.dtype[Any]) -> Any:
    """The result of reducing no elements."""
    if combine is arithmetic.add:
        return dtype.type(0)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)  # type: ignore[assignment]
    return dtype.type(low if combine is arithmetic.maximum else high)


def _reduction(name: str, combine: Primitive, **rules: Any) -> Primitive:
    ufunc: Any = combine.evaluate

    def evaluate(array: Any, axes: Axes) -> Any:
        result = ufunc.reduce(array, axes, array.dtype, initial=identity(combine, array.dtype))
        return np.ascontiguousarray(result) if result.ndim > 1 else result

    def infer(array: Value, axes: Axes) -> Type:
        return array_or_scalar(array.dtype, [n for i, n in enumerate(array.shape) if i not in axes])

    cases = [(_MATRIX, {"axes": axes}) for axes in ((0,), (1,), (0, 1))]
    primitive = Primitive(name, evaluate, infer, cases=cases, **rules)
    COMBINERS[primitive] = combine
    return primitive


def _spread(reduced: Any, array: Any, axes: Axes) -> Any:
    """The result of a reduction, repeated along the axes that it removed."""
    if len(axes) == array.ndim:
        return np.full(array.shape, reduced)
    return np.broadcast_to(np.expand_dims(reduced, axes), array.shape)


def _extremum_jvp(out: Any, operands: Any, tangents: Any, axes: Axes) -> Any:
    """Elements that tie share the derivative equally. A NaN result has a NaN derivative."""
    (array,), (tangent,) = operands, tangents
    chosen = array == _spread(out, array, axes)
    count = total(chosen.astype(array.dtype), axes=axes)
    picked = total(np.where(chosen | np.isnan(array), tangent, 0), axes=axes)
    return scale(picked, np.where(count > 0, 1 / count, np.nan))


total: Primitive = _reduction(
    "sum",
    arithmetic.add,
    jvp=lambda out, operands, tangents, axes: total(tangents[0], axes=axes),
    transpose=lambda cotangent, index, operands, axes: _spread(cotangent, operands[0], axes),
)
largest = _reduction("max", arithmetic.maximum, jvp=_extremum_jvp)
smallest = _reduction("min", arithmetic.minimum, jvp=_extremum_jvp)


def _cumsum_by_loops(rows: Any) -> Any:
    out = np.empty(rows.shape, rows.dtype)
    for r in range(rows.shape[0]):
        running = rows.dtype.type(0)
        for i in range(rows.shape[1]):
            running = running + rows[r, i]
            out[r, i] = running
    return out


cumsum: Primitive = Primitive(
    "cumsum",
    lambda rows: np.cumsum(np.ascontiguousarray(rows), 1, rows.dtype),
    lambda rows: rows.type,
    jvp=lambda out, operands, tangents: cumsum(tangents[0]),
    transpose=lambda cotangent, index, operands: cumsum(cotangent[:, ::-1])[:, ::-1],
    expand=_cumsum_by_loops,
    cases=[(_MATRIX,)],
)


def _recur(factors: Any, terms: Any, strong: bool) -> Any:
    out, times = terms.copy(), scale if strong else np.multiply
    for i in range(1, out.shape[1]):
        out[:, i] += times(factors[:, i], out[:, i - 1])
    return out


def _delayed(rows: Any) -> Any:
    out = np.zeros(rows.shape, rows.dtype)
    out[:, 1:] = rows[:, :-1]
    return out


def _recurrence_jvp(out: Any, operands: Any, tangents: Any, strong: bool) -> Any:
    of_factors, of_terms = tangents
    if of_factors is not None:
        of_terms = add_tangents(scale(of_factors, _delayed(out)), of_terms)
    return recurrence(operands[0], of_terms, strong=True)


def _recurrence_transpose(cotangent: Any, index: int, operands: Any, strong: bool) -> Any:
    return recurrence(_delayed(operands[0][:, ::-1]), cotangent[:, ::-1], strong=True)[:, ::-1]


# out[:, i] = factors[:, i] * out[:, i - 1] + terms[:, i]. Products are differentiated through
# this, which needs no division and so is right at zeros. With `strong`, it multiplies as `scale`.
recurrence: Primitive = Primitive(
    "recurrence",
    _recur,
    lambda factors, terms, strong: factors.type,
    jvp=_recurrence_jvp,
    transpose=_recurrence_transpose,
    expand=_recur,
    cases=[(_MATRIX, _MATRIX[::-1] * 2, {"strong": False})],
)

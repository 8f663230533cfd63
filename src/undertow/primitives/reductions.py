"""Reductions over axes, and scans along the rows of a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.arithmetic import scale
from undertow.ir.doubts import kink
from undertow.ir.nodes import Primitive, Trait, Type, Value, array_or_scalar
from undertow.primitives.linalg import add_tangents

Axes = tuple[int, ...]
_MOST_PARTS = 2098  # one for each binary exponent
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


def spread(reduced: Any, array: Any, axes: Axes) -> Any:
    """The result of a reduction, repeated along the axes that it removed."""
    if len(axes) == array.ndim:
        return np.full(array.shape, reduced)
    return np.broadcast_to(np.expand_dims(reduced, axes), array.shape)


def _extremum_jvp(out: Any, operands: Any, tangents: Any, axes: Axes) -> Any:
    """Elements that tie share the derivative equally. A NaN result has a NaN derivative."""
    (array,), (tangent,) = operands, tangents
    chosen = array == spread(out, array, axes)
    count = total(chosen.astype(array.dtype), axes=axes)
    picked = total(np.where(chosen | np.isnan(array), tangent, 0), axes=axes)
    return scale(picked, np.where(count > 0, 1 / count, np.nan))


def _has_ties(array: Any, axes: Axes, out: Any) -> Any:
    count = total((array == spread(out, array, axes)).astype(array.dtype), axes=axes)
    return (count > 1) & np.isfinite(out)


total: Primitive = _reduction(
    "sum",
    arithmetic.add,
    traits=Trait.ONLY_ADDS | Trait.SHOWS_INFINITY,
    jvp=lambda out, operands, tangents, axes: total(tangents[0], axes=axes),
    transpose=lambda cotangent, index, operands, axes: spread(cotangent, operands[0], axes),
)
largest = _reduction(
    "max", arithmetic.maximum, traits=Trait.EXACT, jvp=_extremum_jvp, special=[kink(_has_ties)]
)
smallest = _reduction(
    "min", arithmetic.minimum, traits=Trait.EXACT, jvp=_extremum_jvp, special=[kink(_has_ties)]
)


def _exact_sum(terms: Any) -> Any:
    try:
        return np.float64(math.fsum(terms))
    except (OverflowError, ValueError):
        return np.float64(np.nan)


def _exact_sum_by_loops(terms: Any) -> Any:
    """A compensated sum will do, unless its own rounding errors could change the last bit."""
    running, lost, doubt = 0.0, 0.0, 0.0
    for i in range(len(terms)):
        running, error = _sum_and_error(running, terms[i])
        lost, error = _sum_and_error(lost, error)
        doubt += abs(error)
    result, rest = _sum_and_error(running, lost)
    margin = 2 * doubt + abs(rest) * 2.0**-50 * (doubt > 0)
    if (result + (rest + margin) == result) & (result + (rest - margin) == result):
        return np.float64(result)
    return _sum_in_parts(terms)


def _sum_in_parts(terms: Any) -> Any:
    """Shewchuk's method: the total is held as parts whose bits do not overlap, smallest first."""
    parts, count, irregular = np.empty(min(len(terms), _MOST_PARTS) + 1), 0, 0.0
    for i in range(len(terms)):
        x, kept = terms[i], 0
        if not np.isfinite(x):
            irregular, x = irregular + x, 0.0
        for k in range(count):
            x, error = _sum_and_error(x, parts[k])
            parts[kept] = error
            kept += int(abs(error) > 0)
        parts[kept], count = x, kept + 1
    result, error = 0.0, 0.0
    while count > 0 and error == 0:
        count -= 1
        result, error = _sum_and_error(result, parts[count])
    # What looked like a tie is none if smaller parts lie on the same side.
    if count > 0 and (error > 0) == (parts[count - 1] > 0):
        beyond = result + (error + error)
        if beyond - result == error + error:
            result = beyond
    if not np.isfinite(result):
        return np.float64(np.nan)
    return np.float64(result if irregular == 0 else irregular)


def _sum_and_error(a: Any, b: Any) -> tuple[Any, Any]:
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


# The sum of a vector, rounded once. It is NaN where `math.fsum` raises.
exact_sum = Primitive(
    "exact_sum",
    _exact_sum,
    lambda terms: Type(terms.dtype),
    jvp=lambda out, operands, tangents: total(tangents[0], axes=(0,)),
    expand=_exact_sum_by_loops,
    cases=[(_MATRIX[0],)],
)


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
    traits=Trait.ONLY_ADDS,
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
    traits=Trait.SOLVES,
    cases=[(_MATRIX, _MATRIX[::-1] * 2, {"strong": False})],
)

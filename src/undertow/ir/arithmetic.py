"""The elementwise family, and those of its members that the IR needs for its own indices.

Operands share one dtype. Array operands share one shape, and a scalar stands for every element.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir.doubts import choice, kink
from undertow.ir.nodes import (
    BOOL,
    FALSE,
    INT,
    INT_BOUNDS,
    ONE,
    TRUE,
    ZERO,
    Bounds,
    DType,
    Emits,
    Primitive,
    Trait,
    Type,
    Value,
    array_type,
    constant,
    is_constant,
)

UFUNCS: dict[np.ufunc, Primitive] = {}


def elementwise(
    function: Callable[..., Any],
    partials: Callable[..., Any] | None = None,
    *,
    returns: DType | None = None,
    name: str = "",
    **fields: Any,
) -> Primitive:
    """Define a primitive from its NumPy function and its partial derivatives.

    `partials` may take the result as a last parameter named `out`. A boolean partial is a
    mask, and None marks an operand with no influence. Without `partials` the function is
    piecewise constant.
    """

    def infer(*operands: Value, dtype: DType | None = None, **attributes: Any) -> Type:
        chosen = (
            dtype if dtype is not None else returns if returns is not None else operands[-1].dtype
        )
        arrays = [operand.type.shape for operand in operands if operand.type.is_array]
        if len(arrays) < 2 or arrays.count(arrays[0]) == len(arrays):
            return Type(chosen, arrays[0], True) if arrays else Type(chosen)
        # Equal lengths may be written in several ways; a constant says the most.
        return array_type(
            chosen, [min(axis, key=lambda n: type(n) is not int) for axis in zip(*arrays)]
        )

    primitive = Primitive(
        name or function.__name__, function, infer, elementwise=True, partials=partials, **fields
    )
    if isinstance(function, np.ufunc):
        UFUNCS[function] = primitive
    return primitive


def _corners(function: Callable[[int, int], int]) -> Callable[[Bounds, Bounds], Bounds]:
    """Bounds for a function that is monotonic in each argument."""

    def bounds(a: Bounds, b: Bounds) -> Bounds:
        corners = [function(x, y) for x in a for y in b]
        return min(corners), max(corners)

    return bounds


def _simplify_add(builder: Emits, a: Value, b: Value) -> Value | None:
    """Keep an integer sum as `variable + constant`, so that equal lengths are one value."""
    if a.dtype != INT:
        return None
    if a.constant is not None:
        return builder.apply(add, b, a)
    if b is ZERO:
        return a
    inner = a.made_by(add)
    if inner and b.constant is not None and inner.operands[1].constant is not None:
        return builder.apply(add, inner.operands[0], builder.apply(add, inner.operands[1], b))
    return None


def split_offset(value: Value) -> tuple[Value, int]:
    """An integer as a variable part and a constant part."""
    if value.constant is not None:
        return ZERO, int(value.constant)
    op = value.made_by(add)
    if op and op.operands[1].constant is not None:
        return op.operands[0], int(op.operands[1].constant)
    return value, 0


def _simplify_subtract(builder: Emits, a: Value, b: Value) -> Value | None:
    if a.dtype != INT:
        return None
    if b.constant is not None:
        return builder.apply(add, a, builder.apply(negative, b))
    (x, i), (y, j) = split_offset(a), split_offset(b)
    return constant(i - j) if x is y and abs(i - j) < 2**62 else None


def _simplify_multiply(builder: Emits, a: Value, b: Value) -> Value | None:
    for x, y in ((a, b), (b, a)):
        if x.constant is not None and x.constant == 1:
            return y
    return None


def _gap(a: Value, b: Value) -> Bounds:
    """Bounds on `b - a`. It is exact for one variable under two offsets that cannot wrap."""
    (x, i), (y, j) = split_offset(a), split_offset(b)
    if a is b or (x is y and INT_BOUNDS not in (a.bounds, b.bounds) and x.bounds != INT_BOUNDS):
        return j - i, j - i
    return b.bounds[0] - a.bounds[1], b.bounds[1] - a.bounds[0]


def _simplify_extremum(larger: bool) -> Callable[..., Value | None]:
    def simplify(builder: Emits, a: Value, b: Value) -> Value | None:
        for low, high in ((a, b), (b, a)):
            if a.dtype == INT and _gap(low, high)[0] >= 0:
                return high if larger else low
        return None

    return simplify


def _simplify_order(holds: Callable[[int, int], bool]) -> Callable[..., Value | None]:
    def simplify(builder: Emits, a: Value, b: Value) -> Value | None:
        if a.dtype != INT:
            return None
        least, most = _gap(a, b)
        return TRUE if holds(0, least) else None if holds(0, most) else FALSE

    return simplify


def _simplify_equality(when_equal: bool) -> Callable[..., Value | None]:
    def simplify(builder: Emits, a: Value, b: Value) -> Value | None:
        if a.dtype != INT:
            return None
        apart = a.bounds[1] < b.bounds[0] or b.bounds[1] < a.bounds[0]
        return constant(when_equal != apart, BOOL) if apart or a is b else None

    return simplify


def _simplify_logical(neutral: Value) -> Callable[..., Value | None]:
    def simplify(builder: Emits, a: Value, b: Value) -> Value | None:
        for x, y in ((a, b), (b, a)):
            if x.constant is not None:
                return y if x is neutral else x
        return a if a is b else None

    return simplify


def _simplify_not(builder: Emits, a: Value) -> Value | None:
    inner = a.made_by(logical_not)
    return inner.operands[0] if inner else None


def _simplify_select(builder: Emits, condition: Value, a: Value, b: Value) -> Value | None:
    if condition.constant is not None or a is b:
        return b if condition is FALSE else a
    if {a, b} == {TRUE, FALSE}:
        return condition if a is TRUE else builder.apply(logical_not, condition)
    return None


def _cast(x: Any, dtype: DType) -> Any:
    return (
        x.astype(dtype, order="C") if isinstance(x, np.ndarray) else np.array(x).astype(dtype)[()]
    )


def _select(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


def _scale(a: Any, b: Any) -> Any:
    product = np.multiply(a, b)
    return np.where((a == 0) | (b == 0), 0, product)[()] if np.isnan(product).any() else product


def _overflow_test(function: Callable[[int, int], int], name: str) -> Primitive:
    def overflows(a: int, b: int) -> np.bool_:
        return np.bool_(not INT_BOUNDS[0] <= function(int(a), int(b)) <= INT_BOUNDS[1])

    def simplify(builder: Emits, a: Value, b: Value) -> Value | None:
        return None if any(overflows(x, y) for x in a.bounds for y in b.bounds) else FALSE

    return elementwise(overflows, name=name, returns=BOOL, simplify=simplify, cheap=True)


def _cheap(function: Any, partials: Any = None, **fields: Any) -> Primitive:
    return elementwise(function, partials, cheap=True, **fields)


def is_tie(a: Any, b: Any) -> Any:
    """Two infinities are none, as no small step parts them."""
    return a == b if is_constant(a) or is_constant(b) else a - b == 0


def _is_cast_at_a_step(x: Any, dtype: DType) -> Any:
    return None if dtype.kind == "f" else x == 0 if dtype == BOOL else x == np.rint(x)


def _comparison(function: np.ufunc, simplify: Any, is_order: bool) -> Primitive:
    special = [choice(is_tie, compares=is_order)]
    return _cheap(
        function, returns=BOOL, simplify=simplify, special=special, traits=Trait.EXACT, cases=_PAIRS
    )


_PAIRS = [(0.5, -2.0), (3.0, 1.5)]

add = _cheap(
    np.add,
    lambda a, b: (1, 1),
    simplify=_simplify_add,
    bounds=_corners(operator.add),
    traits=Trait.SHOWS_INFINITY,
    cases=_PAIRS,
)
subtract = _cheap(
    np.subtract,
    lambda a, b: (1, -1),
    simplify=_simplify_subtract,
    bounds=_corners(operator.sub),
    traits=Trait.SHOWS_INFINITY,
    cases=_PAIRS,
)
multiply = _cheap(
    np.multiply,
    lambda a, b: (b, a),
    simplify=_simplify_multiply,
    bounds=_corners(operator.mul),
    traits=Trait.MAY_UNDERFLOW | Trait.BILINEAR | Trait.SHOWS_INFINITY,
    cases=_PAIRS,
)
negative = _cheap(
    np.negative,
    lambda x: -1,
    bounds=lambda x: (-x[1], -x[0]),
    traits=Trait.EXACT | Trait.SHOWS_INFINITY,
    cases=[2.0],
)
# At a tie the first operand takes the whole derivative.
maximum = _cheap(
    np.maximum,
    lambda a, b: (~(a < b), a < b),
    simplify=_simplify_extremum(larger=True),
    bounds=_corners(max),
    special=[kink(is_tie, compares=True)],
    traits=Trait.EXACT,
    cases=_PAIRS,
)
minimum = _cheap(
    np.minimum,
    lambda a, b: (~(a > b), a > b),
    simplify=_simplify_extremum(larger=False),
    bounds=_corners(min),
    special=[kink(is_tie, compares=True)],
    traits=Trait.EXACT,
    cases=_PAIRS,
)

# A product in which zero beats infinity and NaN. The chain rule multiplies with this.
scale = _cheap(
    _scale,
    lambda a, b: (b, a),
    name="scale",
    simplify=_simplify_multiply,
    traits=Trait.MAY_UNDERFLOW | Trait.BILINEAR,
    cases=_PAIRS,
)
select = _cheap(
    _select,
    lambda condition, a, b: (None, condition, ~condition),
    name="select",
    simplify=_simplify_select,
    bounds=lambda condition, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    traits=Trait.EXACT,
    cases=[(True, 1.0, 2.0), (False, 1.0, 2.0)],
)
cast = _cheap(
    _cast,
    lambda x, dtype: 1,
    name="cast",
    simplify=lambda builder, x, dtype: x if x.dtype == dtype else None,
    special=[choice(_is_cast_at_a_step)],
    traits=Trait.MAY_UNDERFLOW,
)
copy = _cheap(
    lambda x: x.copy(),
    lambda x: 1,
    name="copy",
    simplify=lambda builder, x: x,
    traits=Trait.EXACT,
    cases=[1.0],
)
stop_gradient = _cheap(lambda x: x.copy(), name="stop_gradient", traits=Trait.EXACT)

less = _comparison(np.less, _simplify_order(operator.lt), is_order=True)
less_equal = _comparison(np.less_equal, _simplify_order(operator.le), is_order=True)
equal = _comparison(np.equal, _simplify_equality(True), is_order=False)
not_equal = _comparison(np.not_equal, _simplify_equality(False), is_order=False)
logical_and = _cheap(np.logical_and, simplify=_simplify_logical(TRUE), cases=[(True, False)])
logical_or = _cheap(np.logical_or, simplify=_simplify_logical(FALSE), cases=[(True, False)])
logical_not = _cheap(np.logical_not, simplify=_simplify_not, cases=[True])

# Python's integers do not wrap, so arithmetic on them is checked with these.
OVERFLOW_TESTS = {
    add: _overflow_test(operator.add, "add_overflows"),
    subtract: _overflow_test(operator.sub, "subtract_overflows"),
    multiply: _overflow_test(operator.mul, "multiply_overflows"),
}


def product(builder: Emits, factors: list[Value]) -> Value:
    total = ONE
    for factor in factors:
        total = builder.apply(multiply, total, factor)
    return total

"""Ufuncs: NumPy's type promotion and broadcasting, around the elementwise primitives."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import BOOL, INT, DType, Primitive
from undertow.library.arrays import (
    assign,
    broadcast,
    broadcast_shape,
    in_memory_order,
    is_same_view,
    require_fit,
    to_array,
    to_dtype,
    to_operand,
    to_order,
)
from undertow.library.numpy.overlaps import require_read_first
from undertow.library.samples import INDICES, MASK, MATRIX, OTHER, RISING, SHORT, VECTOR
from undertow.primitives.elementary import multiplied_power
from undertow.tracing.registry import Case, overlay
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    ArrayTracer,
    is_traced,
    kind_dtype,
    kinds_of,
    lift,
    require,
    require_dtype,
    wrap,
)

MOST_MULTIPLIED = 16  # constant integer powers up to this one become products

# Ufuncs that are other ufuncs in disguise. Their operands are already promoted.
COMPOSITES: dict[np.ufunc, Callable[..., Any]] = {
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.positive: arithmetic.copy,
    np.conjugate: arithmetic.copy,
    np.fabs: np.absolute,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: (1 / x).astype(x.dtype),
    np.float_power: np.power,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.logical_xor: lambda a, b: np.not_equal(a != 0, b != 0),
    np.fmax: lambda a, b: choose((a >= b) | np.isnan(b), a, b),
    np.fmin: lambda a, b: choose((a <= b) | np.isnan(b), a, b),
    np.heaviside: lambda x, at_zero: choose(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    np.logaddexp2: lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
}
_ON_BOOLEANS = {
    np.add: np.logical_or, np.maximum: np.logical_or, np.bitwise_or: np.logical_or,
    np.multiply: np.logical_and, np.minimum: np.logical_and, np.bitwise_and: np.logical_and,
    np.bitwise_xor: np.not_equal, np.invert: np.logical_not,
}  # fmt: skip
_LOGICAL = (np.logical_and, np.logical_or, np.logical_not)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_NARROW = frozenset(map(np.dtype, "i1 i2 i4 u1 u2 u4".split()))


def _descriptors(x: Any) -> list[Any]:
    """The dtypes that an operand may have. Python's `int` and `float` adapt to the others."""
    if type(x) is ArrayTracer:
        return [x.dtype]
    return [kind if kind in (int, float) else kind_dtype(kind) for kind in kinds_of(x)]


def agreed_dtype(
    operands: Sequence[Any], resolve: Callable[[tuple[Any, ...]], DType]
) -> tuple[DType, set[DType]]:
    """The dtype in which to compute, and all that Python might have chosen."""
    found = {
        require_dtype(resolve(each)) for each in itertools.product(*map(_descriptors, operands))
    }
    if len({dtype for dtype in found if dtype.kind == "f"}) > 1:
        raise CannotStage("this is in single or double precision, depending on the path taken")
    return np.result_type(*found), found


def common_dtype(*operands: Any) -> DType:
    samples = {int: 0, float: 0.0}
    dtype, _ = agreed_dtype(operands, lambda each: np.result_type(*map(samples.get, each, each)))
    return dtype


@functools.lru_cache(maxsize=4096)
def _loop_dtype(ufunc: np.ufunc, dtype: DType | None, descriptors: tuple[Any, ...]) -> DType:
    fixed: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,)}
    *inputs, _ = ufunc.resolve_dtypes((*descriptors, None), **fixed)
    if ufunc in _LOGICAL:
        return BOOL
    if inputs[0].kind == "O":  # two Python integers are compared
        return INT
    loop = np.result_type(*inputs)
    # A comparison with a Python integer is exact, even if that does not fit the other's type.
    has_python_integer = any(descriptor is int for descriptor in descriptors)
    return INT if ufunc in _COMPARISONS and has_python_integer and loop in _NARROW else loop


def broadcast_together(operands: Sequence[Any]) -> list[Any]:
    shapes = [x.ir.shape for x in operands if type(x) is ArrayTracer]
    shape = broadcast_shape(shapes) if shapes else ()
    return [broadcast(x, shape) if type(x) is ArrayTracer else x for x in operands]


def converted(x: Any, dtype: DType) -> Any:
    """An operand in this dtype. A constant stays a NumPy scalar."""
    if not is_traced(x):
        return dtype.type(x)
    return x if x.dtype == dtype and type(x) is ArrayTracer else to_operand(wrap(lift(x, dtype)))


def apply_primitive(primitive: Primitive, dtype: DType, *operands: Any, **attributes: Any) -> Any:
    def compute(*aligned: Any) -> Any:
        return wrap(current().apply(primitive, *(lift(x, dtype) for x in aligned), **attributes))

    # Convert before broadcasting, while the arrays are small.
    small = [
        converted(x, dtype) if x_is_small else x
        for x, x_is_small in zip(operands, _are_broadcast(operands))
    ]
    return in_memory_order(compute, *broadcast_together(small))


def _are_broadcast(operands: Sequence[Any]) -> list[bool]:
    rank = max(getattr(x, "ndim", 0) for x in operands)
    return [type(x) is ArrayTracer and (x.ndim < rank or 1 in x.ir.shape) for x in operands]


def integer_power(x: Any, exponent: int, multiply: Callable[[Any, Any], Any] = operator.mul) -> Any:
    if exponent == 1:
        return x
    half = integer_power(x, exponent // 2, multiply)
    square = multiply(half, half)
    return multiply(square, x) if exponent % 2 else square


def power(x: Any, exponent: Any, dtype: DType) -> Any:
    if not is_traced(exponent) and is_traced(x):
        x = converted(x, dtype)
        if exponent == 0.5 and dtype.kind == "f":
            return np.sqrt(x)
        if exponent == 1:
            return np.positive(x)
        if (
            0 < abs(exponent) <= MOST_MULTIPLIED
            and exponent % 1 == 0
            and (dtype.kind == "f" or exponent > 0)
        ):
            # The slope of 1 / x ** n holds x ** -2n, which leaves the range of floats too soon.
            product = integer_power(x if exponent > 0 else 1 / x, int(abs(exponent)))
            if dtype.kind != "f" or exponent in (-1, 2):  # it is rounded only once
                return product
            rounded = functools.partial(multiplied_power, exponent=int(exponent))
            return in_memory_order(rounded, product, x)
    if dtype.kind == "i":
        require(
            np.all(exponent >= 0), ValueError, "integers to negative integer powers are not allowed"
        )
    return apply_primitive(UFUNCS[np.power], dtype, x, exponent)


def compute(ufunc: np.ufunc, operands: Sequence[Any], dtype: DType | None = None) -> Any:
    loop, possible = agreed_dtype(operands, functools.partial(_loop_dtype, ufunc, dtype))
    for x in operands:
        require_fit(x, loop)
    if ufunc in COMPOSITES:
        return COMPOSITES[ufunc](*(converted(x, loop) for x in operands))
    if ufunc is np.power:
        result = power(*operands, loop)  # type: ignore[call-arg]
    else:
        result = apply_primitive(
            UFUNCS[_ON_BOOLEANS.get(ufunc, ufunc) if loop == BOOL else ufunc], loop, *operands
        )
    if len(possible) > 1 and is_traced(result) and result.dtype == loop:
        if type(result) is ArrayTracer:
            raise CannotStage("this array holds integers or floats, depending on the path taken")
        return wrap(result.value, frozenset(dtype.type for dtype in possible))
    return result


def call_ufunc(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    if out is ...:  # asks for an array, even of no dimensions
        return to_array(call_ufunc(ufunc, *args, where=where, dtype=dtype, order=order))
    inputs, outputs = (
        args[: ufunc.nin],
        args[ufunc.nin :] or (out if type(out) is tuple else (out,)),
    )
    if len(inputs) < ufunc.nin or len(outputs) != 1:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs and one output")
    result = compute(
        ufunc, [to_operand(x) for x in inputs], None if dtype is None else to_dtype(dtype)
    )
    (out,), order = outputs, to_order(order, "K")
    if out is None and order != "K" and np.ndim(result) > 1:
        return result.copy(order) if order != "A" else NotImplemented
    if out is None:
        return result  # without `out`, the elements that `where` skips may hold anything
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"cannot cast the output of {ufunc.__name__} from {result.dtype} to {out.dtype}"
        )
    require(np.ndim(result) <= out.ndim, ValueError, "non-broadcastable output operand")
    return assign(out, result if where is True else choose(where, result, out))


def _cases(ufunc: np.ufunc) -> list[Case]:
    """A primitive has its own points. These are for broadcasting, conversion and keywords."""
    if not any(types.startswith("d") for types in ufunc.types):
        return [Case(*(INDICES, 2)[: ufunc.nin])]
    x = RISING + 1 if ufunc is np.arccosh else RISING / 3
    if ufunc is np.subtract:
        return [Case(x, 0.7, out=VECTOR, where=MASK), Case(MATRIX, INDICES[:3], order="F")]
    return [Case(*(x, 0.7)[: ufunc.nin])]


for _ufunc in (*UFUNCS, *COMPOSITES):
    overlay(_ufunc, cases=_cases(_ufunc))(functools.partial(call_ufunc, _ufunc))


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, except that three numbers give a number."""
    condition, a, b = map(to_operand, (condition, a, b))
    dtype = common_dtype(a, b)

    def select(condition: Any, a: Any, b: Any) -> Any:
        return wrap(
            current().apply(
                arithmetic.select, lift(condition, BOOL), lift(a, dtype), lift(b, dtype)
            )
        )

    return in_memory_order(select, *broadcast_together([condition, a, b]))


@overlay(np.where, cases=[Case(MASK, VECTOR, 0.3), Case(MASK)])
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    result = choose(condition, *choices)
    return result if np.ndim(result) else to_array(result)


@overlay(np.ufunc.outer, cases=[Case(np.subtract, SHORT, MATRIX)])
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = to_array(a), to_array(b)
    return ufunc(a[(..., *[None] * b.ndim)], b, **options)


@overlay(
    np.clip,
    np.ndarray.clip,
    cases=[Case(VECTOR, -0.5, OTHER), Case(VECTOR, None, 0.7, out=OTHER, casting="no")],
)
@overlay(importlib.import_module("numpy._core.umath").clip, cases=[Case(VECTOR, -0.5, OTHER)])
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    casting: Any = "same_kind",
) -> Any:
    low, high = (
        bound if bound is not None else other for bound, other in ((a_min, min), (a_max, max))
    )
    result = np.positive(a) if low is None else np.maximum(a, low)
    result = result if high is None else np.minimum(result, high)
    return result if out is None else np.positive(result, out=out, casting=casting)


@overlay(np.round, np.around, np.ndarray.round, cases=[Case(VECTOR, 1), Case(VECTOR * 30, -1)])
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = to_operand(a)
    factor = 10.0 ** abs(operator.index(decimals))
    if decimals < 0:
        return np.positive((np.rint(a / factor) * factor).astype(a.dtype), out=out)
    if a.dtype.kind != "f":
        return np.positive(a, out=out)
    return np.divide(np.rint(a * factor), factor, out=out) if decimals else np.rint(a, out=out)


@overlay(np.copyto, cases=[Case(VECTOR, OTHER, where=MASK)])
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not np.can_cast(common_dtype(to_operand(src), dst.dtype.type(0)), dst.dtype, casting):
        raise TypeError(f"cannot cast to {dst.dtype} according to the rule {casting!r}")
    if where is not True and dst.ndim == 1:
        require_read_first(dst, [src], lambda a, b: np.copyto(a, b, where=untraced(where)))
    if not is_same_view(dst, src):  # which NumPy allows even in read-only memory
        assign(dst, src if where is True else choose(where, src, dst))

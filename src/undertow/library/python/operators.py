"""Python's operators. On arrays and NumPy scalars they are ufuncs; on Python numbers they raise."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np

from undertow.capture.interpreter import attributes, operations
from undertow.capture.interpreter.operations import ON_OBJECTS
from undertow.ir import arithmetic, memory
from undertow.ir.arithmetic import OVERFLOW_TESTS, UFUNCS, logical_and, select
from undertow.ir.nodes import BOOL, FLOAT, INT, INT_BOUNDS
from undertow.library.arrays import destination, fitted, to_operand
from undertow.library.numpy import ufuncs
from undertow.tracing.joins import as_python_float, require_whole
from undertow.tracing.registry import overlay
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    PYTHON_DTYPES,
    Kinds,
    ScalarTracer,
    dispatch,
    is_scalar,
    is_traced,
    kinds_of,
    lift,
    require,
    wrap,
)

BINARY: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_EXACT_FLOATS = 2.0**53
_DOUBLE = frozenset([np.float64])
_WRAPS = "a small integer type wraps round, and this may be one of Python's"
_TOO_LARGE = "an integer outgrows 64 bits"


def _operate(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    if not all(
        is_scalar(x)
        or isinstance(x, int | float | list | tuple | range)
        or x.__class__ is np.ndarray
        for x in operands
    ):
        names = " and ".join(x.__class__.__name__ for x in operands)
        raise TypeError(f"`{name}` of {names}")
    are_numbers = all(isinstance(x, int | float | np.generic) for x in operands)
    operands = tuple(map(to_operand, operands))
    if not are_numbers:
        return ufuncs.compute(ufunc, operands)
    if name in ("mod", "floordiv"):
        require_whole(operands[0])
    pairings = list(itertools.product(*map(kinds_of, operands)))
    in_python = [kinds for kinds in pairings if all(kind in PYTHON_DTYPES for kind in kinds)]
    if not in_python:
        return ufuncs.compute(ufunc, operands)
    function = getattr(operator, f"__{name}__")
    kinds = {type(function(*(kind(1) for kind in each))) for each in pairings}
    if name == "pow" and int in kinds and not _is_known(operands[1] >= 0):
        kinds.add(float)
    if len(in_python) < len(pairings):  # NumPy's rules on some paths, Python's on others
        return _on_either(name, ufunc, operands, frozenset(kinds))
    return wrap(lift(_on_python_numbers(name, ufunc, operands, kinds)), frozenset(kinds))


def _on_either(name: str, ufunc: np.ufunc, operands: tuple[Any, ...], kinds: Kinds) -> Any:
    _check_domain(name, *operands)
    if name in ("add", "invert") and {np.bool_, int} <= kinds:
        raise CannotStage("this is logic or arithmetic, depending on the path taken")
    numbers = [wrap(lift(x)) if is_traced(x) else x for x in operands]
    result = wrap(lift(ufuncs.compute(ufunc, numbers)), kinds)
    if all(np.result_type(x).kind in "biu" for x in numbers) and int in kinds:  # NumPy's wrap round
        whole = _on_integers(name, ufunc, [wrap(lift(x, INT)) for x in operands])
        if result.dtype != INT:
            require(whole == wrap(lift(result, INT)), OverflowError, _WRAPS, deferred=True)
    elif any(is_traced(x) and x.in_python for x in operands):
        tests, exact = zip(*map(as_python_float, operands))
        is_python = functools.reduce(functools.partial(current().apply, logical_and), tests)
        other = lift(ufuncs.compute(ufunc, [ScalarTracer(x, _DOUBLE) for x in exact]))
        if name in COMPARISONS:
            return wrap(current().apply(select, is_python, other, lift(result)), kinds)
        if result.dtype == np.float32:
            result.in_python = is_python, other
    return result


def _is_known(condition: Any) -> bool:
    return not is_traced(condition) and bool(condition)


def _check_domain(name: str, a: Any, b: Any = None) -> None:
    if name in ("truediv", "floordiv", "mod"):
        require(b != 0, ZeroDivisionError, "division by zero", deferred=True)


def _on_python_numbers(
    name: str, ufunc: np.ufunc, operands: tuple[Any, ...], kinds: set[type]
) -> Any:
    _check_domain(name, *operands)
    if name == "pow":
        return _power(operands[0], operands[1], kinds == {int})
    has_float = any(float in kinds_of(x) for x in operands) or name == "truediv"
    dtype = FLOAT if has_float else BOOL if kinds == {bool} and name not in COMPARISONS else INT
    numbers = [wrap(lift(x, dtype)) for x in operands]
    if dtype == INT:
        return _on_integers(name, ufunc, numbers)
    return ufuncs.compute(ufunc, numbers)


def _on_integers(name: str, ufunc: np.ufunc, numbers: list[Any]) -> Any:
    trace, values = current(), [lift(x) for x in numbers]
    if UFUNCS.get(ufunc) in OVERFLOW_TESTS:
        overflows = trace.apply(OVERFLOW_TESTS[UFUNCS[ufunc]], *values)
        if trace.checks_indices:
            trace.builder.check(
                trace.apply(arithmetic.logical_not, overflows), _TOO_LARGE, deferred=True
            )
    elif name in ("neg", "abs", "floordiv") and values[0].bounds[0] == INT_BOUNDS[0]:
        require(numbers[0] != INT_BOUNDS[0], OverflowError, _TOO_LARGE, deferred=True)
    elif name in ("lshift", "rshift"):
        require(numbers[1] >= 0, ValueError, "negative shift count", deferred=True)
        if name == "lshift":
            require(
                (numbers[0] << numbers[1]) >> numbers[1] == numbers[0],
                OverflowError,
                _TOO_LARGE,
                deferred=True,
            )
    return ufuncs.compute(ufunc, numbers)


def _power(base: Any, exponent: Any, is_integer: bool) -> Any:
    if is_integer and not is_traced(exponent) and 0 < exponent <= ufuncs.MOST_MULTIPLIED:
        return ufuncs.integer_power(+base, int(exponent))
    x, p = (wrap(lift(number, FLOAT)) for number in (base, exponent))
    result = ufuncs.power(x, p, FLOAT)
    # Python raises, or turns complex, wherever finite operands have no finite result.
    is_regular = np.isfinite(result) | ~(np.isfinite(x) & np.isfinite(p))
    require(is_regular, ArithmeticError, "a power overflows or is not real", deferred=True)
    if float not in kinds_of(base) | kinds_of(exponent):
        require(abs(result) < _EXACT_FLOATS, OverflowError, _TOO_LARGE, deferred=True)
    return wrap(lift(result, INT)) if is_integer else result


def _in_place(name: str, target: Any, value: Any) -> Any:
    if not isinstance(target, np.ndarray):
        return dispatch(getattr(operator, f"__{name}__"), target, value)
    if name == "matmul":
        return np.matmul(target, value, out=target)
    operand = to_operand(value)
    if (
        name not in ("add", "sub")
        or target.dtype.kind != "f"
        or ufuncs.common_dtype(target.dtype.type(0), operand) != target.dtype
    ):
        return ufuncs.call_ufunc(BINARY[name], target, operand, out=target)
    # Adding in place needs no temporary, and its adjoint leaves the target's as it is.
    array = destination(target)
    require(np.ndim(operand) <= array.ndim, ValueError, "non-broadcastable output operand")
    addend = ufuncs.converted(operand, array.dtype)
    current().emit(
        memory.accumulate,
        [array, fitted(-addend if name == "sub" else addend, array.shape, array.dtype)],
    )
    return target


def _register(name: str, hook: Any, on_tracers: Any) -> None:
    """Calls such as `operator.add(a, b)` behave like the operator, whatever the operands."""

    def overlaid(*operands: Any) -> Any:
        is_numeric = not any(map(attributes.has_python_methods, map(type, operands)))
        has_array = any(type(x) is np.ndarray for x in operands)
        if is_numeric and (any(map(is_traced, operands)) or (has_array and holds_tracer(operands))):
            return on_tracers(*operands)
        return hook(*operands)

    overlay(getattr(operator, f"__{name}__"))(overlaid)
    ON_OBJECTS[getattr(operator, f"__{name}__")] = hook


for _name, _ufunc in {**BINARY, **COMPARISONS, **UNARY}.items():
    _hook = operations.unary if _name in UNARY else operations.binary
    _register(_name, functools.partial(_hook, _name), functools.partial(_operate, _name, _ufunc))
for _name in (*BINARY, "matmul"):
    _register(
        f"i{_name}",
        functools.partial(operations.in_place, _name),
        functools.partial(_in_place, _name),
    )
_register(
    "matmul", functools.partial(operations.binary, "matmul"), functools.partial(dispatch, np.matmul)
)

"""Runs a primitive's derivative rule, which is NumPy code, on the values of a pass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

import undertow.library  # noqa: F401  (rules are written in NumPy)
from undertow.capture.staging.symbolic import SymbolicTrace
from undertow.ir import arithmetic
from undertow.ir.builder import Builder
from undertow.ir.nodes import BOOL, Op, Type, Value, constant
from undertow.primitives.reductions import total
from undertow.tracing.trace import Trace, call
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, c_layout, lift


def rule_trace(builder: Builder) -> Trace:
    return SymbolicTrace(builder, checks_indices=False)


def traced(value: Value | None) -> Any:
    if value is None or value.constant is not None:
        return value and value.constant
    if value.is_array:
        return ArrayTracer(value, c_layout(value.shape))
    return ScalarTracer(value, frozenset([value.dtype.type]))


@cache
def _wants_result(rule: Callable[..., Any]) -> bool:
    return "out" in inspect.signature(rule).parameters


def applied(
    rule: Callable[..., Any], op: Op, operands: Sequence[Value], result: Value | None
) -> Any:
    """For a rule that takes the operands, the attributes and perhaps `out`."""
    extra = {"out": traced(result)} if _wants_result(rule) else {}
    run = rule if op.primitive.elementwise else partial(call, rule)  # which may make arrays
    with np.errstate(all="ignore"):
        return run(*map(traced, operands), **op.attributes, **extra)


def partials(op: Op, operands: Sequence[Value], result: Value | None) -> tuple[Any, ...]:
    """One factor for each operand of an elementwise operation."""
    assert op.primitive.partials is not None
    factors = applied(op.primitive.partials, op, operands, result)
    return factors if type(factors) is tuple else (factors,)


def times(builder: Builder, linear: Value, factor: Any) -> Value:
    """A tangent or cotangent times a partial derivative, in which a zero beats an infinity."""
    if type(factor) is int and abs(factor) == 1:
        return linear if factor == 1 else builder.apply(arithmetic.negative, linear)
    if getattr(factor, "dtype", None) == BOOL:
        return builder.apply(arithmetic.select, lift(factor), linear, constant(0, linear.dtype))
    value = lift(factor, linear.dtype)
    is_ordinary = value.constant is not None and 0 < abs(value.constant) < np.inf
    return builder.apply(arithmetic.multiply if is_ordinary else arithmetic.scale, linear, value)


def conformed(builder: Builder, value: Value, type: Type) -> Value:
    """Sums an array for a scalar, repeats a scalar for an array, and converts the dtype."""
    if value.is_array and not type.is_array:
        value = builder.apply(total, value, axes=tuple(range(value.ndim)))
    if value.dtype != type.dtype:
        value = builder.apply(arithmetic.cast, value, dtype=type.dtype)
    return builder.full(value, type.shape) if type.is_array and not value.is_array else value

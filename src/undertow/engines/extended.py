"""Runs a function in `np.longdouble`, as far as NumPy can. Inputs and results keep their types."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.engines.eager import Writer
from undertow.ir.nodes import Effect, Function, Op, Value
from undertow.primitives.linalg import matmul
from undertow.primitives.reductions import largest, smallest, total

EPSILON = float(np.finfo(np.longdouble).eps)  # float64's, on Windows and on Apple's processors


def compile_extended(function: Function) -> Callable[..., Sequence[Any]]:
    """It must write to none of its parameters."""
    run = _ExtendedWriter(function).compiled()
    return lambda *inputs: _narrowed(run(*map(_widened, inputs)), function.results)


def _widened(x: Any) -> Any:
    if isinstance(x, np.dtype):
        return np.dtype(np.longdouble) if x.kind == "f" else x
    if isinstance(x, np.ndarray | np.floating) and x.dtype.kind == "f":
        return x.astype(np.longdouble, order="C")
    return np.longdouble if x is np.float64 or x is np.float32 else x


def _narrowed(data: Sequence[Any], values: Sequence[Value]) -> list[Any]:
    return [x.astype(value.dtype) if value.is_inexact else x for x, value in zip(data, values)]


def _in_declared_types(op: Op, *operands: Any) -> Any:
    results = op.primitive.evaluate(*_narrowed(operands, op.operands), **op.attributes)
    return _widened(results) if len(op.results) < 2 else [*map(_widened, results)]


def _in_any_type(op: Op, *operands: Any) -> Any:
    try:
        return op.primitive.evaluate(*operands, **op.attributes)
    except TypeError:  # as from most of scipy.special
        return _in_declared_types(op, *operands)


def _takes_any_float(op: Op) -> bool:
    primitive, values = op.primitive, (*op.operands, *op.results)
    only_moves = primitive.effect in (Effect.VIEW, Effect.WRITE)
    is_simple = primitive.cheap or primitive in (total, largest, smallest, matmul)
    return only_moves or is_simple or any(x.type.is_list for x in values)


class _ExtendedWriter(Writer):
    def constant(self, value: Any) -> str:
        return super().constant(_widened(value))

    def call(self, op: Op, operands: list[str]) -> str:
        if _takes_any_float(op):
            return super().call(op, operands)
        evaluate = _in_any_type if op.primitive.elementwise else _in_declared_types
        return f"{self.constant(functools.partial(evaluate, op))}({', '.join(operands)})"

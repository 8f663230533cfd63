"""Recurrences that follow from an operation's form: it moves data, multiplies, or solves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.builder import Builder
from undertow.ir.nodes import Op, Trait, Value, constant
from undertow.ir.transformer import Transformer
from undertow.primitives.elementary import divide
from undertow.primitives.matrix_functions import frechet
from undertow.tracing.trace import call
from undertow.tracing.tracers import lift
from undertow.transforms import rules
from undertow.transforms.autodiff.forward import first_order
from undertow.transforms.autodiff.shadows import ON_SHADOWS
from undertow.transforms.taylor.series import Recurrence, Series, multiple, sum_of


def by_structure(
    builder: Builder, op: Op, operands: Sequence[Series], out: Series
) -> Recurrence | None:
    """None leaves it to the primitive's rule, which is as right but costs more."""
    if op.primitive in ON_SHADOWS:
        return partial(_moved, builder, op, operands[0])
    if op.primitive.has(Trait.BILINEAR):
        return partial(_product, builder, op, operands[0], operands[1])
    if op.primitive.has(Trait.SOLVES):
        return partial(_solution, builder, op, operands, out)
    if op.primitive is divide:
        reciprocal = builder.apply(divide, constant(1, op.result.dtype), op.operands[1])
        return partial(_quotient, builder, operands, out, reciprocal)
    if op.primitive is frechet:
        return partial(_matrix_slope, op, operands)
    return None


def _moved(builder: Builder, op: Op, source: Series, k: int) -> Value | None:
    coefficient = source[k]
    return coefficient and Transformer(builder).copy(op, [coefficient, *op.operands[1:]])[0]


def _times(builder: Builder, a: Value | None, b: Value | None) -> Value | None:
    if a is None or b is None:
        return None
    a, b = (b, a) if a.constant is not None else (a, b)
    return rules.times(builder, a, rules.traced(b))


def _product(builder: Builder, op: Op, a: Series, b: Series, k: int) -> Value | None:
    """Leibniz's rule. The newest coefficients are added last, so the rest need not wait."""
    degrees = sorted(range(k + 1), key=lambda j: abs(2 * j - k))
    if not op.primitive.elementwise:
        multiply = partial(builder.apply, op.primitive, **{**op.attributes, "strong": True})
        pairs = ((a[j], b[k - j]) for j in degrees)
        return sum_of(builder, (multiply(x, y, *op.operands[2:]) for x, y in pairs if x and y))
    if a is not b:
        return sum_of(builder, (_times(builder, a[j], b[k - j]) for j in degrees))
    half = sum_of(builder, (_times(builder, a[j], a[k - j]) for j in degrees if 2 * j > k))
    middle = None if k % 2 else _times(builder, a[k // 2], a[k // 2])
    return sum_of(builder, [middle, multiple(builder, half, 2)])


def _quotient(
    builder: Builder, operands: Sequence[Series], y: Series, reciprocal: Value, k: int
) -> Value | None:
    a, b = operands
    known = sum_of(builder, (_times(builder, y[j], b[k - j]) for j in range(k)))
    rest = sum_of(builder, [a[k], known and builder.apply(arithmetic.negative, known)])
    return _times(builder, rest, reciprocal)


def _solution(
    builder: Builder, op: Op, operands: Sequence[Series], y: Series, k: int
) -> Value | None:
    """M[0] y[k] = b[k] - the sum of M[j] y[k - j], and the first-order rule gives each term."""
    *matrix, b = operands
    terms: list[Value | None] = []
    for j in range(1, k + 1):
        tangents, out = [*(x[j] for x in matrix), b[k] if j == k else None], y[k - j]
        if out and any(tangents):
            terms += first_order(builder, replace(op, results=(out,)), tangents)
    return sum_of(builder, terms)


def _matrix_slope(op: Op, operands: Sequence[Series], k: int) -> Value:
    """Block Toeplitz matrices multiply as series do. The rule would double in size k times."""
    blocks = [[rules.traced(x) for x in (series.value, *series.up_to(k))] for series in operands]
    whole = frechet(*(call(_toeplitz, row) for row in blocks), **op.attributes)
    n = blocks[0][0].shape[0]
    return lift(whole.reshape(k + 1, n, k + 1, n)[0, :, k].copy())


def _toeplitz(blocks: list[Any]) -> Any:
    n, count = len(blocks[0]), len(blocks)
    whole = np.zeros((count, n, count, n), blocks[0].dtype)
    for k in tuple(range(count)):
        if blocks[k] is not None:
            for row in range(count - k):
                whole[row, :, row + k, :] = blocks[k]
    return whole.reshape(count * n, count * n)

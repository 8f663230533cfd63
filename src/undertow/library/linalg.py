"""Products and `numpy.linalg`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.capture.calls import with_hooks
from undertow.capture.registry import overlay
from undertow.capture.tracers import ArrayTracer, dispatch, is_scalar, require
from undertow.ir.nodes import BOOL, FLOAT, INT
from undertow.library.arrays import (
    as_tuple,
    broadcast,
    broadcast_shape,
    empty,
    into,
    require_same_length,
    to_array,
    to_axes,
    to_operand,
)
from undertow.library.reductions import as_rows
from undertow.primitives import linalg

_SlogdetResult = type(np.linalg.slogdet(np.ones((0, 0))))


def _promoted(*arrays: Any, at_least: Any = BOOL) -> list[ArrayTracer]:
    traced = [to_array(x) for x in arrays]
    dtype = np.result_type(
        *(x.dtype if x.dtype.kind == "f" else np.result_type(x.dtype, at_least) for x in traced)
    )
    return [to_array(x.astype(dtype, copy=False)) for x in traced]


def _with_common_batch(*stacks: ArrayTracer) -> list[ArrayTracer]:
    batch = broadcast_shape([x.ir.shape[:-2] for x in stacks])
    return [broadcast(x, (*batch, *x.ir.shape[-2:])) for x in stacks]


@overlay(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = _promoted(x1, x2)
    out = out[0] if type(out) is tuple else out
    require(a.ndim > 0 and b.ndim > 0, ValueError, "matmul: an operand has no dimensions")
    require_same_length(a.shape[-1], b.shape[-min(b.ndim, 2)], "matmul: the inner dimensions")
    if a.dtype == BOOL:
        return into(out, matmul(a.astype(INT), b) != 0)
    if b.ndim == 1 and a.ndim == 1:
        return into(out, (a * b).sum(dtype=a.dtype))
    left, right = _with_common_batch(
        a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    )
    product = linalg.matmul(left, right, strong=False)
    return into(
        out, product[..., 0, :] if a.ndim == 1 else product[..., 0] if b.ndim == 1 else product
    )


@overlay(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _promoted(a, b)
    if is_scalar(axes):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = (to_axes(as_tuple(chosen), x.ndim) for chosen, x in zip(axes, (a, b)))
    for i, j in zip(of_a, of_b, strict=True):
        require_same_length(a.shape[i], b.shape[j], "the lengths of the summed axes")
    (left, rows), (right, columns) = as_rows(a, of_a), as_rows(b, of_b)
    return matmul(left, right.T).reshape(rows + columns)


@overlay(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = to_array(a), to_array(b)
    if not (a.ndim and b.ndim):
        return into(out, a * b)
    return matmul(a, b, out) if b.ndim <= 2 else into(out, tensordot(a, b, (-1, -2)))


@overlay(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = to_array(a), to_array(b)
    return dot(a, b.T) if b.ndim <= 2 else tensordot(a, b, (-1, -1)) if a.ndim else a * b


overlay(np.vdot)(lambda a, b: matmul(to_array(a).ravel(), to_array(b).ravel()))
overlay(np.outer)(
    lambda a, b, out=None: into(out, to_array(a).ravel()[:, None] * to_array(b).ravel())
)


@overlay(np.kron)
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = (to_array(x)[(*[None] * (rank - np.ndim(x)), ...)] for x in (a, b))
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return (
        dispatch(np.ascontiguousarray, blocks).reshape([m * n for m, n in zip(a.shape, b.shape)])
        if rank
        else blocks
    )


@overlay(np.trace, np.ndarray.trace)
def trace(
    a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(to_array(a), offset, axis1, axis2).sum(-1, dtype, out)


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: bool) -> Any:
    if order is None or order == 2:
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if order == math.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if order == 0:
        return (x != 0).sum(axis, x.dtype, keepdims=keepdims)
    return (abs(x) ** order).sum(axis, keepdims=keepdims) ** (1 / order)


@overlay(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    (x,) = _promoted(x, at_least=FLOAT)
    axes = to_axes(axis, x.ndim)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(x, None, axes, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        return NotImplemented
    sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
    return (sums.max if ord > 0 else sums.min)(axes, keepdims=keepdims)


def _square(a: Any) -> ArrayTracer:
    (a,) = _promoted(a, at_least=FLOAT)
    require(a.ndim >= 2, LinAlgError, "the array must be at least two-dimensional")
    require(
        a.shape[-1] == a.shape[-2], LinAlgError, "the last 2 dimensions of the array must be square"
    )
    return a  # type: ignore[no-any-return]


def for_each_matrix(
    function: Callable[..., Any], shape: tuple[Any, ...], *stacks: ArrayTracer
) -> Any:
    """Apply a function of matrices, whose result has this shape, across stacks of them."""
    stacks = tuple(_with_common_batch(*stacks))
    if stacks[0].ndim == 2:
        return function(*stacks)
    return _map_leading_axis(
        function, shape, empty((*stacks[0].shape[:-2], *shape), stacks[0].dtype), stacks
    )


@with_hooks
def _map_leading_axis(function: Any, shape: Any, out: Any, stacks: Any) -> Any:
    for i in range(len(out)):
        out[i] = for_each_matrix(function, shape, *[stack[i] for stack in stacks])
    return out


def _is_tiny(a: ArrayTracer, limit: int) -> bool:
    return isinstance(n := a.ir.shape[0], int) and 0 < n <= limit


def _factorise(a: ArrayTracer, reason: str = "Singular matrix") -> Any:
    factors, order, sign = linalg.lu(a)
    require(np.all(np.diagonal(factors) != 0), LinAlgError, reason)
    return factors, order, sign


def _solve(a: ArrayTracer, b: ArrayTracer) -> Any:
    factors, order, _ = _factorise(a)
    return linalg.lu_solve(a, factors, order, b, transposed=False)


@overlay(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = _promoted(_square(a), b, at_least=FLOAT)
    columns = b[:, None] if b.ndim == 1 else b
    require_same_length(a.shape[-1], columns.shape[-2], "solve: the dimensions")
    x = for_each_matrix(_solve, columns.shape[-2:], a, columns)
    return x[..., 0] if b.ndim == 1 else x


@overlay(np.linalg.inv)
def inv(a: Any) -> Any:
    a = _square(a)
    return solve(a, dispatch(np.eye, a.shape[-1], dtype=a.dtype))


def _by_cofactors(rows: list[list[Any]]) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    terms = [x * _by_cofactors(minor) for x, minor in zip(rows[0], minors)]
    return sum((-term if j % 2 else term for j, term in enumerate(terms) if j), terms[0])


def _sign_and_log(a: ArrayTracer) -> Any:
    factors, order, sign = _factorise(
        a, "the determinant of this singular matrix has no supported derivative"
    )
    negatives = np.sum(np.diagonal(factors) < 0)
    return sign * (1 - 2 * (negatives % 2)).astype(a.dtype), linalg.log_determinant(
        a, factors, order
    )


def _det(a: ArrayTracer) -> Any:
    if _is_tiny(a, 3):  # a polynomial, so its derivative is right at singular matrices too
        return _by_cofactors([list(row) for row in a])
    sign, logarithm = _sign_and_log(a)
    return sign * np.exp(logarithm)


overlay(np.linalg.det)(lambda a: for_each_matrix(_det, (), _square(a)))


@overlay(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    both = for_each_matrix(lambda m: to_array(_sign_and_log(m)), (2,), _square(a))
    return _SlogdetResult(*(to_operand(both[..., k]) for k in range(2)))


@overlay(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    a = _square(a)
    factor = for_each_matrix(linalg.cholesky, a.shape[-2:], a.mT if upper else a)
    return factor.mT.copy() if upper else factor

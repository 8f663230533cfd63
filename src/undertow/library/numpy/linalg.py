"""Products and `numpy.linalg`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.ir.nodes import BOOL, FLOAT, INT, is_constant
from undertow.library.arrays import (
    TYPICAL_LENGTH,
    as_tuple,
    into,
    require_same_length,
    to_array,
    to_axes,
    to_operand,
)
from undertow.library.edges import unless_at_edge
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.matrices import (
    LARGE,
    STACK,
    TALL,
    for_each_matrix,
    promoted,
    square,
    with_common_batch,
)
from undertow.library.numpy.reductions import as_rows
from undertow.library.numpy.ufuncs import choose, integer_power
from undertow.library.samples import CUBE, MATRIX, OTHER, SHORT, SQUARE, VECTOR, Expression, Fixed
from undertow.primitives import determinants, linalg
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import ArrayTracer, dispatch, is_scalar, is_traced, require

_MOST_EXPANDED = 3  # determinants up to this size are written out as polynomials
_LARGEST_EXPANDED = 1e100  # of their entries, beyond which a term may overflow
_SlogdetResult = type(np.linalg.slogdet(np.ones((0, 0))))


@overlay(
    np.matmul,
    np.linalg.matmul,
    cases=[
        Case(MATRIX, SHORT),
        Case(SHORT, STACK),
        Case(VECTOR, OTHER),
        Case(TALL, STACK),
        Case(STACK, SQUARE),
    ],
)
def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = promoted(x1, x2)
    out = out[0] if type(out) is tuple else out
    if out is not None and not np.can_cast(a.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output of matmul from {a.dtype} to {out.dtype}")
    require(a.ndim > 0 and b.ndim > 0, ValueError, "matmul: an operand has no dimensions")
    require_same_length(a.shape[-1], b.shape[-min(b.ndim, 2)], "matmul: the inner dimensions")
    if a.dtype == BOOL:
        return into(out, matmul(a.astype(INT), b) != 0)
    if b.ndim == 1 and a.ndim == 1:
        return into(out, (a * b).sum(dtype=a.dtype))
    if a.ndim > 2 and b.ndim == 2 and a.is_contiguous:  # one product, and one for each adjoint
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return into(out, matmul(rows, b).reshape(*a.shape[:-1], b.shape[1]))
    left, right = with_common_batch(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    product = linalg.matmul(left, right, strong=False)
    return into(
        out, product[..., 0, :] if a.ndim == 1 else product[..., 0] if b.ndim == 1 else product
    )


@overlay(
    np.tensordot,
    np.linalg.tensordot,
    cases=[Case(MATRIX, CUBE), Case(CUBE, MATRIX, axes=([1], [1]))],
)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = promoted(a, b)
    if is_scalar(axes):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = (to_axes(as_tuple(chosen), x.ndim) for chosen, x in zip(axes, (a, b)))
    for i, j in zip(of_a, of_b, strict=True):
        require_same_length(a.shape[i], b.shape[j], "the lengths of the summed axes")
    (left, rows), (right, columns) = as_rows(a, of_a), as_rows(b, of_b)
    return matmul(left, right.T).reshape(rows + columns)


@overlay(np.dot, np.ndarray.dot, cases=[Case(MATRIX, SHORT), Case(VECTOR, 1.5), Case(MATRIX, CUBE)])
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = to_array(a), to_array(b)
    if not (a.ndim and b.ndim):
        return into(out, a * b)
    return matmul(a, b, out) if b.ndim <= 2 else into(out, tensordot(a, b, (-1, -2)))


@overlay(np.inner, cases=[Case(VECTOR, OTHER), Case(MATRIX, TALL), Case(SHORT, STACK)])
def inner(a: Any, b: Any) -> Any:
    a, b = to_array(a), to_array(b)
    return dot(a, b.T) if b.ndim <= 2 else tensordot(a, b, (-1, -1)) if a.ndim else a * b


overlay(np.vdot, cases=[Case(MATRIX, MATRIX.T)])(
    lambda a, b: matmul(to_array(a).ravel(), to_array(b).ravel())
)
overlay(np.outer, cases=[Case(MATRIX, SHORT)])(
    lambda a, b, out=None: into(out, to_array(a).ravel()[:, None] * to_array(b).ravel())
)


@overlay(np.kron, cases=[Case(MATRIX, SQUARE), Case(SHORT, MATRIX)])
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = (to_array(x)[(*[None] * (rank - np.ndim(x)), ...)] for x in (a, b))
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return (
        dispatch(np.ascontiguousarray, blocks).reshape([m * n for m, n in zip(a.shape, b.shape)])
        if rank
        else blocks
    )


@overlay(np.trace, np.ndarray.trace, cases=[Case(SQUARE), Case(CUBE, 1, 1, 2)])
def trace(
    a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(to_array(a), offset, axis1, axis2).sum(-1, dtype, out)


overlay(np.linalg.trace, cases=[Case(CUBE, offset=1)])(
    lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype)
)
overlay(np.linalg.diagonal, cases=[Case(CUBE, offset=1)])(
    lambda x, *, offset=0: np.diagonal(x, offset, -2, -1)
)
overlay(np.linalg.matrix_transpose, cases=[Case(CUBE)])(lambda x: to_array(x).mT)


@overlay(np.linalg.outer, cases=[Case(VECTOR, SHORT)])
def outer_of_vectors(x1: Any, x2: Any) -> Any:
    a, b = to_array(x1), to_array(x2)
    require(a.ndim == b.ndim == 1, ValueError, "Input arrays must be one-dimensional")
    return a[:, None] * b


def _cheapest_product(factors: list[Any]) -> Any:
    """Brackets a chain of matrices so that it takes the fewest multiplications."""
    lengths = [factors[0].shape[0], *(x.shape[1] for x in factors)]
    known = [n if is_constant(n) else TYPICAL_LENGTH for n in lengths]

    @functools.cache
    def plan(start: int, end: int) -> tuple[int, int]:
        costs = (
            (plan(start, cut)[0] + plan(cut, end)[0] + known[start] * known[cut] * known[end], cut)
            for cut in range(start + 1, end)
        )
        return min(costs, default=(0, end))

    def product(start: int, end: int) -> Any:
        cut = plan(start, end)[1]
        return factors[start] if cut == end else matmul(product(start, cut), product(cut, end))

    return product(0, len(factors))


@overlay(np.linalg.multi_dot, cases=[Case([TALL, SQUARE, MATRIX.T]), Case([VECTOR, TALL, SHORT])])
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    require(len(arrays) > 1, ValueError, "Expecting at least two arrays.")
    first, *middle, last = map(to_array, arrays)
    if not middle:
        return dot(first, last, out)
    factors = [np.atleast_2d(first), *middle, last[:, None] if last.ndim == 1 else last]
    require(all(x.ndim == 2 for x in factors), LinAlgError, "the arrays must be two-dimensional")
    key = tuple(0 if x.ndim == 1 else slice(None) for x in (first, last))
    return into(out, _cheapest_product(factors)[key])


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: bool) -> Any:
    if order is None or (not is_traced(order) and order == 2):
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if order == math.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if order == 0:
        return (x != 0).sum(axis, x.dtype, keepdims=keepdims)
    sizes = choose(x < 0, -x, x) if order == 2 else abs(x)  # `abs` would hide the curvature at 0
    return (sizes**order).sum(axis, keepdims=keepdims) ** (1 / order)


@np.errstate(all="ignore")
def euclidean_length(*parts: Any, weights: Any = None) -> Any:
    """Of vectors laid end to end. Where squares would leave the range, they are scaled into it."""

    def squares(vectors: Any, weights: Any) -> Any:
        terms = (x * x if weights is None else weights * x * x for x in vectors)
        return functools.reduce(np.add, [x.sum() for x in terms])

    rough = squares(
        map(without_gradient, parts), weights if weights is None else without_gradient(weights)
    )
    limits, one = np.finfo(rough.dtype), rough.dtype.type(1)
    large = np.ldexp(one, limits.maxexp * 3 // 5)
    factor = choose(rough < limits.tiny / limits.eps, large, one)
    factor = choose(rough > limits.max, 1 / large, factor)
    return np.sqrt(squares([x * factor for x in parts], weights)) / factor


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if order in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[abs(order) != 1], keepdims=True)
        return (
            sums.max(axes, keepdims=keepdims, initial=0)
            if order > 0
            else sums.min(axes, keepdims=keepdims)
        )
    require(order in ("nuc", 2, -2), ValueError, "Invalid norm order for matrices.")
    s = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
    result = s.sum(-1) if order == "nuc" else s.max(-1, initial=0) if order == 2 else s.min(-1)
    return np.expand_dims(result, axes) if keepdims else result


@overlay(
    np.linalg.norm,
    cases=[
        Case(CUBE),
        *(Case(MATRIX, order, axis=1) for order in (0, 1, 3, Fixed(-math.inf))),
        *(Case(MATRIX, order) for order in ("fro", "nuc", 1, -2, Fixed(math.inf))),
        Case(CUBE, 2, (2, 0), keepdims=True),
    ],
)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    (x,) = promoted(x, at_least=FLOAT)
    axes = to_axes(axis, x.ndim)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        require(
            axis is None or len(axes) <= 2, ValueError, "Improper number of dimensions to norm."
        )
        return _vector_norm(x, None, axes, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, ord, axes, keepdims)
    require(len(axes) == 2, ValueError, "Improper number of dimensions to norm.")
    return _matrix_norm(x, ord, axes, keepdims)


@overlay(np.linalg.vector_norm, cases=[Case(MATRIX), Case(CUBE, axis=(0, 2), ord=3, keepdims=True)])
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    (x,) = promoted(x, at_least=FLOAT)
    return _vector_norm(x, ord, to_axes(axis, x.ndim), keepdims)


overlay(np.linalg.matrix_norm, cases=[Case(CUBE), Case(CUBE, ord=1, keepdims=True)])(
    lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)
)


def _solve(a: ArrayTracer, b: ArrayTracer) -> Any:
    factors, order, _ = linalg.lu(a)
    require(np.all(np.diagonal(factors) != 0), LinAlgError, "Singular matrix")
    return linalg.lu_solve(a, factors, order, b, transposed=False)


def solved_by(solver: Callable[..., Any], a: Any, b: Any) -> Any:
    """Extends a function of two matrices to stacks, and to a vector on the right."""
    a, b = promoted(a, b, at_least=FLOAT)
    require(b.ndim > 0, ValueError, "solve: the right-hand side has no dimensions")
    columns = b[:, None] if b.ndim == 1 else b
    require_same_length(a.shape[-1], columns.shape[-2], "solve: the dimensions")
    x = for_each_matrix(solver, [columns.shape[-2:]], a, columns)
    return x[..., 0] if b.ndim == 1 else x


@overlay(np.linalg.solve, cases=[Case(SQUARE, SHORT), Case(STACK, MATRIX.T), Case(LARGE, LARGE[0])])
def solve(a: Any, b: Any) -> Any:
    return solved_by(functools.partial(linalg.in_double, _solve), square(a), b)


@overlay(np.linalg.inv, cases=[Case(STACK)])
def inv(a: Any) -> Any:
    a = square(a)
    return solve(a, dispatch(np.eye, a.shape[-1], dtype=a.dtype))


@overlay(np.linalg.tensorsolve, cases=[Case(LARGE[:6, :6].reshape(2, 3, 6), MATRIX)])
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = to_array(a), to_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(b.size, math.prod(shape)), b.ravel()).reshape(shape)


@overlay(np.linalg.tensorinv, cases=[Case(LARGE[:6, :6].reshape(2, 3, 6))])
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = to_array(a)
    require(ind > 0, ValueError, "Invalid ind argument.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@with_hooks
def _power_by_squaring(a: Any, n: Any) -> Any:
    result = np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    while n > 0:
        if n % 2:
            result = result @ a
        n //= 2
        if n > 0:
            a = a @ a
    return result


@overlay(np.linalg.matrix_power, cases=[Case(STACK, 3), Case(SQUARE, -2), Case(SQUARE, 0)])
def matrix_power(a: Any, n: Any) -> Any:
    a, floats = to_array(a), square(a)
    if is_traced(n) and n.dtype.kind == "i":
        require(n >= 0, ValueError, "a negative power must be a constant")
    elif n := operator.index(n):
        return integer_power(a if n > 0 else inv(floats), abs(n), matmul)
    return _power_by_squaring(a, n)


def _by_cofactors(rows: list[list[Any]]) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    terms = [x * _by_cofactors(minor) for x, minor in zip(rows[0], minors)]
    return sum((-term if j % 2 else term for j, term in enumerate(terms) if j), terms[0])


def _by_pivoting(rows: list[list[Any]]) -> Any:
    """Of three rows. The polynomial's terms cancel too much if the rows are nearly parallel."""
    top, *others = rows
    for k, row in enumerate(others):
        is_larger = abs(row[0]) > abs(top[0])
        others[k] = [choose(is_larger, -x, y) for x, y in zip(top, row)]  # a swap changes the sign
        top = [choose(is_larger, y, x) for x, y in zip(top, row)]
    pivot = choose(top[0] == 0, 1, top[0])
    minor = [[row[j] - row[0] / pivot * top[j] for j in (1, 2)] for row in others]
    return top[0] * _by_cofactors(minor)


def _factors_and_sign(a: ArrayTracer) -> tuple[Any, Any, Any]:
    """The sign is the determinant's, and so is zero for a singular matrix."""
    factors, order, sign = linalg.lu(a)
    pivots = np.diagonal(factors)
    flips = (1 - 2 * (np.sum(pivots < 0) % 2)).astype(a.dtype)
    return factors, order, to_operand(np.where(np.all(pivots != 0), sign * flips, 0))


def _det(a: ArrayTracer) -> Any:
    if is_constant(n := a.shape[0]) and 0 < n <= _MOST_EXPANDED:
        rows = [list(row) for row in a]
        polynomial = _by_cofactors(rows)
        result = with_value(polynomial, _by_pivoting(rows)) if n == 3 else polynomial
        size = sum(abs(without_gradient(x)) for row in rows for x in row)
        return unless_at_edge(n == 1 or ~(size > _LARGEST_EXPANDED), result, np.linalg.det, a)
    return determinants.determinant(a, *_factors_and_sign(a))


@overlay(
    np.linalg.det,
    cases=[
        Case(STACK),
        Case(LARGE / 2),
        Expression("target(a[[0, 1, 2, 2]] + b)", a=LARGE[:3, :4], b=np.zeros((4, 4))),
    ],
)
def det(a: Any) -> Any:
    return for_each_matrix(functools.partial(linalg.in_double, _det), [()], square(a))


def _slogdet(a: ArrayTracer) -> tuple[Any, Any]:
    factors, order, sign = _factors_and_sign(a)
    return sign, determinants.log_determinant(a, factors, order)


@overlay(np.linalg.slogdet, cases=[Case(-SQUARE), Case(STACK)])
def slogdet(a: Any) -> Any:
    of_one = functools.partial(linalg.in_double, _slogdet)
    return _SlogdetResult(*for_each_matrix(of_one, [(), ()], square(a)))


@overlay(np.linalg.cholesky, cases=[Case(SQUARE), Case(np.stack([LARGE, LARGE.T]), upper=True)])
def cholesky(a: Any, *, upper: bool = False) -> Any:
    a = square(a)
    of_one = functools.partial(linalg.in_double, linalg.cholesky)
    factor = for_each_matrix(of_one, [a.shape[-2:]], a.mT if upper else a)
    return factor.mT.copy() if upper else factor

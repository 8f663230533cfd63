"""The real routines of BLAS and LAPACK that Python code calls directly.

A call that allows an argument to be overwritten has no overlay, as its caller may rely on that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg as sla
from scipy.linalg import blas, lapack

from undertow.library.arrays import to_array
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.samples import MATRIX, OTHER, SHORT, SQUARE, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, is_traced, require


def _look_up(target: Any, names: Any, arrays: Any = (), *args: Any, **options: Any) -> Any:
    """Only the dtypes choose a routine."""
    examples = [np.zeros(0, x.dtype) if is_traced(x) else x for x in arrays]
    return target(names, examples, *args, **options)


for _target in (sla.get_blas_funcs, sla.get_lapack_funcs):
    _cases = [Case((), (VECTOR,))]
    overlay(_target, cases=_cases)(functools.partial(_look_up, _target))


def _routine(module: Any, *cases: Case) -> Callable[[Any], Any]:
    """Registers both precisions. The function is first given what converts an argument."""

    def decorate(function: Any) -> Any:
        for prefix, dtype in (("s", np.float32), ("d", np.float64)):
            target = getattr(module, prefix + function.__name__)
            run = functools.partial(_run, target, function, functools.partial(_converted, dtype))
            overlay(target, cases=[_in_precision(case, dtype) for case in cases])(run)
        return function

    return decorate


def _in_precision(case: Case, dtype: Any) -> Case:
    args = (x.astype(dtype) if isinstance(x, np.ndarray) else x for x in case.args)
    return Case(*args, **case.kwargs)


def _run(target: Any, function: Any, convert: Any, /, *args: Any, **options: Any) -> Any:
    """The real routine's matrices are in Fortran's order."""
    options = {name: x for name, x in options.items() if not name.startswith("overwrite_") or x}
    try:
        found = function(convert, *args, **options)
    except np.linalg.LinAlgError:
        current().refuse(
            f"{target.__name__.split()[-1]} meets a singular or indefinite matrix, and what it "
            "leaves of its result has no derivative",
            "test the matrix first, or call scipy.linalg and catch its LinAlgError",
        )
    first, *rest = found if type(found) is tuple else (found,)
    if np.ndim(first) == 2:
        first = dispatch(np.asfortranarray, first)
    found = (first, *rest) if rest else first
    return unless_at_edge(is_finite(first), found, target, *args, **options)


def _converted(dtype: Any, x: Any, rank: int) -> Any:
    """A vector serves as a column."""
    x = to_array(dispatch(np.asarray, to_array(x), dtype))
    x = x[:, None] if (x.ndim, rank) == (1, 2) else x
    if x.ndim != rank:
        raise TypeError(f"an argument has {x.ndim} dimensions, and not {rank}")
    if rank == 1:
        require(x.shape[0] > 0, ValueError, "a vector is empty")
    return x


def _turned(a: Any, trans: Any) -> Any:
    return a.T if trans else a


def _triangle(a: Any, lower: Any, unit: Any = False) -> Any:
    strict = np.tril(a, -bool(unit)) if lower else np.triu(a, bool(unit))
    return strict + np.eye(a.shape[0], dtype=a.dtype) if unit else strict


def _solved(a: Any, b: Any, lower: Any, trans: Any, unit: Any) -> Any:
    options = {"lower": bool(lower), "unit_diagonal": bool(unit), "check_finite": False}
    return dispatch(sla.solve_triangular, a, b, int(bool(trans)), **options)


def _plus(convert: Any, product: Any, beta: Any, c: Any) -> Any:
    """With a factor of zero BLAS does not read `c`."""
    if c is None or (not is_traced(beta) and beta == 0):
        return product
    return product + convert(beta, 0) * convert(c, product.ndim)


@_routine(blas, Case(VECTOR, OTHER))
def dot(convert: Any, x: Any, y: Any) -> Any:
    return dispatch(float, convert(x, 1) @ convert(y, 1))


@_routine(blas, Case(VECTOR))
def nrm2(convert: Any, x: Any) -> Any:
    return dispatch(float, dispatch(sla.norm, convert(x, 1), check_finite=False))


@_routine(blas, Case(0.4, MATRIX, SHORT), Case(0.4, SQUARE, SHORT, 1.3, OTHER[:3], trans=1))
def gemv(
    convert: Any, alpha: Any, a: Any, x: Any, beta: Any = 0.0, y: Any = None, *, trans: Any = 0
) -> Any:
    product = convert(alpha, 0) * (_turned(convert(a, 2), trans) @ convert(x, 1))
    return _plus(convert, product, beta, y)


@_routine(blas, Case(0.4, MATRIX, SQUARE), Case(0.4, MATRIX, MATRIX, 1.3, SQUARE, trans_a=1))
def gemm(
    convert: Any,
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0.0,
    c: Any = None,
    trans_a: Any = 0,
    trans_b: Any = 0,
) -> Any:
    product = _turned(convert(a, 2), trans_a) @ _turned(convert(b, 2), trans_b)
    return _plus(convert, convert(alpha, 0) * product, beta, c)


@_routine(blas, Case(0.4, MATRIX), Case(0.4, MATRIX, trans=1, lower=1))
def syrk(convert: Any, alpha: Any, a: Any, *, trans: Any = 0, lower: Any = 0) -> Any:
    a = _turned(convert(a, 2), trans)
    return _triangle(convert(alpha, 0) * (a @ a.T), lower)


_SIDES = (
    Case(0.4, SQUARE, MATRIX.T, lower=True, overwrite_b=0),
    Case(0.4, SQUARE, MATRIX, 1, 0, 1, 1),
)


@_routine(blas, *_SIDES)
def trmm(
    convert: Any,
    alpha: Any,
    a: Any,
    b: Any,
    side: Any = 0,
    lower: Any = 0,
    trans_a: Any = 0,
    diag: Any = 0,
) -> Any:
    a, b = _turned(_triangle(convert(a, 2), lower, diag), trans_a), convert(b, 2)
    return convert(alpha, 0) * (b @ a if side else a @ b)


@_routine(blas, *_SIDES)
def trsm(
    convert: Any,
    alpha: Any,
    a: Any,
    b: Any,
    side: Any = 0,
    lower: Any = 0,
    trans_a: Any = 0,
    diag: Any = 0,
) -> Any:
    b = _turned(convert(alpha, 0) * convert(b, 2), side)
    return _turned(_solved(convert(a, 2), b, lower, bool(trans_a) != bool(side), diag), side)


def _like(x: Any, b: Any) -> Any:
    return x[:, 0] if np.ndim(b) == 1 else x


@_routine(lapack, Case(SQUARE, SHORT), Case(SQUARE, MATRIX.T, 1, 1, 1))
def trtrs(convert: Any, a: Any, b: Any, lower: Any = 0, trans: Any = 0, unitdiag: Any = 0) -> Any:
    return _like(_solved(convert(a, 2), convert(b, 2), lower, trans, unitdiag), b), 0


@_routine(lapack, Case(SQUARE), Case(SQUARE, lower=1, clean=0))
def potrf(convert: Any, a: Any, lower: Any = 0, clean: Any = 1) -> Any:
    factor = dispatch(sla.cholesky, a := convert(a, 2), bool(lower), check_finite=False)
    return factor if clean else _beside(factor, a, lower), 0


@_routine(lapack, Case(SQUARE, SHORT), Case(SQUARE, MATRIX.T, lower=1))
def potrs(convert: Any, c: Any, b: Any, lower: Any = 0) -> Any:
    factor = convert(c, 2), bool(lower)
    return _like(dispatch(sla.cho_solve, factor, convert(b, 2), check_finite=False), b), 0


@_routine(lapack, Case(SQUARE), Case(SQUARE, lower=1))
def potri(convert: Any, c: Any, lower: Any = 0) -> Any:
    c = convert(c, 2)
    half = _solved(c, np.eye(c.shape[0], dtype=c.dtype), lower, not lower, False)
    return _beside(half.T @ half, c, lower), 0


@_routine(lapack, Case(SQUARE), Case(SQUARE, lower=1))
def trtri(convert: Any, c: Any, lower: Any = 0) -> Any:
    c = convert(c, 2)
    return _beside(_solved(c, np.eye(c.shape[0], dtype=c.dtype), lower, 0, 0), c, lower), 0


def _beside(result: Any, a: Any, lower: Any) -> Any:
    """LAPACK leaves the other triangle as it was."""
    return _triangle(result, lower) + (np.triu(a, 1) if lower else np.tril(a, -1))

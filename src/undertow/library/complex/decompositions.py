"""Eigenvalues and singular values where the matrix or its factors are complex."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.staging.control import Variables, stage_branch
from undertow.library.arrays import empty, to_inexact
from undertow.library.complex.linalg import square
from undertow.library.complex.samples import MATRIX, SQUARE
from undertow.library.complex.tracers import COMPLEX, ComplexArray, holds_complex, to_complex
from undertow.library.numpy.creation import without_gradient
from undertow.primitives import complex_factorisations as primitives
from undertow.tracing.registry import Case
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import is_traced, require

_EigResult: Any = type(np.linalg.eig(np.ones((0, 0))))
_SVDResult: Any = type(np.linalg.svd(np.ones((0, 0))))


@with_hooks
def _for_each(function: Any, results: Any, *matrices: Any) -> None:
    if matrices[0].ndim > 3:
        for i in range(len(matrices[0])):
            _for_each(function, [x[i] for x in results], *[x[i] for x in matrices])
    else:
        for result, found in zip(results, function(*matrices)):
            result[...] = found


def eigenpairs(a: Any, b: Any = None, by_scipy: bool = False) -> tuple[Any, Any]:
    """Of `a`, or of the pencil with `b`. Both results are complex."""
    is_real = not holds_complex(a, b)
    given = [square(x if holds_complex(x) else to_inexact(x)) for x in (a, b) if x is not None]
    given = [x.astype(np.result_type(*(y.dtype for y in given))) for x in given]
    matrix = given[0] if b is None else to_complex(np.linalg.solve(*given[::-1]))

    def of_one(own: Any, *originals: Any) -> Any:
        factors = primitives.eig_factors(*originals, is_real=is_real, by_scipy=by_scipy)
        return primitives.eigenpairs(own, *factors)

    shape, dtype = matrix.pairs.shape, matrix.pairs.dtype
    results = [empty((*shape[:-2], 2), dtype), empty(shape, dtype)]
    _for_each(of_one, results, matrix.pairs, *(x.pairs for x in given))
    return ComplexArray(results[0]), ComplexArray(results[1])


def real_if_real(values: Any, as_real: Any, as_complex: Any) -> Any:
    """The type of a real matrix's factors depends on its numbers. Both are functions of nothing."""
    trace, is_complex = current(), np.any(without_gradient(values.imag) != 0)
    if not is_traced(is_complex) or (outside_of(trace) and not trace.excerpts):
        return stage_branch(is_complex, as_complex, as_real, Variables())
    trace.assume(~is_complex, "the matrix has complex eigenvalues")
    return as_real()


COMPLEX.overlay(np.linalg.eig, cases=[Case(SQUARE)])(lambda a: _EigResult(*eigenpairs(a)))
COMPLEX.overlay(np.linalg.eigvals, cases=[Case(SQUARE)])(lambda a: eigenpairs(a)[0])


@COMPLEX.overlay(
    np.linalg.svd, cases=[Case(SQUARE), Case(MATRIX.T, False), Case(MATRIX, compute_uv=False)]
)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    z = to_complex(a)
    require(z.ndim >= 2, np.linalg.LinAlgError, "the array must be at least two-dimensional")
    if hermitian:
        return NotImplemented
    (*stack, m, n), full, dtype = z.shape, bool(full_matrices and compute_uv), z.pairs.dtype
    k = np.minimum(m, n) if is_traced(m) or is_traced(n) else min(m, n)
    shapes = (m, m if full else k, 2), (k,), (n, n if full else k, 2)
    u, s, v = results = [empty((*stack, *shape), dtype) for shape in shapes]
    if not compute_uv:
        _for_each(lambda x: primitives.svd(x, k, False)[1:2], [s], z.pairs)
        return s
    _for_each(functools.partial(primitives.svd, k=k, full=full), results, z.pairs)
    return _SVDResult(ComplexArray(u), s, ComplexArray(v).mT.conj().copy())


COMPLEX.overlay(np.linalg.svdvals, cases=[Case(MATRIX)])(lambda x: svd(x, compute_uv=False))

"""`scipy.linalg` on complex matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from undertow.library.arrays import to_array
from undertow.library.complex import decompositions, linalg
from undertow.library.complex.samples import MATRIX, SQUARE
from undertow.library.complex.tracers import COMPLEX, combined, to_complex
from undertow.library.edges import is_heeded, unless_at_edge, warn_unless
from undertow.library.numpy.linalg import euclidean_length
from undertow.library.scipy.linalg.functions import exponentials, is_moderate
from undertow.library.scipy.linalg.solvers import is_well_conditioned
from undertow.tracing.registry import Case
from undertow.tracing.tracers import dispatch, require


def _finite(x: Any, check_finite: bool) -> Any:
    z = to_complex(x)
    if check_finite:
        require(np.all(np.isfinite(z)), ValueError, "array must not contain infs or NaNs")
    return z


@COMPLEX.overlay(scipy.linalg.solve, cases=[Case(SQUARE, MATRIX[0])])
def solve(a: Any, b: Any, *, check_finite: bool = True) -> Any:
    x = linalg.solve(_finite(a, check_finite), _finite(b, check_finite))
    _warn_of_condition(scipy.linalg.solve, a, b)
    return x


def _warn_of_condition(function: Any, a: Any, *rest: Any) -> None:
    if is_heeded(scipy.linalg.LinAlgWarning):
        is_quiet = is_well_conditioned(linalg.as_real_matrix(to_complex(a)))
        warn_unless(is_quiet, function, a, *rest, check_finite=False)


@COMPLEX.overlay(scipy.linalg.inv)
def inv(a: Any, *, check_finite: bool = True) -> Any:
    inverse = linalg.inv(_finite(a, check_finite))
    _warn_of_condition(scipy.linalg.inv, a)
    return inverse


@COMPLEX.overlay(scipy.linalg.norm, cases=[Case(MATRIX[0]), Case(MATRIX)])
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    z = _finite(a, check_finite)
    if z.ndim == 1 and ord in (None, 2) and axis is None and not keepdims:
        return dispatch(float, euclidean_length(z.real, z.imag))
    return linalg.norm(z, ord, axis, keepdims)


@COMPLEX.overlay(scipy.linalg.expm, cases=[Case(SQUARE[:2, :2])])
def expm(A: Any) -> Any:
    """Real and imaginary parts alternate, so that a triangular matrix is nearly one still."""
    z = linalg.square(A)
    n = z.shape[-1]
    rows = [np.stack(row, -1) for row in ((z.real, -z.imag), (z.imag, z.real))]
    real = to_array(np.stack(rows, -3)).reshape(*z.shape[:-2], 2 * n, 2 * n)
    result = exponentials(real, 1)
    result = combined(result[..., ::2, ::2], result[..., 1::2, ::2])
    return unless_at_edge(is_moderate(real), result, scipy.linalg.expm, z)


@COMPLEX.overlay(scipy.linalg.eigvalsh)
def eigvalsh(a: Any, *, lower: bool = True, check_finite: bool = True) -> Any:
    return linalg.eigvalsh(_finite(a, check_finite), "L" if lower else "U")


@COMPLEX.overlay(scipy.linalg.svd, cases=[Case(SQUARE)])
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True
) -> Any:
    found = decompositions.svd(_finite(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


COMPLEX.overlay(scipy.linalg.svdvals)(lambda a, **options: svd(a, False, False, **options))

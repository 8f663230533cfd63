"""`expm_multiply`, by steps of a Taylor series."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import fixed, unsupported
from undertow.library.numpy.creation import without_gradient
from undertow.library.samples import OTHER, RISING, Expression
from undertow.library.scipy.sparse.functions import takes_over
from undertow.library.scipy.sparse.tracers import is_sparse, scattered, to_sparse
from undertow.tracing.trace import call, with_hooks
from undertow.tracing.tracers import dispatch, require

_LARGEST_NORM, _TERMS = 4.0, 32  # of a step, for which the terms that are left out are below 1e-17


@with_hooks
def _advanced(a: Any, shift: Any, norm: Any, time: Any, b: Any) -> Any:
    count = max(int(np.ceil(without_gradient(abs(time)) * norm / _LARGEST_NORM)), 1)
    for _ in range(count):
        term = b
        for k in range(1, _TERMS + 1):
            term = (a @ term - shift * term) * (time / (count * k))
            b = b + term
        b = b * np.exp(shift * time / count)
    return b


def _norm_less(a: Any, shift: Any) -> Any:
    """The 1-norm of a - shift I, or more."""
    if is_sparse(a):
        sums = scattered(np.abs(a.entries), a.columns_of, a.shape[1])
    else:
        sums = np.abs(a).sum(0)
    return np.max(sums - np.abs(a.diagonal()) + np.abs(a.diagonal() - shift))


def expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Any:
    if is_sparse(B) or isinstance(A, scipy.sparse.linalg.LinearOperator):
        unsupported("expm_multiply of an operator, or by a sparse matrix,")
    a, b = to_sparse(A) if is_sparse(A) else to_any_array(A), to_any_array(B)
    require(a.shape[0] == a.shape[1], ValueError, "expected A to be like a square matrix")
    b = b.astype(np.result_type(a.dtype, b.dtype, float))
    shift = without_gradient(np.mean(a.diagonal().real))  # any number gives the same result
    norm = without_gradient(_norm_less(a, shift))
    if all(x is None for x in (start, stop, num, endpoint)):
        return _advanced(a, shift, norm, 1.0, b)
    count = 50 if num is None else fixed(num, "the number of times")
    times = call(np.linspace, start, stop, count, endpoint is None or endpoint)
    return _at_times(a, shift, norm, dispatch(np.diff, times, prepend=0.0), b)


@with_hooks
def _at_times(a: Any, shift: Any, norm: Any, gaps: Any, b: Any) -> Any:
    found = np.empty((len(gaps), *b.shape), b.dtype)
    for k in range(len(gaps)):
        b = _advanced(a, shift, norm, gaps[k], b)
        found[k] = b
    return found


_CASES = [
    Expression(
        f"target(diags([-3 * a, b[1:]], [0, 1], format='csc'), b{times})",
        diags=scipy.sparse.diags,
        a=RISING,
        b=OTHER,
    )
    for times in ("", ", 0.5, 1.5, 3")
]
takes_over(scipy.sparse.linalg.expm_multiply, expm_multiply, _CASES)

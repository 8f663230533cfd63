"""`lsqr` and `lsmr`. Their result has the derivative of the solution of the normal equations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as linalg

from undertow.capture import outlining
from undertow.capture.interpreter import operations
from undertow.capture.interpreter.attributes import attribute
from undertow.library.arrays import to_array
from undertow.operators.internal.refusing import floats_without_derivative
from undertow.solvers.callbacks.closures import tied
from undertow.solvers.callbacks.running import Settings, active_inputs, run_now, solver_overlay
from undertow.solvers.others import run_without_rule
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current

_CONVERGED = 0, 1, 2, 4, 5
_TIGHT = {"rtol": 1e-10, "maxiter": 100_000}


def _times(matrix: Any, v: Any) -> Any:
    return operations.binary("matmul", matrix, v)


def _has_full_rank(A: Any, damp: Any) -> bool:
    """A singular system has no solution for an arbitrary right-hand side."""
    tall = linalg.aslinearoperator(A if A.shape[0] >= A.shape[1] else A.T)
    side, normal = np.sin(np.arange(tall.shape[1]) + 1), tall.T @ tall
    with np.errstate(all="ignore"):
        return damp != 0 or np.allclose(
            normal @ linalg.cg(normal, side, rtol=1e-10)[0], side, 0, 1e-6
        )


@solver_overlay(linalg.lsqr, linalg.lsmr)
def _least_squares(target: Any, settings: Settings) -> Any:
    trace, A, damp = current(), see(settings.pop("A")), settings.get("damp", 0.0)
    trace.cannot_stage(f"it calls {target.__name__}")
    is_matrix = isinstance(A, np.ndarray) or scipy.sparse.issparse(A)
    if not is_matrix or A.dtype.kind == "c" or settings.get("x0") is not None:
        what, fix = f"{target.__name__} of this kind", "pass a real matrix, and no x0"
        return run_without_rule(target, what, fix, A, **settings)
    excerpt, is_wide, transposed = outlining.Excerpt(), A.shape[0] < A.shape[1], attribute(A, "T")
    x, *rest = run_now(target, A, settings)
    b = to_array(settings["b"]).reshape(-1)
    first, second = (transposed, A) if is_wide else (A, transposed)

    def normal(v: Any) -> Any:
        return _times(second, _times(first, v)) + damp * damp * v

    side = b * 1.0 if is_wide else _times(transposed, b)
    normal(side)  # to learn what it reads
    if not (trace.modes and (sources := active_inputs(excerpt))):
        return x, *rest
    cause, fix = f"the details that {target.__name__} returns have no derivative", "compute them"
    rest = floats_without_derivative(rest, sources, cause, fix)
    if rest[0] not in _CONVERGED or not run_now(_has_full_rank, A, {"damp": damp}):
        cause = f"{target.__name__} did not converge, or the matrix lacks full rank"
        return floats_without_derivative(x, sources, cause, "pass some damping"), *rest
    operator = call(linalg.LinearOperator, (min(A.shape),) * 2, normal, dtype=float)
    y = call(linalg.cg, operator, side, **_TIGHT)[0]
    return tied(x, _times(transposed, y) if is_wide else y), *rest

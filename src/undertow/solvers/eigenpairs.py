"""`eigsh`. ARPACK finds the pairs, and steps as in `correction` give the vectors their derivatives.

A value is the Rayleigh quotient of its vector, so its first derivative needs no step.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as linalg

from undertow.capture import outlining
from undertow.capture.interpreter import operations
from undertow.library.arrays import to_array
from undertow.operators.internal.refusing import without_derivative
from undertow.solvers.callbacks.closures import tied
from undertow.solvers.callbacks.running import Settings, active_inputs, run_now, solver_overlay
from undertow.solvers.correction import WORST_CONDITION
from undertow.solvers.others import run_without_rule
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import call, current

_REPEATED = (
    "an eigenvalue that eigsh has found is repeated, so its vector has no derivative",
    "use first derivatives of the values alone, or scipy.linalg.eigh on the dense matrix",
)


def _times(matrix: Any, v: Any) -> Any:
    return v if matrix is None else to_array(operations.binary("matmul", matrix, v)).reshape(-1)


def _factors(A: Any, M: Any, value: float, v: Any) -> Any:
    """Of the Jacobian of the pair's equations. None if that is singular."""
    A = scipy.sparse.csc_array(untraced(A))
    M = scipy.sparse.eye_array(len(v)) if M is None else scipy.sparse.csc_array(untraced(M))
    border, size = (M @ v)[:, None], linalg.norm(A, 1)
    try:
        factors = linalg.splu(
            scipy.sparse.block_array([[A - value * M, -border], [-border.T, None]], format="csc")
        )
    except RuntimeError:
        return None
    growth = np.abs(factors.solve(np.append(np.sin(np.arange(len(v)) + 1), 0))[:-1]).max() * size
    return factors if growth < WORST_CONDITION**0.8 else None


def _pair(A: Any, M: Any, value: Any, start: Any, wants_vector: bool, sources: Any) -> Any:
    def quotient(v: Any) -> Any:
        return tied(value, v @ _times(A, v) / (v @ _times(M, v)))

    v, modes = to_array(start), current().modes
    if len(modes) == 1 and not wants_vector:
        return quotient(v), start
    if (factors := run_now(lambda _: _factors(A, M, value, start), None, {})) is None:
        withheld = without_derivative(start, sources, *_REPEATED)
        return quotient(v if len(modes) == 1 else withheld), withheld
    for _ in modes:
        weighted = _times(M, v)
        residual = np.append(_times(A, v) - quotient(v) * weighted, (1 - v @ weighted) / 2)
        v = tied(start, v - call(linalg.SuperLU.solve, factors, to_array(residual))[:-1])
    return quotient(v), v


def _run(A: Any, **settings: Any) -> Any:
    return linalg.eigsh(A, **settings)


@solver_overlay(linalg.eigsh)
def _eigsh(target: Any, settings: Settings) -> Any:
    trace = current()
    trace.cannot_stage("it calls scipy.sparse.linalg.eigsh")
    A, M = see(settings.pop("A")), see(settings.get("M"))
    is_explicit = all(
        x is None or isinstance(x, np.ndarray) or scipy.sparse.issparse(x) for x in (A, M)
    )
    if not is_explicit or settings.get("mode", "normal") != "normal" or A.dtype.kind == "c":
        fix = "pass real matrices, in the normal mode"
        return run_without_rule(target, "eigsh of this kind", fix, A, **settings)
    excerpt, wants_vectors = outlining.Excerpt(), settings.get("return_eigenvectors", True)
    for matrix in (A, M):
        _times(matrix, to_array(np.ones(A.shape[0])))  # to learn what they hold
    found = run_now(_run, A, settings)
    if not (trace.modes and (sources := active_inputs(excerpt))):
        return found
    values, vectors = found if wants_vectors else _vectors_for(found, A, settings)
    pairs = [_pair(A, M, *pair, wants_vectors, sources) for pair in zip(values, vectors.T)]
    values, vectors = (call(np.stack, list(column), -1) for column in zip(*pairs))
    return (values, vectors) if wants_vectors else values


def _vectors_for(values: Any, A: Any, settings: Settings) -> Any:
    """Without vectors, ARPACK gives the values in another order."""
    again, vectors = run_now(_run, A, settings | {"return_eigenvectors": True})
    return values, vectors[:, np.argsort(again)[np.argsort(np.argsort(values))]]

"""The iterative solvers of `scipy.sparse.linalg`.

The correction steps are those for a root of A x - b. No Jacobian is formed: each step's derivative
is one more solve, with the matrix or with its transpose.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as linalg

from undertow.capture.interpreter import operations
from undertow.capture.interpreter.attributes import attribute
from undertow.errors import Location, SolveError
from undertow.ir.nodes import FLOAT, Primitive
from undertow.library.arrays import to_array
from undertow.operators.internal.refusing import without_derivative
from undertow.solvers.callbacks.closures import (
    Closed,
    WithArguments,
    close,
    constants,
    plain_operands,
    tied,
)
from undertow.solvers.callbacks.running import (
    Evaluations,
    Settings,
    any_is_active,
    run_now,
    solver_overlay,
    stage_solver,
)
from undertow.solvers.correction import Unsound, insist
from undertow.solvers.others import register_refusals, run_without_rule
from undertow.tracing.locations import user_location
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import lift, wrap


@dataclass(eq=False)
class _System:
    """Solves with a matrix and a preconditioner that are known by their products."""

    solver: Any
    matrix: Closed
    preconditioner: Closed | None
    location: Location | None

    def __repr__(self) -> str:
        return f"<{self.solver.__name__}>"

    def solve(self, b: Any, operands: list[Any], transposed: bool) -> Any:
        scale = np.linalg.norm(b)
        if scale == 0 or not np.isfinite(scale):
            return b * scale
        asked, restart, *closed_over = operands
        count, epsilon = len(self.matrix.operands), np.finfo(b.dtype).eps
        A = _operator(self.matrix, closed_over[:count], b, transposed)
        M = self.preconditioner and _operator(
            self.preconditioner, closed_over[count:], b, transposed
        )
        rtol = max(min(asked, 1e-5), 100 * epsilon)
        options = {"restart": restart} if restart else {}
        x, _ = self.solver(A, b / scale, rtol=rtol, M=M, **options)
        error = np.linalg.norm(A @ x - b / scale)
        if not error <= max(10 * rtol, np.sqrt(epsilon)):
            raise SolveError(
                f"{self.solver.__name__} did not converge on the system for the derivative: the "
                f"relative residual is {error:.1e}. The matrix may be singular",
                "pass a preconditioner M, or use spsolve",
                self.location,
            )
        return x * scale


def _operator(product: Closed, operands: list[Any], like: Any, transposed: bool) -> Any:
    multiply = product.bound(operands)
    if transposed:
        adjoint = product.callee.tangent((False,) * len(operands) + (True,)).adjoint
        origin, dtype = np.zeros(like.size, like.dtype), product.function.results[0].dtype
        multiply = lambda v: adjoint(*operands, origin, v.astype(dtype).reshape(-1))  # noqa: E731
    return linalg.LinearOperator((like.size, like.size), multiply, dtype=like.dtype)


iterative_solve: Primitive = Primitive(
    "iterative_solve",
    lambda b, *rest, system, transposed: system.solve(b, plain_operands(rest), transposed),
    lambda b, *rest, **how: b.type,
    jvp=lambda out, operands, tangents, **how: iterative_solve(tangents[0], *operands[1:], **how),
    transpose=lambda cotangent, index, operands, system, transposed: iterative_solve(
        cotangent, *operands[1:], system=system, transposed=not transposed
    ),
)


def _is_matrix(A: Any) -> bool:
    return isinstance(A, np.ndarray) or scipy.sparse.issparse(A)


def _product(A: Any) -> WithArguments:
    if _is_matrix(A):
        return WithArguments(lambda v: operations.binary("matmul", A, v))
    return WithArguments(lambda v: call(attribute(A, "matvec"), v).reshape(-1))


def _recorded(A: Any, example: Any) -> Closed:
    """During concrete capture, an explicit matrix's product."""
    evaluations = Evaluations(_product(A), current().modes, is_active=True)
    return evaluations.model_near(example)  # type: ignore[return-value]


def _run(target: Any, A: Any, shape: Any, dtype: Any, M: Any = None, **settings: Any) -> Any:
    A, M = (linalg.LinearOperator(shape, x, dtype=dtype) if callable(x) else x for x in (A, M))
    return dict(zip(("x", "info"), target(A, **settings, **{"M": M} if M is not None else {})))


_NEED_TRANSPOSES = linalg.bicg, linalg.qmr
# Those find the solution, and so does one whose test of convergence is loose. Not the derivative.
_REPLACED = dict.fromkeys((*_NEED_TRANSPOSES, linalg.minres), linalg.lgmres)


@solver_overlay(
    *(linalg.cg, linalg.gmres, linalg.bicgstab, linalg.cgs, linalg.tfqmr),
    *(linalg.lgmres, linalg.gcrotmk, *_REPLACED),
)
def _iterative(target: Any, settings: Settings) -> Any:
    trace = current()
    if target in _NEED_TRANSPOSES:
        trace.cannot_stage(f"it calls {target.__name__}")
    if settings.get("shift") or (target in _NEED_TRANSPOSES and not _is_matrix(see(settings["A"]))):
        what = f"{target.__name__} with a shift or an operator"
        return run_without_rule(target, what, "pass the matrix itself, or use gmres", **settings)
    A, b, M = see(settings.pop("A")), see(settings["b"]), see(settings.pop("M", None))
    settings["shape"] = attribute(A, "shape")
    settings["dtype"] = (
        attribute(A, "dtype") if _is_matrix(A) or isinstance(A, linalg.LinearOperator) else None
    )
    solver = functools.partial(_run, target)
    if not trace.stages:
        products = Evaluations(_product(A), trace.modes, any_is_active(b))
        settings["M"] = M if M is None or _is_matrix(M) else _product(M)
        found = run_now(solver, A if _is_matrix(A) else products, settings)
        products.is_active |= any_is_active(A if _is_matrix(A) else None)
        matrix = products.model_near(found["x"])
        preconditioner = _recorded(M, found["x"]) if matrix and _is_matrix(M) else None
    else:
        b = to_array(b)
        example = b.reshape(-1).astype(
            np.result_type(settings["dtype"] or float, b.dtype, np.float32)
        )
        matrix = close(_product(A), example)
        preconditioner = settings["M"] = None if M is None else close(_product(M), example)
        found = stage_solver(solver, matrix, settings, example, {"x": example, "info": int})
    x, info = found["x"], found["info"]
    if matrix is None or not trace.modes:
        return x, info
    try:
        insist(
            info == 0,
            f"{target.__name__} did not converge, so its result has no derivative",
            "allow more iterations, or pass a preconditioner M",
        )
    except Unsound as failure:
        return without_derivative(x, [*matrix.operands, lift(to_array(b))], *failure.args), info

    system = _System(_REPLACED.get(target, target), matrix, preconditioner, user_location())
    options = lift(settings.get("rtol", 1e-5), FLOAT), lift(settings.get("restart") or 0)
    operands = constants(
        [*options, *matrix.operands, *(preconditioner.operands if preconditioner else ())]
    )
    start, b = x, to_array(b).reshape(-1)
    for _ in trace.modes:
        change = lift(tied(0.0, matrix(x) - b), start.dtype)  # of value zero, which costs no solve
        step = trace.apply(iterative_solve, change, *operands, system=system, transposed=False)
        x = tied(start, x - wrap(step))
    return x, info


register_refusals(linalg)

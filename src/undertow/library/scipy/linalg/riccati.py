"""Algebraic Riccati equations. SciPy solves them, and the equation gives the derivative."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import linalg as sla

from undertow.errors import CheckFailed
from undertow.ir.nodes import FLOAT
from undertow.library.arrays import to_array
from undertow.library.edges import is_finite
from undertow.library.samples import MATRIX, SQUARE, Expression
from undertow.library.scipy.linalg.solvers import checked
from undertow.primitives.riccati import CONTINUOUS, DISCRETE, riccati_solution
from undertow.tracing.registry import overlay
from undertow.tracing.tracers import dispatch, require


def _matrix(x: Any) -> Any:
    x = to_array(dispatch(np.atleast_2d, checked(to_array(x).astype(FLOAT), True)))
    require(x.ndim == 2, TypeError, "a stack of equations is not supported")
    return x


def _solve(
    solver: Any,
    follow: Any,
    a: Any,
    b: Any,
    q: Any,
    r: Any,
    e: Any = None,
    s: Any = None,
    balanced: bool = True,
) -> Any:
    given = {name: _matrix(x) for name, x in zip("abqres", (a, b, q, r, e, s)) if x is not None}
    names, options = "".join(given), {"solver": solver.__name__, "balanced": bool(balanced)}
    x = riccati_solution(*given.values(), names=names, **options)
    a, b, q, r = (given[name] for name in "abqr")
    if s is not None:  # the cross term and the descriptor go into the other matrices
        crossed = np.linalg.solve(r, given["s"].T)
        a, q = a - b @ crossed, q - given["s"] @ crossed
    if e is not None:
        inverse = np.linalg.inv(given["e"])
        a, q = a @ inverse, inverse.T @ q @ inverse
    gain = b @ np.linalg.solve(r, b.T)
    stack = np.stack([a, (gain + gain.T) / 2, (q + q.T) / 2])
    require(is_finite(stack), CheckFailed, "the gain of this Riccati equation overflows")
    return follow(stack, x)


_CASES = [
    Expression(f"target(a, b, a @ a.T + np.eye(3), b.T @ b{rest})", a=SQUARE / 3, b=MATRIX.T)
    for rest in ("", ", a + 2 * a.T, b / 20")
]
for _solver, _follow in (
    (sla.solve_continuous_are, CONTINUOUS),
    (sla.solve_discrete_are, DISCRETE),
):
    overlay(_solver, cases=_CASES)(functools.partial(_solve, _solver, _follow))

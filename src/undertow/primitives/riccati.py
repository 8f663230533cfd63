"""The stabilising solutions of Riccati equations, in the two steps of `factorisations`.

The second step takes A, G and Q in one stack. The continuous equation is A'X + XA - XGX + Q = 0,
and the discrete one is X = A'X (I + GX)^-1 A + Q.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.nodes import Primitive
from undertow.primitives.factorisations import factor
from undertow.primitives.linalg import scipy_linalg
from undertow.primitives.matrix_functions import sylvester


def _solution(*matrices: Any, names: str, solver: str, balanced: bool) -> Any:
    try:
        return getattr(scipy_linalg(), solver)(**dict(zip(names, matrices)), balanced=balanced)
    except ValueError as error:  # so that compiled code hands over to Python
        raise np.linalg.LinAlgError(str(error)) from None


riccati_solution = Primitive("riccati", _solution, lambda a, *rest, **options: a.type)


def _continuous_rule(change: Any, stack: Any, x: Any) -> Any:
    (da, dg, dq), x = change, CONTINUOUS(stack, x)
    closed, half = stack[0] - stack[1] @ x, x @ da
    return sylvester(closed.T, closed, x @ dg @ x - half - half.T - dq)


def _discrete_rule(change: Any, stack: Any, x: Any) -> Any:
    """A Stein equation, which the Cayley transform makes one of Lyapunov."""
    (da, dg, dq), x = change, DISCRETE(stack, x)
    identity = np.eye(len(x), dtype=x.dtype)
    closed = np.linalg.solve(identity + stack[1] @ x, stack[0])
    carried, inverse = x @ closed, np.linalg.inv(closed + identity)
    half, cayley = carried.T @ da, (closed - identity) @ inverse
    source = half + half.T - carried.T @ dg @ carried + dq
    return sylvester(cayley.T, cayley, -2 * (inverse.T @ source @ inverse))


CONTINUOUS = factor("continuous_riccati", 0, _continuous_rule)
DISCRETE = factor("discrete_riccati", 0, _discrete_rule)

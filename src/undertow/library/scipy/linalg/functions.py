"""Functions of a matrix, and matrix equations."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import linalg as sla

from undertow.capture.calls import with_hooks
from undertow.capture.registry import Case, overlay
from undertow.capture.tracers import dispatch
from undertow.ir.nodes import FLOAT, INT
from undertow.library.arrays import require_same_length
from undertow.library.linalg import inv
from undertow.library.matrices import STACK, for_each_matrix, matrices, promoted, square
from undertow.library.samples import MATRIX, SQUARE
from undertow.library.scipy.linalg.solvers import checked
from undertow.primitives.matrix_functions import matrix_function, sylvester

# The Padé approximant of degree 13 to the exponential, and the 1-norm up to which it and its
# derivative are exact in double precision (Al-Mohy and Higham, 2009).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_LARGEST_NORM = 4.74
_MOST_SQUARINGS = 1100


def _pade(a: Any) -> Any:
    identity, second = dispatch(np.eye, a.shape[0], dtype=a.dtype), a @ a
    fourth = second @ second
    sixth = fourth @ second

    def in_even_powers(c: list[float]) -> Any:
        high = sixth @ (c[4] * second + c[5] * fourth + c[6] * sixth)
        return c[0] * identity + c[1] * second + c[2] * fourth + c[3] * sixth + high

    even, odd = in_even_powers(_PADE[::2]), a @ in_even_powers(_PADE[1::2])
    return identity + np.linalg.solve(even - odd, 2 * odd)


def _squarings(a: Any) -> Any:
    """Norms of powers bound the error, and can be far below the norm of the matrix itself."""
    size = np.linalg.norm(a, 1)
    unit = a / np.maximum(size, 1)
    fourth = np.linalg.matrix_power(unit, 4)
    roots = np.linalg.norm(fourth, 1) ** (1 / 4), np.linalg.norm(fourth @ unit, 1) ** (1 / 5)
    growth = np.maximum(np.maximum(*roots) * np.maximum(size, 1), size * np.finfo(a.dtype).eps)
    count = np.ceil(np.log2(np.maximum(growth / _LARGEST_NORM, 1)))
    return np.where(count < _MOST_SQUARINGS, count, 0).astype(INT)[()]


@with_hooks
def _exponential(a: Any) -> Any:
    count = _squarings(a)
    result = _pade(a * np.exp2(-count).astype(a.dtype))
    for _ in range(count):
        result = result @ result
    return result


@overlay(
    sla.expm,
    cases=[Case(np.stack([SQUARE / 3, -7 * SQUARE]))],
)
def expm(A: Any) -> Any:
    a = square(A)
    return for_each_matrix(_exponential, [a.shape[-2:]], a)


overlay(sla.coshm, cases=[Case(SQUARE)])(lambda A: (expm(A) + expm(-square(A))) / 2)
overlay(sla.sinhm, cases=[Case(SQUARE)])(lambda A: (expm(A) - expm(-square(A))) / 2)


def _named_function(name: str, A: Any) -> Any:
    a = square(checked(A, True))
    a = square(a.astype(FLOAT, copy=False)) if name == "logm" else a
    return for_each_matrix(functools.partial(matrix_function, name=name), [a.shape[-2:]], a)


for _function in (sla.sqrtm, sla.logm):
    overlay(_function, cases=[Case(SQUARE), Case(2 * np.eye(2))])(
        functools.partial(_named_function, _function.__name__)
    )


@overlay(sla.solve_sylvester, cases=[Case(SQUARE[:2, :2], SQUARE, MATRIX)])
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = promoted(square(checked(a, True)), square(checked(b, True)), matrices(q))
    require_same_length(a.shape[-1], q.shape[-2], "solve_sylvester: the dimensions")
    require_same_length(b.shape[-1], q.shape[-1], "solve_sylvester: the dimensions")
    return for_each_matrix(sylvester, [q.shape[-2:]], a, b, q)


@overlay(sla.solve_continuous_lyapunov, cases=[Case(SQUARE, STACK[1])])
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, square(a).mT, q)


@overlay(sla.solve_discrete_lyapunov, cases=[Case(SQUARE / 4, STACK[1])])
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    """The Cayley transform turns it into the continuous equation."""
    a = square(a)
    identity = dispatch(np.eye, a.shape[-1], dtype=a.dtype)
    inverse = inv(a + identity)
    return solve_continuous_lyapunov(inverse @ (a - identity), -2 * inverse @ q @ inverse.mT)

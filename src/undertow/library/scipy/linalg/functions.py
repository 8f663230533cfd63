"""Functions of a matrix, and matrix equations."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import linalg as sla

from undertow.ir.nodes import FLOAT, INT
from undertow.library.arrays import require_same_length, to_array
from undertow.library.edges import is_heeded, unless_at_edge, warn_unless
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.linalg import inv
from undertow.library.numpy.matrices import STACK, for_each_matrix, matrices, promoted, square
from undertow.library.samples import MATRIX, SQUARE
from undertow.library.scipy.linalg.solvers import checked
from undertow.primitives.matrix_functions import matrix_function, sylvester
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import dispatch

# The Padé approximant of degree 13 to the exponential, and the 1-norm up to which it and its
# derivative are exact in double precision (Al-Mohy and Higham, 2009).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_LARGEST_NORM = 4.74
_LARGEST_ENTRY = 1e35  # beyond which the powers that SciPy takes overflow
_MOST_SQUARINGS = 160
_PLAIN_SQUARINGS = 6  # the last ones, each of which may double an error


def _pade(a: Any) -> Any:
    """The exponential, less the identity."""
    identity, second = dispatch(np.eye, a.shape[0], dtype=a.dtype), a @ a
    fourth = second @ second
    sixth = fourth @ second

    def in_even_powers(c: list[float]) -> Any:
        high = sixth @ (c[4] * second + c[5] * fourth + c[6] * sixth)
        return c[0] * identity + c[1] * second + c[2] * fourth + c[3] * sixth + high

    even, odd = in_even_powers(_PADE[::2]), a @ in_even_powers(_PADE[1::2])
    return np.linalg.solve(even - odd, 2 * odd)


def _squarings(a: Any) -> Any:
    """Norms of powers bound the error, and can be far below the norm of the matrix itself."""
    size = np.linalg.norm(a, 1)
    unit = a / np.maximum(size, 1)
    fourth = np.linalg.matrix_power(unit, 4)
    roots = np.linalg.norm(fourth, 1) ** (1 / 4), np.linalg.norm(fourth @ unit, 1) ** (1 / 5)
    growth = np.maximum(np.maximum(*roots) * np.maximum(size, 1), size * np.finfo(a.dtype).eps)
    count = np.ceil(np.log2(np.maximum(growth / _LARGEST_NORM, 1)))
    return np.where(count < _MOST_SQUARINGS, count, 0).astype(INT)[()]


def _squared(result: Any, excess: Any) -> tuple[Any, Any]:
    """`excess` is the diagonal less one. It keeps slow rates, which 1 + excess rounds away."""
    is_diagonal = dispatch(np.eye, result.shape[0], dtype=bool)
    apart = np.where(is_diagonal, 0, result)
    excess = excess * (2 + excess) + (apart * apart.T).sum(1)
    is_near_one = is_diagonal & (abs(without_gradient(excess)) < 0.5)
    return np.where(is_near_one, 1 + excess, result @ result), excess


@with_hooks
def _exponential(a: Any) -> Any:
    count = _squarings(without_gradient(a))
    change = _pade(a * np.exp2(-count).astype(a.dtype))
    result, excess = change + np.eye(a.shape[0], dtype=a.dtype), np.diagonal(change).copy()
    for _ in range(count - _PLAIN_SQUARINGS):
        result, excess = _squared(result, excess)
    for _ in range(min(count, _PLAIN_SQUARINGS)):
        result = result @ result
    return result


def _either_way_up(a: Any, above: int) -> Any:
    """Pivoting would mix the rows of a lower triangular matrix, so that is transposed."""
    is_lower = np.all(np.triu(without_gradient(a), 1 + above) == 0)
    result = _exponential(to_array(np.where(is_lower, a.T, a)))
    return np.where(is_lower, result.T, result)


def exponentials(a: Any, above: int = 0) -> Any:
    """A matrix counts as lower triangular with so many diagonals `above` the main one."""
    return for_each_matrix(functools.partial(_either_way_up, above=above), [a.shape[-2:]], a)


def is_moderate(a: Any) -> Any:
    return np.all(abs(without_gradient(a)) < _LARGEST_ENTRY)


@overlay(
    sla.expm,
    cases=[Case(np.stack([SQUARE / 3, -7 * SQUARE]))],
)
def expm(A: Any) -> Any:
    a = square(A)
    return unless_at_edge(is_moderate(a), exponentials(a), sla.expm, a)


overlay(sla.coshm, cases=[Case(SQUARE)])(lambda A: (expm(A) + expm(-square(A))) / 2)
overlay(sla.sinhm, cases=[Case(SQUARE)])(lambda A: (expm(A) - expm(-square(A))) / 2)


def _named_function(name: str, A: Any) -> Any:
    a = square(checked(A, name == "logm"))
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
    x = solve_sylvester(a, square(a).mT, checked(q, True))
    _warn_if_singular(RuntimeWarning, x, sla.solve_continuous_lyapunov, a, q)
    return x


def _warn_if_singular(category: Any, x: Any, function: Any, a: Any, q: Any, *rest: Any) -> None:
    """Where the equation is nearly singular, its solution is huge."""
    if is_heeded(category):
        of_x, of_a, of_q = (abs(without_gradient(to_array(y))).sum() for y in (x, a, q))
        is_quiet = current().stages and of_x * of_a < of_q * np.finfo(x.dtype).eps ** -0.8
        warn_unless(is_quiet, function, a, q, *rest)


@overlay(sla.solve_discrete_lyapunov, cases=[Case(SQUARE / 4, STACK[1])])
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    """The Cayley transform turns it into the continuous equation."""
    a = square(square(a).astype(FLOAT, copy=False))
    identity = dispatch(np.eye, a.shape[-1])
    inverse = inv(a + identity)
    b = inverse @ (a - identity)
    x = solve_sylvester(b, b.mT, -2 * inverse @ checked(q, True) @ inverse.mT)
    _warn_if_singular(sla.LinAlgWarning, x, sla.solve_discrete_lyapunov, a, q, method)
    return unless_at_edge(is_moderate(a), x, sla.solve_discrete_lyapunov, a, q, method)

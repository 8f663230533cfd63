"""Solves a linear system that is given as a function, and is close to the identity, by GMRES."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture import outlining
from undertow.engines import eager
from undertow.ir.nodes import Function, Primitive
from undertow.operators.stopping import constant_copy
from undertow.runtime.nesting import run_function
from undertow.tracing.trace import SelfTracing, call, current, is_staging
from undertow.tracing.tracers import lift, wrap
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.pipeline import transposed

Map = Callable[[Any], Any]
DEPTH, MOST_RESTARTS = 24, 8


def gmres(product: Map, b: Any, tolerance: Any) -> tuple[Any, int]:
    """The solution, and how many products it took. NaN if the residual stays above `tolerance`."""
    largest = np.max(np.abs(b))
    x, residual, count = np.zeros(len(b)), b / (largest if largest > 0 else 1.0), 0
    goal = tolerance * np.sqrt(residual @ residual)
    basis, table = np.empty((DEPTH + 1, len(b))), np.zeros((DEPTH + 1, DEPTH + 1))
    for _ in range(MOST_RESTARTS):
        left = np.sqrt(residual @ residual)
        if not left > goal:
            break
        # Each row of the table is a column of Arnoldi's matrix, under the rotations so far.
        basis[0], turns, target, k = residual / left, np.zeros((DEPTH, 2)), table[DEPTH], 0
        target[0] = left
        while k < DEPTH and np.abs(target[k]) > goal:
            w, column = product(basis[k].copy()), table[k]
            for j in range(k + 1):
                column[j] = basis[j] @ w
                w -= column[j] * basis[j]
            length = np.sqrt(w @ w)
            basis[k + 1] = w / (length if length > 0 else 1.0)
            for j in range(k):
                c, s, first, second = turns[j, 0], turns[j, 1], column[j], column[j + 1]
                column[j], column[j + 1] = c * first + s * second, c * second - s * first
            radius = np.hypot(column[k], length)
            turns[k, 0], turns[k, 1], column[k] = column[k] / radius, length / radius, radius
            target[k + 1], target[k] = -turns[k, 1] * target[k], turns[k, 0] * target[k]
            k, count = k + 1, count + 1
        mix, residual = target[k], basis[0] + 0.0
        for j in range(k):
            residual[:] = turns[j, 0] * basis[j + 1] - turns[j, 1] * residual
        residual *= mix
        for j in range(k - 1, -1, -1):
            for i in range(j + 1, k):
                target[j] -= table[i, j] * target[i]
            target[j] /= table[j, j]
            x += target[j] * basis[j]
    return x * (largest if np.sqrt(residual @ residual) <= 2 * goal else np.nan), count


@dataclass(eq=False)
class _Operator(SelfTracing):
    """`function` is linear in its last parameter."""

    function: Function
    is_transposed: bool = False

    def __reduce__(self) -> Any:
        return _Operator, (self.function, self.is_transposed)

    @functools.cached_property
    def transpose(self) -> _Operator:
        return _Operator(self.function, not self.is_transposed)

    @functools.cached_property
    def product(self) -> Function:
        return simplify(transposed(self.function, 1)) if self.is_transposed else self.function

    @functools.cached_property
    def compiled(self) -> Any:
        return eager.compile_function(self.product)

    def __call__(self, constants: Any, x: Any) -> Any:
        if not is_staging():
            return self.compiled(*constants, x)[0].copy()
        return wrap(run_function(self.product, [*map(lift, constants), lift(x)])[0])


def _solve(b: Any, tolerance: Any, *constants: Any, operator: _Operator) -> Any:
    return gmres(lambda x: operator(constants, x), b, tolerance)[0]


iterative_solve: Primitive = Primitive(
    "iterative_solve",
    _solve,
    lambda b, *constants, operator: b.type,
    jvp=lambda out, operands, tangents, operator: iterative_solve(
        tangents[0], *operands[1:], operator=operator
    ),
    transpose=lambda cotangent, index, operands, operator: iterative_solve(
        cotangent, *operands[1:], operator=operator.transpose
    ),
    expand=_solve,
)


class _SolveLinearly(SelfTracing):
    def __call__(self, product: Map, b: Any, tolerance: Any) -> Any:
        """As one operation, which is linear in `b` and has no other derivative. Needs staging."""
        closure = outlining.outline("a linear map", lambda x: call(product, x), constant_copy(b))
        constants = [lift(constant_copy(wrap(x))) if x.is_inexact else x for x in closure.operands]
        operands, operator = [lift(b), lift(tolerance), *constants], _Operator(closure.function)
        return wrap(current().apply(iterative_solve, *operands, operator=operator))


solve_linearly = _SolveLinearly()

"""Gives the solution of `residual(x) = 0` its derivatives, to any order.

With the Jacobian J held constant, the step x <- x - J⁻¹ residual(x) makes one more order of x's
derivatives right. So one step is taken for each derivative to come, and none changes the value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.program import Goal, Request
from undertow.ir.nodes import FLOAT, Value
from undertow.library.arrays import to_array, to_operand
from undertow.operators.internal.intrinsics import length_up_to
from undertow.operators.internal.refusing import without_derivative
from undertow.operators.matrices import jacobian
from undertow.operators.products import jvp
from undertow.operators.sparse.assembly import entries_on, pattern_if_sparse
from undertow.primitives.sparse import sparse_solve
from undertow.runtime.nesting import capture, like
from undertow.solvers.callbacks.closures import constant, shaped_like, tied
from undertow.tracing.modes import EITHER
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import lift, require

Map = Callable[[Any], Any]
WORST_CONDITION = 1e14
MOST_DENSE, DENSEST = 200, 0.05  # unknowns, and the share of its entries that a sparse matrix has
# A solver may report failure only because it was asked for more digits than there are.
ROUNDING = 1e-6  # a Newton step this small, relative to the solution, overrules the report
NOISE = 1e-9  # of an unknown: a jump in its equation that moves it less is not looked for
TIGHTEN = "start nearer to the solution, allow more iterations, or tighten the tolerance"
_SMOOTH = "smooth the function there, or give the solver a bound in place of the kink"
_SINGULAR = (
    "the Jacobian is singular or not finite at the solution, so it has no derivative",
    "remove the unknowns that the equations do not determine, or avoid this point",
)


class Unsound(Exception):
    """The cause and the fix."""


def insist(condition: Any, cause: str, fix: str) -> None:
    """A staged program that fails here is abandoned, and concrete capture then says why."""
    if current().stages:
        require(condition, RuntimeError, cause)
    elif not condition:
        raise Unsound(cause, fix)


def slack_for(settings: dict[str, Any], least: float) -> Any:
    given = {**(settings.get("options") or {}), **settings}
    tolerances = (given.get(name) for name in ("tol", "xtol", "rtol", "xatol"))
    return least + 10 * sum(x for x in tolerances if x is not None)


@dataclass
class Equation:
    """`residual` takes and returns tracers. `sources` are the values that it depends on."""

    solver: str
    residual: Map
    sources: list[Value]
    slack: Any  # how far from exact a solution may be, relative to 1 + its size
    is_elementwise: bool = False

    def solution(self, found: Any, has_converged: Any) -> Any:
        """`found`, with derivatives."""
        try:
            with current().without_compiled_parts(), np.errstate(all="ignore"):
                return like(found, self._corrected(found, has_converged))
        except Unsound as failure:
            return without_derivative(found, self.sources, *failure.args)

    def _corrected(self, found: Any, has_converged: Any) -> Value:
        start = to_operand(found)
        start = start.astype(FLOAT).reshape(-1) if np.ndim(start) else start

        def residual(x: Any) -> Any:
            value = self.residual(shaped_like(x, found) if np.ndim(found) else x)
            if not np.ndim(value) and not np.ndim(x):
                return value
            insist(
                np.size(value) == np.size(x),
                "there is not one equation for each unknown",
                "use a square system, or root(method='lm')",
            )
            return shaped_like(value, x)

        failure = f"{self.solver} did not converge, so its result has no derivative"
        try:
            divide = self._inverse(residual, start)
        except Unsound:
            insist(has_converged, failure, TIGHTEN)
            raise
        step = divide(residual(start))
        self._check(residual, divide, start, constant(step), has_converged, failure)
        x = tied(start, -step)
        for _ in current().modes[1:]:
            x = tied(start, x - divide(residual(x)))
        x = shaped_like(x, found) if np.ndim(found) else x
        return lift(to_array(x) if isinstance(found, np.ndarray) else x, lift(found).dtype)

    def _inverse(self, residual: Map, x: Any) -> Map:
        if not np.ndim(x) or self.is_elementwise:
            slope = _along(residual, x, x * 0 + 1)
            insist(np.all(np.isfinite(slope) & (slope != 0)), *_SINGULAR)
            if np.ndim(x):
                probe = call(np.sin, call(np.arange, 1, x.size + 1))
                is_diagonal = np.abs(_along(residual, x, probe) / slope - probe) < 1e-5
                insist(
                    np.all(is_diagonal),
                    f"the equations given to {self.solver} depend on each other's unknowns",
                    "use scipy.optimize.root",
                )
            return lambda r: r / slope
        if (found := _sparse_inverse(residual, x)) is not None:
            return found
        matrix = constant(jacobian(residual)(x))
        insist(np.all(np.isfinite(matrix)), *_SINGULAR)
        try:
            inverse = np.linalg.inv(matrix)
        except np.linalg.LinAlgError:
            raise Unsound(*_SINGULAR) from None
        # The condition number under the best scaling, by two steps of the power method.
        first = np.abs(inverse) @ np.abs(matrix).sum(axis=1)
        second = np.abs(inverse) @ (np.abs(matrix) @ first)
        insist(np.max(second / first) < WORST_CONDITION, *_SINGULAR)
        return lambda r: inverse @ r

    def _check(
        self, residual: Map, divide: Map, x: Any, step: Any, has_converged: Any, failure: str
    ) -> None:
        """The Newton step shows how far the true solution is, and whether J holds that far."""
        size, distance = _largest(x), _largest(step)
        insist(has_converged | (distance <= ROUNDING * size), failure, TIGHTEN)
        stopped = (
            f"{self.solver} stopped at a point that is not a solution, such as a jump or a kink"
        )
        insist(distance <= self.slack * (1 + size), stopped, TIGHTEN)
        beyond, along = (divide(constant(y)) for y in jvp(residual, (x - step,), (step,)))
        change = np.abs(along - step)
        insist((_largest(change) <= distance / 4) | (distance <= 1e-14 * size), *_SINGULAR)
        # Across a jump, the next step is no shorter. Nor is it in rounding noise, but there the
        # residual does not follow its slope. Neither test depends on units or offsets.
        length, further = np.abs(step), constant(divide(residual(x - 1.001 * step)))
        persists = np.abs(beyond) > length / 2 + change
        is_smooth = np.abs(1000 * (beyond - further) - along) < length / 100
        matters = length > NOISE * np.abs(x) + 1e-13 * size
        insist(~np.any(persists & is_smooth & matters), stopped, _SMOOTH)


def _sparse_inverse(residual: Map, x: Any) -> Map | None:
    """None if the Jacobian is small or dense."""
    if length_up_to(x, MOST_DENSE) is not None or (n := length_up_to(x, 2**40)) is None:
        return None
    captured = capture(Request(residual, (x.reshape(n),), {}, Goal(0, modes=(EITHER,))))
    if (pattern := pattern_if_sparse(captured, DENSEST, insists=n > 10 * MOST_DENSE)) is None:
        return None
    entries, rows, columns = map(constant, entries_on(captured, pattern))
    insist(np.all(np.isfinite(entries)), *_SINGULAR)

    def solve(b: Any, transposed: bool = False) -> Any:
        return sparse_solve(entries, rows, columns, b[:, None], transposed=transposed)[:, 0]

    # The condition number as for a dense matrix, with the signs that its inverse magnifies most.
    sizes = call(np.ones, n)
    signs = np.copysign(1.0, solve(call(np.cos, call(np.arange, n) ** 2.0), True))
    for _ in range(2):
        before = sizes
        sizes = np.abs(solve(signs * np.bincount(rows, np.abs(entries) * sizes[columns], n)))
    insist(np.max(sizes) < WORST_CONDITION * np.max(before), *_SINGULAR)
    return solve


def _along(function: Map, x: Any, direction: Any) -> Any:
    return constant(jvp(function, (x,), (direction,))[1])


def _largest(x: Any) -> Any:
    return np.max(np.abs(x)) if np.ndim(x) else abs(x)

"""A right-hand side that writes to its `y`.

SciPy passes its own state, so what is written there stays. Ours follows a write to the first state.
A later one would be a jump that no adjoint knows of, so it is refused if it changes the solution.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.capture import outlining
from undertow.errors import SolveError
from undertow.ir import memory
from undertow.ode.problems import Problem
from undertow.operators.stopping import constant_copy
from undertow.tracing.locations import user_location
from undertow.tracing.trace import SelfTracing, call, is_staging
from undertow.tracing.tracers import lift


class _MayWrite(SelfTracing):
    def __call__(self, problem: Problem) -> bool:
        """False only if staging shows that `fun` leaves `y` alone. It emits no code."""
        if not is_staging():
            return True
        field: Any = problem.field
        t, real = map(outlining.new_variable, (problem.start, problem.y0))
        y = call(field.own_form, real)
        parts = {memory.root(lift(x)) for x in ((y.real, y.imag) if field.is_complex else (y,))}
        try:
            run = functools.partial(call, field.slope, t, y)
            closure = outlining.outline("a right-hand side", run, results=lambda _: ())
        except outlining.FAILURES:
            return True
        return not parts.isdisjoint(closure.written)


may_write = _MayWrite()


def require_unchanged(problem: Problem, t: Any, y: Any) -> None:
    field: Any = problem.field
    change = np.abs(constant_copy(field.after_call(t, y)) - y)
    if np.any(change > 10 * problem.control.scale(y, y)):
        raise SolveError(
            f"`fun` writes to its argument `y` at t = {t:.6g}, which changes SciPy's solution "
            "in a way that the differential equation does not describe.",
            "begin `fun` with `y = y.copy()`. To hold an entry at a value, return a slope of zero",
            user_location(),
        )

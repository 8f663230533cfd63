"""`solve_ivp`."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode import problems
from undertow.ode.discrete import retrace
from undertow.ode.problems import METHODS, Problem
from undertow.ode.results import OdeResult, OdeSolution, failure
from undertow.ode.steps import Knots, Samples, Step
from undertow.operators.differentiate import stop_gradient

ADJOINTS = ("auto", "discrete")


def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: float | None = None,
    max_step: float = np.inf,
    max_steps: int = 1_000_000,
    adjoint: str = "auto",
    vjp: Any = "auto",
) -> OdeResult:
    """Solve `dy/dt = fun(t, y, *args)` over `t_span` from `y0`, as SciPy's `solve_ivp` does."""
    if method not in METHODS:
        raise ValueError(f"`method` must be one of {tuple(METHODS)}, not {method!r}.")
    if adjoint not in ADJOINTS or vjp != "auto" or events is not None:
        raise ValueError(f"`adjoint` must be one of {ADJOINTS}, with no `vjp` and no `events`.")
    start, end = t_span
    y0 = problems.read_start(y0)
    field = problems.real_field(fun, () if args is None else tuple(args), vectorized)
    control = problems.read_control(rtol, atol, max_step, max_steps, len(y0))
    problem = Problem(field, np.float64(start), np.float64(end), y0, method, control, first_step)
    times = None if t_eval is None else problems.read_times(t_eval, problem)

    solver = problem.solver()
    found = Knots(solver.t, solver.y, False, False)
    solver.march(stop_gradient(problem.end), found.visit)
    if solver.status < 0:
        raise failure(solver.status, solver.t)
    knots = Knots(problem.start, y0, times is None, dense_output)
    samples = None if times is None else Samples(times, len(y0), problem.direction)

    def visit(step: Step) -> None:
        knots.visit(step)
        if samples is not None:
            samples.visit(step)

    retrace(problem, found.trajectory(), visit)
    path = knots.trajectory()
    t, y = (path.times, path.states) if samples is None else (times, samples.states)
    sol = OdeSolution(path, path.times) if dense_output else None
    return OdeResult(t, y.T, sol, None, None, solver.evaluations, 0, 0, solver.status)

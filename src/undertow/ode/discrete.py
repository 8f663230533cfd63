"""The discrete adjoint: the accepted steps are taken again, and differentiated as any code is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ode.explicit import explicit_step
from undertow.ode.problems import METHODS, Problem
from undertow.ode.steps import Step, Trajectory


def with_moving_ends(times: Any, problem: Problem) -> Any:
    """The steps' times are constants, but the first and the last move with the time span."""
    times = times.copy()
    times[0] = problem.start
    times[-1] = problem.end if times[-1] == problem.end else times[-1]
    return times


def retrace(problem: Problem, found: Trajectory, visit: Callable[[Step], Any]) -> None:
    """The solve that chose these steps had no derivative, so no rejected step is taped."""
    tableau, times = METHODS[problem.method], with_moving_ends(found.times, problem)
    y, slope = problem.y0, np.zeros(len(problem.y0))
    for k in range(len(times) - 1):
        step = explicit_step(tableau, problem.field, times[k], times[k + 1], y, slope, k > 0)
        visit(step)
        y, slope = step.y_end, step.stages[-1].copy()

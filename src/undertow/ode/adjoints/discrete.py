"""The discrete adjoint: the accepted steps are taken again, and differentiated as any code is.

The solve that chose them had no derivative, so their sizes are constants, and neither a rejected
step nor a Newton iteration is taped.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.errors import SolveError
from undertow.ode.adjoints.collocation import collocation
from undertow.ode.consistency import consistent
from undertow.ode.events import Event, with_derivatives
from undertow.ode.exploring import Found, Outputs, with_moving_ends
from undertow.ode.problems import Problem
from undertow.ode.steppers import tableaus
from undertow.ode.steppers.explicit import explicit_step
from undertow.ode.steppers.radau import POWERS
from undertow.ode.steppers.steps import Knots, Samples
from undertow.operators.internal.intrinsics import modes
from undertow.operators.stopping import constant_copy
from undertow.tracing.locations import user_location


def retrace(
    problem: Problem, found: Found, times: Any, events: tuple[Event, ...], is_dense: bool
) -> Outputs:
    field, y, order = problem.field, problem.y0.copy(), len(modes())
    grid, slope = with_moving_ends(found.path.times, problem), np.zeros(len(y))
    if problem.is_stiff:
        implicit = collocation(problem, order, found.path, np.float64(1e-12))
    if problem.mass is not None:
        y = consistent(implicit.pencil, field, None, problem.control, grid[0], y, order).y
    knots = Knots(grid[0], y, times is None, is_dense or bool(events))
    samples = None if times is None else Samples(times, len(y), problem.direction)
    for k in range(len(grid) - 1):
        start, end = grid[k], grid[k + 1]
        if problem.is_stiff:
            step = implicit.retaken(field, start, end, y, POWERS @ found.path.slopes[k])
        else:
            tableau = tableaus.BY_NAME[problem.method]
            step = explicit_step(tableau, field, start, end, y, slope, k > 0)
            slope = step.stages[tableau.last].copy()
        if knots.states is not None:
            knots.visit(step)
        if samples is not None:
            samples.visit(step, end)
        y = step.y_end
    _require_same(y, found.last_state, problem)
    path = knots.trajectory()
    occurrences = tuple(
        [
            with_derivatives(event, hits, lambda _, t: path.at(t), order)
            for event, hits in zip(events, found.occurrences)
        ]
    )
    if samples is None:
        return Outputs(path.times.copy(), path.states.copy(), occurrences, path)
    return Outputs(times, samples.states, occurrences, path)


def _require_same(y: Any, before: Any, problem: Problem) -> None:
    allowed = 10 * problem.control.scale(before, before) + 1e-6 * np.max(np.abs(before))
    if not np.all(np.abs(constant_copy(y) - before) <= allowed):
        raise SolveError(
            "The same steps gave another solution when they were taken again: `fun` is random or "
            "remembers its calls, or the problem is so chaotic that rounding decides the result.",
            "make `fun` depend only on its arguments and on fixed data, or shorten the time span",
            user_location(),
        )

"""Looks for switches that cannot be located: in code that Python runs, or inside a black box."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.marching import FINISHED, INTERRUPTED, UNSEEN_SWITCH, Control
from undertow.ode.problems import Problem
from undertow.ode.steps import Step
from undertow.ode.switches import STILL, Model, outcomes
from undertow.operators.differentiate import constant_copy
from undertow.operators.linear import is_staging

LOOKS = 64  # at the outcomes, at the least
BISECTIONS = 30


def search(problem: Problem, model: Model, end: Any, step_count: Any) -> tuple[Any, Any]:
    """Takes the solve's steps again. Returns a status, and the time of any switch."""
    solver, first, found = problem.solver(), None, constant_copy(end)

    def visit(step: Step) -> bool:
        nonlocal first, found
        if not is_staging():
            count = max(LOOKS // step_count, 3)
            for share in (np.arange(count) + 0.5) / count:
                found = step.start + share * (step.end - step.start)
                seen = outcomes(problem.field, found, step.at(found))
                first = seen if first is None else first
                if seen != first:
                    return True
            if not (first and first.has_black_box):
                return False
        has_jump, found = _jump_in(model, problem.control, step)
        return has_jump

    solver.march(end, visit)
    return UNSEEN_SWITCH if solver.status == INTERRUPTED else FINISHED, found


def _jump_in(model: Model, control: Control, step: Step) -> tuple[bool, Any]:
    """Bisects towards the larger change in the slope, which dies out unless there is a jump."""
    norm, scale, switches = control.norm, control.scale(step.y, step.y_end), model.switches
    mode = switches and switches.nearby_mode(STILL, step.start, step.y)  # those are located
    times = step.start + (step.end - step.start) * np.array([1e-9, 1 - 1e-9])
    slopes, first, k, is_open = np.zeros((2, len(step.y))), np.float64(0.0), 0, True
    while is_open and k < BISECTIONS:  # one loop, so that the field is compiled once
        t = times[k] if k < 2 else (times[0] + times[1]) / 2
        slope = constant_copy(model.slope(t, step.at(t), mode)) / scale
        side = k if k < 2 else int(norm(slope - slopes[0]) > norm(slope - slopes[1]))
        times[side], slopes[side] = t, slope
        rise = norm(slopes[1] - slopes[0])
        first = rise if k == 1 else first
        is_open, k = bool(k == 0 or rise > max(first / 8, 1e-5 * norm(slopes[0]))), k + 1
    return is_open, times[0]

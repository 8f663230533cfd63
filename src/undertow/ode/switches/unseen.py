"""Looks for switches that cannot be held: in code that Python runs, or inside a black box.

One that the time alone decides needs only a step that ends there. Any other is refused.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from undertow.ode.adjoints.models import STILL, Model
from undertow.ode.events import Event
from undertow.ode.problems import Problem
from undertow.ode.steppers.marching import EPSILON, FINISHED, INTERRUPTED, UNSEEN_SWITCH, Control
from undertow.ode.steppers.steps import Step
from undertow.ode.switches.decisions import Mode, decisions
from undertow.ode.switches.scouting import BRIEF, MOST_BRIEF, Watcher, ends_at
from undertow.operators.stopping import constant_copy
from undertow.solvers.callbacks.effects import unless_refused
from undertow.tracing.trace import is_staging

BISECTIONS = 30
HOP = 0.01  # of the first step, by when the ties of a state at rest have been broken


class Searched(NamedTuple):
    status: Any
    reached: Any
    knots: Any  # with two around each switch


def search(
    problem: Problem, model: Model, knots: Any, end: Any, finals: tuple[Event, ...]
) -> Searched:
    """Solves the problem again, as far as `end`. The `finals` may end it at a switch."""
    if is_staging():
        return _for_jumps(problem, model, knots, end)
    follow = functools.partial(_for_decisions, problem, model, knots, end, finals)
    with np.errstate(all="ignore"):
        found: Any = unless_refused(follow, True) or follow(False)
    return Searched(*found)


def _for_jumps(problem: Problem, model: Model, knots: Any, end: Any) -> Searched:
    solver, found = problem.solver(), constant_copy(end)

    def visit(step: Step) -> bool:
        nonlocal found
        has_jump, found = _jump_in(model, problem.control, step)
        return has_jump

    solver.march(end, visit)
    return Searched(UNSEEN_SWITCH if solver.status == INTERRUPTED else FINISHED, found, knots)


def _for_decisions(
    problem: Problem, model: Model, knots: Any, end: Any, finals: tuple[Event, ...], sees_time: bool
) -> Searched | None:
    """None if the time decides too much to follow, as it does in a bisection."""
    decide, direction = functools.partial(decisions, problem.field), problem.direction
    last, times, brief, has_jump = problem.solver().attempt(knots[1]), [knots[0]], 0, False
    t = knots[0] + HOP * (knots[1] - knots[0])

    def visit(step: Step) -> bool:
        nonlocal last, has_jump
        last, is_over = step, watcher.look(step)
        if mode.has_black_box and not is_over:
            has_jump, place = _jump_in(model, problem.control, step)
            watcher.t = place if has_jump else watcher.t
        if not is_over:
            times.append(step.end)
        return is_over or has_jump

    while brief <= MOST_BRIEF:
        y, size = last.at(t), np.abs(last.end - last.start)
        mode = Mode(decide, sees_time, t, y)
        watcher = Watcher(mode.margins, 1e-6 * problem.control.atol, t, y)
        solver = problem._replace(start=t, y0=y, first_step=size).solver()
        solver.march(end, visit)
        if solver.status != INTERRUPTED:
            return Searched(solver.status, solver.t, np.array(times))
        gap = direction * 1000 * EPSILON * (np.abs(watcher.t) + np.abs(last.end - last.start))
        before, after = watcher.t - gap, watcher.t + gap
        is_last = direction * (after + gap - end) >= 0 or ends_at(finals, last, watcher.t, gap, end)
        sides = [Mode(decide, False, x, last.at(x)) for x in (before, after)]
        moves = not sides[0].resembles(sides[1])
        if moves and is_last:  # a kink at the very end does no harm
            moves = _jump_in(model, problem.control, last)[0]
        if has_jump or moves:
            return Searched(UNSEEN_SWITCH, watcher.t, knots)
        is_inside = direction * (before - times[-1]) > 0 and direction * (end - before) > 0
        times += [before] * bool(is_inside) + [end if is_last else after]
        if is_last:
            return Searched(FINISHED, end, np.array(times))
        t, brief = after, brief + 1 if np.abs(after - t) < BRIEF * size else 0
    return None if sees_time else Searched(UNSEEN_SWITCH, t, knots)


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

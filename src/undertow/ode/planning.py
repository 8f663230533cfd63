"""From a finished solve to the model and the course with which its derivatives are found."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.capture.trace import user_location
from undertow.ode import discrete
from undertow.ode.courses import Course, stride_of, thinned
from undertow.ode.exploring import Found, Plan
from undertow.ode.marching import FINISHED, INTERRUPTED, UNSEEN_SWITCH
from undertow.ode.problems import Problem
from undertow.ode.results import DERIVATIVE, failure
from undertow.ode.retracing import Task
from undertow.ode.scouting import scout
from undertow.ode.switches import model_of, outcomes
from undertow.operators.apart import apart
from undertow.operators.differentiate import constant_copy
from undertow.operators.linear import is_staging
from undertow.operators.routines import modes

LOOKS = 64  # for a switch in a right-hand side that Python runs, at the least


def plan_derivative(
    problem: Problem, plan: Plan, found: Found, is_retraced: bool
) -> tuple[Task, Any, Any]:
    """Also a status, which is `INTERRUPTED` if a switch is crossed, and the time reached."""
    model, is_stiff = model_of(problem.field, problem.start, problem.y0), problem.method == "Radau"
    problem, status, reached = problem._replace(field=model.field), FINISHED, found.reached
    if model.has_effects and is_retraced:  # which a derivative's calls leave out
        discrete.require_repeatable(problem, found)
    if not is_staging():
        _refuse_switches(problem, found)
    stride = 1 if model.is_opaque else stride_of(problem)
    stride = stride if model.switches is None or problem.method == "RK4" else 4 * stride
    times = constant_copy(thinned(found.path.times, found.reached, plan.stops, stride))
    course = Course(times, found.path if is_stiff else None)
    if model.switches is not None:
        finals = tuple([event for event in plan.events if event.limit])
        course, status, reached, count = apart(scout, problem, model, times, finals)
        status = INTERRUPTED if status == FINISHED and count > 0 else status
    return Task(problem, model, course, len(modes())), status, reached


def _refuse_switches(problem: Problem, found: Found) -> None:
    """Takes the steps again, to look for a comparison or a rounding whose outcome changes."""
    plain = problem._replace(field=lambda t, y: constant_copy(problem.field(t, y)))
    solver, knots = plain.solver(), found.path.times
    count, first = max(LOOKS // len(knots), 3), None

    def visit(step: Any) -> bool:
        nonlocal first
        for share in (np.arange(count) + 0.5) / count:
            t = step.start + share * (step.end - step.start)
            seen = outcomes(problem.field, t, step.at(t))
            first = seen if first is None else first
            if seen != first:
                raise failure(UNSEEN_SWITCH, t, user_location(), DERIVATIVE)
        return False

    solver.march(found.reached, visit)

"""From a finished solve to the model and the course with which its derivatives are found."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.adjoints.courses import Course, stride_of, thinned
from undertow.ode.adjoints.models import model_of
from undertow.ode.adjoints.retracing import Task
from undertow.ode.events import Event, Occurrences, require_slope
from undertow.ode.exploring import Found, Plan
from undertow.ode.problems import Problem
from undertow.ode.results import DERIVATIVE, failure
from undertow.ode.steppers.marching import FINISHED, INTERRUPTED
from undertow.ode.switches import unseen
from undertow.ode.switches.scouting import scout
from undertow.operators.internal.apart import apart
from undertow.operators.internal.intrinsics import modes
from undertow.operators.internal.linear import cotangent
from undertow.operators.stopping import constant_copy
from undertow.tracing.locations import user_location
from undertow.tracing.trace import is_staging


def plan_derivative(problem: Problem, plan: Plan, found: Found) -> tuple[Task, Any, Any]:
    """Also a status, which is `INTERRUPTED` if a switch is crossed, and the time reached."""
    model, is_stiff = model_of(problem.field, problem.start, problem.y0), problem.is_stiff
    problem = problem._replace(field=model.field, is_opaque=model.is_opaque)
    status, reached = FINISHED, found.reached
    for event, hits in zip(plan.events, found.occurrences):
        _require_slopes(event, hits)
    knots, finals = found.path.times, tuple([event for event in plan.events if event.limit])
    if model.is_opaque:
        status, reached, knots = unseen.search(problem, model, knots, reached, finals)
        if status < 0 and not is_staging():  # before any of the slow work
            raise failure(status, reached, user_location(), DERIVATIVE)
    stride = 1 if model.is_opaque else stride_of(problem)
    stride = stride if model.switches is None or problem.method == "RK4" else 4 * stride
    times = thinned(knots, found.reached, plan.stops, stride, problem.control.max_step)
    times = constant_copy(times)
    course = Course(times, found.path if is_stiff else None)
    if model.switches is not None:
        course, own, t, count = apart(scout, problem, model, times, finals)
        if status == FINISHED:
            status, reached = INTERRUPTED if own == FINISHED and count > 0 else own, t
    return Task(problem, model, course, len(modes())), status, reached


def _require_slopes(event: Event, hits: Occurrences) -> None:
    """By the time and the state alone: the right-hand side may itself switch at the event."""
    for k in range(len(hits.times)):
        point = np.append(hits.times[k], hits.states[k])
        slopes = cotangent(lambda z: event.value(z[0], z[1:]), point, np.float64(1.0))
        require_slope(np.sum(np.abs(constant_copy(slopes))), hits.times[k])

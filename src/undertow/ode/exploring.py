"""The first solve. It chooses the steps and finds the events, and has no derivative."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode.events import Event, Occurrences, Watch, watch_step
from undertow.ode.problems import Problem
from undertow.ode.steppers.marching import FINISHED, TOO_MANY
from undertow.ode.steppers.steps import Checkpoints, Knots, Samples, Step, Trajectory
from undertow.ode.steppers.switching import StiffnessTest
from undertow.ode.writes import may_write, require_unchanged
from undertow.operators.internal.apart import apart
from undertow.operators.internal.closures import staged_once
from undertow.operators.internal.intrinsics import modes
from undertow.operators.stopping import constant_copy


class Plan(NamedTuple):
    """What is wanted of a solve."""

    t_eval: Any
    events: tuple[Event, ...]
    stops: Any  # times that no step may pass over, if any
    keeps_dense_output: bool
    checkpoint_every: int | None
    gives_up_if_stiff: bool  # for RK45 only
    lists_steps: bool = False


class Found(NamedTuple):
    status: Any
    reached: Any  # the time
    times: Any  # of the output
    states: Any
    occurrences: tuple[Occurrences, ...]
    path: Trajectory
    checkpoints: Any  # their times and their states
    last_state: Any  # at the end of the last step
    next_step: Any
    counts: tuple[Any, Any, Any]  # evaluations, Jacobians and factorisations


class Outputs(NamedTuple):
    """What an adjoint returns: these parts of `Found`, with derivatives."""

    times: Any
    states: Any
    occurrences: tuple[Occurrences, ...]
    path: Any  # has `sample(times)`


def with_moving_ends(times: Any, problem: Problem) -> Any:
    """The steps' times are constants, but the first and the last move with the time span."""
    times = times.copy()
    times[0] = problem.start
    times[-1] = problem.end if constant_copy(times[-1] - problem.end) == 0 else times[-1]
    return times


def prepared(problem: Problem, plan: Plan) -> Problem:
    """With a field that is staged only once, unless it or an event might change what it reads."""
    t, y = problem.start, problem.y0
    for event in plan.events:
        if staged_once(event.value, t, y) is None:
            return problem
    field = staged_once(problem.field, t, y)
    return problem if field is None else problem._replace(field=field)


def explore(problem: Problem, plan: Plan) -> Found:
    problem = problem.with_pencil()
    is_watched, staged = may_write(problem), prepared(problem, plan)
    if staged is problem or is_watched or not modes():
        return explored(problem if is_watched else None, staged, plan)
    found: Found = apart(explored, None, staged, plan)
    return found


def explored(watched: Problem | None, problem: Problem, plan: Plan) -> Found:
    solver, direction, end = problem.solver(), problem.direction, constant_copy(problem.end)
    t, y, t_eval = solver.t, solver.y, constant_copy(plan.t_eval)
    knots = Knots(t, y, t_eval is None, plan.keeps_dense_output)
    samples = None if t_eval is None else Samples(t_eval, len(y), direction)
    checkpoints = plan.checkpoint_every and Checkpoints(plan.checkpoint_every, t, y)
    watches, stiffness = tuple([Watch(event, t, y) for event in plan.events]), StiffnessTest(end)
    reached, last = t, y

    def visit(step: Step) -> bool:
        nonlocal reached, last
        if watched is not None:
            require_unchanged(watched, step.end, step.y_end)
        is_over, reached = watch_step(watches, step)
        knots.visit(step)
        if samples is not None:
            samples.visit(step, reached)
        if checkpoints:
            checkpoints.visit(step)
        if plan.gives_up_if_stiff and stiffness.is_met(step):
            solver.status = TOO_MANY
        last = step.at(reached) if is_over else step.y_end
        return is_over

    for stop in (end,) if plan.stops is None else np.append(plan.stops, end):
        if solver.status == FINISHED:
            solver.march(stop, visit)
    path = knots.trajectory()
    if samples is None:
        times, states = path.times.copy(), path.states.copy()
        times[-1], states[-1] = reached, last
    else:
        count = samples.count if plan.events else None
        times, states = samples.times[:count].copy(), samples.states[:count].copy()
    return Found(
        solver.status,
        reached,
        times,
        states,
        tuple([watch.occurrences() for watch in watches]),
        path,
        checkpoints.arrays() if checkpoints else None,
        solver.y,
        np.minimum(solver.size, np.abs(reached - t)),
        (solver.evaluations, solver.jacobians, solver.factorisations),
    )

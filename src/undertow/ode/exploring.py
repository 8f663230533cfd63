"""The first solve. It chooses the steps and finds the events, and has no derivative."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode import tableaus
from undertow.ode.events import Event, Occurrences, Watch, watch_step
from undertow.ode.explicit import is_near_instability
from undertow.ode.marching import FINISHED, TOO_MANY
from undertow.ode.problems import Problem
from undertow.ode.steps import Checkpoints, Knots, Samples, Step, Trajectory
from undertow.ode.switches import Switches, may_switch
from undertow.ode.writes import may_write, require_unchanged
from undertow.operators.closures import staged_once
from undertow.operators.differentiate import constant_copy


class Plan(NamedTuple):
    """What is wanted of a solve."""

    t_eval: Any
    events: tuple[Event, ...]
    stops: Any  # times that no step may pass over, if any
    keeps_dense_output: bool
    checkpoint_every: int | None
    gives_up_if_stiff: bool  # for RK45 only
    is_probed: bool = False  # whether to measure how well the steps suit the derivatives
    has_derivative: bool = False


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
    probe_error: Any  # above 1 if some step was too long for the derivatives
    moving_jump: Any  # the time of one in the field, or infinity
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
    times[-1] = problem.end if times[-1] == problem.end else times[-1]
    return times


class _StiffnessTest:
    def __init__(self, end: Any) -> None:
        self.end, self.score = end, 0

    def is_met(self, step: Step) -> Any:
        """Whether stability has been limiting the steps, and enough remain to repay Radau."""
        self.score = max(self.score + (2 if is_near_instability(tableaus.RK45, step) else -1), 0)
        remaining = np.abs((self.end - step.end) / (step.end - step.start))
        return self.score > 30 and remaining > 500 + len(step.y) ** 2


def prepared(problem: Problem, plan: Plan) -> Problem:
    """With a field that is staged only once, unless it or an event might change what it reads."""
    t, y = problem.start, problem.y0
    for event in plan.events:
        if staged_once(event.value, t, y) is None:
            return problem
    return problem._replace(field=staged_once(problem.field, t, y) or problem.field)


def explore(problem: Problem, plan: Plan) -> Found:
    given, is_watched, problem = problem, may_write(problem), prepared(problem, plan)
    probe = problem.probe() if plan.is_probed else None
    solver, direction, end = problem.solver(probe), problem.direction, constant_copy(problem.end)
    t, y, t_eval = solver.t, solver.y, constant_copy(plan.t_eval)
    knots = Knots(t, y, t_eval is None, plan.keeps_dense_output)
    samples = None if t_eval is None else Samples(t_eval, len(y), direction)
    checkpoints = plan.checkpoint_every and Checkpoints(plan.checkpoint_every, t, y)
    watches, stiffness = tuple([Watch(event, t, y) for event in plan.events]), _StiffnessTest(end)
    reached, last = t, y
    switches = Switches(problem, probe) if plan.has_derivative and may_switch(problem) else None

    def visit(step: Step) -> bool:
        nonlocal reached, last
        if is_watched:
            require_unchanged(given, step.end, step.y_end)
        is_over, reached = watch_step(watches, step)
        knots.visit(step)
        if switches:
            switches.visit(step, reached, is_over)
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
        probe.worst if probe else 0.0,
        switches.found if switches else np.inf,
        (solver.evaluations, solver.jacobians, solver.factorisations),
    )

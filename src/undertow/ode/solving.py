"""From a problem to a result: the first solve, and then the adjoint that gives it derivatives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from undertow.ode.adjoints import continuous, discrete, refining
from undertow.ode.adjoints.backward import SWEEPS
from undertow.ode.adjoints.planning import plan_derivative
from undertow.ode.events import Event, Occurrences
from undertow.ode.exploring import Found, Outputs, Plan, explore, prepared, with_moving_ends
from undertow.ode.problems import Problem, as_complex
from undertow.ode.results import DERIVATIVE, OdeResult, OdeSolution, Unfinished, failure, finished
from undertow.ode.steppers.marching import FINISHED, INTERRUPTED, UNSETTLED
from undertow.operators.internal.intrinsics import compiled, modes, without_derivative
from undertow.operators.stopping import constant_copy
from undertow.tracing.locations import user_location
from undertow.tracing.modes import REVERSE
from undertow.tracing.tracers import leave_to_python

# Differentiating Radau's steps tapes a matrix of 9 n² numbers for each.
MOST_STIFF_STATES = 32
_STIFF = "the ODE is stiff, so it needs solve_ivp with method='Radau'"
_SWITCHES = "the ODE's right-hand side has a switch, which only adjoint='auto' follows"
_SWITCHED = 2  # a status, from an adjoint that has no terms for switches


def solve(problem: Problem, plan: Plan, adjoint: str, may_switch: bool = False) -> OdeResult:
    """`plan` has what the user asked for. `problem.field` is their right-hand side."""
    fun = problem.field.fun  # type: ignore[attr-defined]
    chosen = "auto" if may_switch else _choose(adjoint, problem, plan)
    every = plan.checkpoint_every if chosen in SWEEPS else None
    is_dense = (chosen in ("gauss", "interpolating", "quadrature") and every is None) or (
        chosen in ("auto", "discrete") and problem.method == "Radau"
    )
    needed = plan._replace(
        keeps_dense_output=plan.keeps_dense_output or is_dense, checkpoint_every=every
    )
    found = compiled(explore, fun, problem, needed)
    found = constant_copy(found) if chosen else found
    # Radau takes several times as long to compile, so that waits for a call that needs it.
    if leave_to_python(plan.gives_up_if_stiff and found.status < 0, _STIFF):
        return solve(
            problem._replace(method="Radau"), plan._replace(gives_up_if_stiff=False), adjoint
        )
    has_failed = leave_to_python(found.status < 0, "the ODE solver fails")
    if has_failed and chosen:
        return Unfinished(failure(found.status, found.reached, user_location()), **_counts(found))
    outputs = Outputs(found.times, found.states, found.occurrences, found.path)
    if chosen:
        outputs, status, t = compiled(_differentiable, fun, problem, plan, found, chosen)
        if leave_to_python(status == _SWITCHED, _SWITCHES):
            return solve(problem, plan, adjoint, may_switch=True)
        if leave_to_python(status < 0, "the ODE's solution has no derivative"):
            raise failure(status, constant_copy(t), user_location(), DERIVATIVE)
    else:
        sources = problem.start, problem.end, problem.y0, plan.t_eval
        point = constant_copy((problem.start, problem.y0))
        outputs = without_derivative("solve_ivp", outputs, sources, problem.field, *point)
    return _result(problem, plan, found, outputs, has_failed)


def _choose(adjoint: str, problem: Problem, plan: Plan) -> str | None:
    """None if no derivative will be taken."""
    if not modes():
        return None
    if adjoint != "auto":
        return adjoint
    is_large = problem.method == "Radau" and operator.index(len(problem.y0)) > MOST_STIFF_STATES
    saves_memory = is_large or plan.checkpoint_every is not None
    return continuous.LEAN if saves_memory and modes() == (REVERSE,) else "auto"


def _differentiable(
    problem: Problem, plan: Plan, found: Found, adjoint: str
) -> tuple[Outputs, Any, Any]:
    """Also a status, and the time that it is about."""
    found, status, t = constant_copy(found), FINISHED, constant_copy(found.reached)
    times = plan.t_eval
    times = times[: len(found.times)] if plan.events and times is not None else times
    if adjoint != "discrete":
        task, status, t = plan_derivative(problem, plan, found)
        status = _SWITCHED if adjoint != "auto" and status == INTERRUPTED else status
        status = FINISHED if status == INTERRUPTED else status
    if adjoint == "auto":
        outputs, is_reached = refining.attach(task, plan, found, times)
        status = status if is_reached or status < 0 else UNSETTLED
    else:
        with np.errstate(all="ignore"):  # the solve itself has met whatever errors there are
            problem = prepared(problem, plan)
        if adjoint == "discrete":
            outputs = discrete.retrace(problem, found, times, plan.events, plan.keeps_dense_output)
        else:
            outputs = continuous.attach(problem, plan, found, times, adjoint)
    if times is None:  # the last output is at the terminal event, and moves with it
        for event, hits in zip(plan.events, outputs.occurrences):
            if _is_the_end(found, event, hits):
                outputs.times[-1], outputs.states[-1] = hits.times[-1], hits.states[-1]
    return outputs if plan.keeps_dense_output else outputs._replace(path=None), status, t


def _is_the_end(found: Found, event: Event, hits: Occurrences) -> Any:
    return found.status == INTERRUPTED and 0 < event.limit == len(hits.times)


def _dense_output(problem: Problem, plan: Plan, found: Found, outputs: Outputs) -> OdeSolution:
    knots = found.path.times.copy()
    knots[-1] = found.reached
    knots = with_moving_ends(knots, problem)
    for event, hits in zip(plan.events, outputs.occurrences):
        if _is_the_end(found, event, hits):
            knots[-1] = hits.times[-1]
    return OdeSolution(outputs.path, knots, problem.control.is_complex)


def _counts(found: Found) -> dict[str, Any]:
    return {"nfev": found.counts[0], "njev": found.counts[1], "nlu": found.counts[2]}


def _result(
    problem: Problem, plan: Plan, found: Found, outputs: Outputs, has_failed: bool
) -> OdeResult:
    convert = as_complex if problem.control.is_complex else np.asarray
    times, states, occurrences, _ = outputs
    if has_failed:
        count = np.sum(problem.direction * (times - found.reached) <= 0)
        times, states = times[:count], states[:count]
    fields = {
        "t": times,
        "y": convert(states).T,
        "sol": _dense_output(problem, plan, found, outputs) if plan.keeps_dense_output else None,
        "t_events": [hits.times for hits in occurrences] or None,
        "y_events": [convert(hits.states) for hits in occurrences] or None,
        **_counts(found),
        **({"t_steps": found.path.times} if plan.lists_steps else {}),
    }
    if has_failed:
        return Unfinished(failure(found.status, found.reached, user_location()), **fields)
    return finished(found.status, **fields)

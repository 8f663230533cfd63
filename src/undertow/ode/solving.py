"""From a problem to a result: the first solve, and then the adjoint that gives it derivatives."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

from undertow.capture.trace import user_location
from undertow.capture.tracers import leave_to_python
from undertow.ode import continuous, discrete
from undertow.ode.events import Event, Occurrences
from undertow.ode.exploring import Found, Outputs, Plan, explore, prepared, with_moving_ends
from undertow.ode.marching import INTERRUPTED
from undertow.ode.problems import Problem, as_complex
from undertow.ode.results import OdeResult, OdeSolution, Unfinished, failure, finished
from undertow.operators.differentiate import constant_copy
from undertow.operators.routines import compiled, modes, without_derivative

# The discrete adjoint tapes a matrix of 9 n² numbers for each Radau step.
MOST_STIFF_STATES = 32
_STIFF = "the ODE is stiff, so it needs solve_ivp with method='Radau'"
_STEPS_TOO_LONG = "the ODE solver's steps are too long for the derivatives"
_INACCURATE = (
    "The ODE solver's steps suit the solution but are too long for its derivatives, so the "
    "discrete adjoint may be far off. Pass max_step, or use method='Radau' if the problem is "
    "stiff. For a first derivative, adjoint='auto' avoids this."
)
_JUMPS = (
    "`fun` jumps at t = {:.6g}, a time that may depend on what is differentiated, and the "
    "derivative leaves out the effect of moving it. End the solve there, with t_span or a terminal "
    "event, and start another."
)


def solve(problem: Problem, plan: Plan, adjoint: str) -> OdeResult:
    """`plan` has what the user asked for. `problem.field` is their right-hand side."""
    chosen, fun = _choose(adjoint, problem, plan), problem.field.fun  # type: ignore[attr-defined]
    every = plan.checkpoint_every if chosen not in (None, "discrete") else None
    is_dense = (chosen in ("gauss", "interpolating", "quadrature") and every is None) or (
        chosen == "discrete" and problem.method == "Radau"
    )
    needed = plan._replace(
        keeps_dense_output=plan.keeps_dense_output or is_dense,
        checkpoint_every=every,
        is_probed=_relies_on_the_steps(chosen) and problem.method != "RK4",
        has_derivative=chosen is not None,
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
    if needed.is_probed and leave_to_python(found.probe_error > 1, _STEPS_TOO_LONG):
        if adjoint != "discrete" and len(modes()) == 1:
            return solve(problem, plan, "quadrature")
        warnings.warn(_INACCURATE, RuntimeWarning, stacklevel=1)
    if leave_to_python(np.isfinite(found.moving_jump), "the ODE's right-hand side jumps"):
        warnings.warn(_JUMPS.format(float(found.moving_jump)), RuntimeWarning, stacklevel=1)
    outputs = Outputs(found.times, found.states, found.occurrences, found.path)
    if chosen:
        outputs = compiled(_differentiable, fun, problem, plan, found, chosen)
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
    return "gauss" if saves_memory and modes() == ("reverse",) else "discrete"


def _relies_on_the_steps(adjoint: str | None) -> bool:
    """The other adjoints control all their errors themselves."""
    return adjoint == "discrete" or (adjoint == "gauss" and modes() != ("forward",))


def _differentiable(problem: Problem, plan: Plan, found: Found, adjoint: str) -> Outputs:
    with np.errstate(all="ignore"):  # the solve itself has met whatever errors there are
        problem, found = prepared(problem, plan), constant_copy(found)
    times = plan.t_eval
    times = times[: len(found.times)] if plan.events and times is not None else times
    if adjoint == "discrete":
        outputs = discrete.retrace(problem, found, times, plan.events, plan.keeps_dense_output)
    else:
        outputs = continuous.attach(problem, found, times, plan.events, adjoint)
    if times is None:  # the last output is at the terminal event, and moves with it
        for event, hits in zip(plan.events, outputs.occurrences):
            if _is_the_end(found, event, hits):
                outputs.times[-1], outputs.states[-1] = hits.times[-1], hits.states[-1]
    return outputs if plan.keeps_dense_output else outputs._replace(path=None)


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
    }
    if has_failed:
        return Unfinished(failure(found.status, found.reached, user_location()), **fields)
    return finished(found.status, **fields)

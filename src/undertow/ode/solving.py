"""From a problem to a result: the first solve, and then the adjoint that gives it derivatives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from undertow.capture.python_calls.callouts import Callouts
from undertow.ode.adjoints import continuous, discrete, refining
from undertow.ode.adjoints.backward import SWEEPS
from undertow.ode.adjoints.models import model_of
from undertow.ode.adjoints.planning import plan_derivative
from undertow.ode.events import Event, Occurrences
from undertow.ode.exploring import Found, Outputs, Plan, explore, prepared, with_moving_ends
from undertow.ode.linear.choosing import MOST_DENSE
from undertow.ode.linear.pencils import Sparse
from undertow.ode.problems import Problem, as_complex
from undertow.ode.results import DERIVATIVE, OdeResult, OdeSolution, Unfinished, failure, finished
from undertow.ode.steppers.marching import FINISHED, INTERRUPTED, UNSETTLED
from undertow.operators.internal.intrinsics import compiled, modes, without_derivative
from undertow.operators.stopping import constant_copy
from undertow.tracing.locations import user_location
from undertow.tracing.modes import REVERSE
from undertow.tracing.trace import SelfTracing, is_staging, state
from undertow.tracing.tracers import leave_to_python

_STIFF = "the ODE turns out stiff, which is compiled for from the next call on"
_SWITCHES = "the ODE's right-hand side has a switch, which only adjoint='auto' follows"
_SWITCHED = 2  # a status, from an adjoint that has no terms for switches


def solve(problem: Problem, plan: Plan, adjoint: str, may_switch: bool = False) -> OdeResult:
    """`plan` has what the user asked for. `problem.field` is their right-hand side."""
    fun = problem.field.fun  # type: ignore[attr-defined]
    if plan.gives_up_if_stiff and _has_been_stiff():
        problem = problem._replace(method="Radau" if adjoint == "discrete" else "LSODA")
        plan = plan._replace(gives_up_if_stiff=False)
    chosen = "auto" if may_switch else _choose(adjoint, plan)
    problem = problem.with_pencil() if is_staging() else problem
    every = plan.checkpoint_every if chosen in SWEEPS else None
    is_dense = (chosen in ("gauss", "interpolating", "quadrature") and every is None) or (
        chosen in ("auto", "discrete") and problem.is_stiff
    )
    needed = plan._replace(
        keeps_dense_output=plan.keeps_dense_output or is_dense, checkpoint_every=every
    )
    found = compiled(explore, fun, problem, needed)
    found = constant_copy(found) if chosen else found
    if leave_to_python(plan.gives_up_if_stiff and found.status < 0, _STIFF):
        _has_been_stiff.note()
        return solve(problem, plan, adjoint)
    has_failed = leave_to_python(found.status < 0, "the ODE solver fails")
    if has_failed and chosen:
        return Unfinished(failure(found.status, found.reached, user_location()), **_counts(found))
    outputs = Outputs(found.times, found.states, found.occurrences, found.path)
    if chosen:
        outputs, status, t = compiled(
            _differentiable, fun, problem, plan, found, chosen, may_switch
        )
        if leave_to_python(status == _SWITCHED, _SWITCHES):
            return solve(problem, plan, adjoint, may_switch=True)
        if leave_to_python(status < 0, "the ODE's solution has no derivative"):
            raise failure(status, constant_copy(t), user_location(), DERIVATIVE)
    else:
        sources = problem.start, problem.end, problem.y0, plan.t_eval
        point = constant_copy((problem.start, problem.y0))
        outputs = without_derivative("solve_ivp", outputs, sources, problem.field, *point)
    return _result(problem, plan, found, outputs, has_failed)


class _Stiffness(SelfTracing):
    """Whether a solve at the user's line has been stiff. Until then only explicit steps are
    compiled, as the others take several times as long to compile."""

    def __init__(self) -> None:
        self.lines: set[Any] = set()

    def __call__(self) -> bool:
        trace, line = state.trace, self._line()
        if trace is None or not trace.stages:
            return line in self.lines
        return not Callouts.of(trace).calls_opaque_code or trace.setting(
            self.lines.__contains__, line
        )

    def note(self) -> None:
        self.lines.add(self._line())

    def _line(self) -> Any:
        return (where := user_location()) and (where.code, where.line)


_has_been_stiff = _Stiffness()


def _choose(adjoint: str, plan: Plan) -> str | None:
    """None if no derivative will be taken."""
    if not modes():
        return None
    saves_memory = adjoint == "auto" and plan.checkpoint_every is not None
    return continuous.LEAN if saves_memory and modes() == (REVERSE,) else adjoint


def _tapes_large_matrices(problem: Problem) -> bool:
    """Differentiating Radau's steps with dense matrices tapes 9 n² numbers for each."""
    is_direct = problem.is_stiff and not problem.solves_iteratively and problem.mass is None
    return is_direct and modes() == (REVERSE,) and operator.index(len(problem.y0)) > MOST_DENSE


def _differentiable(
    problem: Problem, plan: Plan, found: Found, adjoint: str, may_switch: bool
) -> tuple[Outputs, Any, Any]:
    """Also a status, and the time that it is about."""
    found, status, t = constant_copy(found), FINISHED, constant_copy(found.reached)
    problem, times = problem.with_pencil(), plan.t_eval
    times = times[: len(found.times)] if plan.events and times is not None else times
    if adjoint != "discrete":
        task, status, t = plan_derivative(problem, plan, found)
        if adjoint == "auto" and not may_switch and _tapes_large_matrices(task.problem):
            adjoint = continuous.LEAN
        status = _SWITCHED if adjoint != "auto" and status == INTERRUPTED else status
        status = FINISHED if status == INTERRUPTED else status
    if adjoint == "auto":
        outputs, is_reached = refining.attach(task, plan, found, times)
        status = status if is_reached or status < 0 else UNSETTLED
    else:
        with np.errstate(all="ignore"):  # the solve itself has met whatever errors there are
            problem = prepared(problem, plan)
        if adjoint == "discrete":
            if type(problem.pencil) is Sparse:
                is_opaque = model_of(problem.field, problem.start, problem.y0).is_opaque
                problem = problem._replace(is_opaque=is_opaque)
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

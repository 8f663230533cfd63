"""Derivatives that come from differential equations of their own, as rules for the states."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.adjoints.backward import SWEEPS, Gauss, Sweep
from undertow.ode.adjoints.converging import (
    LEAST_GAIN,
    OF_LARGEST,
    Demand,
    converged,
    other_signs,
    units_of,
)
from undertow.ode.adjoints.sensitivities import sensitivities
from undertow.ode.events import Occurrences, with_derivatives
from undertow.ode.exploring import Found, Outputs, Plan, explored, with_moving_ends
from undertow.ode.problems import Parametrised, Problem
from undertow.ode.results import DERIVATIVE, raise_if_failed
from undertow.ode.steppers.marching import EPSILON, FINISHED, UNSETTLED
from undertow.operators.internal.closures import close_over, may_be_active
from undertow.operators.internal.intrinsics import modes, with_derivative
from undertow.operators.stopping import constant_copy

LEAN = "lean"  # the default adjoint, where it has to save memory
TIGHTENING = 5  # the power of the steps' length to which the tolerances are taken to belong
TIGHTEST = 1e-11  # with room for tighter tolerances still, to compare with


class Flow:
    """The solution as a function of the times, the initial state and time, and the parameters."""

    def __init__(self, problem: Problem, plan: Plan, found: Found, adjoint: str) -> None:
        self.problem, self.plan, self.found, self.adjoint = problem, plan, found, adjoint
        self.is_start_active = may_be_active(problem.y0) or may_be_active(problem.start)
        start, y0 = constant_copy((problem.start, problem.y0))
        function, self.parameters = close_over(
            problem.field, (start, y0), (found.times, found.states)
        )
        constants = constant_copy(self.parameters)
        self.model = Parametrised(function, constants, problem, found.reached, found.states)

    def sample(self, times: Any) -> Any:
        states = self.found.path.sample(constant_copy(times))
        if not modes():
            return states
        if not np.all(times == np.clip(times, *self.model.bounds)):
            raise ValueError("An adjoint equation cannot extrapolate the dense output.")
        return self.states(times, states)

    def states(self, times: Any, states: Any) -> Any:
        """These states at these times, with their derivatives."""
        problem, model, constants = self.problem, self.model, constant_copy(times)
        order = np.argsort(model.problem.direction * constants, kind="stable")
        ordered = constants[order]
        slope = model.problem.field

        def slopes() -> Any:
            found = np.empty(states.shape)
            for k in range(len(states)):
                found[k] = slope(constants[k], states[k])
            return found

        moves_start, moves_times = may_be_active(problem.start), may_be_active(times)

        def pushforward(of_y0: Any, of_parameters: Any, of_start: Any, of_times: Any) -> Any:
            if moves_start:
                of_y0 = of_y0 - of_start * slope(model.problem.start, model.problem.y0)
            tangent = np.empty(states.shape)
            tangent[order] = sensitivities(model, of_y0[None], of_parameters[None], ordered)[:, 0]
            return tangent + of_times[:, None] * slopes() if moves_times else tangent

        def pullback(cotangents: Any) -> Any:
            by_y0, by_parameters = self.gradients(ordered, states[order], cotangents[order])
            start = model.problem.start
            by_start = -by_y0 @ slope(start, model.problem.y0) if moves_start else None
            by_times = np.sum(cotangents * slopes(), axis=1) if moves_times else None
            return by_y0, by_parameters, by_start, by_times

        inputs = problem.y0, self.parameters, problem.start, times
        return with_derivative("solve_ivp", states, inputs, pushforward, pullback)

    def gradients(self, times: Any, states: Any, cotangents: Any) -> tuple[Any, Any]:
        """By the initial state and by the parameters."""
        model, n = self.model, states.shape[1]
        if self.adjoint == "forward":
            skipped = 0 if self.is_start_active or not len(model.parameters) else n
            basis = np.eye(n + len(model.parameters))[skipped:]
            tangents = sensitivities(model, basis[:, :n], basis[:, n:], times)
            gradient = np.sum(tangents * cotangents[:, None], axis=(0, 2)) @ basis
            return gradient[:n], gradient[n:]
        if self.adjoint == LEAN:
            return self.converged_gradients(times, states, cotangents)
        return _swept(SWEEPS[self.adjoint], model, self.found, times, states, cotangents)

    def converged_gradients(self, times: Any, states: Any, cotangents: Any) -> tuple[Any, Any]:
        """Both solves are made at ever tighter tolerances, until two gradients agree."""
        model, n, own = self.model, states.shape[1], self.model.problem.control
        method = "Radau" if model.problem.is_stiff else "DOP853"
        every, flips = self.plan.checkpoint_every, other_signs(cotangents)
        plan = Plan(np.zeros(0), (), self.plan.stops, every is None, every, False)

        def derive(parts: Any, jitter: Any, is_mixed: Any) -> Any:
            share = (1 + jitter) / parts**TIGHTENING
            rtol = np.maximum(share * own.rtol, 100 * EPSILON)
            control = own._replace(rtol=rtol, atol=share * own.atol)
            problem = model.problem._replace(method=method, control=control, first_step=None)
            found = explored(None, problem, plan)
            raise_if_failed(found.status, found.reached, DERIVATIVE)
            finer = Parametrised(model.function, model.parameters, problem, problem.end, states)
            weights = np.where(is_mixed, flips, 1.0) * cotangents
            by_y0, by_parameters = _swept(Gauss, finer, found, times, states, weights)
            return np.concatenate([by_y0 * self.is_start_active, by_parameters])

        scales = units_of(model.magnitudes + own.atol)
        gauge = np.sum(np.abs(cotangents) * scales) / np.append(scales, units_of(model.parameters))
        least = np.where(np.arange(len(gauge)) < n, OF_LARGEST * gauge, 0.0)
        rtol = np.maximum(np.min(own.rtol), TIGHTEST)
        most = np.maximum((rtol / (100 * EPSILON)) ** (1 / TIGHTENING), 2.0)
        demand = Demand(rtol, LEAST_GAIN, 2.0**TIGHTENING, most)
        found = converged(derive, lambda x: np.abs(x) + least, gauge, demand, is_sum=True)
        raise_if_failed(FINISHED if found.is_reached else UNSETTLED, model.problem.end, DERIVATIVE)
        return found.value[:n], found.value[n:]


def _swept(
    kind: type[Sweep], model: Parametrised, found: Found, times: Any, states: Any, cotangents: Any
) -> tuple[Any, Any]:
    scale = _usual_size(cotangents, states, np.max(model.magnitudes))
    last = states[-1] if len(times) else model.problem.y0
    sweep = kind(model, found, model.latest(times), last)
    by_y0, by_parameters = sweep.run(times, states, cotangents / scale)
    return scale * by_y0, scale * by_parameters


def _usual_size(cotangents: Any, states: Any, magnitude: Any) -> Any:
    """The unit for the adjoint's atol. A tiny state's huge cotangent must not hide the others."""
    largest = np.max(np.abs(cotangents), initial=1e-280)
    effect = np.max(np.abs(cotangents * states), initial=0.0)
    return np.clip(effect / magnitude, 1e-20 * largest, largest) if effect > 0 else largest


def attach(problem: Problem, plan: Plan, found: Found, t_eval: Any, adjoint: str) -> Outputs:
    flow, events = Flow(problem, plan, found, adjoint), plan.events
    times = with_moving_ends(found.times, problem) if t_eval is None else t_eval
    if not events:
        return Outputs(times, flow.states(times, found.states), (), flow)
    states = flow.states(  # all at once, so that one backward solve serves
        np.concatenate([times, *[hits.times for hits in found.occurrences]]),
        np.concatenate([found.states, *[hits.states for hits in found.occurrences]]),
    )
    occurrences: tuple[Occurrences, ...] = ()
    offset = len(times)
    for event, hits in zip(events, found.occurrences):

        def near(k: Any, t: Any, hits: Occurrences = hits, offset: Any = offset) -> Any:
            slope = flow.model.problem.field(hits.times[k], hits.states[k])
            return states[offset + k] + (t - hits.times[k]) * slope

        occurrences += (with_derivatives(event, hits, near, 1),)
        offset = offset + len(hits.times)
    return Outputs(times, states[: len(times)].copy(), occurrences, flow)

"""The default adjoint: the solve's own values, with derivatives from steps that suit those.

- With few parameters, all the first or second derivatives are found together in forward mode.
- With many, each is a rule, which controls the error of the very product that is asked for.
- Otherwise the steps are chosen by derivatives in generic directions, and then differentiated.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from undertow.ode.adjoints.converging import (
    LEAST_GAIN,
    Demand,
    Limit,
    converged,
    other_signs,
    sizes_along,
    units_of,
)
from undertow.ode.adjoints.models import generic
from undertow.ode.adjoints.retracing import Task, occurrences_on
from undertow.ode.events import Event, Occurrences
from undertow.ode.exploring import Found, Outputs, Plan, with_moving_ends
from undertow.ode.results import DERIVATIVE, unless_failed
from undertow.ode.steppers.marching import EPSILON, FINISHED, UNSETTLED
from undertow.operators.internal.apart import apart
from undertow.operators.internal.closures import close_over
from undertow.operators.internal.intrinsics import length_up_to, modes, with_derivative
from undertow.operators.internal.linear import (
    cotangent,
    highest_derivative,
    slopes,
    tangent,
    value_and_tangent,
)
from undertow.operators.internal.ruled import stage_ruled
from undertow.operators.stopping import constant_copy
from undertow.tracing.modes import FORWARD, REVERSE
from undertow.tracing.trace import is_staging

NAME = "solve_ivp"
FEW = 8  # parameters
MOST_STEPS = 2**18
MOST_TAPED = 2**21  # steps, times the components of a first derivative's state


class Request(NamedTuple):
    """Its table has a row for each output and each occurrence. With events, times are a column."""

    task: Task
    times: Any
    moves_ends: bool  # whether the first and the last time are those of the time span
    events: tuple[Event, ...]
    occurrences: tuple[Occurrences, ...]

    def table(self, parts: Any, jitter: Any) -> Any:
        task = self.task
        times = with_moving_ends(self.times, task.problem) if self.moves_ends else self.times
        if not self.events:
            return task.states(times, parts, jitter)
        path = task.path(parts, jitter)
        blocks = [_with_times(path.sample(times), times)]
        for event, found in zip(self.events, self.occurrences):
            blocks.append(occurrences_on(path, event, found, task.order))
        return np.concatenate(blocks)


def _with_times(states: Any, times: Any) -> Any:
    return np.concatenate([states, times[:, None]], axis=1)


def _only_derivative(x: Any) -> Any:
    return x - constant_copy(x)


class Refinement:
    """A request as a function of the vector of all that it has derivatives by."""

    def __init__(self, request: Request, scales: Any, shape: tuple[Any, Any]) -> None:
        task, control = request.task, request.task.problem.control
        self.request, self.scales, self.shape = request, scales, shape
        table, examples = functools.partial(Request.table, request), (np.float64(1), np.float64(0))
        self.table, self.parameters = close_over(table, examples, ())
        self.count = length_up_to(self.parameters, FEW)
        self.point = constant_copy(self.parameters)
        self.point = self.point if self.count is None else self.point.reshape(self.count)
        self.units = units_of(self.point)
        is_costly = task.problem.solves_iteratively and modes() == (REVERSE,)  # for each parameter
        self.is_few = self.count is not None and not (task.model.is_opaque or is_costly)
        taped = (len(scales) + 1) * 8 ** (min(task.order, 2) - 1)
        most = MOST_STEPS if self.is_few else min(MOST_STEPS, MOST_TAPED // taped)
        most = max(most // len(task.course.times), 16) if not task.model.is_opaque else 64
        rtol = np.maximum(np.min(control.rtol), 1000 * EPSILON)
        gain = 500.0 if task.course.guide is None else 20.0  # Radau's dense output has order 4
        self.demand = Demand(rtol, LEAST_GAIN if task.model.has_roots else gain, gain, most)

    def at(self, parts: Any, jitter: Any) -> Any:
        """A jitter also moves the parameters, by their last few bits."""
        return lambda x: self.table(x * (1 + 1e-4 * jitter), parts, jitter)

    def by_lanes(self, derive: Any, units: Any) -> Limit:
        """Of a table with a last axis, along which the directions have these units."""
        gauge = np.broadcast_to(self.scales[:, None] / units, (*self.shape, len(units)))
        sizes = functools.partial(sizes_along, scales=self.scales)
        return converged(lambda parts, jitter, _: derive(parts, jitter), sizes, gauge, self.demand)

    def first(self) -> Limit:
        return self.by_lanes(lambda *steps: slopes(self.at(*steps), self.point), self.units)

    def second(self) -> Limit:
        """The first derivatives, and then the second ones."""
        count = len(self.point)

        def derive(parts: Any, jitter: Any) -> Any:
            table, basis = np.zeros((*self.shape, count + 1, count)), np.eye(count)
            for k in range(count):
                table[:, :, 0], table[:, :, k + 1] = value_and_tangent(
                    lambda x: slopes(self.at(parts, jitter), x), self.point, basis[k]
                )
            return table.reshape(*self.shape, (count + 1) * count)

        return self.by_lanes(derive, np.outer(np.append(1.0, self.units), self.units).ravel())

    def polynomial(self, order: int) -> tuple[Any, Any]:
        """Zeros that have the table's derivatives, and whether those converged."""
        change = np.where(np.isfinite(self.point), _only_derivative(self.parameters), 0.0)
        found = apart(Refinement.first if order == 1 else Refinement.second, self)
        terms = change if order == 1 else np.outer(np.append(1.0, change / 2), change).ravel()
        return np.sum(found.value * terms, axis=-1), found.is_reached

    def size_of(self, direction: Any) -> Any:
        return np.max(np.abs(direction) / self.units, initial=1e-300)

    def along(self, derive: Any, size: Any) -> Limit:
        """Of a table, which is a derivative in directions of this size."""
        found = self.by_lanes(lambda *steps: derive(*steps)[..., None], np.array([1 / size]))
        return found._replace(value=found.value[..., 0])

    def summed(self, derive: Any, sizes: Any, signs: Any) -> Limit:
        """Of `derive(table, flips)`, a gradient whose weights have these sizes and signs."""
        gauge, mixed = np.sum(sizes * self.scales) / self.units, other_signs(signs)

        def pull(parts: Any, jitter: Any, is_mixed: Any) -> Any:
            return derive(self.at(parts, jitter), np.where(is_mixed, mixed, 1.0))

        return converged(pull, np.abs, gauge, self.demand, is_sum=True)

    def pushed(self, direction: Any) -> Limit:
        size = self.size_of(direction)
        return self.along(lambda *steps: tangent(self.at(*steps), self.point, direction), size)

    def pulled(self, weights: Any) -> Limit:
        def gradient(table: Any, flips: Any) -> Any:
            return cotangent(table, self.point, flips * weights)

        return self.summed(gradient, np.abs(weights), weights)

    def change_of_pushed(self, direction: Any, move: Any, change: Any) -> Limit:
        """As the parameters move, and the direction changes."""

        def derive(parts: Any, jitter: Any) -> Any:
            table = self.at(parts, jitter)
            return _rate(lambda s: tangent(table, self.point + s * move, direction + s * change))

        size = self.size_of(direction) * self.size_of(move) + self.size_of(change)
        return self.along(derive, size)

    def change_of_pulled(self, weights: Any, move: Any, change: Any) -> Limit:
        """As the parameters move, and the weights change."""

        def derive(table: Any, flips: Any) -> Any:
            def gradient(s: Any) -> Any:
                return cotangent(table, self.point + s * move, flips * (weights + s * change))

            return _rate(gradient)

        sizes = np.abs(weights) * self.size_of(move) + np.abs(change)
        return self.summed(derive, sizes, weights)

    def checked(self, found: Limit) -> Any:
        status = FINISHED if found.is_reached else UNSETTLED
        return unless_failed(found.value, status, self.request.task.course.times[-1], DERIVATIVE)

    def ruled(self, value: Any) -> Any:
        return with_derivative(
            NAME,
            value,
            (self.parameters,),
            lambda direction: self.checked(self.pushed(direction)),
            lambda weights: (self.checked(self.pulled(weights)),),
        )

    def twice_ruled(self, value: Any) -> Any:
        """What a rule gives the inner derivative has a rule of its own. Needs staging."""
        checked, inner = self.checked, modes()[-1]

        def push(parameters: Any, direction: Any) -> Any:
            fixed = constant_copy(direction)
            found = checked(self.pushed(fixed))
            if inner == REVERSE:
                return found
            return with_derivative(
                NAME,
                found,
                (parameters, direction),
                lambda move, change: checked(self.change_of_pushed(fixed, move, change)),
                lambda weights: (
                    checked(self.change_of_pulled(weights, fixed, np.zeros(weights.shape))),
                    checked(self.pulled(weights)),
                ),
            )

        def pull(parameters: Any, weights: Any) -> Any:
            fixed = constant_copy(weights)
            found = checked(self.pulled(fixed))
            if inner == FORWARD:
                return found
            return with_derivative(
                NAME,
                found,
                (parameters, weights),
                lambda move, change: checked(self.change_of_pulled(fixed, move, change)),
                lambda move: (
                    checked(self.change_of_pulled(fixed, move, np.zeros(fixed.shape))),
                    checked(self.pushed(move)),
                ),
            )

        return stage_ruled(
            NAME,
            (self.parameters,),
            {},
            lambda primals, tangents: (value, push(primals[0], tangents[0])),
            lambda parameters: (value, lambda weights: (pull(parameters, weights),)),
        )

    def trial(self, order: int) -> tuple[Any, Any]:
        """Into how many parts to divide the steps, and whether the derivatives converged."""
        direction = generic(self.point, 1) * self.units
        if self.is_few:
            trials = [self.first() if order == 1 else self.second()]
        else:
            weights = generic(np.zeros(self.shape), 2) / self.scales
            trials = [self.pulled(weights)]
            if order == 1:
                trials.append(self.pushed(direction))
            else:
                trials.append(self.change_of_pulled(weights, direction, np.zeros(self.shape)))
        if order > 2 and is_staging():

            def highest(*steps: Any) -> Any:
                return highest_derivative(self.at(*steps), self.point, direction, order)

            trials.append(self.along(highest, self.size_of(direction)))
        parts, is_reached = np.float64(1.0), True
        for found in tuple(trials):
            parts, is_reached = np.maximum(parts, found.parts), is_reached and found.is_reached
        # A generic product hides its smaller terms. They are safe with one more halving.
        parts = parts if self.is_few and order <= 2 else 2 * parts
        return parts if is_reached else np.float64(1.0), is_reached


def _rate(function: Any) -> Any:
    return tangent(function, np.float64(0.0), np.float64(1.0))


class Attached(NamedTuple):
    """A dense output with the values of one path and the derivatives of another."""

    values: Any
    derivatives: Any

    def sample(self, times: Any) -> Any:
        states = self.values.sample(constant_copy(times))
        return states + _only_derivative(self.derivatives.sample(times))


def _spread_over(times: Any) -> Any:
    """Times at which to judge a dense output: one inside each step, and its end."""
    inside = times[:-1] + 0.37 * (times[1:] - times[:-1])
    return np.stack([inside, times[1:]], axis=1).ravel()


def _scales(task: Task, found: Found, has_events: bool) -> Any:
    """How large each column of a table is."""
    control, y0 = task.problem.control, constant_copy(task.problem.y0)
    sizes = np.maximum(np.max(np.abs(found.states), axis=0, initial=0.0), np.abs(y0))
    sizes = sizes + control.atol
    largest = np.max(sizes, initial=0.0)
    sizes = np.where(sizes > 0, sizes, largest if largest > 0 else 1.0)
    span = np.abs(task.course.times[-1] - task.course.times[0])
    return np.append(sizes, span if span > 0 else 1.0) if has_events else sizes


def _with_doubts(task: Task, y: Any) -> Any:
    """A zero that shows the program one call of the right-hand side, to look for special points.

    Those that matter, such as a parameter of zero or a state at rest, last all the time.
    """
    times = task.course.times
    slope = task.model.field(times[0] + 0.618 * (times[-1] - times[0]), y)
    return np.sum(np.where(times[0] == np.inf, slope, 0.0))


def attach(task: Task, plan: Plan, found: Found, t_eval: Any) -> tuple[Outputs, Any]:
    """The outputs of the solve with their derivatives, and whether those converged."""
    events, order, is_dense = plan.events, task.order, plan.keeps_dense_output
    times = found.times if t_eval is None else t_eval
    request = Request(task, times, t_eval is None, events, found.occurrences)
    table, scales = found.states, _scales(task, found, bool(events))
    if events:
        rows = [_with_times(hits.states, hits.times) for hits in found.occurrences]
        table = np.concatenate([_with_times(table, found.times), *rows])
    judged, shape = request, table.shape
    if is_dense:
        judged = request._replace(times=_spread_over(task.course.times), moves_ends=False)
        shape = len(table) - len(times) + len(judged.times), len(scales)
    refinement, is_reached, path = Refinement(judged, scales, shape), True, None
    if refinement.count == 0:
        parts = np.float64(1.0)
    elif refinement.is_few and order <= 2 and not is_dense:
        change, is_reached = refinement.polynomial(order)
        table = table + change
    elif order == 1 and not is_dense:
        table = refinement.ruled(table)
    elif order == 2 and not is_dense and is_staging():
        table = refinement.twice_ruled(table)
    else:
        parts, is_reached = apart(Refinement.trial, refinement, order)
        table = table + _only_derivative(request.table(parts, np.float64(0.0)))
    if task.model.has_special_points and len(times):
        table = table + _with_doubts(task, table[len(times) - 1, : len(task.problem.y0)])
    if is_dense:
        path = Attached(found.path, task.path(parts, np.float64(0.0)))
    times = with_moving_ends(times, task.problem) if t_eval is None else times
    if not events:
        return Outputs(times, table, (), path), is_reached
    occurrences: tuple[Occurrences, ...] = ()
    start = len(times)
    for hits in found.occurrences:
        rows, start = table[start : start + len(hits.times)], start + len(hits.times)
        occurrences += (Occurrences(rows[:, -1].copy(), rows[:, :-1].copy()),)
    return Outputs(times, table[: len(times), :-1].copy(), occurrences, path), is_reached

"""Derivatives for a routine of undertow's own, of a function of one vector that has no effects.

They are the derivatives of the path that is taken. No doubt is raised, and a run at a neighbour
moves nothing here, since the routine's own point is not one that a user chose.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from undertow.capture.outlining import outline
from undertow.ir.nodes import Problem, Value
from undertow.operators.matrices import jacobian
from undertow.operators.products import jvp, vjp
from undertow.operators.stopping import constant_copy
from undertow.runtime.nesting import run_function
from undertow.tracing.modes import FORWARD, REVERSE, Mode
from undertow.tracing.trace import call, differentiating, is_staging, state
from undertow.tracing.tracers import lift, wrap
from undertow.transforms import pipeline
from undertow.transforms.batching.jacobians import in_many_directions, linear_map, unit_vectors

Function = Callable[[Any], Any]


def _outlined(function: Function, x: Any, *modes: Mode) -> tuple[Problem, list[Value]]:
    """The problem, and its operands."""
    assert state.trace is not None
    with differentiating((*state.trace.modes, *modes)):
        closure = outline("a function that is differentiated", lambda x: call(function, x), x)
    closure.function.results.append(closure.function.params[-1])
    return Problem(closure.function, 1, 1), [*closure.operands, lift(x)]


def tangent(function: Function, x: Any, direction: Any) -> Any:
    if not is_staging():
        return jvp(function, (x,), (direction,))[1]
    problem, operands = _outlined(function, x, FORWARD)
    return wrap(run_function(linear_map(problem, True)[0], [*operands, lift(direction)])[0])


def cotangent(function: Function, x: Any, weights: Any) -> Any:
    if not is_staging():
        return vjp(function, x)[1](weights)[0]
    problem, operands = _outlined(function, x, REVERSE)
    return wrap(run_function(linear_map(problem, False)[0], [*operands, lift(weights)])[0])


def value_and_tangent(function: Function, x: Any, direction: Any) -> tuple[Any, Any]:
    """Needs staging."""
    problem, operands = _outlined(function, x, FORWARD)
    linear = pipeline.pushforward(problem).function
    value, found, _ = run_function(linear, [*operands, lift(direction)])
    return wrap(value), wrap(found)


def slopes(function: Function, x: Any) -> Any:
    """By each entry of `x`, along a new last axis."""
    if not is_staging():
        return jacobian(function)(x)
    (problem, operands), length = _outlined(function, x, FORWARD), lift(x).shape[0]
    count = length if isinstance(length, int) else None
    operands += [length] if isinstance(length, Value) else []
    table = in_many_directions(*linear_map(problem, True), unit_vectors, (), False, count)
    return wrap(run_function(table, operands)[0])


def constant_slopes(function: Function, x: Any) -> Any:
    return constant_copy(slopes(function, constant_copy(x)))


def highest_derivative(function: Function, x: Any, direction: Any, order: int) -> Any:
    """Along a straight line. Needs staging."""
    problem, operands = _outlined(function, x, *[FORWARD] * order)
    series = pipeline.jet(order)(problem)
    series.function.results = series.split()[1][-1:]
    path = [lift(direction), *[lift(0 * direction)] * (order - 1)]
    return wrap(run_function(series.function, [*operands, *path])[0])

"""Moves a state onto the constraints that a singular mass matrix implies.

For a very short step h, `(M - h J)⁻¹ M` keeps what M determines, and removes what the constraints
do. So no null space is needed, and a sparse matrix stays sparse. `M y` stays as it was given.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode.linear.pencils import Pencil, finite
from undertow.ode.steppers.marching import FINISHED, HIGH_INDEX, INCONSISTENT, Control, Field
from undertow.operators.stopping import constant_copy

SHORT = 1e-6  # of the quickest time scale. Each iteration gains about this factor.
MOST_ITERATIONS = 40


class Consistent(NamedTuple):
    y: Any
    rate: Any  # dy/dt, but for what the constraints' own dependence on time adds
    status: Any


def _iterate(pencil: Pencil, factors: Any, pushed: Any, given: Any, y: Any, move: Any) -> Any:
    """Newton's changes, for `M move = h f(y)` and `M y = M given`. `pushed` is `h f(y)`."""
    whole, kept = pencil.solve(factors, pushed - pencil.times_mass(move)), np.empty((2, len(y)))
    for k in range(2):
        kept[k] = pencil.solve(factors, pencil.times_mass(whole + k * (y - given)))
    return whole - kept[1], kept[0]


def _has_index_one(pencil: Pencil, factors: Any, scale: Any) -> Any:
    """Then that matrix moves a vector once, and from there on only by a steady drift."""
    x, moves = scale * np.cos(np.arange(len(scale)) ** 2.0), np.zeros(6)
    for k in range(len(moves)):
        following = pencil.solve(factors, pencil.times_mass(x))
        moves[k], x = np.max(np.abs(following - x) / scale), following
    return moves[1] <= 1e-2 + 100 * moves[-1]


def consistent(
    pencil: Pencil, field: Field, jacobian: Any, control: Control, t: Any, y: Any, order: int = 0
) -> Consistent:
    """The state has derivatives of up to this order. Without `jacobian`, the field gives that."""
    now, given, fixed = constant_copy(t), constant_copy(y), pencil.constant()
    state, move, factors = given.copy(), np.zeros(len(y)), fixed.blank_factors(len(y), 1)
    h, rate, count, is_close = np.float64(1.0), np.zeros(len(y)), 0, False
    while not is_close and count < MOST_ITERATIONS:
        matrix = finite(jacobian(now, state)) if jacobian else fixed.jacobian(field, now, state)
        of_mass, of_field = fixed.row_sizes(matrix)
        times = np.where((of_mass > 0) & (of_field > 0), of_mass / (of_field + 1e-300), np.inf)
        h = np.float64(SHORT * (np.min(times) if np.min(times) < np.inf else 1.0))
        factors, pushed = fixed.factor(matrix, h, 1.0), h * constant_copy(field(now, state))
        change, further = _iterate(fixed, factors, pushed, given, state, h * rate)
        state, move, count = state + change, h * rate + further, count + 1
        rate, allowed = move / h, 1e-4 * control.scale(state, state) + 1e-15 * np.max(np.abs(state))
        is_close = count > 1 and bool(np.all(np.abs(change) <= allowed))
    is_regular = _has_index_one(fixed, factors, control.scale(state, state))
    status = FINISHED if is_close and is_regular else INCONSISTENT if is_regular else HIGH_INDEX
    state, rate, move, h, factors = constant_copy((state, rate, move, h, factors))
    if order:
        state = state + (y - given)
        for _ in range(order + 1):
            change, further = _iterate(pencil, factors, h * field(t, state), y, state, move)
            state = state + (change - constant_copy(change))
            move = move + (further - constant_copy(further))
    return Consistent(state, rate, status)

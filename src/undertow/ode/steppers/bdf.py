"""Backward differentiation formulas of orders 1 to 5, for large stiff problems.

These are Shampine and Reichelt's variants (SIAM J. Sci. Comput. 18, 1997), as SciPy's are. The past
is a table of backward differences for equal steps, which is interpolated when the step changes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.steppers.implicit import Implicit
from undertow.ode.steppers.marching import EPSILON, MOST_GROWTH, MOST_SHRINKING, SAFETY
from undertow.ode.steppers.steps import Step, width

HIGHEST, MOST_ITERATIONS = 5, 4

_ORDERS = np.arange(HIGHEST + 1)
_KAPPA = np.array([0, -0.1850, -1 / 9, -0.0823, -0.0415, 0])
_HARMONIC = np.append(0, np.cumsum(1 / _ORDERS[1:]))
_LEADING = (1 - _KAPPA) * _HARMONIC
_ERROR = _KAPPA * _HARMONIC + 1 / (_ORDERS + 1)


def _newton_polynomials() -> Any:
    """What each difference adds to the dense output, by the powers of θ from the first."""
    table, polynomial = np.zeros((HIGHEST + 1, HIGHEST)), np.ones(1)
    for k in range(HIGHEST):
        polynomial = np.convolve(polynomial, [k - 1, 1]) / (k + 1)
        table[: k + 2, k] = polynomial
    return table[1:]


BASIS = _newton_polynomials()


def _resampling(ratio: Any) -> Any:
    """Column j gives the state j steps back, where steps are `ratio` times as long."""
    table = np.ones((HIGHEST + 1, HIGHEST + 1))
    for i in range(1, HIGHEST + 1):
        table[i] = table[i - 1] * (i - 1 - ratio * _ORDERS) / i
    return table


_DIFFERENCING = _resampling(1.0)


class BDF(Implicit):
    basis, error_order = BASIS, 2

    def set_up(self) -> None:
        self.differences = np.zeros((HIGHEST + 3, len(self.y)))
        self.spacing, self.order, self.equal_steps = np.float64(0.0), 1, 0
        self.factors = self.pencil.blank_factors(len(self.y), 1)

    def jump(self, y: Any) -> None:
        Implicit.jump(self, y)
        self.spacing = np.float64(0.0)

    def change_spacing(self, h: Any) -> None:
        table = self.differences
        if np.abs(h) > 1.01 * MOST_GROWTH * np.abs(self.spacing) or h == 0:  # the past is no guide
            rate = self.rate(table[1] / width(0.0, self.spacing))
            table[:] = 0
            table[0], table[1], self.order = self.y, h * rate, 1
        else:
            weights = _resampling(h / self.spacing) @ _DIFFERENCING
            for j in range(1, self.order + 1):
                table[j] *= weights[j, j]
                for i in range(j + 1, self.order + 1):
                    table[j] += weights[i, j] * table[i]
        self.spacing, self.equal_steps = h, 0

    def attempt(self, end: Any) -> Step:
        h, table, control = end - self.t, self.differences, self.control
        if not np.abs(h - self.spacing) < 1e-9 * np.abs(h) + 4 * EPSILON * np.abs(end):
            self.change_spacing(h)
        order, guess, past = self.order, table[0].copy(), np.zeros(len(self.y))
        for k in range(1, order + 1):
            guess += table[k]
            past += _HARMONIC[k] / _LEADING[order] * table[k]
        share = h / _LEADING[order]
        self.refresh_jacobian(end, guess)
        if not np.abs(share - self.factored_for) <= 1e-6 * np.abs(share):
            self.factors, self.factored_for = self.pencil.factor(self.matrix, share, 1.0), share
            self.factorisations += 1
        change, iterations, has_converged = self.iterate(end, share, guess, past)
        y, stages = guess + change, np.zeros((HIGHEST, len(guess)))
        if not has_converged:
            self.give_up(h, y)
            return Step(self.t, end, self.y, y, BASIS, stages)
        safety = SAFETY * (2 * MOST_ITERATIONS + 1) / (2 * MOST_ITERATIONS + iterations)
        scale = control.scale(y, y)
        self.error = control.norm(_ERROR[order] * change / scale)
        if self.has_mass and self.error >= 1 and self.is_instant(h):
            change = self.pencil.solve(self.factors, self.pencil.times_mass(change))
            self.error = control.norm(_ERROR[order] * change / scale)
        if self.error < 1:
            self.advance(change, safety, scale)
            table[0] = y
            for k in range(self.order):
                stages[k] = table[k + 1] / width(0.0, h)
        else:
            factor = safety * self.error ** (-1 / (order + 1))
            self.size = np.abs(h) * np.fmax(factor, MOST_SHRINKING)
        return Step(self.t, end, self.y, y, BASIS, stages)

    def iterate(self, t: Any, share: Any, guess: Any, past: Any) -> tuple[Any, int, bool]:
        """Newton: the change to the guess, the iterations, and whether they sufficed."""
        pencil, total = self.pencil, np.zeros(len(guess))
        scale = self.tolerance * self.control.scale(guess, guess)
        count, last, has_converged, is_hopeless = 0, np.float64(np.inf), False, False
        while not (has_converged or is_hopeless):
            residual = share * self.field(t, guess + total) - pencil.times_mass(past + total)
            change = pencil.solve(self.factors, residual)
            total += change
            size, count = self.control.norm(change / scale), count + 1
            has_converged, is_hopeless = self.verdict(size, last, count, MOST_ITERATIONS)
            last = size
        self.evaluations += count
        return total, count, has_converged

    def advance(self, change: Any, safety: Any, scale: Any) -> None:
        """After enough equal steps, takes the order that allows the longest one."""
        table, order, factor = self.differences, self.order, np.float64(1.0)
        table[order + 2] = change - table[order + 1]
        table[order + 1] = change
        for k in range(order, 0, -1):
            table[k] += table[k + 1]
        self.equal_steps += 1
        if self.equal_steps > order:
            factor, self.equal_steps = np.float64(0.0), 0
            for k in range(max(order - 1, 1), min(order + 1, HIGHEST) + 1):
                error = self.control.norm(_ERROR[k] * table[k + 1] / scale)
                allowed = safety * np.maximum(error, 1e-300) ** (-1 / (k + 1))
                if allowed > factor:
                    factor, self.order = allowed, k
        self.size = np.abs(self.spacing) * np.minimum(factor, MOST_GROWTH)

"""What the implicit solvers share: Newton's iteration with a Jacobian that they seldom renew."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ode.consistency import consistent
from undertow.ode.linear.pencils import Pencil, finite
from undertow.ode.steppers.marching import EPSILON, Control, Field, Solver, smallest_step
from undertow.ode.steppers.steps import Step

Jacobian = Callable[[Any, Any], Any]  # (t, y) -> the field's derivatives by y, in a pencil's form


class Implicit(Solver):
    def __init__(
        self,
        pencil: Pencil,
        jacobian: Jacobian,
        field: Field,
        control: Control,
        t: Any,
        y: Any,
        size: Any,
    ) -> None:
        Solver.__init__(self, field, control, t, y, size)
        rtol, self.has_mass = np.min(control.rtol), pencil.mass is not None
        self.tolerance = np.maximum(10 * EPSILON / rtol, np.minimum(0.03, np.sqrt(rtol)))
        self.pencil, self.jacobian, self.matrix = pencil, jacobian, pencil.blank(len(y))
        self.needs_matrix, self.is_matrix_current = True, False
        self.factored_for = np.float64(np.nan)  # the step that the factors are for
        if self.has_mass:
            self.y, self.first_rate, self.status = consistent(
                pencil, field, jacobian, control, t, y
            )
        self.set_up()

    def set_up(self) -> None:
        raise NotImplementedError

    def accept(self, step: Step) -> None:
        Solver.accept(self, step)
        self.knows_slope = self.is_matrix_current = False

    def know_slope(self) -> None:
        if not self.knows_slope:
            self.slope, self.knows_slope = self.field(self.t, self.y), True
            self.evaluations += 1

    def rate(self, recent: Any) -> Any:
        """dy/dt. With a mass matrix the field does not give that, so a `recent` one serves."""
        if self.has_mass:
            return self.first_rate if self.steps == 0 else recent
        self.know_slope()
        return self.slope

    def choose_first_step(self, end: Any) -> None:
        if not self.has_mass:
            Solver.choose_first_step(self, end)
            return
        scale, span = self.control.scale(self.y, self.y), np.abs(end - self.t)
        speed = np.maximum(self.control.norm(self.first_rate / scale), 1e-300)
        self.size = np.maximum(np.minimum(1 / speed, 1e-3 * span), 1e4 * smallest_step(self.t))

    def is_instant(self, h: Any) -> Any:
        """Whether a constraint that changes too much within this step has jumped."""
        return np.abs(h) < 1e4 * smallest_step(self.t)

    def refresh_jacobian(self, t: Any, y: Any) -> None:
        if self.needs_matrix:
            self.matrix = finite(self.jacobian(t, y))
            self.needs_matrix, self.is_matrix_current = False, True
            self.factored_for = np.float64(np.nan)
            self.jacobians += 1

    def verdict(self, size: Any, last: Any, count: int, most: int) -> tuple[bool, bool]:
        """Whether an iteration has converged, and whether it cannot. Its goal has size 1."""
        rate = size / last
        remaining = rate / (1 - rate) * size if rate < 1 else np.float64(np.inf)
        is_negligible = size < 1e-4  # then the rate is rounding noise
        has_converged = bool(is_negligible or (count > 1 and remaining < 1))
        return has_converged, not remaining * rate ** (most - count) < 1

    def give_up(self, h: Any, reached: Any) -> None:
        """Tries a new Jacobian next, and then a shorter step."""
        self.error = np.float64(2.0 if np.all(np.isfinite(reached)) else np.nan)
        self.size = np.abs(h) * (0.5 if self.is_matrix_current else 1.0)
        self.needs_matrix = not self.is_matrix_current

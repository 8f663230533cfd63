"""Explicit steps until the problem turns out stiff, and backward differences from there on."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.steppers import bdf, tableaus
from undertow.ode.steppers.explicit import Explicit, is_near_instability
from undertow.ode.steppers.marching import smallest_step
from undertow.ode.steppers.steps import Step

_TO_DIFFERENCES = np.linalg.inv(bdf.BASIS)[:, :-1] @ tableaus.RK45.basis


class StiffnessTest:
    def __init__(self, end: Any) -> None:
        self.end, self.score = end, 0

    def is_met(self, step: Step) -> Any:
        """Whether stability has been limiting the steps, and enough remain to repay a change."""
        self.score = max(self.score + (2 if is_near_instability(tableaus.RK45, step) else -1), 0)
        remaining = np.abs((self.end - step.end) / (step.end - step.start))
        return self.score > 30 and remaining > 500 + len(step.y)


class Switching(bdf.BDF):
    error_order = tableaus.RK45.order

    def start_explicitly(self, end: Any) -> None:
        self.explicit = Explicit(tableaus.RK45, self.field, self.control, self.t, self.y, self.size)
        self.test, self.is_stiff = StiffnessTest(end), False

    def attempt(self, end: Any) -> Step:
        if self.is_stiff:
            return bdf.BDF.attempt(self, end)
        explicit = self.explicit
        explicit.t, explicit.y, explicit.was_rejected = self.t, self.y, self.was_rejected
        if self.knows_slope:
            explicit.slope, explicit.knows_slope = self.slope, True
        explicit.evaluations = self.evaluations
        step = explicit.attempt(end)
        self.error, self.size = explicit.error, explicit.size
        self.evaluations = explicit.evaluations
        if self.error < 1:
            explicit.accept(step)
            self.is_stiff = bool(self.test.is_met(step))
        elif not self.size >= 10 * smallest_step(self.t):
            self.is_stiff, self.size = True, 1e-6 * np.abs(self.test.end - self.t)
        return step._replace(basis=bdf.BASIS, stages=_TO_DIFFERENCES @ step.stages)

"""Finds a jump in the right-hand side whose position moves. No adjoint has a term for that."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.capture import nested
from undertow.capture.calls import call
from undertow.capture.control import PathRaises
from undertow.capture.journal import NeedsIRList
from undertow.capture.trace import CannotStage, SelfTracing, state
from undertow.ir.nodes import Block
from undertow.ode.problems import Problem
from undertow.ode.steps import Step, width
from undertow.ode.tangents import direction
from undertow.operators.closures import close_over, staged_once
from undertow.operators.differentiate import constant_copy

NUDGE = 1e-7
_TESTS = frozenset("less less_equal sign signbit copysign floor ceil trunc rint remainder".split())


class _MaySwitch(SelfTracing):
    def __call__(self, problem: Problem) -> bool:
        """Whether the field compiles, and compares or rounds floats. It emits no code."""
        if state.trace is None or state.trace.is_concrete:
            return False
        t, y = map(nested.new_variable, (problem.start, problem.y0))
        try:
            with nested.detached("a right-hand side") as excerpt:
                call(problem.field, t, y)
                ops = Block(ops=excerpt.ops).walk()
                tests = any(op.primitive.name in _TESTS and op.operands[0].is_inexact for op in ops)
        except (CannotStage, NeedsIRList, PathRaises):
            return False
        return tests and staged_once(problem.field, t, y) is not None


may_switch = _MaySwitch()


class Switches:
    """Looks into each step whose slopes spread far more quickly than those of the step before."""

    def __init__(self, problem: Problem, probe: Any) -> None:
        self.start, self.end, y0 = constant_copy((problem.start, problem.end, problem.y0))
        self.field, parameters = close_over(problem.field, (self.start, y0), ())
        self.parameters, self.control, self.probe = (
            constant_copy(parameters),
            problem.control,
            probe,
        )
        self.moves = probe.tangent != 0 if probe else np.ones(len(y0), bool)
        self.rate, self.found = np.float64(0.0), np.float64(np.inf)  # the time of such a jump

    def visit(self, step: Step, reached: Any, is_over: Any) -> None:
        scale = self.control.scale(step.y, step.y_end)
        spread = self.control.norm((step.stages - step.stages[0]) / scale)
        rate = spread / np.abs(width(step.start, step.end))
        if rate > 4 * self.rate and self.found == np.inf:
            self.search(step, reached, reached if is_over else self.end, scale)
        self.rate = rate
        if self.probe:
            self.moves = self.probe.tangent != 0

    def search(self, step: Step, reached: Any, end: Any, scale: Any) -> None:
        """Bisects towards the larger change, which dies out unless there is a jump."""
        norm, times = self.control.norm, np.array([step.start, reached])
        slopes, k = np.zeros((2, len(step.y))), 0
        first = rise = np.float64(0.0)
        is_open = True
        while is_open:  # one loop, so that the field is compiled once
            is_nudged, side = k >= 40, k % 2  # the last four calls move all that has a derivative
            t = times[side] if k < 2 or is_nudged else (times[0] + times[1]) / 2
            y, size = step.at(t), NUDGE * is_nudged * (1 if k < 42 else -1)
            parameters = self.parameters + size * direction(self.parameters, 0)
            y = y + size * self.moves * direction(y, 1)
            slope = constant_copy(self.field(parameters, t, y)) / scale
            if not is_nudged:
                if k >= 2:
                    side = int(norm(slope - slopes[0]) > norm(slope - slopes[1]))
                times[side], slopes[side] = t, slope
                rise = norm(slopes[1] - slopes[0])
                first = rise if k == 1 else first
            elif norm(slope - slopes[side]) > rise / 2:
                # One at either end of the solve is accounted for by that end's own derivative.
                margin = min(np.abs(t - self.start), np.abs(end - t))
                self.found = t if margin > NUDGE * np.abs(reached - self.start) else self.found
            is_sizeable = rise > first / 4 and rise > 1e-4 * norm(slopes[0])
            is_open = bool(k == 0 or (k < 43 and is_sizeable))
            k += 1

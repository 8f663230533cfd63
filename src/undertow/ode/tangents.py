"""The field's derivative along one direction in all the differentiated values that it reads."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from undertow.capture.calls import call
from undertow.capture.program import Request
from undertow.capture.trace import SelfTracing, current, differentiating
from undertow.capture.tracers import lift, wrap
from undertow.ir.nodes import Value
from undertow.ode.marching import Field
from undertow.operators.differentiate import constant_copy
from undertow.operators.nested import capture
from undertow.transforms import derivatives


def direction(x: Any, number: int) -> Any:
    """A change of about 100 percent, with no symmetry. Each `number` gives another."""
    index = np.arange(1.0, np.size(x) + 1).reshape(np.shape(x)) if np.ndim(x) else 1.0
    pattern = 1 + 0.5 * np.sin(index * index + 2.4 * number)
    return pattern * np.maximum(np.abs(constant_copy(x)), 1.0)


class WithTangent(SelfTracing):
    """`(t, y, s) -> f, f_y s + f_p dp`, from one call of the field, which may have effects."""

    def __init__(self, field: Field) -> None:
        self.field = field

    def __call__(self, t: Any, y: Any, tangent: Any) -> Any:
        trace = current()
        # Every call must read the same values, and not ones that an earlier call made from them.
        with differentiating(()), trace.builder.unshared():
            captured = capture(Request(self.field, (t, y), {}, None, False, False, ("forward",)))
            seeds, function = [lift(np.float64(0.0)), lift(tangent)], captured.problem.function
            given = captured.variable_positions
            for k, operand in enumerate(captured.operands):
                if k not in given and not operand.type.is_list and trace.may_be_active(operand):
                    seeds.append(_seed(operand, k))
                    function.results.append(function.params[k])
            captured.problem = replace(captured.problem, variable_count=len(seeds))
            slopes = captured.apply(derivatives.pushforward, seeds)
        return constant_copy(tuple(map(wrap, slopes)))


def _seed(value: Value, number: int) -> Value:
    """Made where the value is, which is outside the solver's loops."""
    builder = current().builder
    with builder.inside(value.block or builder.function):
        return lift(call(direction, wrap(value), number), value.dtype)

"""Checks the assignments in which NumPy may read an element that it has just overwritten.

A `store` reads its whole value first. NumPy does too, except between two vectors that run the same
way with different strides, such as a row and a column. A run in which that shows is left to Python.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.call_sites import in_all_bodies
from undertow.ir.nodes import BOOL, INT, ONE, Effect, Function, Op, Primitive, Problem, Type, Value
from undertow.ir.transformer import Results, Transformer


def _placement(target: Any, value: Any) -> tuple[Any, ...]:
    distances = target.ctypes.data - value.ctypes.data, *target.strides, *value.strides
    return tuple(np.int64(distance // target.itemsize) for distance in distances)


# How far the first vector starts after the second, and their strides, all in elements.
placement = Primitive("placement", _placement, lambda *vectors: [Type(INT)] * 3, Effect.VIEW)


def _reads_first(target: Any, value: Any) -> Any:
    gap, writing, reading = placement(target, value)
    if writing * reading <= 0 or writing == reading:
        return np.True_
    n = len(target)
    if writing < 0:  # NumPy turns both round
        gap, writing, reading = gap + (n - 1) * (writing - reading), -writing, -reading
    order = -1 if 0 < gap < n * reading else 1
    # Each element of the sparser vector that lies among the other's, and where that one has it.
    wide, narrow = max(writing, reading), min(writing, reading)
    shift, lead = (gap, order) if writing > reading else (-gap, -order)
    for i in range(max(0, -(shift // wide)), min(n, (narrow * n - shift) // wide + 1)):
        j, rest = divmod(shift + i * wide, narrow)
        if rest == 0 and j < n and (j - i) * lead > 0:
            return np.False_
    return np.True_


reads_first = Primitive(
    "reads_first", _reads_first, lambda *vectors: Type(BOOL), Effect.VIEW, expand=_reads_first
)


def _last_steps(view: Op) -> dict[int, Value]:
    """How its last axis moves along each axis of the base, counted from the end."""
    window, base = memory.Window.of(view), view.operands[0]
    return {b - base.ndim: x for (b, v), x in window.steps.items() if v == view.result.ndim - 1}


class _CheckAssignments(Transformer):
    def __init__(self, function: Function, aliasing: Aliasing) -> None:
        super().__init__()
        views = (op for op in function.walk() if op.primitive is memory.view)
        self.aliasing = aliasing
        self.turned = {  # the memory in which vectors may have different strides
            aliasing.group(op.result) for op in views if _last_steps(op) not in ({}, {-1: ONE})
        }
        self.doubtful = set(filter(self.is_doubtful, function.walk()))

    def is_doubtful(self, op: Op) -> bool:
        if op.primitive is not memory.store or [x.ndim for x in op.operands] != [1, 1]:
            return False
        target, value = op.operands
        a, b = (x.made_by(memory.view) for x in op.operands)
        if a and b and a.operands[0] is b.operands[0] and _last_steps(a) == _last_steps(b):
            return False
        is_turned = self.aliasing.group(target) in self.turned
        return is_turned and self.aliasing.may_overlap(target, value)

    def on_store(self, op: Op) -> Results:
        if op in self.doubtful:
            holds = self.builder.apply(reads_first, *self.operands(op))
            self.builder.check(holds, "an assignment overwrites what it has yet to read", True)
        return self.default(op)


def _checked(function: Function, aliasing: Aliasing | None = None) -> Function:
    pass_ = _CheckAssignments(function, aliasing or Aliasing(function))
    return pass_.run(function) if pass_.doubtful else function


def check_assignments(problem: Problem, aliasing: Aliasing) -> Problem:
    old = problem.function
    new = in_all_bodies(old, _checked) if old.has(control.call) else _checked(old, aliasing)
    return problem if new is old else replace(problem, function=new)

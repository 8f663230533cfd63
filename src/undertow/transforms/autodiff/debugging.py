"""Watches the linear operations of a derivative for NaN and infinity."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.errors import Location
from undertow.ir import arithmetic, control
from undertow.ir.analysis.activity import Activity
from undertow.ir.nodes import Effect, Function, Op, Value
from undertow.ir.transformer import Results, Transformer

# Told the line, and whether a zero made the non-finite value harmless there.
Observer = Callable[[Location | None, bool], None]


def _all_finite(*arrays: Any) -> bool:
    return all(np.isfinite(x).all() for x in arrays)


def _inspect(op: Op, is_linear: list[bool], observe: Observer, *data: Any) -> None:
    operands, results = data[: len(is_linear)], data[len(is_linear) :]
    if not _all_finite(*results):
        if _all_finite(*(x for x, linear in zip(operands, is_linear) if linear)):
            observe(op.location, False)
    elif op.primitive is arithmetic.scale or op.attributes.get("strong"):
        if not _all_finite(*operands):
            observe(op.location, True)
    elif op.primitive is arithmetic.select and not _all_finite(*operands):
        observe(op.location, True)


class Watch(Transformer):
    def __init__(self, function: Function, seeds: Sequence[Value], observe: Observer) -> None:
        super().__init__()
        self.linear, self.observe = Activity(function, seeds), observe

    def default(self, op: Op) -> Results:
        operands = self.operands(op)
        results = self.copy(op, operands)
        computes = op.primitive.effect is Effect.PURE and not any(
            x.type.is_list for x in (*operands, *results)
        )
        if computes and any(result in self.linear for result in op.results):
            is_linear = [x in self.linear for x in op.operands]
            function = functools.partial(_inspect, op, is_linear, self.observe)
            self.builder.emit(
                control.python, [*operands, *results], {"function": function}, types=[]
            )
        return results

"""Runs a program on the inputs of the call that is being staged, as far as it has been built."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.ir import control
from undertow.ir.closing import closed
from undertow.ir.nodes import Block, Effect, Function, Op, Value
from undertow.tracing.trace import tracing

_DIRECT = (Effect.PURE, Effect.VIEW, Effect.WRITE)


class ExampleRun:
    """It goes on from where it last stopped. Its values only guide guesses, which are checked."""

    def __init__(
        self,
        function: Function,
        inputs: Mapping[Value, tuple[Any, Any]],
        interpreter: Callable[[Function], Any],
    ) -> None:
        self.function, self.inputs, self.interpreter = function, inputs, interpreter
        self._data: dict[Value, Any] = {}
        self._done: list[Op] = []

    def __call__(self, value: Value) -> Any:
        """None if the run does not get so far, or would have to call Python."""
        ops, count = self.function.ops, len(self._done)
        if ops[count - 1 : count] != self._done[-1:]:  # an inner operator has rewritten them
            self._data, self._done = {}, []
        with contextlib.suppress(CheckFailed, KeyError, np.linalg.LinAlgError):
            with tracing(None), np.errstate(all="ignore"):
                for op in ops[len(self._done) :]:
                    if Block(ops=[op]).has(control.python, control.call):
                        return None
                    self._data.update(zip(op.results, self._results(op)))
                    self._done.append(op)
            return self._find(value)
        return None

    def _find(self, value: Value) -> Any:
        if value.op is None and value.constant is None and value not in self._data:
            given = self.inputs[value][0]
            self._data[value] = copy.copy(given) if value.is_array else value.dtype.type(given)
        return self._data[value] if value.constant is None else value.constant

    def _results(self, op: Op) -> Any:
        if op.primitive is control.check:
            if not self._find(op.operands[0]):
                raise CheckFailed(op.attributes["reason"])
            return ()
        if op.blocks or op.primitive.effect not in _DIRECT:
            part, free = closed([op], op.results)
            # The lengths of its own results come later, and only its types name them.
            later = [x for x in free if x.op and not set(x.op.operands).isdisjoint(op.results)]
            return self.interpreter(part)(*(0 if x in later else self._find(x) for x in free))
        found = op.primitive.evaluate(*map(self._find, op.operands), **op.attributes)
        results = found if len(op.results) > 1 else [found]
        is_new = op.primitive.effect is Effect.PURE  # so it may be written, in C's order
        pairs = zip(op.results, results)
        return [np.array(x, order="C") if is_new and kind.is_array else x for kind, x in pairs]

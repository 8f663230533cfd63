"""Works out, as a program is staged, all that follows from inputs which have never changed.

Such an input is fixed by the guard when it is first used. Python can then decide by it, and code
without an overlay can be called on it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from undertow.ir import doubts, memory
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.nodes import Effect, Op, Value, array_type
from undertow.tracing.journal import Journal
from undertow.tracing.locations import LocatingBuilder
from undertow.tracing.trace import tracing


class FoldingBuilder(LocatingBuilder):
    """Evaluates each operation whose operands it knows. A buffer's contents are those of now."""

    def __init__(
        self, journal: Journal, example: Callable[[Value], Any], fix: Callable[[Value], None]
    ) -> None:
        super().__init__()
        self.journal, self.example, self.fix = journal, example, fix
        self.is_paused: Callable[[], Any] = bool
        self.forgotten: dict[Value, None] = {}  # the latest last
        self.unknowns = 0  # how many operations it could not evaluate
        self._data: dict[Value, Any] = {}
        self._used: set[Value] = set()

    def _find(self, value: Value) -> Any:
        if value.constant is not None or memory.root(value) in self.forgotten:
            return value.constant
        if value.op is None and value not in self._data:
            self._data[value] = self.example(value)
        return self._data.get(value)

    def _use(self, value: Value) -> None:
        self._used.add(base := memory.root(value))
        if base.op is None and base.constant is None:
            self.fix(base)

    def knows(self, value: Value) -> bool:
        return not self.is_paused() and self._find(value) is not None

    def data(self, value: Value) -> Any:
        if not self.knows(value):
            return None
        self._use(value)
        return self._find(value)

    def forget(self, values: Iterable[Value]) -> bool:
        """Whether the contents of one of them had been relied on."""
        bases = [base for base in map(memory.root, values) if self._find(base) is not None]
        bases = [base for base in bases if base.constant is None]
        self.forgotten.update(dict.fromkeys(bases))
        used = [base for base in bases if base in self._used]
        if any(base.block in region.outer for base in used for region in self.journal.regions):
            self.journal.revision += 1  # the next trip would see other contents
        return bool(used)

    def recall(self, count: int) -> None:
        """Only the first `count` stay forgotten, as the code that wrote the others is dropped."""
        self.forgotten = dict.fromkeys([*self.forgotten][:count])

    def record(self, op: Op) -> None:
        super().record(op)
        effect = op.primitive.effect
        if effect is Effect.CHECK or self._evaluate(op):
            return
        self.unknowns += 1
        if effect in (Effect.PURE, Effect.VIEW):
            return
        touched = written_by(op) if effect is Effect.WRITE else op.operands
        if op.primitive in (memory.append, memory.set_item):
            touched = op.operands
        joined = (x for block in op.blocks for x in block.results)
        self.forget(x for x in (*touched, *joined) if x.is_array)

    def _evaluate(self, op: Op) -> bool:
        primitive, effect = op.primitive, op.primitive.effect
        if effect not in (Effect.PURE, Effect.VIEW, Effect.WRITE) or primitive is doubts.variable:
            return False
        if any(x.type.is_list for x in op.results):
            return False
        if op.blocks or "callee" in op.attributes or not all(map(self.knows, op.operands)):
            return False
        if effect is Effect.WRITE:  # not to the user's own memory, nor on some paths only
            bases = map(memory.root, written_by(op))
            if any(base.op is None or base.block is not self.blocks[-1] for base in bases):
                return False
        with contextlib.suppress(Exception), tracing(None), np.errstate(all="ignore"):
            found = primitive.evaluate(*map(self._find, op.operands), **op.attributes)
            for result, data in zip(op.results, found if len(op.results) > 1 else [found]):
                if result.is_array:
                    result.type = array_type(result.dtype, data.shape)
                    data = data if effect is Effect.VIEW else np.array(data, order="C")
                self._data[result] = data
            for operand in op.operands[effect is Effect.VIEW :]:
                self._use(operand)
            return True
        return False

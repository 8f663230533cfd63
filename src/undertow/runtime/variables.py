"""The copies of its arguments that an inner operator differentiates by.

While the function runs they stand in for the originals. Afterwards nothing may show that they did.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture import outlining
from undertow.capture.interpreter.calls import Copies
from undertow.capture.program import OVERLAP_IN_INNER_CALL
from undertow.capture.recording.input_memory import InputMemory
from undertow.ir import memory
from undertow.ir.closing import views_onto
from undertow.ir.nodes import Block, Value
from undertow.ir.transformer import Transformer
from undertow.library.arrays import assign
from undertow.tracing.trace import current
from undertow.tracing.tracers import is_array, is_traced, lift
from undertow.transforms.autodiff.transpose import substitute
from undertow.trees.reach import Walk


class Variables:
    """`opened` is `tree` with stand-ins for the outside objects in it."""

    def __init__(self, tree: Any, opened: Any) -> None:
        self.trace = current()
        self.memory = InputMemory.of(self.trace)
        self.originals: dict[int, Any] = {}  # by the id of the copy
        self.entries: dict[Value, Value] = {}  # each variable as it was on entry
        self.arrays: dict[Value, tuple[Any, Any]] = {}  # the copy and the original
        self.unmoved: dict[Value, Any] = {}  # the contents of plain originals
        self.holders: list[tuple[Any, dict[Any, Any], Any]] = []
        self.reads_originals = False  # whether the call in place has come to, for the copies
        self.is_second_hand = opened is not tree
        self.tree = trees.map_floats(self._variable, opened, self._note)

    def _variable(self, x: Any) -> Any:
        entry = current().movable(lift(x))
        variable = outlining.new_variable(x, entry)
        self.entries[variable.ir], self.originals[id(variable)] = entry, x
        if is_array(x):
            self.arrays[variable.ir] = variable, x
            if type(x) is np.ndarray:
                self.unmoved[variable.ir] = x.copy()
        return variable

    def _note(self, real: Any, copy: Any) -> None:
        self.originals[id(copy)] = real
        if not is_traced(copy):
            Copies.of(self.trace).add(real, copy)
            self.holders.append((copy, trees.children(copy) or {}, real))

    @contextmanager
    def noting_reads(self) -> Iterator[None]:
        """Plain code reads a plain original without leaving an operation that would show it."""
        pairs = self.arrays.values()
        plain = [(id(copy), real) for copy, real in pairs if type(real) is np.ndarray]
        for key, real in plain:
            self.memory.watch(key, real)
        try:
            yield
        finally:
            for key, real in plain:
                self.memory.unwatch(key, real)

    def before_write(self, base: Value) -> None:
        """From now on a concrete trace has to see reads of a plain original, to refuse them."""
        if base in self.arrays and type(real := self.arrays[base][1]) is np.ndarray:
            if self.memory.note_write(real):
                self.trace.refuse(*OVERLAP_IN_INNER_CALL)
            self.trace.watch_buffer(real)

    def hand_back(
        self, outline: outlining.Closure, excerpt: outlining.Excerpt, result: Any
    ) -> None:
        self._require_one_name(outline)
        for value, (copy, real) in self.arrays.items():
            if value in outline.written:
                assign(real, copy)
        self._redirect(excerpt, result)
        self._redirect_choices(outline, excerpt)
        for copy, before, real in self.holders:
            if trees.has_changed(copy, before):
                after = trees.children(copy) or {}
                if self.is_second_hand:
                    self.trace.cannot_stage("an inner derivative changes an object from outside")
                self.trace.journal.touch(real)
                self.trace.holds_tracers(real)
                trees.refill(real, {k: self.originals.get(id(x), x) for k, x in after.items()})

    def _require_one_name(self, outline: outlining.Closure) -> None:
        for value, (_, real) in self.arrays.items():
            if type(real) is np.ndarray:  # plain code may write to it
                entry = self.unmoved[value]
                if not np.array_equal(real, entry, equal_nan=True):
                    self.trace.refuse(*OVERLAP_IN_INNER_CALL)
        if outline.written:
            originals = {value: lift(real) for value, (_, real) in self.arrays.items()}
            read = [real for value, real in originals.items() if value not in outline.written]
            read += [x for x in outline.operands if x.is_array]
            outlining.require_apart([originals.get(x, x) for x in outline.written], read)

    def _redirect(self, excerpt: outlining.Excerpt, result: Any) -> None:
        """Views of a copy that outlive the call become views of the original."""
        returned = set(map(id, Walk(result)))
        copies = [
            copy for copy, real in self.arrays.values() if is_traced(real) or id(copy) in returned
        ]
        for tracer in (*excerpt.live_arrays(), *copies):
            if (base := memory.root(tracer.ir)) in self.arrays:
                real, pass_ = self.arrays[base][1], Transformer(self.trace.builder)
                pass_.values[base] = lift(
                    real if is_traced(real) else self.trace.adopt_buffer(real)
                )
                for op in views_onto({base}, [tracer.ir]):
                    pass_.bind(
                        op.results, pass_.copy(op, [pass_[op.operands[0]], *op.operands[1:]])
                    )
                tracer.ir = pass_[tracer.ir]

    def _redirect_choices(self, outline: outlining.Closure, excerpt: outlining.Excerpt) -> None:
        """A branch or a loop may have chosen a copy. Where it can, the original takes its place."""
        chosen = [x.ir for x in excerpt.live_arrays() if (op := memory.root(x.ir).op) and op.blocks]
        if not chosen:
            return
        unwritten = {
            value: real.ir
            for value, (_, real) in self.arrays.items()
            if value not in outline.written and is_traced(real) and real.is_contiguous
        }
        substitute(Block(ops=excerpt.ops), unwritten)
        self.reads_originals = bool(unwritten)
        for view, base in excerpt.sources_of(chosen):
            if base in self.arrays:  # it stays a copy, so it may be neither changed nor returned
                self.trace.hazards.stand_in(base)
                for x in (view, lift(self.arrays[base][1])):
                    self.trace.hazards.maybe_view(self.trace.builder.duplicate(x))

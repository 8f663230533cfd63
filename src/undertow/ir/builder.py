"""Appends operations to blocks, folding and sharing those that touch no memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from undertow.errors import Location
from undertow.ir import arithmetic, control, doubts, memory
from undertow.ir.nodes import (
    INT,
    INT_BOUNDS,
    LENGTH_BOUNDS,
    TRUE,
    Block,
    Dim,
    DType,
    Effect,
    Function,
    Op,
    Primitive,
    Type,
    Value,
    as_value,
    constant,
)


class Builder:
    """Builds one function. Blocks nest, and operations go to the innermost open one."""

    def __init__(self) -> None:
        self.function: Function = Block()
        self.blocks = [self.function]
        self.location: Location | None = None
        self._shared: dict[Block, dict[Any, tuple[Value, ...]]] = {self.function: {}}

    def finish(self, results: Sequence[Value]) -> Function:
        self.function.results = list(results)
        self.function.is_open = False
        return self.function

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        """Open a new block, or reopen one to add to its end."""
        block = block or Block()
        block.is_open = True
        self.blocks.append(block)
        self._shared.setdefault(block, {})
        try:
            yield block
        finally:
            self.blocks.pop().is_open = False

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Emit into an enclosing block, ahead of the region that is being built."""
        blocks = self.blocks
        self.blocks = blocks[: blocks.index(block) + 1]
        try:
            yield
        finally:
            self.blocks = blocks

    @contextmanager
    def unshared(self) -> Iterator[None]:
        """What is emitted here reuses nothing from the current block, and is not reused."""
        block = self.blocks[-1]
        outer, self._shared[block] = self._shared[block], {}
        try:
            yield
        finally:
            self._shared[block] = outer

    def param(self, type: Type) -> Value:
        block = self.blocks[-1]
        value = Value(type, block)
        block.params.append(value)
        self._name_lengths(value)
        return value

    def index_param(self, limit: Value) -> Value:
        index = self.param(Type(INT))
        # No loop gets further in practice, and this keeps `index + 1` free of checks.
        index.bounds = 0, max(min(limit.bounds[1], LENGTH_BOUNDS[1] << 8) - 1, 0)
        return index

    def apply(self, primitive: Primitive, *operands: Value, **attributes: Any) -> Value:
        return self.emit(primitive, operands, attributes)[0]

    def declare(self, primitive: Primitive, type: Type, *operands: Value) -> Value:
        return self.emit(primitive, operands, types=[type])[0]

    def zeros(self, type: Type) -> Value:
        if type.is_list:
            return self.declare(memory.new_list, type)
        zero = constant(0, type.dtype)
        return self.full(zero, type.shape) if type.is_array else zero

    def full(self, fill: Value, shape: Sequence[Dim]) -> Value:
        return self.apply(memory.full, fill, *map(as_value, shape))

    def duplicate(self, value: Value) -> Value:
        """An array's contents in memory of their own."""
        if value.is_array and not value.ndim:
            return self.full(self.apply(memory.load, value), ())
        return value if value.type.is_list else self.apply(arithmetic.copy, value)

    def check(self, condition: Value, reason: str, deferred: bool = False) -> None:
        self.emit(control.check, [condition], {"reason": reason, "deferred": deferred})

    def loop(
        self,
        limit: Value,
        go: Value,
        initial: Sequence[Value],
        body: Block,
        types: Sequence[Type],
        attributes: dict[str, Any] | None = None,
    ) -> tuple[Value, ...]:
        """The number of trips, then the carried values."""
        trips, *results = self.emit(
            control.loop, [limit, go, *initial], attributes, [body], [Type(INT), *types]
        )
        trips.bounds = 0, body.params[0].bounds[1] + 1
        runs_to_the_end = go is TRUE and body.results[0] is TRUE
        return limit if runs_to_the_end else trips, *results

    def emit(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        attributes: dict[str, Any] | None = None,
        blocks: Sequence[Block] = (),
        types: Sequence[Type] | None = None,
    ) -> tuple[Value, ...]:
        attributes = attributes or {}
        operands = tuple(operands)
        if primitive is control.check and operands[0] is TRUE:
            return ()
        key = None
        if ignores_memory(primitive, operands):
            if (simpler := self._simplify(primitive, operands, attributes)) is not None:
                return (simpler,)
            key = primitive, operands, *attributes.values()
            for block in reversed(self.blocks):
                if (known := self._shared[block].get(key)) is not None:
                    return known
        if types is None:
            assert primitive.infer is not None, f"{primitive} needs its result types"
            inferred = primitive.infer(*operands, **attributes)
            types = [inferred] if isinstance(inferred, Type) else inferred
        block = self.blocks[-1]
        op = Op(primitive, operands, attributes, tuple(blocks), self.locate())
        op.results = tuple([Value(type, block, op) for type in types])
        self.record(op)
        if key is not None:
            self._shared[block][key] = op.results
        for result in op.results:
            self._name_lengths(result)
        note_bounds(op)
        return op.results

    def locate(self) -> Location | None:
        return self.location

    def record(self, op: Op) -> None:
        self.blocks[-1].ops.append(op)

    def _simplify(
        self, primitive: Primitive, operands: tuple[Value, ...], attributes: dict[str, Any]
    ) -> Value | None:
        if primitive.elementwise and all(operand.constant is not None for operand in operands):
            assert primitive.infer is not None
            dtype: DType = primitive.infer(*operands, **attributes).dtype
            with np.errstate(all="ignore"):
                number = primitive.evaluate(*(x.constant for x in operands), **attributes)
            return constant(number, dtype)
        return primitive.simplify(self, *operands, **attributes) if primitive.simplify else None

    def _name_lengths(self, value: Value) -> None:
        if value.is_array and None in value.shape:
            shape = [self.apply(memory.dim, value, axis=axis) for axis in range(value.ndim)]
            named = tuple(old if old is not None else new for old, new in zip(value.shape, shape))
            value.type = replace(value.type, shape=named)


def ignores_memory(primitive: Primitive, operands: tuple[Value, ...]) -> bool:
    """Whether the result depends on the operands alone, wherever the operation stands."""
    if primitive.elementwise:
        return not any([operand.type.is_array for operand in operands])
    if primitive is doubts.doubt:  # each one counts
        return False
    return primitive.effect is Effect.CHECK or primitive in (memory.view, memory.dim)


def note_bounds(op: Op) -> None:
    """Of an integer result, from those of the operands."""
    primitive, operands = op.primitive, op.operands
    if primitive.bounds and op.result.dtype == INT and not op.result.is_array:
        bounds = primitive.bounds(*(operand.bounds for operand in operands))
        if bounds and INT_BOUNDS[0] <= bounds[0] and bounds[1] <= INT_BOUNDS[1]:
            op.result.bounds = bounds

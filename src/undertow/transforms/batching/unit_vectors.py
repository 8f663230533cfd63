"""A matrix times a multiple of a unit vector is a multiple of one column, so no product is needed.

That is exact for the products of the chain rule, in which zero beats infinity.
"""

from __future__ import annotations

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import ONE, ZERO, Function, Op, Value, as_value
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.linalg import matmul

SHORTEST = 16
_ZERO_WITH_ANY = (
    arithmetic.scale,
    arithmetic.logical_and,
    arithmetic.cast,
    arithmetic.negative,
    arithmetic.copy,
)


def _long_axes(x: Value) -> list[int]:
    return [axis for axis, n in enumerate(x.shape) if n != 1]


def _places(function: Function) -> dict[Value, Value]:
    """The rows and columns that are zero everywhere but at one index, which may be out of range."""
    aliasing, found = Aliasing(function), dict[Value, Value]()
    for op in function.walk():
        if len(op.results) != 1 or not op.result.is_array or not aliasing.is_frozen(op.result):
            continue
        axes = _long_axes(op.result)
        if len(axes) != 1 or as_value(op.result.shape[axes[0]]).bounds[1] < SHORTEST:
            continue
        known = [found[x] for x in op.operands if x in found]
        if op.primitive is arithmetic.equal:
            for counter, place in (op.operands, op.operands[::-1]):
                if counter.made_by(memory.iota) and aliasing.is_frozen(counter):
                    found.update({} if place.is_array else {op.result: place})
        elif not known:
            continue
        elif op.primitive is memory.view:
            window = memory.Window.of(op)
            link = _long_axes(op.operands[0])[0], axes[0]
            if set(window.offsets) == {ZERO} and window.steps.get(link) is ONE:
                found[op.result] = known[0]
        elif op.primitive in (*_ZERO_WITH_ANY, memory.reshape) or (
            op.primitive is arithmetic.add and known == known[:1] * 2
        ):
            found[op.result] = known[0]
    return found


class _SelectColumns(Transformer):
    def __init__(self, places: dict[Value, Value]) -> None:
        super().__init__()
        self.places = places

    def on_matmul(self, op: Op) -> Results:
        (a, b), builder = op.operands, self.builder
        is_column = b in self.places and b.shape[1:] == (1,)
        is_row = a in self.places and a.shape[:-1] == (1,)
        if not (op.attributes["strong"] and (is_column or is_row)):
            return self.default(op)
        type, length = self.type_of(op.result), as_value(self[a].shape[-1])
        if length.bounds[0] > 0:
            return [self.selected(op, is_column, length)]
        with builder.nested() as some:
            some.results = [self.selected(op, is_column, length)]
        with builder.nested() as none:
            none.results = [builder.zeros(type)]
        has_any = builder.apply(arithmetic.less, ZERO, length)
        return builder.emit(control.branch, [has_any], blocks=[some, none], types=[type])

    def selected(self, op: Op, is_column: bool, length: Value) -> Value:
        builder, (other, unit) = self.builder, op.operands[:: 1 if is_column else -1]
        matrix, last = self[other], builder.apply(arithmetic.subtract, length, ONE)
        index = builder.apply(arithmetic.maximum, self[self.places[unit]], ZERO)
        index = builder.apply(arithmetic.minimum, index, last)
        if is_column:
            matrix = memory.Window.onto_axes([1, 0], matrix.shape[::-1], 2).apply(builder, matrix)
        factor = builder.apply(memory.load, self[unit], *[index, ZERO][:: 1 if is_column else -1])
        line = builder.apply(arithmetic.scale, builder.apply(memory.load, matrix, index), factor)
        axes = [0, None] if is_column else [None, 0]
        window = memory.Window.onto_axes(axes, self.type_of(op.result).shape, 1)
        return builder.duplicate(window.apply(builder, line))


def select_columns(function: Function) -> Function:
    is_needed = function.has(matmul) and (places := _places(function))
    return _SelectColumns(places).run(function) if is_needed else function

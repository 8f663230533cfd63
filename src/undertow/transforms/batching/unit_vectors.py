"""A matrix times a multiple of a unit vector is a multiple of one column, so no product is needed.

That is exact for the products of the chain rule, in which zero beats infinity.
"""

from __future__ import annotations

from undertow.ir import arithmetic, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import ZERO, Function, Op, Value, constant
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


def _places(function: Function) -> dict[Value, Value]:
    """The rows and columns that are zero everywhere but at one index, which may be out of range."""
    aliasing, found = Aliasing(function), dict[Value, Value]()
    for op in function.walk():
        if len(op.results) != 1 or not op.result.is_array or not aliasing.is_frozen(op.result):
            continue
        size, known = op.result.type.size, [found[x] for x in op.operands if x in found]
        if not size or size not in op.result.shape or size < SHORTEST:
            continue
        if op.primitive is arithmetic.equal:
            for counter, place in (op.operands, op.operands[::-1]):
                if counter.made_by(memory.iota) and aliasing.is_frozen(counter):
                    found.update({} if place.is_array else {op.result: place})
        elif not known:
            continue
        elif op.primitive is memory.view:
            is_whole = memory.Window.of(op).whole_axes(op.operands[0]) is not None
            if is_whole and size == op.operands[0].type.size:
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
        unit, matrix = (b, self[a]) if is_column else (a, self[b])
        index = builder.apply(arithmetic.maximum, self[self.places[unit]], ZERO)
        index = builder.apply(arithmetic.minimum, index, constant((unit.type.size or 0) - 1))
        if is_column:
            matrix = memory.Window.onto_axes([1, 0], matrix.shape[::-1], 2).apply(builder, matrix)
        factor = builder.apply(memory.load, self[unit], *[index, ZERO][:: 1 if is_column else -1])
        line = builder.apply(arithmetic.scale, builder.apply(memory.load, matrix, index), factor)
        axes = [0, None] if is_column else [None, 0]
        window = memory.Window.onto_axes(axes, self.type_of(op.result).shape, 1)
        return [builder.duplicate(window.apply(builder, line))]


def select_columns(function: Function) -> Function:
    is_needed = function.has(matmul) and (places := _places(function))
    return _SelectColumns(places).run(function) if is_needed else function

"""Finds buffers that are stored to in full before anything reads them, and so need no filling."""

from __future__ import annotations

import math
from collections.abc import Iterator

from undertow.ir import memory
from undertow.ir.nodes import ONE, Block, Op, Primitive, Value

Box = list[range]  # along each axis of a buffer
MOST_BOXES = 64

# A `full` that may leave its memory as it finds it.
empty = Primitive("empty", memory.full.evaluate, memory.full.infer)


def _box(store: Op, buffer: Value) -> Box | None:
    """What a store covers, if that is a constant block."""
    target, _, *indices = store.operands
    if target is buffer and all(index.constant is not None for index in indices):
        chosen = [range(int(index.constant), int(index.constant) + 1) for index in indices]
        return chosen + [range(n) for n in buffer.type.shape[len(indices) :]]
    view = target.made_by(memory.view)
    if view is None or indices or view.operands[0] is not buffer:
        return None
    window = memory.Window.of(view)
    along = {b: v for b, v in window.steps}
    is_plain = len(set(along.values())) == len(window.steps) and target.type.size
    if not is_plain or any(x.constant is None for x in window.offsets):
        return None
    if any(step is not ONE for step in window.steps.values()):
        return None
    lengths = [target.type.shape[along[b]] if b in along else 1 for b in range(buffer.ndim)]
    return [range(int(x.constant), int(x.constant) + n) for x, n in zip(window.offsets, lengths)]


def _overlap(a: Box, b: Box) -> bool:
    return all(x.start < y.stop and y.start < x.stop for x, y in zip(a, b))


def needless_fills(block: Block) -> Iterator[Op]:
    covered: dict[Value, list[Box]] = {}
    for op in block.ops:
        if op.primitive is memory.full and op.result.ndim and op.result.type.size:
            covered[op.result] = []
        if op.primitive is memory.view or not covered:
            continue
        is_store = op.primitive is memory.store
        for value in (*op.operands[is_store:], *(x for inner in op.blocks for x in inner.uses())):
            covered.pop(memory.root(value), None)
        if is_store and (buffer := memory.root(op.operands[0])) in covered:
            box, boxes = _box(op, buffer), covered.pop(buffer)
            if box is None or len(boxes) == MOST_BOXES or any(_overlap(box, x) for x in boxes):
                continue
            boxes.append(box)
            if sum(math.prod(map(len, x)) for x in boxes) < math.prod(buffer.type.shape):
                covered[buffer] = boxes
            elif buffer.op is not None:
                yield buffer.op

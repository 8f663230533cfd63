"""Fills a table by anti-diagonals, where each cell waits for a slow function of its neighbours.

In row order every cell waits for the one before it. The cells of one anti-diagonal do not depend
on each other, so the processor can work on several at once.
"""

from __future__ import annotations

import itertools

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.arithmetic import add, maximum, minimum, split_offset, subtract
from undertow.ir.nodes import ONE, TRUE, ZERO, Effect, Function, Op, Value
from undertow.ir.transformer import Results, Transformer

LEAST_SLOW_STEPS = 2  # between a cell and the next. With fewer, strided access costs more.
_ACCESSES = {memory.load: 1, memory.store: 2, memory.accumulate: 2}  # where the indices start


def _is_plain_loop(op: Op) -> bool:
    """Counted, and carrying nothing."""
    return (
        op.primitive is control.loop
        and op.operands[1:] == (TRUE,)
        and op.blocks[0].results == [TRUE]
    )


def _inner_loop(outer: Op, aliasing: Aliasing) -> Op | None:
    """The one loop in a rectangular nest, if all that comes before it can be repeated inside."""
    if not _is_plain_loop(outer) or not outer.blocks[0].ops:
        return None
    *before, inner = outer.blocks[0].ops
    if not _is_plain_loop(inner) or inner.operands[0].block is outer.blocks[0]:
        return None
    if not all(loop.operands[0].bounds[0] > 0 for loop in (outer, inner)):
        return None
    for op in before:
        is_scalar = op.primitive.cheap and not any(x.is_reference for x in op.results)
        if not (is_scalar or op.primitive.effect is Effect.CHECK) or any(
            map(aliasing.is_written, op.operands)
        ):
            return None
    return inner


def _cells(outer: Op, inner: Op, aliasing: Aliasing) -> list[tuple[Op, int, int]] | None:
    """Each access to written memory, with its constant distance from the trip's own cell."""
    i, j = (loop.blocks[0].params[0] for loop in (outer, inner))
    ops, cells = list(inner.blocks[0].walk()), []
    written = {site for op in ops for x in written_by(op) for site in aliasing.sites(x)}
    for op in ops:
        if op.primitive is control.loop or op.primitive.effect is Effect.OPAQUE:
            return None
        if any(not aliasing.sites(x).isdisjoint(written) for x in op.operands):
            table, indices = op.operands[0], op.operands[_ACCESSES.get(op.primitive, 0) :]
            if op.primitive not in _ACCESSES or table.ndim != 2 or aliasing.sites(table) != {table}:
                return None
            if [split_offset(index)[0] for index in indices] != [i, j]:
                return None
            cells.append((op, split_offset(indices[0])[1], split_offset(indices[1])[1]))
    return cells


def _keeps_order(cells: list[tuple[Op, int, int]]) -> bool:
    """Whatever came earlier in row order must lie on an earlier anti-diagonal."""
    for (a, *first), (b, *second) in itertools.combinations(cells, 2):
        if a.operands[0] is b.operands[0] and (written_by(a) or written_by(b)) and first != second:
            early, late = sorted((first, second))
            if sum(early) >= sum(late):
                return False
    return True


def _slow_steps(inner: Op, cells: list[tuple[Op, int, int]]) -> int:
    """The most slow operations on a path from an earlier cell of the row to a store."""
    stores = [cell for cell in cells if written_by(cell[0])]
    steps: dict[Value, int] = {
        op.result: 0
        for op, row, column in cells
        if op.results and any(row == r and column < c for _, r, c in stores)
    }
    for op in inner.blocks[0].walk():
        inputs = (*op.operands, *(x for block in op.blocks for x in block.results))
        if depths := [steps[x] for x in inputs if x in steps]:
            steps.update(dict.fromkeys(op.results, max(depths) + (not op.primitive.cheap)))
    return max((steps.get(op.operands[1], 0) for op, _, _ in stores), default=0)


class Skew(Transformer):
    def __init__(self, nests: dict[Op, Op]) -> None:
        super().__init__()
        self.nests = nests

    def on_loop(self, op: Op) -> Results:
        if op not in self.nests:
            return super().on_loop(op)
        builder, apply, inner = self.builder, self.builder.apply, self.nests[op]
        rows, columns = self[op.operands[0]], self[inner.operands[0]]
        diagonals = apply(subtract, apply(add, rows, columns), ONE)
        with builder.nested() as outer_body:
            diagonal = builder.index_param(diagonals)
            beyond = apply(add, diagonal, ONE)
            top = apply(maximum, apply(subtract, beyond, columns), ZERO)
            count = apply(maximum, apply(subtract, apply(minimum, beyond, rows), top), ZERO)
            with builder.nested() as body:
                i = apply(add, top, builder.index_param(count))
                j = apply(subtract, diagonal, i)
                self.bind([op.blocks[0].params[0], inner.blocks[0].params[0]], [i, j])
                for before in op.blocks[0].ops[:-1]:
                    self.bind(before.results, self.visit(before))
                self.visit_ops(inner.blocks[0])
                body.results = [TRUE]
            builder.loop(count, TRUE, [], body, [], {"independent": True})
            outer_body.results = [TRUE]
        builder.loop(diagonals, TRUE, [], outer_body, [])
        return [rows]


def skew_recurrences(function: Function) -> Function:
    candidates = [
        op for op in function.walk() if _is_plain_loop(op) and op.blocks[0].has(control.loop)
    ]
    nests, aliasing = {}, Aliasing(function) if candidates else None
    for outer in candidates:
        assert aliasing is not None
        inner = _inner_loop(outer, aliasing)
        cells = inner and _cells(outer, inner, aliasing)
        if (
            inner
            and cells
            and _keeps_order(cells)
            and _slow_steps(inner, cells) >= LEAST_SLOW_STEPS
        ):
            nests[outer] = inner
    return Skew(nests).run(function) if nests else function

"""Replaces the exact tests for floating-point errors by a few quick ones.

Short of underflow, an error leaves a NaN or an infinity, which most arithmetic passes on. So a run
met none if the end of each such chain is finite. If one is not, the exact tests are compiled.
"""

from __future__ import annotations

from undertow.errors import Retry
from undertow.ir.call_sites import in_all_bodies
from undertow.ir.nodes import FALSE, Block, Function, Op, Trait, Value
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.float_errors import NOT_FINITE, errs, forbid


def _is_replaced(op: Op) -> bool:
    return op.primitive is errs and "under" not in op.attributes["kinds"]


def _passed_on(block: Block) -> set[Value]:
    """The values that are finite if a later one of this block is, which is tested."""
    tested = {op.operands[0] for op in block.ops if _is_replaced(op)}
    passed: set[Value] = set()
    for op in reversed(block.ops):
        shows_all = op.primitive.has(Trait.SHOWS_INFINITY)
        shows_any = shows_all or op.primitive.has(Trait.SHOWS_FIRST_INFINITY)
        if shows_any and (op.result in tested or op.result in passed):
            operands = op.operands if shows_all else op.operands[:1]
            passed.update(x for x in operands if x.is_array or op.result.type.size)
    return passed


class _QuickTests(Transformer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        blocks = [function, *(block for op in function.walk() for block in op.blocks)]
        self.passed = {
            op
            for block in blocks
            for values in [_passed_on(block)]
            for op in block.ops
            if _is_replaced(op) and op.operands[0] in values
        }

    def on_errs(self, op: Op) -> Results:
        if not _is_replaced(op):
            return self.default(op)
        if op not in self.passed:
            found = self.builder.apply(errs, self[op.operands[0]], kinds=NOT_FINITE)
            forbid(self.builder, found, Retry.MET_A_NAN)
        return [self.builder.zeros(self.type_of(op.result))]

    def on_max(self, op: Op) -> Results:
        source = op.operands[0].op
        is_known = source and _is_replaced(source) and not op.result.is_array
        return [FALSE] if is_known else self.default(op)


def assume_finite(function: Function) -> Function:
    return in_all_bodies(function, _with_quick_tests)


def _with_quick_tests(function: Function) -> Function:
    return _QuickTests(function).run(function) if function.has(errs) else function

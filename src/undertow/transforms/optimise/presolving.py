"""Splits off the work that depends only on arguments which stay the same from call to call."""

from __future__ import annotations

from undertow.ir.analysis.dependence import Dependence
from undertow.ir.nodes import Block, Effect, Function, Op
from undertow.ir.transformer import Transformer
from undertow.transforms.optimise.dead_code import drop_dead_code

MOST_ELEMENTS = 2**17  # to keep. Reading more would cost as much as computing them.
LEAST_SAVING = 3  # operations for each array that is kept


def presolved(function: Function, fixed_count: int) -> tuple[Function, Function] | None:
    """A function of the last parameters alone, and one that takes its results in their place.

    None if that would save little, or if the function has loops or branches.
    """
    if any(op.blocks or any(x.type.size is None for x in op.results) for op in function.ops):
        return None
    boundary = len(function.params) - fixed_count
    varying = Dependence(function, function.params[:boundary])

    def is_fixed(op: Op) -> bool:
        has_effect = op.primitive.effect in (Effect.OPAQUE, Effect.CHECK)
        touched = (*op.operands, *op.results)
        return not has_effect and not any(x in varying or x.type.is_list for x in touched)

    early = Block(ops=[op for op in function.ops if is_fixed(op)])
    late = Block([], [op for op in function.ops if not is_fixed(op)], function.results)
    made = {*function.params[boundary:], *early.values()}
    kept = [*dict.fromkeys(x for x in late.uses() if x in made)]
    is_unsettled = any(
        x.is_array and varying.aliasing.is_overwritten_after(x, op)
        for op in late.ops
        for x in op.operands
        if x in made
    )
    sizes = [x.type.size or 0 for x in kept if x.is_array]
    saved = sum(op.primitive.effect is not Effect.VIEW for op in early.ops)
    if is_unsettled or not 0 < sum(sizes) <= MOST_ELEMENTS or saved < LEAST_SAVING * len(sizes):
        return None
    first, second = Transformer(), Transformer()
    first.add_params(function.params[boundary:])
    first.visit_ops(early)
    second.add_params([*function.params[:boundary], *kept])
    second.visit_ops(late)
    values = [first.builder.duplicate(first[x]) for x in kept]
    return drop_dead_code(first.finish(values)), second.finish(second.yields(function))

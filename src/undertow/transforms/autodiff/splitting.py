"""Cuts a subroutine's pullback between its two sweeps, so that nothing costly runs twice."""

from __future__ import annotations

from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.closing import closed, free_values
from undertow.ir.nodes import Block, Function, Op, Problem, Value
from undertow.ir.subroutines import Subroutine
from undertow.ir.transformer import Transformer
from undertow.transforms.autodiff.forward_sweep import Reversal
from undertow.transforms.autodiff.saving import Saving
from undertow.transforms.optimise.dead_code import drop_dead_code

MOST_RESIDUALS = 32  # each would need a tape of its own in a loop around the call


def can_split(body: Function) -> bool:
    """A list, such as a tape, cannot leave the function that made it."""
    return not any(op.blocks or any(x.type.is_list for x in op.results) for op in body.ops)


class _Residuals(Saving):
    def weight(self, value: Value) -> float:
        is_at_hand = value.op is None or value in self.block.results
        return super().weight(value) / (4 if is_at_hand else 1)


def split(name: str, pullback: Problem, forward: set[Op], seed_count: int) -> Reversal | None:
    """None if the caller could not hold what passes from one sweep to the other."""
    function, (results, cotangents, _) = pullback.function, pullback.split()
    aliasing = Aliasing(drop_dead_code(function))
    params, seeds = function.params[:-seed_count], function.params[-seed_count:]
    first = [op for op in function.ops if op in forward]
    second = [op for op in function.ops if op not in forward]
    needed = free_values(Block(seeds, second, cotangents), [function])
    _, again = _Residuals(aliasing, function).cheapest(needed)
    second = [op for op in first if op in again] + second
    backward, given = closed(second, cotangents, seeds, [function])
    residuals = [x for x in given if x not in params and x not in results]
    lengths = (n for x in residuals for n in x.shape if isinstance(n, Value))
    if len(residuals) > MOST_RESIDUALS or not set(lengths) <= set(params):
        return None
    pass_ = Transformer()
    pass_.add_params(params)
    pass_.visit_ops(Block(ops=first))
    body = pass_.finish(
        [*pass_.each(results), *map(pass_.builder.duplicate, pass_.each(residuals))]
    )
    known = [*params, *results, *residuals]
    return Reversal(
        Subroutine(name, lambda: body),
        Subroutine(name, lambda: backward),
        [*map(known.index, given)],
        body.results[len(results) :],
    )

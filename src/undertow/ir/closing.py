"""Copies some operations into a function, whose parameters are what they took from outside."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from undertow.ir import memory
from undertow.ir.nodes import Block, Function, Op, Type, Value
from undertow.ir.transformer import Transformer


def views_onto(roots: set[Value], values: Sequence[Value]) -> list[Op]:
    chains: dict[Op, None] = {}
    for value in values:
        chain = []
        while memory.root(value) in roots and value not in roots:
            assert value.op is not None
            chain.append(value.op)
            value = value.op.operands[0]
        chains.update(dict.fromkeys(reversed(chain)))
    return list(chains)


def free_values(block: Block, around: Collection[Block] = ()) -> list[Value]:
    """What a block takes from outside, run-time lengths included. Numbers come first.

    In a function that is finished, `around` are the blocks whose values it can see.
    """
    defined = dict.fromkeys(value for each in block.with_nested() for value in each.values())
    used = dict.fromkeys(block.uses())
    lengths = [n for x in (*used, *defined) for n in x.shape if isinstance(n, Value)]
    lengths = [n for n in lengths if n.in_scope or n.block in around]
    free = (x for x in dict.fromkeys([*lengths, *used]) if x.block and x not in defined)
    return sorted(free, key=lambda x: x.is_reference)


class Closing(Transformer):
    def type_of(self, value: Value) -> Type:
        """The old function is still open, so a length with no new name would pass as in scope."""
        shape = [n if type(n) is int or n in self.values else None for n in value.shape]
        return super().type_of(Value(replace(value.type, shape=tuple(shape))))


def closed(
    ops: list[Op],
    results: Sequence[Value],
    seeds: Sequence[Value] = (),
    around: Collection[Block] = (),
    pass_: Closing | None = None,
) -> tuple[Function, list[Value]]:
    """A function of the free values and then of `seeds`, and those free values."""
    block = Block(list(seeds), ops, list(results))
    free, pass_ = free_values(block, around), pass_ or Closing()
    pass_.add_params([*free, *seeds])
    pass_.visit_ops(block)
    return pass_.finish(pass_.yields(block)), free

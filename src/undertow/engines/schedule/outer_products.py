"""Turns a sum of many outer products, a matrix's adjoint, into one product of two tables."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from undertow.engines.schedule.fills import empty
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.trips import defined_in
from undertow.ir.memory import Window
from undertow.ir.nodes import TRUE, Function, Op, Value, as_value, constant
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.linalg import matmul
from undertow.transforms.autodiff.checkpointing import is_frugal
from undertow.transforms.batching.lanes import rearranged
from undertow.transforms.optimise.simplify import simplify

SMALLEST = 2**10  # elements of a matrix. A smaller one is updated within the nearest cache.
FEWEST = 4  # terms
MOST_TABULATED = 2**22  # elements, for a loop that has no tape of such a size already


def _is_outer_product(op: Op) -> bool:
    if op.primitive is not matmul or op.result.ndim != 2 or not op.result.is_inexact:
        return False
    return op.operands[0].shape[1] == 1 and (op.result.type.size or 0) >= SMALLEST


class _Tabulate(Transformer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliasing, self.uses = Aliasing(function), Counter(function.uses())
        self.is_frugal = is_frugal(function)
        additions = (op for op in function.walk() if op.primitive is arithmetic.add)
        self.partial_sums = {x for op in additions for x in op.operands if self.can_dissolve(x, op)}
        self.postponed: dict[Op, tuple[list[Value], Op]] = {}  # each one's tables, and its loop

    def can_dissolve(self, x: Value, user: Op) -> bool:
        """Whether its one user may take its operands in its place."""
        aliasing, op = self.aliasing, x.op
        if op is None or self.uses[x] > 1 or aliasing.loops[op] != aliasing.loops[user]:
            return False
        is_sum = op.primitive is arithmetic.add and all(y.is_array for y in op.operands)
        lasts = not any(aliasing.is_overwritten_after(y, op) for y in op.operands)
        return (is_sum or _is_outer_product(op)) and lasts

    def terms(self, values: Sequence[Value], user: Op) -> tuple[list[Op], list[Value]]:
        """The outer products in their sum, and the rest."""
        products, others, pending = list[Op](), list[Value](), [*values]
        while pending:
            x = pending.pop()
            if x.op is None or not self.can_dissolve(x, user):
                others.append(x)
            elif x.op.primitive is matmul:
                products.append(x.op)
            else:
                pending += x.op.operands
        return products, others

    def tables(self, like: Value, count: Value) -> list[Value]:
        zero = constant(0, like.dtype)
        return [self.builder.apply(empty, zero, count, as_value(n)) for n in like.shape]

    def enter(self, tables: Sequence[Value], product: Op, row: Value) -> None:
        for axis, (table, x) in enumerate(zip(tables, self.operands(product))):
            vector = Window.onto_axes([axis], [x.shape[axis]], 2).apply(self.builder, x)
            self.builder.emit(memory.store, [table, vector, row])

    def product(self, tables: Sequence[Value], terms: Sequence[Op]) -> Value:
        left, strong = (
            rearranged(self.builder, tables[0], [1, 0]),
            any(x.attributes["strong"] for x in terms),
        )
        return self.builder.apply(matmul, left, tables[1], strong=strong)

    def on_add(self, op: Op) -> Results:
        is_whole = op.result.ndim == 2 and op.result not in self.partial_sums
        products, others = self.terms(op.operands, op) if is_whole else ([], [])
        if len(products) < FEWEST or len({x.attributes["strong"] for x in products}) > 1:
            return self.default(op)
        tables = self.tables(op.result, constant(len(products)))
        for k, product in enumerate(products):
            self.enter(tables, product, constant(k))
        add = functools.partial(self.builder.apply, arithmetic.add)
        return [functools.reduce(add, self.each(others), self.product(tables, products))]

    def updates(self, loop: Op) -> list[Op]:
        """Those that each trip makes to a matrix from before the loop, which it does not read."""
        (body,), (limit, go, *_), aliasing = loop.blocks, loop.operands, self.aliasing
        if (
            go is not TRUE
            or body.results[0] is not TRUE
            or limit.bounds[1] < FEWEST
            or self.is_frugal
        ):
            return []
        inner, found = defined_in(body), []
        used = (x for op in body.walk() for x in op.operands[op.primitive is memory.accumulate :])
        read = {site for x in used for site in aliasing.sites(x)}
        for op in body.ops:
            if op.primitive is not memory.accumulate or op.operands[2:] or op.operands[0] in inner:
                continue
            products, others = self.terms(op.operands[1:], op)
            if products and not others and read.isdisjoint(aliasing.sites(op.operands[0])):
                size = limit.bounds[1] * len(products) * sum(op.operands[1].type.shape)
                is_taped = any(x.primitive is memory.pop and x.result.is_array for x in body.ops)
                is_alike = len({x.attributes["strong"] for x in products}) == 1
                found += [op] if is_alike and (is_taped or size <= MOST_TABULATED) else []
        return found

    def on_loop(self, op: Op) -> Results:
        builder, updates = (
            self.builder,
            {x: self.terms(x.operands[1:], x)[0] for x in self.updates(op)},
        )
        trips = builder.apply(arithmetic.maximum, self[op.operands[0]], constant(0))
        for update, products in updates.items():
            count = builder.apply(arithmetic.multiply, trips, constant(len(products)))
            self.postponed[update] = self.tables(update.operands[1], count), op
        results = super().on_loop(op)
        for update, products in updates.items():
            builder.location = update.location
            self.copy(
                update,
                [self[update.operands[0]], self.product(self.postponed[update][0], products)],
            )
        return results

    def on_accumulate(self, op: Op) -> Results:
        if op not in self.postponed:
            return self.default(op)
        (tables, loop), (products, _), apply = (
            self.postponed[op],
            self.terms(op.operands[1:], op),
            self.builder.apply,
        )
        first = apply(arithmetic.multiply, self[loop.blocks[0].params[0]], constant(len(products)))
        for k, product in enumerate(products):
            self.enter(tables, product, apply(arithmetic.add, first, constant(k)))
        return ()


def with_outer_products_tabulated(function: Function) -> Function:
    if not any(map(_is_outer_product, function.walk())):
        return function
    return simplify(_Tabulate(function).run(function))

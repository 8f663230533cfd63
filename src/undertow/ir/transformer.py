"""The base of every pass: a copy of a function, in which a subclass changes some operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from undertow.ir import memory
from undertow.ir.builder import Builder
from undertow.ir.nodes import Block, Function, Op, Type, Value, as_dim, as_value
from undertow.ir.verifier import after_a_pass

Results = Sequence[Value | None]


class Transformer:
    """Rebuilds a function. A method `on_<primitive>(op)` takes over that primitive.

    Every rule emits through `self.builder` and returns what stands for the operation's
    results. `self[value]` is what stands for a value of the old function.
    """

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.values: dict[Value, Value] = {}

    def __getitem__(self, value: Value) -> Value:
        return value if value.block is None else self.values[value]

    def each(self, values: Sequence[Value]) -> list[Value]:
        return [self[value] for value in values]

    def run(self, function: Function, results: Sequence[Value] | None = None) -> Function:
        self.add_params(function.params)
        self.visit_ops(function)
        return self.finish(self.each(function.results if results is None else results))

    def finish(self, results: Sequence[Value]) -> Function:
        return after_a_pass(self.builder.finish(results))

    def inline(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        self.bind(function.params, arguments)
        self.visit_ops(function)
        return self.yields(function)

    def operands(self, op: Op) -> list[Value]:
        return self.each(op.operands)

    def yields(self, block: Block) -> list[Value]:
        return self.each(block.results)

    def bind(self, old: Sequence[Value], new: Results) -> None:
        for before, after in zip(old, new, strict=True):
            if after is not None:
                self.values[before] = after

    def add_params(self, params: Sequence[Value]) -> None:
        for param in params:
            new = self.values[param] = self.builder.param(self.type_of(param))
            for old, n in zip(param.shape, new.shape):  # a later parameter may share these
                if isinstance(old, Value) and old.op and old.op.operands == (param,):
                    self.values[old] = as_value(n)

    def type_of(self, value: Value) -> Type:
        """The value's type, with each run-time length renamed, or forgotten if out of reach."""
        if all(type(n) is int for n in value.shape):
            return value.type
        lengths = [self.values.get(n, n) if isinstance(n, Value) else n for n in value.shape]
        shape = tuple(
            (as_dim(n) if n.in_scope else None) if isinstance(n, Value) else n for n in lengths
        )
        return replace(value.type, shape=shape)

    def visit_ops(self, block: Block) -> None:
        for op in block.ops:
            self.builder.location = op.location
            results = self.visit(op)
            if results:
                self.bind(op.results, results)

    def visit(self, op: Op) -> Results:
        rule: Callable[[Op], Results] = getattr(self, f"on_{op.primitive.name}", self.default)
        return rule(op)

    def default(self, op: Op) -> Results:
        return self.copy(op, self.operands(op))

    def copy(self, op: Op, operands: Sequence[Value]) -> tuple[Value, ...]:
        """The same operation on other operands."""
        if op.primitive is memory.view:  # the base may have become a view itself
            moved = Op(op.primitive, tuple(operands), op.attributes)
            return (memory.Window.of(moved).apply(self.builder, operands[0]),)
        types = None if op.primitive.infer else [self.type_of(result) for result in op.results]
        return self.builder.emit(op.primitive, operands, op.attributes, types=types)

    def on_loop(self, op: Op) -> Results:
        limit, go, *initial = self.operands(op)
        (old,) = op.blocks
        types = [self.type_of(result) for result in op.results[1:]]
        with self.builder.nested() as body:
            self.values[old.params[0]] = self.builder.index_param(limit)
            self.add_params(old.params[1:])
            self.visit_ops(old)
            body.results = self.yields(old)
        self.builder.location = op.location
        return self.builder.loop(limit, go, initial, body, types, op.attributes)

    def on_branch(self, op: Op) -> Results:
        condition = self[op.operands[0]]
        arms = []
        for old in op.blocks:
            with self.builder.nested() as arm:
                arm.results = self.inline(old, ())
            arms.append(arm)
        self.builder.location = op.location
        types = [self.type_of(result) for result in op.results]
        return self.builder.emit(op.primitive, [condition], blocks=arms, types=types)

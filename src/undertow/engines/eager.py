"""Writes a function out as Python, one call of NumPy for each operation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import TRUE, Block, Effect, Function, Op, Value
from undertow.ir.subroutines import TOO_DEEP, Subroutine, subroutine_of
from undertow.transforms.optimise.simplify import simplify

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less_equal": "<=",
}


def compile_function(function: Function) -> Callable[..., Sequence[Any]]:
    return Writer(function).compiled()


class Writer:
    def __init__(self, function: Function, namespace: dict[str, Any] | None = None) -> None:
        self.aliasing = Aliasing(function)
        self.variables: dict[Any, str] = {}
        self.namespace = namespace or {"np": np, "CheckFailed": CheckFailed}

    def define(self, name: str, converts_numbers: bool = False) -> None:
        function = self.aliasing.function
        lines = [f"def {name}({self.names(function.params)}):"]
        for x in function.params if converts_numbers else ():
            if not x.is_reference:
                lines.append(f" {self.name(x)} = {self.constant(x.dtype.type)}({self.name(x)})")
        lines += [*self.block(function), f" return [{self.names(function.results)}]"]
        exec(compile("\n".join(lines), "<undertow eager>", "exec"), self.namespace)

    def compiled(self) -> Callable[..., Sequence[Any]]:
        self.define("run", converts_numbers=True)
        body = self.namespace["run"]

        def run(*inputs: Any) -> Sequence[Any]:
            try:
                with np.errstate(all="ignore"):
                    return body(*inputs)  # type: ignore[no-any-return]
            except (np.linalg.LinAlgError, Warning) as error:
                raise CheckFailed(str(error)) from None
            except RecursionError:
                raise CheckFailed(TOO_DEEP) from None

        return run

    def constant(self, value: Any) -> str:
        self.namespace[name := f"c{id(value)}"] = value
        return name

    def name(self, value: Value) -> str:
        if value.constant is not None:
            return self.constant(value.constant)
        return self.variables.setdefault(value, f"v{len(self.variables)}")

    def names(self, values: Iterable[Value]) -> str:
        return "".join(f"{self.name(value)}, " for value in values)

    def assign(self, targets: Sequence[Value], values: Sequence[Value]) -> str:
        return f"[{self.names(targets)}] = {self.names(values) or '()'}"

    def block(self, block: Block, *last: str) -> Iterator[str]:
        """Indented by one. Each array is let go after its last use, so NumPy reuses the memory."""
        final_use: dict[Value, Op] = {}
        for op in block.ops:
            used = itertools.chain(op.operands, *(nested.uses() for nested in op.blocks))
            final_use.update((x, op) for x in used if x.block is block and x.is_array)
        released: dict[Op, list[Value]] = {}
        for value, op in final_use.items():
            if value not in block.results:
                released.setdefault(op, []).append(value)
        for op in block.ops:
            yield from (f" {line}" for line in self.op(op))
            if op in released:
                yield f" del {self.names(released[op])}"
        yield from (f" {line}" for line in last)

    def op(self, op: Op) -> Iterator[str]:
        operands = [self.name(x) for x in op.operands]
        if op.primitive is control.loop:
            yield from self.loop(op)
        elif op.primitive is control.branch:
            for header, block in zip((f"if {operands[0]}:", "else:"), op.blocks):
                yield header
                yield from self.block(block, self.assign(op.results, block.results))
        elif op.primitive is control.kernel:
            yield "if True:"
            yield from self.block(op.blocks[0], self.assign(op.results, op.blocks[0].results))
        elif callee := subroutine_of(op):
            yield f"[{self.names(op.results)}] = {self.subroutine(callee)}({', '.join(operands)})"
            for x in op.results:
                if x.ndim > 1 and self.aliasing.is_written(x):
                    yield f"{self.name(x)} = np.ascontiguousarray({self.name(x)})"
        elif op.primitive is control.check:
            details = self.constant((op.attributes["reason"], op.location))
            yield f"if not {operands[0]}: raise CheckFailed(*{details})"
        else:
            targets = self.names(op.results).removesuffix(", ")
            yield f"{targets or '_'} = {self.expression(op, operands)}"

    def subroutine(self, callee: Subroutine) -> str:
        if (name := f"f{id(callee)}") not in self.namespace:
            self.namespace[name] = self.constant(callee)  # until it is defined
            type(self)(simplify(callee.body), self.namespace).define(name)
        return name

    def loop(self, op: Op) -> Iterator[str]:
        (body,), (limit, go, *initial), (trips, *results) = op.blocks, op.operands, op.results
        index, *carried = body.params
        yield self.assign(carried, initial)
        yield f"{self.name(index)} = np.int64(-1)"
        count = f"{self.name(limit)} if {self.name(go)} else 0"
        yield f"for {self.name(index)} in map(np.int64, range({count})):"
        stop = [] if body.results[0] is TRUE else ["if not go: break"]
        yield from self.block(
            body,
            f"go = {self.name(body.results[0])}",
            self.assign(carried, body.results[1:]),
            *stop,
        )
        yield self.assign(results, carried)
        yield f"{self.name(trips)} = {self.name(index)} + 1"

    def expression(self, op: Op, operands: list[str]) -> str:
        primitive = op.primitive
        if primitive is memory.view and (subscript := self.subscript(op)):
            return subscript
        if (
            primitive is memory.literal
            and self.aliasing.is_frozen(op.result)
            and not self.is_returned(op.result)
        ):
            return self.constant(op.attributes["data"])
        if primitive.name in _INFIX and op.operands[0].dtype != bool:
            text = f" {_INFIX[primitive.name]} ".join(operands)
        else:
            text = self.call(op, operands)
        # New memory is in C order in the IR, which only a write through a reshape could notice.
        is_matrix = len(op.results) == 1 and op.result.is_array and op.result.ndim > 1
        if (
            is_matrix
            and primitive.effect is not Effect.VIEW
            and primitive.infer
            and self.aliasing.is_written(op.result)
        ):
            return f"np.ascontiguousarray({text})"
        return text

    def call(self, op: Op, operands: list[str]) -> str:
        attributes = [f"{key}={self.constant(value)}" for key, value in op.attributes.items()]
        return f"{self.constant(op.primitive.evaluate)}({', '.join(operands + attributes)})"

    def is_returned(self, site: Value) -> bool:
        return any(site in self.aliasing.sites(x) for x in self.aliasing.function.results)

    def subscript(self, op: Op) -> str | None:
        """The view as slices and a transpose, which is quicker than setting strides."""
        window = memory.Window.of(op)
        along = {b: v for b, v in window.steps}
        moving = list(along.values())
        steps = [step.constant for step in window.steps.values()]
        if (
            len(along) < len(steps)
            or len(set(moving)) < len(moving)
            or not all(step and step > 0 for step in steps)
        ):
            return None
        keys = []
        for b, offset in enumerate(map(self.name, window.offsets)):
            if b in along:
                step, count = (
                    self.name(window.steps[b, along[b]]),
                    self.name(window.shape[along[b]]),
                )
                keys.append(f"{offset}:{offset} + {count} * {step}:{step}")
            else:
                keys.append(offset)
        new = [v for v in range(len(window.shape)) if v not in moving]
        text = f"{self.name(op.operands[0])}[{', '.join([*keys, '...', *['None'] * len(new)])}]"
        order = [*moving, *new]
        if order != sorted(order):
            text += f".transpose({[order.index(v) for v in range(len(order))]})"
        if all(window.shape[v].constant == 1 for v in new):
            return text
        return (
            f"np.broadcast_to({text}, ({self.names(window.shape)}))"
            if self.aliasing.is_frozen(op.result)
            else None
        )

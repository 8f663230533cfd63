"""The IR as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from undertow.ir import control, memory
from undertow.ir.nodes import FOREVER, ONE, TRUE, ZERO, Block, Function, Op, Type, Value


def show(function: Function, lines: bool = False) -> str:
    """The function's text. With `lines`, each operation names its source line."""
    printer = _Printer(function, lines)
    header = f"function({printer.declare(function.params)}):"
    return "\n".join([header, *printer.block(function, "return")])


class _Printer:
    def __init__(self, function: Function, lines: bool) -> None:
        self.names: dict[Value, str] = {}
        self.used, self.lines = set(function.uses()), lines

    def name(self, value: Any) -> str:
        if not isinstance(value, Value):
            return "?" if value is None else str(value)
        if value.constant is not None:
            return str(value.constant)
        return self.names.setdefault(value, f"%{len(self.names)}")

    def list(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self.name, values))

    def type(self, type: Type) -> str:
        text = "bool" if type.dtype == bool else f"{type.dtype.kind}{8 * type.dtype.itemsize}"
        text += f"[{self.list(type.shape)}]" if type.is_array else ""
        return f"list[{text}]" if type.is_list else text

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {self.type(value.type)}" for value in values)

    def block(self, block: Block, verb: str, skip: int = 0) -> Iterator[str]:
        for op in block.ops:
            first, *rest = self.op(op)
            where = f"  # line {op.location.line}" if self.lines and op.location else ""
            yield from (f"  {line}" for line in (first + where, *rest))
        if block.results[skip:]:
            yield f"  {verb} {self.list(block.results[skip:])}"

    def assign(self, results: Iterable[Value]) -> str:
        declared = self.declare(results)
        return f"{declared} = " if declared else ""

    def op(self, op: Op) -> Iterator[str]:
        if op.primitive is control.loop:
            yield from self.loop(op)
        elif op.primitive is control.branch:
            yield f"{self.assign(op.results)}if {self.name(op.operands[0])}:"
            yield from self.block(op.blocks[0], "yield")
            if otherwise := [*self.block(op.blocks[1], "yield")]:
                yield from ("else:", *otherwise)
        elif op.primitive is memory.view:
            yield f"{self.assign(op.results)}view {self.name(op.operands[0])}[{self.window(op)}]"
        else:
            attributes = (f"{key}={_attribute(x)}" for key, x in op.attributes.items())
            arguments = ", ".join([*map(self.name, op.operands), *attributes])
            yield f"{self.assign(op.results)}{op.primitive} {arguments}".rstrip()
            for block in op.blocks:
                yield from self.block(block, "yield")

    def loop(self, op: Op) -> Iterator[str]:
        limit, go, *initial = op.operands
        (body,) = op.blocks
        may_stop = go is not TRUE or body.results[0] is not TRUE
        text = self.assign(op.results[op.results[0] not in self.used :])
        text += f"for {self.name(body.params[0])}"
        text += "" if limit is FOREVER else f" below {self.name(limit)}"
        text += f" while {self.name(go)}" if may_stop else ""
        text += " checkpointed" if op.attributes.get("checkpoint") else ""
        carried = [f"{self.name(p)} = {self.name(x)}" for p, x in zip(body.params[1:], initial)]
        yield text + (f" carrying {', '.join(carried)}:" if carried else ":")
        yield from self.block(body, "yield", skip=not may_stop)

    def window(self, op: Op) -> str:
        window, axes = memory.Window.of(op), []
        for axis, offset in enumerate(window.offsets):
            terms = [
                f"j{v}" if step is ONE else f"{self.name(step)}*j{v}"
                for (b, v), step in window.steps.items()
                if b == axis
            ]
            axes.append(
                " + ".join(terms if terms and offset is ZERO else [self.name(offset), *terms])
            )
        return ", ".join(axes)


def _attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{value.size} numbers>"
    return repr(str(value)) if isinstance(value, str) else str(value)

"""The IR as text, which `parser` reads back unless it names a Python object or a long array."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from undertow.ir import control, memory
from undertow.ir.nodes import (
    BOOL,
    FLOAT,
    FOREVER,
    INT,
    ONE,
    TRUE,
    ZERO,
    Block,
    DType,
    Function,
    Op,
    Type,
    Value,
)
from undertow.ir.subroutines import Subroutine, called_from, subroutine_of

MOST_NUMBERS = 32  # of an array, to be written out
LOOP_MARKS = {
    "checkpoint": "checkpointed",
    **{mark: mark for mark in ("independent", "parallel", "lanewise")},
}


def dtype_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def show(function: Function, lines: bool = False) -> str:
    """The function's text, then its subroutines'. With `lines`, each operation names its line."""
    callees = {x: f"@{k}" for k, x in enumerate(called_from(function))}
    text = []
    for name, body in (("", function), *((f" {name}", x.body) for x, name in callees.items())):
        printer = _Printer(body, lines, callees)
        text += [f"function{name}({printer.declare(body.params)}):", *printer.block(body, "return")]
    return "\n".join(text)


class _Printer:
    def __init__(self, function: Function, lines: bool, callees: Mapping[Subroutine, str]) -> None:
        self.names: dict[Value, str] = {}
        self.callees = callees
        self.used, self.lines = set(function.uses()), lines

    def name(self, value: Any) -> str:
        if not isinstance(value, Value):
            return "?" if value is None else str(value)
        if value.constant is not None:
            is_usual = value.dtype in (BOOL, INT, FLOAT)
            return (
                str(value.constant)
                if is_usual
                else f"{dtype_name(value.dtype)}({value.constant!s})"
            )
        return self.names.setdefault(value, f"%{len(self.names)}")

    def list(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self.name, values))

    def type(self, type: Type) -> str:
        text = dtype_name(type.dtype)
        text += f"[{self.list(type.shape)}]" if type.is_array else ""
        return f"{'tape' if type.is_tape else 'list'}[{text}]" if type.is_list else text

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
        elif callee := subroutine_of(op):
            yield f"{self.assign(op.results)}call {self.callees[callee]}({self.list(op.operands)})"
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
        text += "".join(f" {word}" for key, word in LOOP_MARKS.items() if op.attributes.get(key))
        carried = [
            f"{self.name(param) if param.type == result.type else self.declare([param])} = "
            + self.name(x)
            for param, x, result in zip(body.params[1:], initial, op.results[1:])
        ]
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
        if not 0 < value.size <= MOST_NUMBERS:
            return f"<{value.size} numbers>"
        return f"{dtype_name(value.dtype)}({value.tolist()})"
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(repr, value)))}}}"
    return repr(str(value)) if isinstance(value, str) else str(value)

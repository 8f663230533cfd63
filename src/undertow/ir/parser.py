"""Reads the text that `printer` writes. Nothing is simplified on the way."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from undertow.errors import Retry
from undertow.ir import control, memory
from undertow.ir.builder import Builder, note_bounds
from undertow.ir.nodes import (
    FOREVER,
    INT,
    ONE,
    PRIMITIVES,
    TRUE,
    ZERO,
    Block,
    Doubt,
    Function,
    Op,
    Type,
    Value,
    as_value,
    constant,
)
from undertow.ir.printer import LOOP_MARKS, dtype_name
from undertow.ir.subroutines import Subroutine, subroutine_of
from undertow.ir.verifier import verify, verify_call

_DTYPES = {dtype_name(x): x for x in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split())}
_NAMES = {**_DTYPES, "inf": np.inf, "nan": np.nan}
_LOOP = re.compile(
    r"for (%\d+)(?: below (\S+))?(?: while (\S+))?([a-z ]*?)(?: carrying (.*))?:",
)
Declared = list[tuple[str, Type]]


def parse(text: str) -> Function:
    """Lines that start with # are comments. A primitive is known once its module is imported."""
    parser = _Parser(text)
    try:
        bodies = parser.functions()
    except (KeyError, ValueError, SyntaxError, TypeError) as error:
        raise ValueError(f"cannot read the IR at `{parser.line}`: {error!r}") from None
    for function in bodies.values():
        verify(function)
        for op in function.walk():
            if callee := subroutine_of(op):
                verify_call(op, callee.body)
    return bodies[""]


def _items(text: str) -> Iterator[str]:
    """The parts between the commas that are outside all brackets."""
    depth, item = 0, ""
    for character in f"{text}," if text else "":
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            yield item.strip()
            item = ""
        else:
            item += character


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            return _NAMES[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_literal(operand)
        case ast.Call(ast.Name(dtype), [numbers]):
            return np.array(_literal(numbers), _DTYPES[dtype])
        case ast.Attribute(ast.Name("Doubt"), name):
            return Doubt[name]
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_literal, items))
        case ast.Set(items):
            return frozenset(map(_literal, items))
    value = ast.literal_eval(node)
    return next((reason for reason in Retry if reason == value), value)


class _Parser:
    def __init__(self, text: str) -> None:
        lines = [x.rstrip() for x in text.splitlines() if x.strip()[:1] not in ("", "#")]
        self.pending, self.line = lines[::-1], ""
        self.bodies, self.callees = dict[str, Function](), dict[str, Subroutine]()

    def next_indent(self) -> int:
        return len(self.pending[-1]) - len(self.pending[-1].lstrip()) if self.pending else -1

    def take(self) -> str:
        self.line = self.pending.pop().strip() if self.pending else ""
        return self.line

    def value(self, text: str) -> Value:
        if text.startswith("%"):
            return self.values[text]
        number = np.asarray(_literal(ast.parse(text, mode="eval").body))
        return constant(number, number.dtype)

    def type(self, text: str) -> Type:
        name, _, inside = text.removesuffix("]").partition("[")
        if name in ("list", "tape"):
            return replace(self.type(inside), is_list=True, is_tape=name == "tape")
        return Type(_DTYPES[name], tuple(map(self.length, _items(inside))), "[" in text)

    def length(self, text: str) -> Any:
        if text.startswith("%"):  # an array is declared before the `dim` that names its length
            return self.values.setdefault(text, Value(Type(INT)))
        return None if text == "?" else int(text)

    def declared(self, text: str) -> Declared:
        pairs = (item.split(": ") for item in _items(text))
        return [(name, self.type(type)) for name, type in pairs]

    def define(self, name: str, type: Type, op: Op | None = None) -> Value:
        value = self.values.setdefault(name, Value(type))
        if value.block is not None:
            raise ValueError(f"{name} is defined twice")
        value.type, value.block, value.op = type, self.builder.blocks[-1], op
        return value

    def functions(self) -> dict[str, Function]:
        """By name. The first has none, and the others are its subroutines."""
        while self.pending or not self.bodies:
            indent, name = self.next_indent(), r" (@\d+)" if self.bodies else "()"
            if not (header := re.fullmatch(rf"function{name}\((.*)\):", self.take())):
                raise ValueError(
                    f"`{self.line}` is outside the function"
                    if self.bodies
                    else "the text must start with `function(...):`"
                )
            self.builder, self.values = Builder(), dict[str, Value]()
            self.builder.function.params = [self.define(*x) for x in self.declared(header[2])]
            self.bodies[header[1]] = self.builder.finish(self.body(indent))
        if missing := self.callees.keys() - self.bodies.keys():
            raise ValueError(f"{min(missing)} is not defined")
        return self.bodies

    def body(self, outer: int) -> list[Value]:
        """Reads what is indented further than `outer`. Returns what that yields."""
        while (indent := self.next_indent()) > outer:
            verb, _, rest = self.take().partition(" ")
            if verb in ("yield", "return"):
                return [*map(self.value, _items(rest))]
            names, _, text = self.line.partition(" = ") if verb[0] == "%" else ("", "", self.line)
            declared = self.declared(names)
            op = self.operation(text, declared, indent)
            op.results += tuple(self.define(name, type, op) for name, type in declared)
            self.builder.record(op)
            note_bounds(op)
        return []

    def operation(self, text: str, declared: Declared, indent: int) -> Op:
        name, _, rest = text.partition(" ")
        if name == "for":
            return self.loop(text, declared, indent)
        if name == "if":
            return self.branch(rest.removesuffix(":"), indent)
        if name == "view":
            return self.view(rest, declared[0][1])
        if name == "call" and rest.startswith("@"):
            return self.call(*rest.removesuffix(")").split("(", 1))
        if name == "kernel":
            with self.builder.nested() as body:
                body.results = self.body(indent)
            return Op(control.kernel, tuple(map(self.value, _items(rest))), {}, (body,))
        operands, *named = re.split(r"(?:^|, )(?=\w+=)", rest, maxsplit=1)
        call: Any = ast.parse(f"f({''.join(named)})", mode="eval").body
        attributes = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
        return Op(PRIMITIVES[name], tuple(map(self.value, _items(operands))), attributes)

    def call(self, name: str, operands: str) -> Op:
        callee = self.callees.setdefault(name, Subroutine(name, lambda: self.bodies[name]))
        return Op(control.call, tuple(map(self.value, _items(operands))), {"callee": callee})

    def branch(self, condition: str, indent: int) -> Op:
        with self.builder.nested() as then:
            then.results = self.body(indent)
        otherwise = Block(is_open=False)
        if self.pending and self.pending[-1] == " " * indent + "else:":
            self.take()
            with self.builder.nested(otherwise):
                otherwise.results = self.body(indent)
        return Op(control.branch, (self.value(condition),), {}, (then, otherwise))

    def loop(self, text: str, declared: Declared, indent: int) -> Op:
        if not (header := _LOOP.fullmatch(text)):
            raise ValueError("this is not the head of a loop")
        index, below, condition, marks, carrying = header.groups("")
        limit, carried = self.value(below) if below else FOREVER, [*_items(carrying)]
        operands = [limit, self.value(condition) if condition else TRUE]
        with self.builder.nested() as body:
            self.values[index] = self.builder.index_param(limit)
            for item, (_, type) in zip(
                carried, declared[len(declared) - len(carried) :], strict=True
            ):
                param, initial = item.split(" = ")
                body.params.append(
                    self.define(*(self.declared(param)[0] if ":" in param else (param, type)))
                )
                operands.append(self.value(initial))
            body.results = [*[TRUE] * (not condition), *self.body(indent)]
        attributes = {key: True for key, word in LOOP_MARKS.items() if word in marks.split()}
        op = Op(control.loop, tuple(operands), attributes, (body,))
        if len(declared) == len(carried):  # nothing reads the number of trips
            op.results = (Value(Type(INT), self.builder.blocks[-1], op),)
        return op

    def view(self, text: str, type: Type) -> Op:
        base, _, axes = text.removesuffix("]").partition("[")
        offsets, steps = [], {}
        for axis, terms in enumerate(_items(axes)):
            offsets.append(ZERO)
            for term in terms.split(" + "):
                step, _, name = term.rpartition("*")
                if name.startswith("j"):
                    steps[axis, int(name[1:])] = self.value(step) if step else ONE
                else:
                    offsets[-1] = self.value(term)
        operands = self.value(base), *offsets, *map(as_value, type.shape), *steps.values()
        return Op(memory.view, operands, {"links": tuple(steps)})

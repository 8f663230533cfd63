"""Writes LLVM functions as text."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undertow.ir.nodes import DType

Integer = int | str  # a constant, or the name of an i64
Address = Callable[[], int]  # found when the code is linked, which may be in another process
_LOCAL_NAME = re.compile(r"%\w+|!\d+|^\w+(?=:$)", re.MULTILINE)


@dataclass(frozen=True)
class Mathematics:
    """What a target offers, beside LLVM's instructions and the C library."""

    has_fused_multiply_add: bool = False
    # Of `scipy.special`, by its name and its number of arguments.
    special_function: Callable[[str, int], Address | None] = lambda name, count: None


def register_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else register_type(dtype)


def literal(number: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        return f"0x{int(np.float64(dtype.type(number)).view(np.uint64)):016X}"
    return str(bool(number)).lower() if dtype.kind == "b" else str(int(number))


@dataclass(frozen=True)
class Buffer:
    """Where an array's elements are. Strides count elements. `tag` is its alias class."""

    pointer: str
    dtype: DType
    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]
    tag: str = ""


class Assembler:
    lanes = 1  # how many numbers each value stands for

    def __init__(self, mathematics: Mathematics | None = None) -> None:
        self.mathematics = mathematics or Mathematics()
        self.entry: list[str] = []  # stack slots
        self.lines: list[str] = []
        self.globals: dict[str, str] = {}
        self.symbols: dict[str, Address] = {}
        self.metadata = ['!0 = !{!"undertow"}']
        self.fenced: Collection[str] = ()  # the tags of arrays whose loads may come to be masked
        self.access_group = ""  # of the loop being written, if its trips are independent
        self._numbers = itertools.count()
        self._tags: dict[Any, str] = {}
        self._forms: dict[str, str] = {}

    def name(self, stem: str = "v") -> str:
        return f"%{stem}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label[1:]}:")

    def slot(self, type: str, initial: Integer | None = None, align: int = 8) -> str:
        """Stack memory, which LLVM turns into registers. `initial` is stored on entry."""
        name = self.name("s")
        self.entry.append(f"{name} = alloca {type}, align {align}")
        if initial is not None:
            self.entry.append(f"store {type} {initial}, ptr {name}")
        return name

    def get(self, type: str, slot: str) -> str:
        return self.let(f"load {type}, ptr {slot}")

    def set(self, type: str, slot: str, value: Integer) -> None:
        self.do(f"store {type} {value}, ptr {slot}")

    def uniform(self, type: str, value: str) -> str:
        """A scalar, in every lane."""
        return value

    def call(
        self,
        returns: str,
        function: str,
        *arguments: str,
        address: Address | None = None,
        attributes: str = "",
        fixed: int | None = None,
    ) -> str:
        """Each argument is a type and a value. Those after the first `fixed` are variadic."""
        types = [argument.split(" ", 1)[0] for argument in arguments]
        signature = ", ".join(types if fixed is None else [*types[:fixed], "..."])
        self.globals[function] = f"declare {returns} @{function}({signature}) nounwind {attributes}"
        if address:
            self.symbols[function] = address
        instruction = f"call {returns} ({signature}) @{function}({', '.join(arguments)})"
        if returns == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def data(self, type: str, contents: str) -> str:
        name = f"@data{len(self.globals)}"
        self.globals[name] = f"{name} = private unnamed_addr constant {type} {contents}, align 64"
        return name

    def bytes(self, contents: bytes) -> str:
        escaped = "\\" + contents.hex("\\") if contents else ""
        return self.data(f"[{len(contents)} x i8]", f'c"{escaped}"')

    def zeros(self, count: int) -> str:
        name = f"@zeros{count}"
        self.globals[name] = f"{name} = private constant [{count} x i8] zeroinitializer, align 64"
        return name

    def tag(self, key: Any) -> str:
        """Metadata by which LLVM knows that accesses with different keys cannot overlap."""
        if key not in self._tags:
            n = len(self.metadata)
            self.metadata += [
                f'!{n} = !{{!"g{n}", !0, i64 0}}',
                f"!{n + 1} = !{{!{n}, !{n}, i64 0}}",
            ]
            self._tags[key] = f", !tbaa !{n + 1}"
        return self._tags[key]

    def new_group(self) -> str:
        name = f"!{len(self.metadata)}"
        self.metadata.append(f"{name} = distinct !{{}}")
        return name

    def notes(self, buffer: Buffer) -> str:
        """The metadata of a load or a store."""
        return buffer.tag + (self.access_group and f", !llvm.access.group {self.access_group}")

    def loop_hints(self, hints: Sequence[str]) -> str:
        """Each hint is the end of a name after `llvm.loop.`, and perhaps a comma and a value."""
        if not hints:
            return ""
        n = len(self.metadata)
        parts = (hint.partition(",") for hint in hints)
        nodes = ", ".join(f'!{{!"llvm.loop.{name}"{comma}{value}}}' for name, comma, value in parts)
        self.metadata.append(f"!{n} = distinct !{{!{n}, {nodes}}}")
        return f", !llvm.loop !{n}"

    def add(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.let(f"add nsw i64 {a}, {b}")

    def multiply(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        if a == 0 or b == 0:
            return 0
        return a if b == 1 else b if a == 1 else self.let(f"mul nsw i64 {a}, {b}")

    def dense_strides(self, shape: Sequence[Integer]) -> tuple[Integer, ...]:
        strides: list[Integer] = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = self.multiply(strides[axis], shape[axis])
        return tuple(strides)

    def offset(self, pointer: str, type: str, count: Integer, inbounds: bool = True) -> str:
        flag = "inbounds " if inbounds else ""
        return (
            pointer
            if count == 0
            else self.let(f"getelementptr {flag}{type}, ptr {pointer}, i64 {count}")
        )

    def address(self, buffer: Buffer, indices: Sequence[Integer], inbounds: bool = True) -> str:
        total: Integer = 0
        for index, stride in zip(indices, buffer.strides):
            total = self.add(total, self.multiply(index, stride))
        return self.offset(buffer.pointer, memory_type(buffer.dtype), total, inbounds)

    def at(self, buffer: Buffer, indices: Sequence[Integer]) -> Buffer:
        """The part of the buffer at these leading indices."""
        rank = len(indices)
        return replace(
            buffer,
            pointer=self.address(buffer, indices),
            shape=buffer.shape[rank:],
            strides=buffer.strides[rank:],
        )

    def load(self, buffer: Buffer, indices: Sequence[Integer] = ()) -> str:
        place = self.address(buffer, indices) + self.notes(buffer)
        value = self.let(f"load {memory_type(buffer.dtype)}, ptr {place}")
        if buffer.tag in self.fenced:
            value = self.fence(memory_type(buffer.dtype), value)
        return self.let(f"icmp ne i8 {value}, 0") if buffer.dtype.kind == "b" else value

    def fence(self, type: str, loaded: str) -> str:
        """LLVM 22 merges a masked load into a later `select`, past any stores between the two."""
        return self.let(f"freeze {type} {loaded}")

    def store(self, buffer: Buffer, indices: Sequence[Integer], value: str) -> None:
        if buffer.dtype.kind == "b":
            value = self.let(f"zext i1 {value} to i8")
        place = self.address(buffer, indices) + self.notes(buffer)
        self.do(f"store {memory_type(buffer.dtype)} {value}, ptr {place}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.name("then"), self.name("after")
        self.do(f"br i1 {condition}, label {then}, label {after}")
        self.start(then)
        yield
        self.do(f"br label {after}")
        self.start(after)

    @contextmanager
    def repeat(self, count: Integer, hints: Sequence[str] = ()) -> Iterator[Integer]:
        if count == 1:
            yield 0
            return
        before, body, latch, after = (
            self.name(stem) for stem in ("before", "body", "latch", "after")
        )
        index, following = self.name("i"), self.name("i")
        self.do(f"br label {before}")
        self.start(before)
        self.do(f"br i1 {self.let(f'icmp sgt i64 {count}, 0')}, label {body}, label {after}")
        self.start(body)
        self.do(f"{index} = phi i64 [0, {before}], [{following}, {latch}]")
        yield index
        self.do(f"br label {latch}")
        self.start(latch)
        self.do(f"{following} = add nuw nsw i64 {index}, 1")
        goes_on = self.let(f"icmp slt i64 {following}, {count}")
        self.do(f"br i1 {goes_on}, label {body}, label {after}{self.loop_hints(hints)}")
        self.start(after)

    @contextmanager
    def nest(self, shape: Sequence[Integer]) -> Iterator[list[Integer]]:
        if not shape:
            yield []
            return
        with self.repeat(shape[0]) as index, self.nest(shape[1:]) as rest:
            yield [index, *rest]

    @contextmanager
    def apart(self, name: str, parameters: Iterable[str], attributes: str = "") -> Iterator[None]:
        """What is written meanwhile becomes a function of its own."""
        outer, self.entry, self.lines = (self.entry, self.lines), [], []
        yield
        self.do("ret void")
        header = f"define internal void {name}({', '.join(parameters)}) nounwind {attributes}"
        self.define(name, header)
        self.entry, self.lines = outer

    def shared(self, name: str) -> str:
        """The first function that differs from this one only in its names, and so replaces it."""
        numbers: dict[str, int] = {}
        form = _LOCAL_NAME.sub(
            lambda found: f"#{numbers.setdefault(found[0].lstrip('%'), len(numbers))}",
            self.globals[name].replace(name, "", 1),
        )
        if (first := self._forms.setdefault(form, name)) != name:
            self.globals[name] = ""  # data is named by the number of entries
        return first

    def another(self) -> Assembler:
        """For a further function of the same module."""
        other = copy.copy(self)
        other.entry, other.lines, other.access_group = [], [], ""
        return other

    def define(self, name: str, header: str) -> None:
        self.globals[name] = "\n".join([f"{header} {{", *self.entry, *self.lines, "}"])

    def module(self, header: str) -> str:
        """With this as its last function."""
        self.define(header, header)
        return "\n".join([*self.globals.values(), *self.metadata])

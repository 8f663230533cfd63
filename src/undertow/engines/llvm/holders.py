"""Variables and lists. Both hold a value as a record of machine words."""

from __future__ import annotations

import numpy as np

from undertow.engines.llvm.assembler import Buffer, Integer, memory_type
from undertow.engines.llvm.emitter import Emitter
from undertow.ir.nodes import Value


class _Record:
    """A number, the elements of a small array, or a pointer with whatever is not constant."""

    def __init__(self, emitter: Emitter, holder: Value) -> None:
        self.emitter, self.assembler, self.type = emitter, emitter.assembler, holder.type
        self.is_reference = self.type.is_array and not emitter.storage.is_by_value(holder)
        self.has_strides = not emitter.storage.is_contiguous(holder)
        self.open_axes = [k for k, n in enumerate(self.type.shape) if not isinstance(n, int)]
        if self.is_reference:
            self.count = 1 + len(self.open_axes) + self.has_strides * len(self.type.shape)
        else:
            self.count = self.type.size or 0
        self.word_type = "i64" if self.is_reference else memory_type(self.type.dtype)
        self.bytes = self.count * (8 if self.is_reference else self.type.dtype.itemsize)

    def words(self, value: Value) -> list[Integer]:
        if not value.is_array:
            return [self.emitter.scalar(value)]
        buffer = self.emitter.buffers[value]
        if not self.is_reference:
            return [self.assembler.load(buffer, index) for index in np.ndindex(self.type.shape)]
        return [
            buffer.pointer,
            *(buffer.shape[k] for k in self.open_axes),
            *(buffer.strides if self.has_strides else ()),
        ]

    def write_at(self, pointer: str, words: list[Integer], tag: str) -> None:
        for k, word in enumerate(words):
            if self.is_reference:
                place = self.assembler.offset(pointer, "i64", k)
                self.assembler.do(f"store {'i64' if k else 'ptr'} {word}, ptr {place}{tag}")
            else:
                self.assembler.store(
                    Buffer(pointer, self.type.dtype, (), (1,), tag), [k], str(word)
                )

    def read_at(self, pointer: str, value: Value, tag: str) -> None:
        """Defines `value`. An array that is held by value stays where it is."""
        assembler, emitter, shape = self.assembler, self.emitter, list(self.type.shape)
        if not value.is_array:
            emitter.scalars[value] = assembler.load(Buffer(pointer, value.dtype, (), (), tag))
            return
        rest: list[str] = []
        if self.is_reference:
            places = [assembler.offset(pointer, "i64", k) for k in range(self.count)]
            pointer, *rest = (
                assembler.let(f"load {'i64' if k else 'ptr'}, ptr {x}{tag}")
                for k, x in enumerate(places)
            )
        for axis in self.open_axes:
            shape[axis] = rest.pop(0)
        strides = tuple(rest) or assembler.dense_strides(shape)
        emitter.buffers[value] = Buffer(
            pointer, value.dtype, tuple(shape), strides, emitter.tag(value)
        )


class Variable(_Record):
    """What a loop carries or a branch yields."""

    def __init__(self, emitter: Emitter, result: Value) -> None:
        super().__init__(emitter, result)
        self.slot = self.assembler.slot(f"[{self.count} x {self.word_type}]")

    def set(self, words: list[Integer]) -> None:
        self.write_at(self.slot, words, "")

    def define(self, value: Value) -> None:
        self.read_at(self.slot, value, "")


class ListState(_Record):
    """The pointer, length and capacity live in registers, and the items in a workspace slot."""

    def __init__(self, emitter: Emitter, items: Value, lanes: int = 1) -> None:
        super().__init__(emitter, items)
        self.count, self.bytes = lanes * self.count, lanes * self.bytes
        self.tag, self.memory = emitter.tag(items), emitter.allocator.new_slots(1)
        self.pointer, self.length, self.capacity = (
            self.assembler.slot(t, v) for t, v in (("ptr", "null"), ("i64", 0), ("i64", 0))
        )
        self.assembler.set("i64", self.length, 0)

    def resize(self, change: int) -> str:
        """Returns the length from before."""
        length = self.assembler.get("i64", self.length)
        self.assembler.set("i64", self.length, self.assembler.add(length, change))
        return length

    def reserve(self, extra: Integer) -> None:
        assembler = self.assembler
        length = assembler.get("i64", self.length)
        wanted = self.emitter.allocator.bytes_for([assembler.add(length, extra)], self.bytes)
        is_full = assembler.let(f"icmp ugt i64 {wanted}, {assembler.get('i64', self.capacity)}")
        with assembler.when(assembler.call("i1", "llvm.expect.i1", f"i1 {is_full}", "i1 0")):
            slot = self.emitter.allocator.slot(self.memory)
            pointer = self.emitter.allocator.request(
                "ut_reserve", slot, wanted, f"i64 {assembler.multiply(length, self.bytes)}"
            )
            assembler.set("ptr", self.pointer, pointer)
            assembler.set(
                "i64", self.capacity, assembler.get("i64", assembler.offset(slot, "i64", 1))
            )

    def place(self, index: Integer) -> str:
        return self.assembler.offset(
            self.assembler.get("ptr", self.pointer), f"[{self.count} x {self.word_type}]", index
        )

    def write(self, index: Integer, value: Value) -> None:
        self.write_at(self.place(index), self.words(value), self.tag)

    def read(self, index: Integer, value: Value) -> None:
        place = self.place(index)
        if value.is_array and not self.is_reference:  # the list may move while it is in use
            source = Buffer(place, value.dtype, (), (1,), self.tag)
            place = self.assembler.slot(f"[{self.count} x {self.word_type}]")
            self.write_at(place, [self.assembler.load(source, [k]) for k in range(self.count)], "")
        self.read_at(place, value, self.tag)

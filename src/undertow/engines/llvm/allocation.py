"""Finds memory for each new array: on the stack, in the workspace, or in a NumPy result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from undertow.engines.llvm.assembler import Buffer, Integer, memory_type
from undertow.engines.llvm.core import Core, Header, word
from undertow.engines.llvm.environment import Environment
from undertow.engines.schedule.storage import Lifetime
from undertow.ir.analysis.aliasing import flows
from undertow.ir.nodes import Block, Value

STACK_ARRAY = 1024  # bytes
STACK_TOTAL, STACK_OF_A_SUBROUTINE = 64 * 1024, 2 * 1024
SLOT_WORDS = 4  # as in runtime.ll
CACHE_LINE = 64
LEAST_REUSED = 16 * 1024  # bytes


class Place(NamedTuple):
    """Part of the fixed block, or with no size, a slot that grows to fit."""

    start: int
    size: int | None


class Allocator:
    def __init__(self, environment: Environment, core: Core) -> None:
        self.core = core
        self.environment, self.assembler, self.storage = (
            environment,
            environment.assembler,
            environment.storage,
        )
        self.slots = self.fixed_bytes = 0
        self.stack_room = STACK_OF_A_SUBROUTINE if environment.subroutine else STACK_TOTAL
        self.arenas: dict[Block, int] = {}
        self.lent: dict[Value, Place] = {}
        self.spare: list[Place] = []  # the latest to be released comes first
        function, aliasing = environment.function, environment.aliasing
        for op in function.walk():
            for source, target in flows(op):
                for site in (
                    aliasing.sites(source) if source.is_array and target.type.is_list else ()
                ):
                    if site.op and self.storage.lifetime(site) is Lifetime.LISTED:
                        self.arenas.setdefault(self.storage.scope(site), 0)
        self.arenas = {block: self.new_slots(1) for block in self.arenas}

    def new_slots(self, count: int) -> int:
        self.slots += count
        return self.slots - count

    def slot(self, number: int) -> str:
        return word(self.assembler, "%slots", SLOT_WORDS * number)

    @contextmanager
    def frame(self) -> Iterator[None]:
        """Around a function's body, which decides how much memory has to be set up before it.

        Arrays of constant size share one block. Each level of a recursion has slots of its own.
        """
        assembler, module = self.assembler, self.environment.module
        start = len(assembler.lines)
        yield
        body, assembler.lines[start:] = assembler.lines[start:], []
        if self.fixed_bytes:
            block = self.slot(self.new_slots(1))
            pointer = self.request("ut_reserve", block, self.fixed_bytes, "i64 0")
            assembler.do(f"%fixed = getelementptr i8, ptr {pointer}, i64 0")
        assembler.lines += body
        if self.environment.is_recursive:
            type = f"[{SLOT_WORDS * self.slots} x i64]"
            assembler.entry += [
                f"%slots = alloca {type}",
                f"store {type} zeroinitializer, ptr %slots",
            ]
        else:
            first = len(Header) + SLOT_WORDS * module.slots
            assembler.entry.append(f"%slots = getelementptr i64, ptr %workspace, i64 {first}")
            module.slots += self.slots

    def free_frame(self) -> None:
        if self.environment.is_recursive and self.slots:
            self.assembler.call("void", "ut_release", "ptr %slots", f"i64 {self.slots}", "i64 0")

    def start_scope(self, block: Block) -> None:
        if block in self.arenas:
            self.assembler.call("void", "ut_reset", f"ptr {self.slot(self.arenas[block])}")

    def request(self, function: str, slot: str, size: Integer, *arguments: str) -> str:
        pointer = self.assembler.call("ptr", function, f"ptr {slot}", f"i64 {size}", *arguments)
        self.core.require_memory(pointer)
        return pointer

    def bytes_for(self, shape: Sequence[Integer], itemsize: int) -> Integer:
        """Saturates, so that an absurd size fails to allocate and does not wrap round."""
        total: Integer = min(math.prod(n for n in shape if isinstance(n, int)) * itemsize, 2**62)
        for n in shape:
            if not isinstance(n, int):
                total = self.assembler.call(
                    "i64", "llvm.smul.fix.sat.i64", f"i64 {total}", f"i64 {n}", "i32 0"
                )
        return total

    def allocate(self, value: Value) -> Buffer:
        environment = self.environment
        shape = tuple(map(environment.integer, value.shape))
        buffer = Buffer(
            "", value.dtype, shape, self.assembler.dense_strides(shape), environment.tag(value)
        )
        if (position := self.core.outputs.own.get(value)) is not None:
            return replace(buffer, pointer=self.core.result_memory(position, value, shape))
        lifetime = self.storage.lifetime(value)
        size = self.bytes_for(shape, value.dtype.itemsize)
        if lifetime is Lifetime.TRIP:
            is_small = isinstance(size, int) and size < LEAST_REUSED
            if is_small or self.storage.aliases(value):
                return self.scratch(buffer, may_be_on_stack=value not in self.core.outputs.lasting)
            return replace(buffer, pointer=self.lend(value, size))
        if lifetime is Lifetime.LISTED:
            return replace(
                buffer,
                pointer=self.request(
                    "ut_bump", self.slot(self.arenas[self.storage.scope(value)]), size
                ),
            )
        alive = [
            environment.buffers[x].pointer
            for x in self.storage.aliases(value)
            if x in environment.buffers
        ]
        table = self.assembler.slot(f"[{len(alive)} x ptr]")
        for k, pointer in enumerate(alive):
            self.assembler.set("ptr", self.assembler.offset(table, "ptr", k), pointer)
        slots = self.slot(self.new_slots(len(alive) + 1))
        return replace(
            buffer,
            pointer=self.request("ut_rotate", slots, size, f"ptr {table}", f"i64 {len(alive)}"),
        )

    def lend(self, value: Value, size: Integer) -> str:
        """Memory that an earlier array has finished with, and that may still be in the cache."""
        if isinstance(size, int):
            fitting = [place for place in self.spare if size <= (place.size or 0) <= 2 * size]
        else:
            fitting = [place for place in self.spare if place.size is None]
        place = self.lent[value] = fitting[0] if fitting else self.new_place(size)
        self.spare = [other for other in self.spare if other is not place]
        # Alias tags say that its arrays never meet, so LLVM must move no access past this point.
        self.assembler.do('call void asm sideeffect "", "~{memory}"()')
        return self.address(place, size)

    def release(self, values: Sequence[Value]) -> None:
        self.spare[:0] = [self.lent.pop(value) for value in values if value in self.lent]

    def new_place(self, size: Integer) -> Place:
        if not isinstance(size, int):
            return Place(self.new_slots(1), None)
        place = Place(self.fixed_bytes, size)
        # The spare line keeps arrays of a power-of-two size out of each other's cache sets.
        self.fixed_bytes = min(self.fixed_bytes + (size // CACHE_LINE + 2) * CACHE_LINE, 2**62)
        return place

    def address(self, place: Place, size: Integer) -> str:
        if place.size is None:
            return self.request("ut_reserve", self.slot(place.start), size, "i64 0")
        return self.assembler.let(f"getelementptr inbounds i8, ptr %fixed, i64 {place.start}")

    def scratch(self, like: Buffer, may_be_on_stack: bool = True) -> Buffer:
        """Memory in C order that is the same each time this code runs."""
        size = self.bytes_for(like.shape, like.dtype.itemsize)
        if may_be_on_stack and isinstance(size, int) and size <= min(STACK_ARRAY, self.stack_room):
            self.stack_room -= size
            pointer = self.assembler.slot(
                f"[{size // like.dtype.itemsize} x {memory_type(like.dtype)}]"
            )
        else:
            pointer = self.address(self.new_place(size), size)
        return replace(like, pointer=pointer, strides=self.assembler.dense_strides(like.shape))

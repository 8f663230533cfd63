"""The calling convention of every compiled function: `int32 f(in, out, workspace)`.

`in` and `out` are arrays of 64-bit words. A number takes one word. An array parameter takes its
address, the lengths that are not constants, and its strides unless it is in C order. Each result
has one word of `out`, in which the caller puts an array's address. The status is 0, or the number
of a failed check, `OUT_OF_MEMORY` or `RAISED`.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

import numpy as np

from undertow.engines.llvm.assembler import Assembler, Buffer, Integer
from undertow.engines.llvm.environment import Environment
from undertow.errors import Location
from undertow.ir import memory
from undertow.ir.nodes import DType, Value
from undertow.ir.subroutines import MOST_DEPTH, TOO_DEEP

OUT_OF_MEMORY, RAISED = -1, -2
MOST_STACK = 2 << 20  # bytes, for a recursion
_OWN_BITS, _ALL_BITS = 40, 63  # past the first, deferred checks with one reason share a bit


class Header(enum.IntEnum):
    """The first words of a workspace. Its slots follow."""

    OWNER = 0  # these two are for whoever calls the core
    RESULTS = 1
    DEADLINE = 2  # for the next look at signals
    FUEL = 3  # these three are for a recursion
    DEPTH = 4
    STACK = 5  # its address on entry
    VERDICT = 6  # in a thread of a job, the address of the job's status


def word(assembler: Assembler, words: str, position: int) -> str:
    return assembler.offset(words, "i64", position)


def number_at(assembler: Assembler, words: str, position: int, dtype: DType) -> Buffer:
    return Buffer(word(assembler, words, position), dtype, (), ())


def pack(
    assembler: Assembler,
    params: Sequence[Value],
    given: Sequence[Buffer | str],
    dense: Sequence[bool],
) -> str:
    """The words for a call."""
    stores: list[tuple[DType | str, Integer]] = []
    for param, x, is_dense in zip(params, given, dense, strict=True):
        if isinstance(x, str):
            stores.append((param.dtype, x))
        else:
            lengths = [n for n, known in zip(x.shape, param.shape) if not isinstance(known, int)]
            strides = () if is_dense else x.strides
            stores += [("ptr", x.pointer), *(("i64", n) for n in (*lengths, *strides))]
    words = assembler.slot(f"[{len(stores)} x i64]")
    for k, (type, number) in enumerate(stores):
        if isinstance(type, str):
            assembler.set(type, word(assembler, words, k), number)
        else:
            assembler.store(number_at(assembler, words, k, type), (), str(number))
    return words


class Outputs:
    """Where a function's arrays go in `out`.

    The outermost function may also return memory under several names, such as an argument or a
    view. It describes those in further words: the address, the lengths and the strides.
    """

    def __init__(self, environment: Environment) -> None:
        function, aliasing = environment.function, environment.aliasing
        arrays = {k: x for k, x in enumerate(function.results) if x.is_array}
        is_outermost, self.count = environment.subroutine is None, len(function.results)
        self.own: dict[Value, int] = {}  # computed straight into the caller's memory
        self.copied: dict[int, Value] = {}
        self.described: dict[Value, int] = {}
        for k, x in arrays.items():
            if x.op and x.block is function and aliasing.sites(x) == {x}:
                self.own.setdefault(x, k)
        for base in map(memory.root, arrays.values()) if is_outermost else ():
            if base.op and base.block is function and aliasing.sites(base) == {base}:
                self.own[base] = self.own[base] if base in self.own else self.add(1)
        named = {*function.params, *self.own, *arrays.values()}
        for k, x in arrays.items():
            if is_outermost and (x in self.own or x.op is None or x in self.described):
                continue
            if is_outermost and any(y is not x and aliasing.may_overlap(x, y) for y in named):
                self.described[x] = self.add(1 + 2 * x.ndim)
            elif self.own.get(x) != k:
                self.copied[k] = x
        # Such memory has to outlast the function's stack.
        self.lasting = {site for x in self.described for site in aliasing.sites(x)}

    def add(self, count: int) -> int:
        self.count += count
        return self.count - count

    @property
    def provided(self) -> dict[int, Value]:
        return {k: x for x, k in self.own.items()} | self.copied


class Core:
    def __init__(self, environment: Environment) -> None:
        self.environment, self.assembler = environment, environment.assembler
        self.outputs, self.failures = Outputs(environment), environment.module.failures
        self.status = self.assembler.slot("i64", 0)
        self.suspicions = self.assembler.slot("i64", 0)  # one bit for each deferred check
        self.deferred: list[int] = []  # the status for each bit

    def header(self, field: Header) -> str:
        return word(self.assembler, "%workspace", field)

    def enter(self) -> None:
        environment, assembler, position = self.environment, self.assembler, 0

        def take(type: str) -> str:
            nonlocal position
            position += 1
            return assembler.get(type, word(assembler, "%in", position - 1))

        for param in environment.function.params:
            if not param.is_array:
                number = number_at(assembler, "%in", position, param.dtype)
                environment.scalars[param], position = assembler.load(number), position + 1
                continue
            pointer = take("ptr")
            shape = tuple(n if isinstance(n, int) else take("i64") for n in param.shape)
            is_dense = environment.storage.is_contiguous(param)
            strides = assembler.dense_strides(shape) if is_dense else [take("i64") for _ in shape]
            tag = environment.tag(param)
            environment.buffers[param] = Buffer(pointer, param.dtype, shape, tuple(strides), tag)
        if environment.is_recursive:
            self.descend()
        elif environment.subroutine is None:
            self.check_alignment()

    def descend(self) -> None:
        let, get = self.assembler.let, self.assembler.get
        depth = self.change_depth(1)
        here = let(f"ptrtoint ptr {self.assembler.slot('i8')} to i64")
        used = let(f"sub i64 {get('i64', self.header(Header.STACK))}, {here}")
        for number, limit in ((depth, MOST_DEPTH), (used, MOST_STACK)):
            self.check(let(f"icmp sle i64 {number}, {limit}"), TOO_DEEP, None, deferred=False)

    def change_depth(self, change: int) -> Integer:
        assembler, place = self.assembler, self.header(Header.DEPTH)
        assembler.set("i64", place, depth := assembler.add(assembler.get("i64", place), change))
        return depth

    def check_alignment(self) -> None:
        """LLVM and BLAS rely on it. For a contiguous array it costs less here than in the guard."""
        assembler, excess = self.assembler, "0"
        for param in self.environment.function.params:
            if param.is_array:
                pointer = self.environment.buffers[param].pointer
                address = assembler.let(f"ptrtoint ptr {pointer} to i64")
                low_bits = assembler.let(f"and i64 {address}, {param.dtype.alignment - 1}")
                excess = assembler.let(f"or i64 {excess}, {low_bits}")
        is_aligned = assembler.let(f"icmp eq i64 {excess}, 0")
        self.check(is_aligned, "an array is not aligned in memory", None, deferred=False)

    def result_memory(self, position: int, result: Value, shape: Sequence[Integer]) -> str:
        """The outermost function asks for a result whose size its caller could not know."""
        assembler = self.assembler
        if result.type.size is not None or self.environment.subroutine:
            return assembler.get("ptr", word(assembler, "%out", position))
        lengths = assembler.slot(f"[{len(shape)} x i64]")
        for k, n in enumerate(shape):
            assembler.set("i64", word(assembler, lengths, k), n)
        pointer = assembler.let(f"call ptr @provide{position}(ptr %workspace, ptr {lengths})")
        self.require_memory(pointer)
        return pointer

    def stop_unless(self, condition: str, status: Integer) -> None:
        assembler = self.assembler
        stop, go_on = assembler.name("stop"), assembler.name("ok")
        likely = assembler.call("i1", "llvm.expect.i1", f"i1 {condition}", "i1 true")
        assembler.do(f"br i1 {likely}, label {go_on}, label {stop}")
        assembler.start(stop)
        assembler.set("i64", self.status, status)
        assembler.do("br label %stopped")
        assembler.start(go_on)

    def require_memory(self, pointer: str) -> None:
        self.stop_unless(self.assembler.let(f"icmp ne ptr {pointer}, null"), OUT_OF_MEMORY)

    def stop_if_raised(self, has_succeeded: str) -> None:
        self.stop_unless(has_succeeded, RAISED)

    def status_for(self, reason: str, location: Location | None) -> int:
        self.failures.append((reason, location))
        return len(self.failures)

    def check(self, condition: str, reason: str, location: Location | None, deferred: bool) -> None:
        assembler, reasons = self.assembler, [self.failures[k - 1][0] for k in self.deferred]
        shares_a_bit = len(reasons) > _OWN_BITS and reason in reasons
        bit = reasons.index(reason) if shares_a_bit else len(reasons)
        if not deferred or bit == _ALL_BITS:
            self.stop_unless(condition, self.status_for(reason, location))
            return
        # The bits are only gathered, so that the loop around the check can vectorise.
        if not shares_a_bit:
            self.deferred.append(self.status_for(reason, location))
        flag = assembler.let(f"select i1 {condition}, i64 0, i64 {1 << bit}")
        assembler.set(
            "i64",
            self.suspicions,
            assembler.let(f"or i64 {assembler.get('i64', self.suspicions)}, {flag}"),
        )

    def stop_if_failed(self) -> None:
        """Even before the first deferred check: in a loop, a later one has run on earlier trips."""
        bits = self.assembler.get("i64", self.suspicions)
        self.stop_unless(self.assembler.let(f"icmp eq i64 {bits}, 0"), 0)

    def descriptor(self, buffer: Buffer) -> list[Integer]:
        address = self.assembler.let(f"ptrtoint ptr {buffer.pointer} to i64")
        return [address, *buffer.shape, *buffer.strides]

    def leave(self) -> str:
        """Hands over the results, and concludes."""
        assembler, environment = self.assembler, self.environment
        self.stop_if_failed()
        for k, x in enumerate(environment.function.results):
            if not x.is_array:
                assembler.store(number_at(assembler, "%out", k, x.dtype), (), environment.scalar(x))
        for k, x in self.outputs.copied.items():
            source = environment.buffers[x]
            pointer, shape = self.result_memory(k, x, source.shape), source.shape
            target = Buffer(pointer, x.dtype, shape, assembler.dense_strides(shape))
            with assembler.nest(shape) as index:
                assembler.store(target, index, assembler.load(source, index))
        for x, start in self.outputs.described.items():
            for k, number in enumerate(self.descriptor(environment.buffers[x]), start):
                assembler.set("i64", word(assembler, "%out", k), number)
        return self.conclude()

    def conclude(self) -> str:
        """Goes on where every path ends. Returns the status."""
        assembler, environment = self.assembler, self.environment
        assembler.do("br label %exit")
        assembler.start("%stopped")
        if self.deferred:  # the earliest counts, as it may be the cause of the others
            bits = assembler.get("i64", self.suspicions)
            with assembler.when(assembler.let(f"icmp ne i64 {bits}, 0")):
                first = assembler.call("i64", "llvm.cttz.i64", f"i64 {bits}", "i1 true")
                table = assembler.bytes(np.array(self.deferred, np.int64).tobytes())
                status = assembler.get("i64", assembler.offset(table, "i64", first))
                assembler.set("i64", self.status, status)
        assembler.do("br label %exit")
        assembler.start("%exit")
        if environment.is_recursive:
            self.change_depth(-1)
        return assembler.let(f"trunc i64 {assembler.get('i64', self.status)} to i32")

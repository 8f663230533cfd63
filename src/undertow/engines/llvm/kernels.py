"""Writes one step of a kernel, and its reductions. A target adds the loops around them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from undertow.engines.llvm import scalars
from undertow.engines.llvm.assembler import Buffer, Integer, literal, register_type
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.schedule.fusion import indices_of, is_pointwise
from undertow.engines.schedule.stencils import SHIFTS, padded
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import FLOAT, DType, Op, Primitive, Value
from undertow.primitives.reductions import COMBINERS, identity

FEWEST_PAIRWISE = 8


@dataclass
class Total:
    """A register that gathers a reduction over the innermost loops."""

    op: Op
    combine: Primitive
    dtype: DType
    slot: str
    depth: int  # how many loops enclose it
    sets: bool  # whether it holds the whole result, so memory need not start at the identity


def neutral(op: Op, dtype: DType) -> str:
    """Where a reduction, or a sum of accumulated terms, starts."""
    return literal(identity(COMBINERS.get(op.primitive, arithmetic.add), dtype), dtype)


class KernelBody:
    def __init__(self, emitter: Emitter, kernel: Op) -> None:
        self.emitter, self.assembler, (body,) = emitter, emitter.assembler, kernel.blocks
        self.ops, self.outputs = body.ops, dict(zip(body.results, kernel.results))
        self.shape = [emitter.integer(n) for n in kernel.operands]
        # How each array, and each indexed or reducing operation's target, moves with the loops.
        self.streams: dict[Value | Op, Buffer] = {}
        self.numbers = self.assembler  # writes the loads, arithmetic and stores of a step
        self.paddings = [op for op in self.ops if op.primitive in SHIFTS]
        self.is_interior = False  # whether no padding is in reach
        self.current: dict[Value, str] = {}
        self.totals: dict[Op, Total] = {}
        self.passed: dict[Value, str] = {}  # constants that come as parameters

    def has_independent_steps(self) -> bool:
        """Fusion sees to this, except where one write reaches an element more than once."""
        storage = self.emitter.storage
        targets = [(op, x, memory.root(x)) for op in self.ops for x in written_by(op)]
        # A carried array may be a broadcast, unless it is known to be contiguous.
        return all(
            is_pointwise(op, x)
            and (storage.is_contiguous(base) or not storage.aliasing.is_joined(base))
            for op, x, base in targets
        )

    def extended(self, buffer: Buffer, strides: Sequence[Integer], before: int = 0) -> Buffer:
        zeros = [0] * (len(self.shape) - len(strides) - before)
        return replace(buffer, strides=(*[0] * before, *strides, *zeros))

    def add_streams(self, op: Op) -> None:
        emitter, indices = self.emitter, indices_of(op)
        for operand in op.operands[bool(indices) :]:
            if operand in emitter.buffers and operand not in self.streams:
                self.streams[operand] = self.extended(
                    emitter.buffers[operand], emitter.buffers[operand].strides
                )
        if indices:
            target = emitter.buffers[op.operands[0]]
            rest = target.strides[len(indices) :]
            self.streams[op] = self.extended(target, rest, len(self.shape) - len(rest))
        if op.primitive in COMBINERS:
            result = emitter.allocate(self.outputs[op.result])
            kept = iter(result.strides)
            self.streams[op] = replace(
                result,
                strides=tuple(
                    0 if k in op.attributes["axes"] else next(kept) for k in range(len(self.shape))
                ),
            )
        elif op.results and op.result in self.outputs:
            self.streams[op.result] = emitter.allocate(self.outputs[op.result])

    def keeps_order(self) -> bool:
        """The last of repeated indices has to win."""
        return any(
            op.primitive is memory.store and any(x.is_array for x in indices_of(op))
            for op in self.ops
        )

    def target_of(self, op: Op) -> Buffer:
        return self.streams[op] if op in self.streams else self.streams[op.operands[0]]

    def plan_total(self, op: Op) -> None:
        is_reduction = op.primitive in COMBINERS
        if not is_reduction and (
            op.primitive is not memory.accumulate
            or indices_of(op)
            or op.operands[0] not in self.streams
            or is_pointwise(op, op.operands[0])  # then others in the kernel may use the element
        ):
            return
        target, combine = self.target_of(op), COMBINERS.get(op.primitive, arithmetic.add)
        if target.dtype.kind == "b":
            combine = UFUNCS[np.bitwise_and if combine is arithmetic.minimum else np.bitwise_or]
        depth = max(
            (axis + 1 for axis, stride in enumerate(target.strides) if stride != 0), default=0
        )
        sets = is_reduction and all(
            stride != 0 or n == 1 for stride, n in zip(target.strides[:depth], self.shape)
        )
        if is_reduction and not sets:
            result = self.emitter.buffers[self.outputs[op.result]]
            with self.assembler.nest(result.shape) as index:
                self.assembler.store(result, index, neutral(op, result.dtype))
        if is_reduction or depth < len(self.shape):
            # NumPy sums pairwise. A wider running total is at least as accurate.
            is_sum = combine is arithmetic.add and target.dtype.kind == "f"
            dtype = FLOAT if is_sum and not self.adds_in_order(op) else target.dtype
            self.totals[op] = Total(
                op, combine, dtype, self.assembler.slot(register_type(dtype)), depth, sets
            )

    def adds_in_order(self, op: Op) -> bool:
        """NumPy adds a few terms one by one. The order in which it adds more is its own."""
        if op.primitive not in COMBINERS or self.emitter.rounding.may_rearrange(op):
            return False
        lengths = [op.operands[0].type.shape[axis] for axis in op.attributes["axes"]]
        return all(isinstance(n, int) for n in lengths) and math.prod(lengths) < FEWEST_PAIRWISE

    def write_step(self, index: list[Integer]) -> None:
        self.current = {}
        for op in self.ops:
            self.write_op(op, index)
        for value in self.outputs:
            if value in self.streams:
                self.numbers.store(self.streams[value], index, self.current[value])

    def start_total(self, total: Total) -> None:
        self.assembler.set(register_type(total.dtype), total.slot, neutral(total.op, total.dtype))

    def slot_of(self, total: Total) -> str:
        return total.slot

    def add_to_total(self, total: Total, term: str) -> None:
        type, slot = register_type(total.dtype), self.slot_of(total)
        before = self.numbers.get(type, slot)
        self.numbers.set(type, slot, self.combined(total, total.dtype, before, term))

    def value_of(self, total: Total) -> str:
        return self.assembler.get(register_type(total.dtype), total.slot)

    def finish_total(self, total: Total, index: list[Integer]) -> None:
        value = self.value_of(total)
        value = scalars.convert(self.numbers, value, total.dtype, self.target_of(total.op).dtype)
        self.deliver(total, value, index)

    def deliver(self, total: Total, value: str, index: list[Integer]) -> None:
        numbers, target = self.numbers, self.target_of(total.op)
        if not total.sets:
            value = self.combined(total, target.dtype, numbers.load(target, index), value)
        numbers.store(target, index, value)

    def combined(self, total: Total, dtype: DType, a: str, b: str) -> str:
        type, combine = register_type(dtype), total.combine
        if dtype.kind == "f" and combine is arithmetic.add:
            fuse = self.emitter.rounding.may_fuse(total.op)
            return scalars.sum_of(self.numbers, dtype, a, b, fuse, not self.adds_in_order(total.op))
        if dtype.kind == "f":  # the form in which LLVM vectorises a running extremum
            return self.numbers.call(
                type, f"llvm.{combine.name}.f{8 * dtype.itemsize}", f"{type} {a}", f"{type} {b}"
            )
        rule = scalars.arithmetic(self.numbers, combine.name, dtype)
        assert rule is not None
        return rule(a, b)

    def element(self, value: Value, index: list[Integer]) -> str:
        if not value.is_array:
            number = self.passed.get(value) or self.emitter.scalar(value)
            return self.numbers.uniform(register_type(value.dtype), number)
        if value not in self.current:
            self.current[value] = self.numbers.load(self.streams[value], index)
        return self.current[value]

    def selected(self, op: Op, index: list[Integer]) -> Buffer:
        """What a load or a store ranges over, given its indices in this step."""
        positions = [self.position(x, index) for x in indices_of(op)]
        stream = self.target_of(op)
        if positions:
            stream = replace(
                stream,
                pointer=self.assembler.address(self.emitter.buffers[op.operands[0]], positions),
            )
        return stream

    def position(self, value: Value, index: list[Integer]) -> str:
        """An index is a scalar, even where the same array's elements are read as vectors."""
        if not value.is_array:
            return self.emitter.scalar(value)
        if value.op in self.ops:
            return self.current[value]
        return self.assembler.load(self.streams[value], index)

    def write_op(self, op: Op, index: list[Integer]) -> None:
        assembler, primitive = self.numbers, op.primitive
        if total := self.totals.get(op):
            operand = op.operands[primitive is memory.accumulate]
            term = self.element(operand, index)
            if total.depth == len(self.shape):  # each step has its own element of the result
                self.deliver(total, term, index)
            else:
                self.add_to_total(
                    total, scalars.convert(assembler, term, operand.dtype, total.dtype)
                )
        elif primitive in (memory.store, memory.accumulate):
            self.write_store(op, index)
        elif primitive is memory.load:
            self.current[op.result] = assembler.load(self.selected(op, index), index)
        elif primitive in SHIFTS:
            self.current[op.result] = self.padded_element(op, index)
        elif primitive is memory.iota:
            self.current[op.result] = str(index[0])
        elif primitive is memory.full:
            self.current[op.result] = self.element(op.operands[0], index)
        else:
            rule = scalars.rule_for(assembler, op, self.emitter.rounding)
            assert rule is not None
            self.current[op.result] = rule(*(self.element(x, index) for x in op.operands))

    def is_inside(self, op: Op, index: list[Integer]) -> str:
        """Whether a shifted array has an element of its source at these leading indices."""
        assembler, holds = self.assembler, "true"
        for i, before, n in zip(index, op.attributes["before"], self.streams[op.operands[0]].shape):
            if op.primitive is padded:
                test = assembler.let(f"icmp ult i64 {assembler.add(i, -before)}, {n}")
                holds = assembler.let(f"and i1 {holds}, {test}")
        return holds

    def shifted(self, op: Op, index: list[Integer]) -> list[Integer]:
        """The leading indices into the source."""
        assembler, inner = self.assembler, []
        for i, before, n in zip(index, op.attributes["before"], self.streams[op.operands[0]].shape):
            inner.append(k := assembler.add(i, -before))
            if op.primitive is not padded and before:
                around = assembler.add(k, int(n) if before > 0 else -int(n))
                is_within = assembler.let(f"icmp ult i64 {k}, {n}")
                inner[-1] = assembler.let(f"select i1 {is_within}, i64 {k}, i64 {around}")
        return inner

    def padded_element(self, op: Op, index: list[Integer]) -> str:
        assembler, source = self.assembler, self.streams[op.operands[0]]
        if self.is_interior:
            last = assembler.add(index[-1], -op.attributes["before"][-1])
            return assembler.load(source, [*self.shifted(op, index[:-1]), last])
        place = assembler.address(source, self.shifted(op, index), inbounds=False)
        zero = assembler.bytes(bytes(8))
        pointer = assembler.let(f"select i1 {self.is_inside(op, index)}, ptr {place}, ptr {zero}")
        return assembler.load(replace(source, pointer=pointer))

    def write_store(self, op: Op, index: list[Integer]) -> None:
        target, value = op.operands[0], self.element(op.operands[1], index)
        is_whole = not indices_of(op)
        place = None if is_whole and target.op in self.ops else self.selected(op, index)
        if op.primitive is memory.accumulate:
            old = self.element(target, index) if is_whole else self.numbers.load(place, index)  # type: ignore[arg-type]
            fuse = self.emitter.rounding.may_fuse(op)
            value = scalars.sum_of(self.numbers, target.dtype, old, value, fuse)
        if is_whole:
            self.current[target] = value
        if place is not None:
            self.numbers.store(place, index, value)

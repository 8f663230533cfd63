"""Writes a function's operations as LLVM instructions."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace

from undertow.engines.llvm import scalars
from undertow.engines.llvm.allocation import Allocator
from undertow.engines.llvm.assembler import Assembler, Buffer, Integer, literal
from undertow.engines.llvm.core import Core, number_at, pack, word
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.environment import Module
from undertow.engines.llvm.holders import ListState, Variable
from undertow.engines.llvm.interrupts import Interrupts
from undertow.engines.llvm.target import Target
from undertow.engines.schedule.fusion import last_uses
from undertow.engines.schedule.independence import has_independent_trips, running_totals
from undertow.engines.schedule.planning import plan
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.nodes import FOREVER, TRUE, Block, Function, Op, Value
from undertow.ir.subroutines import Subroutine, subroutine_of

# Kernels. A function with more is little but calls of them, and LLVM would take minutes over it.
MOST_OPTIMISED = 1500


def write_module(
    function: Function, contiguous: Sequence[bool], is_observed: bool, target: Target
) -> Emitter:
    """Defines `@core` and its subroutines. Returns the emitter of the first."""
    assembler = Assembler(target.mathematics)
    processor_for = functools.partial(target.processor, assembler)
    module = Module(plan(function, contiguous, is_observed, processor_for), assembler)
    core = Lowering(target, module, None, contiguous)
    for lowering in (core, *(Lowering(target, module, x) for x in module.plan.bodies)):
        lowering.define()
    for finish in module.postponed:
        finish()
    return core


class Lowering(Emitter):
    """A method `on_<primitive>` writes that primitive wherever it is not part of a kernel."""

    def __init__(
        self,
        target: Target,
        module: Module,
        subroutine: Subroutine | None,
        contiguous: Sequence[bool] = (),
    ) -> None:
        super().__init__(module, subroutine, contiguous)
        self.target = target
        self.lists: dict[Value, ListState] = {}
        self.reserved: set[Op] = set()  # appends for which there is known to be room
        self.reorderable: set[Op] = set()
        self.is_in_vector_loop = False
        self.interrupts = Interrupts(self)

    def define(self) -> None:
        self.core.enter()
        with self.allocator.frame():
            self.interrupts.enter()
            self.block(self.function)
            status = self.core.leave()
        self.allocator.free_frame()
        self.assembler.do(f"ret i32 {status}")
        # Alias tags hold within one function only, so LLVM must not put one into another.
        name, parameters = self.module.name_of(self.subroutine), "ptr %in, ptr %out, ptr %workspace"
        attributes = "nounwind noinline" + " optnone" * (self.kernel_count > MOST_OPTIMISED)
        self.assembler.define(name, f"define internal i32 {name}({parameters}) {attributes}")

    def for_another_thread(self) -> Lowering:
        """For a part of this function that becomes a function, and knows the same names."""
        other = copy.copy(self)
        other.assembler, other.lists = self.assembler.another(), {}
        other.scalars, other.buffers = dict(self.scalars), dict(self.buffers)
        other.core = Core(other)
        other.allocator, other.interrupts = Allocator(other, other.core), Interrupts(other)
        return other

    def write(self, op: Op) -> None:
        getattr(self, f"on_{op.primitive.name}", self.default)(op)

    def block(self, block: Block) -> None:
        self.allocator.start_scope(block)
        for op, finished in zip(block.ops, last_uses(block)):
            self.write(op)
            self.allocator.release(finished)
        self.interrupts.report_block(block)

    def on_kernel(self, op: Op) -> None:
        self.target.write_kernel(self, op)

    def on_call(self, op: Op) -> None:
        if (callee := subroutine_of(op)) is None:
            self.default(op)
            return
        assembler, params = self.assembler, self.module.plan.bodies[callee].params
        self.core.stop_if_failed()  # after which a loop or a recursion might never end
        given = [self.dense(x) if x.is_array else self.scalar(x) for x in op.operands]
        words = pack(assembler, params, given, [True] * len(params))
        out = assembler.slot(f"[{len(op.results)} x i64]")
        for k, x in enumerate(op.results):
            if x.is_array:
                assembler.set("ptr", word(assembler, out, k), self.allocate(x).pointer)
        name = self.module.name_of(callee)
        status = assembler.let(f"call i32 {name}(ptr {words}, ptr {out}, ptr %workspace)")
        status = assembler.let(f"sext i32 {status} to i64")
        self.core.stop_unless(assembler.let(f"icmp eq i64 {status}, 0"), status)
        for k, x in enumerate(op.results):
            if not x.is_array:
                self.scalars[x] = assembler.load(number_at(assembler, out, k, x.dtype))

    def default(self, op: Op) -> None:
        rule = (
            scalars.rule_for(self.assembler, op, self.rounding, self.is_in_vector_loop)
            if op.primitive.elementwise
            else None
        )
        if rule is None:
            self.target.write_library_call(self, op)
        elif op in self.reorderable:
            a, b = map(self.scalar, op.operands)
            self.scalars[op.result] = scalars.sum_of(
                self.assembler, op.result.dtype, a, b, self.rounding.may_fuse(op), reorder=True
            )
        elif op.result.is_array:  # of no dimensions
            operands = [
                self.assembler.load(self.buffers[x]) if x.is_array else self.scalar(x)
                for x in op.operands
            ]
            self.assembler.store(self.allocate(op.result), (), rule(*operands))
        else:
            self.scalars[op.result] = rule(*map(self.scalar, op.operands))

    def on_check(self, op: Op) -> None:
        self.core.check(
            self.scalar(op.operands[0]),
            op.attributes["reason"],
            op.location,
            op.attributes["deferred"],
        )

    def on_dim(self, op: Op) -> None:
        self.scalars[op.result] = str(self.buffers[op.operands[0]].shape[op.attributes["axis"]])

    def on_placement(self, op: Op) -> None:
        let, (target, value) = self.assembler.let, (self.buffers[x] for x in op.operands)
        ends = [let(f"ptrtoint ptr {x.pointer} to i64") for x in (target, value)]
        gap = let(f"sdiv i64 {let(f'sub i64 {ends[0]}, {ends[1]}')}, {target.dtype.itemsize}")
        self.scalars.update(zip(op.results, map(str, (gap, *target.strides, *value.strides))))

    def on_view(self, op: Op) -> None:
        assembler, base, window = self.assembler, self.buffers[op.operands[0]], memory.Window.of(op)
        strides: list[Integer] = [0] * op.result.ndim
        for (b, v), step in window.steps.items():
            strides[v] = assembler.add(
                strides[v], assembler.multiply(self.integer(step), base.strides[b])
            )
        # An empty view may start anywhere.
        pointer = assembler.address(base, [self.integer(n) for n in window.offsets], inbounds=False)
        shape = tuple(map(self.integer, window.shape))
        self.buffers[op.result] = replace(
            base, pointer=pointer, shape=shape, strides=tuple(strides)
        )

    def on_reshape(self, op: Op) -> None:
        source, shape = self.buffers[op.operands[0]], tuple(map(self.integer, op.result.shape))
        if not self.storage.is_contiguous(op.operands[0]):
            self.require_dense(source, op)
        self.buffers[op.result] = replace(
            source, shape=shape, strides=self.assembler.dense_strides(shape)
        )

    def require_dense(self, buffer: Buffer, op: Op) -> None:
        """Capture has vouched for it. If that were wrong, other memory would be read."""
        let, dense = self.assembler.let, self.assembler.dense_strides(buffer.shape)
        size = self.allocator.bytes_for(buffer.shape, itemsize=1)
        for n, stride, wanted in zip(buffer.shape, buffer.strides, dense):
            if stride != wanted:
                tests = f"icmp eq i64 {stride}, {wanted}", f"icmp eq i64 {n}, 1"
                holds = let(f"or i1 {let(tests[0])}, {let(tests[1])}")
                holds = let(f"or i1 {holds}, {let(f'icmp eq i64 {size}, 0')}")
                self.core.check(holds, "a strided array is reshaped", op.location, False)

    def on_empty(self, op: Op) -> None:
        self.allocate(op.result)

    def on_full(self, op: Op) -> None:
        self.assembler.store(self.allocate(op.result), (), self.scalar(op.operands[0]))

    def on_pack(self, op: Op) -> None:
        buffer = self.allocate(op.result)
        for k, operand in enumerate(op.operands):
            self.assembler.store(buffer, [k], self.scalar(operand))

    def on_literal(self, op: Op) -> None:
        data = op.attributes["data"]
        pointer = self.target.constant_data(self, data)
        if (
            self.aliasing.is_written(op.result)
            or op.result in self.core.outputs.own
            or op.result in self.core.outputs.lasting
        ):
            target = self.allocate(op.result).pointer
            self.assembler.call(
                "void",
                "llvm.memcpy.p0.p0.i64",
                f"ptr {target}",
                f"ptr {pointer}",
                f"i64 {data.nbytes}",
                "i1 false",
            )
        else:
            self.buffers[op.result] = Buffer(
                pointer,
                data.dtype,
                data.shape,
                self.assembler.dense_strides(data.shape),
                self.tag(op.result),
            )

    def on_load(self, op: Op) -> None:
        array, *indices = op.operands
        self.scalars[op.result] = self.assembler.load(
            self.buffers[array], [self.integer(i) for i in indices]
        )

    def on_store(self, op: Op) -> None:
        array, value, *indices = op.operands
        place = self.assembler.at(self.buffers[array], [self.integer(i) for i in indices])
        number = self.assembler.load(self.buffers[value]) if value.is_array else self.scalar(value)
        if op.primitive is memory.accumulate:
            number = scalars.sum_of(
                self.assembler,
                array.dtype,
                self.assembler.load(place),
                number,
                self.rounding.may_fuse(op),
                reorder=not array.ndim and self.rounding.may_rearrange(op),
            )
        self.assembler.store(place, (), number)

    on_accumulate = on_store

    def on_take(self, op: Op) -> None:
        assembler, (array, *indices) = self.assembler, op.operands
        result, rank = self.allocate(op.result), max(index.ndim for index in indices)
        with assembler.nest(result.shape) as forwards:
            index = [
                assembler.let(f"sub i64 {assembler.add(n, -1)}, {i}")
                for n, i in zip(result.shape[:rank], forwards)
            ]
            positions = [
                assembler.load(self.buffers[i], index) if i.is_array else self.integer(i)
                for i in indices
            ]
            place = assembler.at(self.buffers[array], [*positions, *forwards[rank:]])
            assembler.store(result, [*index, *forwards[rank:]], assembler.load(place))
            assembler.store(place, (), literal(0, array.dtype))

    def on_new_list(self, op: Op) -> None:
        self.lists[op.result] = ListState(self, op.result)

    def on_append(self, op: Op) -> None:
        items = self.lists[op.operands[0]]
        if op not in self.reserved:
            items.reserve(1)
        items.write(items.resize(1), op.operands[1])

    def on_pop(self, op: Op) -> None:
        items = self.lists[op.operands[0]]
        items.read(self.assembler.add(items.resize(-1), -1), op.result)

    def on_get_item(self, op: Op) -> None:
        self.lists[op.operands[0]].read(self.integer(op.operands[1]), op.result)

    def on_set_item(self, op: Op) -> None:
        self.lists[op.operands[0]].write(self.integer(op.operands[2]), op.operands[1])

    def on_length(self, op: Op) -> None:
        self.scalars[op.result] = self.lists[op.operands[0]].resize(0)

    def hand_over(self, variables: Sequence[Variable], values: Sequence[Value]) -> None:
        """All are read before any is written, as one may be another's old value."""
        for variable, words in zip(variables, [v.words(x) for v, x in zip(variables, values)]):
            variable.set(words)

    def on_branch(self, op: Op) -> None:
        assembler, variables = self.assembler, [Variable(self, result) for result in op.results]
        labels, after = [assembler.name("then"), assembler.name("else")], assembler.name("after")
        assembler.do(f"br i1 {self.scalar(op.operands[0])}, label {labels[0]}, label {labels[1]}")
        for label, block in zip(labels, op.blocks):
            assembler.start(label)
            self.block(block)
            self.hand_over(variables, block.results)
            self.forget(block)
            assembler.do(f"br label {after}")
        assembler.start(after)
        for variable, result in zip(variables, op.results):
            variable.define(result)

    def forget(self, block: Block) -> None:
        """Only arrays in scope count as alive when memory is reused."""
        for value in block.values():
            self.buffers.pop(value, None)

    def reserve_for(self, body: Block, count: Integer) -> None:
        """Makes room before a counted loop, so that its appends need no test and can vectorise."""
        direct = [
            op
            for op in body.ops
            if op.primitive is memory.append and op.operands[0].block is not body
        ]
        elsewhere = {
            op.operands[0]
            for op in body.walk()
            if op.primitive is memory.append and op not in direct
        }
        for items in {op.operands[0]: None for op in direct if op.operands[0] not in elsewhere}:
            appends = [op for op in direct if op.operands[0] is items]
            self.lists[items].reserve(self.assembler.multiply(count, len(appends)))
            self.reserved.update(appends)

    def loop_body(self, op: Op) -> list[str]:
        """Returns the hints for the loop."""
        (body,), assembler = op.blocks, self.assembler
        # An array made in the body would reuse one piece of memory on every trip.
        is_parallel = op.attributes.get("independent") and not any(
            x.is_reference for inner in body.walk() for x in inner.results
        )
        outer = self.is_in_vector_loop, assembler.access_group, assembler.fenced
        assembler.fenced = ()
        if body.has(control.branch, control.loop):
            written = (x for inner in body.walk() for x in written_by(inner) if x.is_array)
            assembler.fenced = {self.tag(x) for x in written if x.ndim}
        self.is_in_vector_loop = is_parallel or (
            has_independent_trips(body, self.aliasing)
            and self.reorderable.issuperset(running_totals(body))
        )
        group = assembler.access_group = assembler.new_group() if is_parallel else ""
        with self.interrupts.trip(op):
            self.block(body)
        self.is_in_vector_loop, assembler.access_group, assembler.fenced = outer
        return [f"parallel_accesses, {group}", "interleave.count, i32 1"] if group else []

    def on_loop(self, op: Op) -> None:
        if op.attributes.get("parallel") or op.attributes.get("lanewise"):
            self.target.write_spread_loop(self, op)
            return
        assembler, (body,), (limit, go, *initial) = self.assembler, op.blocks, op.operands
        variables, counter = (
            [Variable(self, result) for result in op.results[1:]],
            assembler.slot("i64"),
        )
        self.reorderable.update(filter(self.rounding.may_rearrange, running_totals(body)))
        self.hand_over(variables, initial)
        assembler.set("i64", counter, 0)
        if go is TRUE and body.results[0] is TRUE and limit is not FOREVER:
            self.reserve_for(body, self.integer(limit))

        def goes_on(count: Integer, condition: Value, bound: Integer) -> str:
            is_endless = bound == FOREVER.constant
            below = "true" if is_endless else assembler.let(f"icmp slt i64 {count}, {bound}")
            return assembler.let(f"and i1 {below}, {self.scalar(condition)}")

        start, head, end, after = map(assembler.name, ("strip", "loop", "end", "after"))
        assembler.do(f"br i1 {goes_on(0, go, self.integer(limit))}, label {start}, label {after}")
        assembler.start(start)
        strip, bound = self.interrupts.strip_length(op), self.integer(limit)
        if strip:
            full = assembler.add(assembler.get("i64", counter), strip)
            bound = assembler.call("i64", "llvm.smin.i64", f"i64 {full}", f"i64 {bound}")
        assembler.do(f"br label {head}")
        assembler.start(head)
        index = self.scalars[body.params[0]] = assembler.get("i64", counter)
        for variable, param in zip(variables, body.params[1:]):
            variable.define(param)
        hints = self.loop_body(op)
        self.hand_over(variables, body.results[1:])
        self.forget(body)
        if limit is FOREVER:  # after a failed check it might never end
            self.core.stop_if_failed()
        assembler.set("i64", counter, following := assembler.let(f"add nuw nsw i64 {index}, 1"))
        again = goes_on(following, body.results[0], bound)
        assembler.do(f"br i1 {again}, label {head}, label {end}{assembler.loop_hints(hints)}")
        assembler.start(end)
        if strip:
            more, look = (
                goes_on(following, body.results[0], self.integer(limit)),
                assembler.name("look"),
            )
            assembler.do(f"br i1 {more}, label {look}, label {after}")
            assembler.start(look)
            self.interrupts.look()
        assembler.do(f"br label {start if strip else after}")
        assembler.start(after)
        self.scalars[op.results[0]] = assembler.get("i64", counter)
        self.interrupts.report_loop(op, self.scalars[op.results[0]])
        for variable, result in zip(variables, op.results[1:]):
            variable.define(result)

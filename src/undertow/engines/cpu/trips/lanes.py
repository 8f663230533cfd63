"""Writes a `lanewise` loop: a vector holds a number for each of several trips.

Where the trips part, both ways are taken under masks. What all the lanes share stays a scalar, and
is written as anywhere else. It runs only while some lane is at work.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from undertow.engines.cpu.kernels.loops import AS_WRITTEN
from undertow.engines.cpu.trips.masked import Masked, Places
from undertow.engines.cpu.trips.tapes import Tapes
from undertow.engines.llvm import scalars
from undertow.engines.llvm.assembler import Buffer, Integer, literal, register_type
from undertow.engines.llvm.lowering import Lowering
from undertow.engines.schedule.trips.costs import Processor
from undertow.engines.schedule.trips.lanewise import Varying, pops_outer_tapes
from undertow.engines.schedule.trips.local_sums import nothing
from undertow.ir import control, memory
from undertow.ir.analysis.trips import INDEXED
from undertow.ir.nodes import FOREVER, INT, TRUE, Block, Op, Value


class LaneWriter:
    def __init__(self, emitter: Lowering, loop: Op, processor: Processor) -> None:
        self.emitter, self.scalar, self.loop = emitter, emitter.assembler, loop
        self.processor, self.varying = processor, Varying(loop.blocks[0])
        self.lanes = Masked(self.scalar, processor.width(loop))
        self.vectors: dict[Value, str] = {}
        self.born_under: dict[Value, str] = {}  # the mask when each private array was made
        self.tapes = Tapes(emitter, self.lanes, loop.blocks[0], self.varying)
        self.sums: dict[Value, str] = {}  # for each outer number that is added to, a slot of lanes

    def write(self) -> None:
        emitter, scalar, lanes, (body,) = self.emitter, self.scalar, self.lanes, self.loop.blocks
        limit, totals = emitter.integer(self.loop.operands[0]), body.params[1:]
        added = (op.operands[0] for op in body.walk() if op.primitive is memory.accumulate)
        self.sums = {x: "" for x in added if not x.ndim and x not in self.varying}
        slots = {
            x: scalar.slot(lanes.vector(register_type(x.dtype))) for x in (*totals, *self.sums)
        }
        for x, slot in slots.items():
            lanes.set(register_type(x.dtype), slot, emitter.scalar(nothing(x)))
        self.sums = {x: slots[x] for x in self.sums}
        steps = scalar.let(f"sdiv i64 {scalar.add(limit, lanes.lanes - 1)}, {lanes.lanes}")
        with scalar.repeat(steps, AS_WRITTEN) as step:
            first = lanes.uniform("i64", str(scalar.multiply(step, lanes.lanes)))
            index = self.vectors[body.params[0]] = lanes.let(f"add i64 {first}, {lanes.ramp()}")
            lanes.mask = lanes.let(f"icmp slt i64 {index}, {lanes.uniform('i64', str(limit))}")
            self.read(totals, [slots[x] for x in totals])
            self.block(body)
            self.assign(totals, [slots[x] for x in totals], body.results[1:], is_masked=True)
            emitter.interrupts.count_trip(self.loop)
        emitter.scalars[self.loop.results[0]] = str(limit)
        ends = dict(zip(totals, zip(self.loop.operands[2:], self.loop.results[1:])))
        for x, slot in slots.items():
            total = lanes.total(x.dtype, lanes.get(register_type(x.dtype), slot))
            if x in self.sums:
                self.add_at(emitter.buffers[x], total)
            else:
                before, after = ends[x]
                emitter.scalars[after] = scalars.sum_of(
                    scalar, x.dtype, emitter.scalar(before), total
                )

    def add_at(self, place: Buffer, term: str) -> None:
        total = scalars.sum_of(self.scalar, place.dtype, self.scalar.load(place), term)
        self.scalar.store(place, (), total)

    def vector(self, x: Value) -> str:
        if x in self.varying:
            return self.vectors[x]
        return self.lanes.uniform(register_type(x.dtype), self.emitter.scalar(x))

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op.blocks or any(x in self.varying for x in (*op.operands, *op.results)):
                getattr(self, f"on_{op.primitive.name}", self.default)(op)
            elif op.primitive in (memory.accumulate, control.check):
                getattr(self, f"on_{op.primitive.name}")(op)
            else:
                self.emitter.write(op)

    def default(self, op: Op) -> None:
        emitter, lanes, operands = self.emitter, self.lanes, [*map(self.vector, op.operands)]
        if self.processor.has_vector_form(op):
            rule = scalars.rule_for(lanes, op, emitter.rounding, vectorisable=True)
            assert rule is not None
            self.vectors[op.result] = rule(*operands)
            return
        given = [lanes.spilled(x.dtype, vector) for x, vector in zip(op.operands, operands)]
        rule, found = (
            scalars.rule_for(self.scalar, op, emitter.rounding),
            lanes.spilled(op.result.dtype),
        )
        assert rule is not None
        with lanes.each_lane() as lane:
            self.scalar.store(found, [lane], rule(*(self.scalar.load(x, [lane]) for x in given)))
        self.vectors[op.result] = lanes.load(found)

    def on_check(self, op: Op) -> None:
        lanes, attributes = self.lanes, op.attributes
        fails = lanes.any(lanes.among(lanes.let(f"xor i1 {self.vector(op.operands[0])}, true")))
        holds = self.scalar.let(f"xor i1 {fails}, true")
        self.emitter.core.check(holds, attributes["reason"], op.location, attributes["deferred"])

    # Memory. A private array has the lanes as its last axis.

    def allocate(self, array: Value) -> Buffer:
        shape = *array.type.shape, self.lanes.lanes
        like = Buffer("", array.dtype, shape, (), self.emitter.tag(array))
        buffer = self.emitter.buffers[array] = self.emitter.allocator.scratch(like)
        self.born_under[array] = self.lanes.mask
        return replace(buffer, strides=(self.lanes.lanes, 1))

    def on_full(self, op: Op) -> None:
        rows, fill = self.allocate(op.result), self.vector(op.operands[0])
        with self.scalar.repeat(op.result.type.size or 0) as k:
            self.lanes.store(rows, [k], fill)

    def on_pack(self, op: Op) -> None:
        rows = self.allocate(op.result)
        for k, x in enumerate(op.operands):
            self.lanes.store(rows, [k], self.vector(x))

    def places(self, op: Op) -> Places:
        scalar, lanes, array = self.scalar, self.lanes, op.operands[0]
        buffer, indices = self.emitter.buffers[array], op.operands[INDEXED[op.primitive] :]
        slopes, is_private = self.varying.slopes(op), array in self.varying
        firsts, step, offsets = list[Integer](), int(is_private), ""
        for x, slope, stride in zip(indices, slopes, buffer.strides):
            if x not in self.varying:
                firsts.append(self.emitter.integer(x))
            elif slope is not None and isinstance(stride, int):
                firsts.append(lanes.lane("i64", self.vectors[x], 0))
                step += slope * stride
            else:
                firsts.append(0)
                part = lanes.let(f"mul i64 {self.vectors[x]}, {lanes.uniform('i64', str(stride))}")
                offsets = lanes.let(f"add i64 {offsets or 0}, {part}")
        pointer = scalar.address(buffer, firsts, inbounds=False)
        first = replace(buffer, pointer=pointer, shape=(), strides=(1,))
        if not offsets:
            return Places(first, step)
        return Places(first, None, lanes.let(f"add i64 {offsets}, {lanes.ramp(step)}"))

    def is_row(self, op: Op, places: Places) -> bool:
        """Whether every lane may touch its element, at work or not."""
        return op.operands[0] in self.varying and places.step == 1

    def on_load(self, op: Op) -> None:
        places, lanes = self.places(op), self.lanes
        found = lanes.load(places.first) if self.is_row(op, places) else lanes.gather(places)
        self.vectors[op.result] = found

    def on_store(self, op: Op) -> None:
        (array, value, *_), lanes = op.operands, self.lanes
        type, new = register_type(array.dtype), self.vector(value)

        def updated(old: Callable[[], str]) -> str:
            if op.primitive is memory.store:
                return new
            return scalars.sum_of(
                lanes, array.dtype, old(), new, self.emitter.rounding.may_fuse(op)
            )

        if array in self.sums:
            old = lanes.get(type, self.sums[array])
            lanes.set(type, self.sums[array], lanes.chosen(type, updated(lambda: old), old))
        elif self.is_row(op, places := self.places(op)):
            old = lanes.load(places.first)
            new, is_whole = updated(lambda: old), lanes.mask == self.born_under[array]
            lanes.store(places.first, (), new if is_whole else lanes.chosen(type, new, old))
        elif op.primitive is memory.store or array in self.varying or places.step:
            lanes.scatter(places, updated(functools.partial(lanes.gather, places)))
        elif places.step == 0:
            terms = lanes.chosen(type, new, self.emitter.scalar(nothing(array)))
            self.add_at(places.first, lanes.total(array.dtype, terms))
        else:  # several lanes may add to one element
            offsets = lanes.spilled(INT, places.offsets or lanes.ramp(places.step or 0))
            numbers = lanes.spilled(array.dtype, new)
            with lanes.each_lane() as lane:
                place = self.scalar.at(places.first, [self.scalar.load(offsets, [lane])])
                self.add_at(place, self.scalar.load(numbers, [lane]))

    on_accumulate = on_store

    def on_new_list(self, op: Op) -> None:
        self.tapes.new(op.result)

    def on_append(self, op: Op) -> None:
        self.tapes.append(op, self.vector(op.operands[1]))

    def on_pop(self, op: Op) -> None:
        self.vectors[op.result] = self.tapes.pop(op)

    # Control. A variable is a slot, for a vector if it differs from lane to lane.

    def slots(self, names: Sequence[Value]) -> list[str]:
        types = [register_type(x.dtype) for x in names]
        return [
            self.scalar.slot(
                self.lanes.vector(type) if x in self.varying else type, "zeroinitializer"
            )
            for x, type in zip(names, types)
        ]

    def assign(
        self, names: Sequence[Value], slots: Sequence[str], values: Sequence[Value], is_masked: bool
    ) -> None:
        for name, slot, x in zip(names, slots, values, strict=True):
            lanes, type = self.lanes, register_type(name.dtype)
            if name not in self.varying:
                self.scalar.set(type, slot, self.emitter.scalar(x))
            elif is_masked:
                lanes.set(type, slot, lanes.chosen(type, self.vector(x), lanes.get(type, slot)))
            else:
                lanes.set(type, slot, self.vector(x))

    def read(self, names: Sequence[Value], slots: Sequence[str]) -> None:
        for name, slot in zip(names, slots, strict=True):
            if name in self.varying:
                self.vectors[name] = self.lanes.get(register_type(name.dtype), slot)
            else:
                self.emitter.scalars[name] = self.scalar.get(register_type(name.dtype), slot)

    @contextmanager
    def under(self, mask: str) -> Iterator[None]:
        outer, self.lanes.mask = self.lanes.mask, mask
        yield
        self.lanes.mask = outer

    def is_harmless(self, arm: Block) -> bool:
        """Whether running it for no lane costs less than finding out that there is none."""
        return len(arm.ops) <= 12 and all(
            (op.primitive.elementwise and op.primitive.cheap)
            or op.primitive is control.check
            or (op.primitive is memory.accumulate and not op.operands[0].ndim)
            for op in arm.ops
        )

    def on_branch(self, op: Op) -> None:
        scalar, lanes, (condition,), slots = (
            self.scalar,
            self.lanes,
            op.operands,
            self.slots(op.results),
        )
        is_steered = condition in self.varying
        holds = self.vectors[condition] if is_steered else self.emitter.scalar(condition)
        tests = holds, (lanes if is_steered else scalar).let(f"xor i1 {holds}, true")
        if is_steered:
            for x, slot in zip(op.results, slots):  # so that nothing lives on from an earlier step
                lanes.set(register_type(x.dtype), slot, literal(0, x.dtype))
        for test, arm in zip(tests, op.blocks):
            mask = lanes.among(test) if is_steered else lanes.mask
            is_needed = lanes.any(mask) if is_steered else test
            always = is_steered and self.is_harmless(arm)
            with self.under(mask), nullcontext() if always else scalar.when(is_needed):
                self.block(arm)
                self.assign(op.results, slots, arm.results, is_steered and arm is op.blocks[1])
        self.read(op.results, slots)

    def on_loop(self, op: Op) -> None:
        scalar, lanes, emitter = self.scalar, self.lanes, self.emitter
        (body,), (limit, go, *initial), names = op.blocks, op.operands, op.results[1:]
        is_steered, slots, counter = self.varying.steers(op), self.slots(names), scalar.slot("i64")
        self.assign(names, slots, initial, is_masked=False)
        scalar.set("i64", counter, 0)
        goes, trips = scalar.slot(lanes.vector("i1")), scalar.slot(lanes.vector("i64"))
        lanes.set("i1", goes, lanes.among(self.vector(go)))
        lanes.set("i64", trips, 0)
        if limit in self.varying:
            own = lanes.let(f"select i1 {lanes.get('i1', goes)}, i64 {self.vectors[limit]}, i64 0")
            most: Integer = lanes.reduced("smax", "i64", own)
        else:
            most = emitter.integer(limit)
        if body.results[0] is TRUE and go is TRUE and limit is not FOREVER:
            self.tapes.reserve_for(body, most)
        goes_on = scalar.slot("i1")
        scalar.set(
            "i1", goes_on, lanes.any(lanes.get("i1", goes)) if is_steered else emitter.scalar(go)
        )
        test, head, after = map(scalar.name, ("test", "loop", "after"))
        scalar.do(f"br label {test}")
        scalar.start(test)
        step = scalar.get("i64", counter)
        is_below = scalar.let(f"icmp slt i64 {step}, {most}")
        again = scalar.let(f"and i1 {is_below}, {scalar.get('i1', goes_on)}")
        scalar.do(f"br i1 {again}, label {head}, label {after}")
        scalar.start(head)
        mask, index = lanes.mask, lanes.uniform("i64", step)
        emitter.scalars[body.params[0]] = step
        if is_steered:
            if limit in self.varying and pops_outer_tapes(op) and body.results[0] is TRUE:
                wait = lanes.let(
                    f"sub i64 {lanes.uniform('i64', str(most))}, {self.vectors[limit]}"
                )
                index = lanes.let(f"sub i64 {index}, {wait}")
                is_within = lanes.let(f"icmp sge i64 {index}, 0")
            else:
                is_within = lanes.let(f"icmp slt i64 {index}, {self.vector(limit)}")
            mask = lanes.let(f"select i1 {lanes.get('i1', goes)}, i1 {is_within}, i1 false")
        self.vectors[body.params[0]] = index
        may_be_idle = is_steered and limit in self.varying and body.results[0] is not TRUE
        with self.under(mask):
            with scalar.when(lanes.any(mask)) if may_be_idle else nullcontext():
                self.read(body.params[1:], slots)
                self.block(body)
                self.assign(names, slots, body.results[1:], is_steered)
                if is_steered:
                    count = lanes.let(f"add i64 {index}, 1")
                    lanes.set("i64", trips, lanes.chosen("i64", count, lanes.get("i64", trips)))
                if is_steered and body.results[0] is not TRUE:
                    lanes.set("i1", goes, lanes.among(self.vector(body.results[0])))
                elif not is_steered:
                    scalar.set("i1", goes_on, emitter.scalar(body.results[0]))
            if is_steered and body.results[0] is not TRUE:
                scalar.set("i1", goes_on, lanes.any(lanes.among(lanes.get("i1", goes))))
        if limit is FOREVER:  # after a failed check it might never end
            emitter.core.stop_if_failed()
        emitter.interrupts.count_trip(op)
        scalar.set("i64", counter, scalar.add(step, 1))
        scalar.do(f"br label {test}{scalar.loop_hints(AS_WRITTEN)}")
        scalar.start(after)
        self.read(op.results, [trips if is_steered else counter, *slots])

"""Cuts a loop into chunks that share no memory, for threads to take.

The cuts depend on the loop alone, and the chunks' sums are added in order. So the result is the
same for any number of threads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from undertow.engines.schedule.fills import empty
from undertow.engines.schedule.trips.costs import trips_of
from undertow.engines.schedule.trips.local_sums import nothing
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.trips import Trips, base_of, defined_in
from undertow.ir.nodes import LENGTH_BOUNDS, ONE, TRUE, ZERO, Op, Value, as_value, constant
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.elementary import floor_divide
from undertow.primitives.reductions import total

MOST_CHUNKS = 256
WORK_PER_CHUNK = 20_000  # additions
WORK_PER_SHARED = 100  # for each element of a sum that a chunk keeps a copy of
MOST_SHARED = 2**22  # elements in all those copies


def is_worth_cutting(loop: Op, trips: Trips, work: float, unit: int, is_repeated: bool) -> bool:
    """`unit` trips stay together. What is not known yet decides at run time."""
    shared = sum(x.type.size or 0 for x in trips.shared_sums)
    is_long = trips_of(loop) >= 2 * unit and work >= 2 * (WORK_PER_CHUNK + WORK_PER_SHARED * shared)
    is_open = loop.operands[0].bounds[1] >= LENGTH_BOUNDS[1] // 2
    return 2 * shared <= MOST_SHARED and (is_long or (is_open and not is_repeated))


def in_chunks(
    pass_: Transformer, loop: Op, trips: Trips, work: float, unit: int, marks: dict[str, bool]
) -> Results:
    """The marks are for the loop over one chunk."""
    builder, (old,), (limit, _, *initial) = pass_.builder, loop.blocks, pass_.operands(loop)
    apply, outer = builder.apply, dict(pass_.values)

    def parts(whole: Value, part: Value) -> Value:
        beyond = apply(arithmetic.add, whole, apply(arithmetic.subtract, part, ONE))
        return apply(floor_divide, beyond, part)

    add, times, most = (
        functools.partial(apply, x)
        for x in (arithmetic.add, arithmetic.multiply, arithmetic.maximum)
    )
    sizes = (functools.reduce(times, map(as_value, pass_[x].shape), ONE) for x in trips.shared_sums)
    limit, shared = most(limit, ZERO), functools.reduce(add, sizes, ZERO)
    room = apply(floor_divide, constant(MOST_SHARED), add(shared, ONE))
    room = apply(arithmetic.minimum, most(room, ONE), constant(MOST_CHUNKS))
    least = add(constant(WORK_PER_CHUNK), times(shared, constant(WORK_PER_SHARED)))
    span = most(parts(limit, room), parts(least, constant(math.ceil(work / trips_of(loop)))))
    span = apply(arithmetic.multiply, parts(span, constant(unit)), constant(unit))
    count = parts(limit, span)
    tables = [
        apply(empty, nothing(x), count, *map(as_value, x.shape))
        for x in (*initial, *pass_.each(trips.shared_sums))
    ]
    with builder.nested() as chunk:
        number = builder.index_param(count)
        start = apply(arithmetic.multiply, number, span)
        size = apply(arithmetic.minimum, span, apply(arithmetic.subtract, limit, start))
        own = [builder.full(nothing(x), x.shape) for x in pass_.each(trips.shared_sums)]
        pass_.bind(trips.shared_sums, own)
        for view in _views(loop, trips.shared_sums):
            pass_.bind(view.results, pass_.copy(view, pass_.operands(view)))
        with builder.nested() as body:
            pass_.values[old.params[0]] = apply(arithmetic.add, start, builder.index_param(size))
            pass_.add_params(old.params[1:])
            pass_.visit_ops(old)
            body.results = pass_.yields(old)
        builder.location, types = loop.location, [x.type for x in initial]
        _, *totals = builder.loop(size, TRUE, [*map(nothing, initial)], body, types, marks)
        for table, x in zip(tables, (*totals, *own)):
            is_boxed = x.is_array and not x.ndim
            builder.emit(memory.store, [table, apply(memory.load, x) if is_boxed else x, number])
        chunk.results = [TRUE]
    builder.loop(count, TRUE, [], chunk, [], {"parallel": True})
    pass_.values.update(outer)
    sums = [apply(total, table, axes=(0,)) for table in tables]
    for x, found in zip(trips.shared_sums, sums[len(initial) :]):
        builder.emit(memory.accumulate, [pass_[x], found])
    return [limit, *map(add, initial, sums)]


def _views(loop: Op, arrays: Sequence[Value]) -> list[Op]:
    """Those onto the arrays that the loop uses, and that were made before it."""
    (body,) = loop.blocks
    inner, used = defined_in(body), dict.fromkeys(body.uses())
    return [x.op for x in used if x.op and x not in inner and base_of(x) in set(arrays) - {x}]

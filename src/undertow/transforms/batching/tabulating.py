"""Evaluates a function for each of many lanes, in batches that fit in the processor's cache."""

from __future__ import annotations

from collections.abc import Sequence

from undertow.errors import UnsupportedError
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.cost import UNKNOWN_LENGTH, elements_of, guessed_size, work_of
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.builder import Builder
from undertow.ir.nodes import ONE, TRUE, ZERO, Dim, Function, Value, as_dim, as_value, constant
from undertow.ir.transformer import Transformer
from undertow.primitives.elementary import floor_divide
from undertow.primitives.linalg import matmul
from undertow.transforms.batching.lanes import Batch, lanes_of, moved, store_lane
from undertow.transforms.batching.unit_vectors import select_columns
from undertow.transforms.optimise.simplify import simplify

VECTOR = 8  # lanes. Fewer do not fill a register.
BATCH = 2**13  # elements that the largest array of a batch should have
WIDEST = 256
WIDE_PRODUCT = 64  # lanes for which reading a shared matrix once more costs little
LARGE = 2**12  # elements, from which an array vectorises well enough by itself
THREADED = 10**7  # operations on one element that repay the code for one more batch


class LengthsDiffer(UnsupportedError):
    """The results cannot be stacked before the function has run."""


def batch_width(function: Function, varying: Dependence, count: Dim) -> int:
    """How many lanes to run at once."""
    ops = list(function.walk())
    made = (x for op in ops if op.primitive is not memory.view for x in op.results)
    largest = max([guessed_size(x) for x in made if x in varying], default=1) or 1
    products = [op for op in ops if op.primitive is matmul and op.result in varying]
    shared = max(
        [guessed_size(x) for op in products for x in op.operands if x not in varying], default=0
    )
    is_few = isinstance(count, int) and count < VECTOR
    if shared > VECTOR * largest:
        width = max(BATCH // largest, WIDE_PRODUCT)
    elif largest >= LARGE or (is_few and largest > UNKNOWN_LENGTH):
        return 1
    else:
        width = max(BATCH // largest, VECTOR)
    width = min(width, WIDEST)
    if not isinstance(count, int):
        return width // VECTOR * VECTOR
    if 2 * count <= 3 * width:
        return count
    batches = -(-count // width)
    return -(-count // (batches * VECTOR)) * VECTOR


def tabulate(
    builder: Builder, function: Function, operands: Sequence[Value], count: Dim, lanes_first: bool
) -> list[Value]:
    """Stacks `function(*operands, lane)` for each lane below `count`. It writes to no operand."""
    function = select_columns(simplify(function))
    varying = Dependence(function, function.params[-1:])
    names = Transformer(builder)
    names.bind(function.params[:-1], operands)
    for op in function.ops:  # lengths that follow from the operands
        is_length = op.primitive is memory.dim or op.primitive.elementwise
        if is_length and not op.result.is_inexact and not op.result.is_array:
            if all(x.block is None or x in names.values for x in op.operands):
                names.bind(op.results, names.visit(op))
    types = [names.type_of(x) for x in function.results]
    if any(None in type.shape for type in types):
        raise LengthsDiffer(
            "the length of a result depends on the data, so several cannot be stacked",
            "return an array of fixed length, for example by np.where in place of a mask",
        )
    width = batch_width(function, varying, count)
    if width > 1 and not Batch.fits(function, varying):
        width = 1
    if width > 1 and width == count and not lanes_first:
        return Batch(builder, varying, ZERO, width).emit(function, operands)
    shapes = [(count, *t.shape) if lanes_first else (*t.shape, count) for t in types]
    outputs = [builder.full(constant(0, t.dtype), shape) for t, shape in zip(types, shapes)]
    targets = [moved(builder, x, 0, -1) if lanes_first else x for x in outputs]

    def fill(trip: Value) -> None:
        if width <= 1:
            results = Transformer(builder).inline(function, [*operands, trip])
            for target, result in zip(targets, results):
                store_lane(builder, target, result, trip)
            return
        # The last batch overlaps the one before it, so that all have one width.
        lanes = builder.apply(arithmetic.minimum, constant(width), as_value(count))
        last = builder.apply(arithmetic.subtract, as_value(count), lanes)
        start = builder.apply(arithmetic.multiply, trip, lanes)
        start = builder.apply(arithmetic.minimum, start, last)
        results = Batch(builder, varying, start, as_dim(lanes)).emit(function, operands)
        for target, result in zip(targets, results):
            builder.emit(memory.store, [lanes_of(builder, target, start, as_dim(lanes)), result])

    step = max(width, 1)
    trips = builder.apply(arithmetic.add, as_value(count), constant(step - 1))
    trips = builder.apply(floor_divide, trips, constant(step)) if step > 1 else trips
    if trips is ONE:
        fill(ZERO)
        return outputs
    is_ragged = isinstance(count, int) and count % step and count > 2 * step
    if is_ragged and count * work_of(function, elements_of) >= THREADED:  # type: ignore[operator]
        trips = builder.apply(arithmetic.subtract, trips, ONE)
        fill(trips)  # the others do not overlap, so threads can share them
    with builder.nested() as body:
        fill(builder.index_param(trips))
        body.results = [TRUE]
    builder.loop(trips, TRUE, [], body, [])
    return outputs


def tabulated(function: Function, lanes_first: bool, count: int | None = None) -> Function:
    """A function of all the lanes. Without `count`, the last parameter becomes their number."""
    pass_ = Transformer()
    pass_.add_params(function.params if count is None else function.params[:-1])
    operands = pass_.each(function.params[:-1])
    lanes = pass_[function.params[-1]] if count is None else count
    return pass_.finish(tabulate(pass_.builder, function, operands, lanes, lanes_first))

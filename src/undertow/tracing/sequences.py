"""Sequences whose length may be known only at run time: ranges, lists and their iterators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from undertow.ir import memory
from undertow.ir.arithmetic import (
    add,
    maximum,
    minimum,
    multiply,
    subtract,
)
from undertow.ir.nodes import (
    INT,
    ONE,
    ZERO,
    Value,
    as_value,
)
from undertow.tracing.composites import Composite
from undertow.tracing.ir_lists import IRList, promoted_form
from undertow.tracing.journal import NeedsIRList
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    ArrayTracer,
    is_traced,
    lift,
    require,
    view_of,
    wrap,
    wrap_length,
)


class Indexed:
    """A length and a way to get each item. `get` takes an index that is known to be in range."""

    def __init__(self, length: Any, get: Callable[[Any], Any], is_python: bool = False) -> None:
        self.length, self.get = length, get
        self.is_python = is_python  # reads from a Python list, best with constant indices


class IndexedIterator(Indexed):
    """What `zip`, `enumerate`, `reversed` and `map` return while staging."""

    def __init__(self, length: Any, get: Callable[[Any], Any], is_python: bool) -> None:
        super().__init__(length, get, is_python)
        self.position = 0
        current().journal.born(self)

    def __iter__(self) -> IndexedIterator:
        return self

    def __next__(self) -> Any:
        use_iterator(self)
        if self.position >= operator.index(self.length):
            raise StopIteration
        self.position += 1
        return self.get(self.position - 1)


def use_iterator(iterator: Any) -> None:
    if current().journal.is_spent(iterator):
        raise CannotStage("an iterator is used again after a compiled loop")
    if current().journal.is_shared_with_earlier_code(iterator):
        raise CannotStage(
            "an iterator made outside a compiled branch or loop is advanced inside it"
        )


class Range:
    """A `range` with traced bounds."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


def row(array: ArrayTracer, index: Any) -> Any:
    position = lift(index)
    if array.ndim == 1:
        return wrap(current().apply(memory.load, array.value, position))
    shape = tuple(map(as_value, array.ir.shape[1:]))
    steps = {(axis + 1, axis): ONE for axis in range(len(shape))}
    return view_of(array, memory.Window((position, *[ZERO] * len(shape)), shape, steps))


def range_length(start: Value, stop: Value, step: Any) -> Value:
    trace = current()
    if is_traced(step):
        require(step != 0, ValueError, "range() arg 3 must not be zero")
        span = wrap_length(stop) - wrap_length(start)
        return trace.apply(maximum, lift(-(-span // step)), ZERO)
    ends = (stop, start) if step > 0 else (start, stop)
    span = trace.apply(maximum, lift(wrap_length(ends[0]) - wrap_length(ends[1])), ZERO)
    return span if abs(step) == 1 else lift(-(-wrap_length(span) // abs(step)))


def _range_items(x: range | Range) -> Indexed:
    start, stop, step = lift(x.start, INT), lift(x.stop, INT), lift(x.step, INT)

    def get(index: Any) -> Any:
        trace = current()
        value = trace.apply(add, start, trace.apply(multiply, lift(index), step))
        # The index is in range only on this path, and a value from further out serves others.
        is_own = value.block is trace.builder.blocks[-1] and value is not lift(index)
        if is_own and step.constant is not None:
            low, high = (
                (start.bounds[0], stop.bounds[1] - 1)
                if x.step > 0
                else (stop.bounds[0] + 1, start.bounds[1])
            )
            if low <= high:
                value.bounds = max(low, value.bounds[0]), min(high, value.bounds[1])
        return wrap_length(value)

    return Indexed(wrap_length(range_length(start, stop, x.step)), get)


def python_item(items: Any, index: Any) -> Any:
    """An item of a Python list or tuple, at an index that may be traced."""
    if not is_traced(index) and type(items) is tuple:
        return items[index]
    items = promoted_form(items)
    if type(items) is IRList or not is_traced(index):
        return items[index]
    known = index.data()
    if known is not None:
        return items[known]
    if current().journal.regions:
        raise NeedsIRList(items)
    return IRList(items, [])[index]


def is_indexed(x: Any) -> bool:
    if type(x) is IndexedIterator:
        return x.position == 0
    if isinstance(x, Composite):
        return x.rows is not None
    return type(x) in (range, Range, ArrayTracer, IRList, list, tuple)


def as_indexed(x: Any) -> Indexed | None:
    """None for what can only be iterated one item at a time."""
    if type(x) is range or type(x) is Range:
        return _range_items(x)
    if type(x) is ArrayTracer:
        if not x.ndim:
            raise TypeError("iteration over a 0-d array")
        return Indexed(x.shape[0], lambda index: row(x, index))
    if isinstance(x, Composite) and x.rows is not None:
        return Indexed(*x.rows)
    if type(x) is IRList:
        return Indexed(x.length, x.get)
    if type(x) is list or type(x) is tuple:
        return Indexed(len(x), lambda index: python_item(x, index), is_python=True)
    if type(x) is IndexedIterator and x.position == 0:
        use_iterator(x)
        current().journal.spend(x)
        return Indexed(x.length, x.get, x.is_python)
    return None


def shortest(lengths: list[Any]) -> Any:
    value = lift(lengths[0])
    for length in lengths[1:]:
        value = current().apply(minimum, value, lift(length))
    return wrap_length(value)


def from_the_end(length: Any, index: Any) -> Any:
    trace = current()
    value = trace.apply(subtract, trace.apply(subtract, lift(length), ONE), lift(index))
    return wrap_length(value)

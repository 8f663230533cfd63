"""Sequences whose length may be known only at run time: IR lists, ranges and their iterators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from undertow.ir import memory
from undertow.ir.arithmetic import (
    add,
    less,
    less_equal,
    logical_and,
    maximum,
    minimum,
    multiply,
    select,
    subtract,
)
from undertow.ir.nodes import INT, ONE, ZERO, Value, as_value, constant
from undertow.tracing.composites import Composite
from undertow.tracing.joins import Form, Unjoinable, form_of, widen
from undertow.tracing.journal import NeedsIRList
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace, current
from undertow.tracing.tracers import (
    ArrayTracer,
    Method,
    is_traced,
    lift,
    require,
    view_of,
    wrap,
    wrap_length,
)
from undertow.trees.reach import Sealed

# A loop over at most this many items is unrolled, if that lets its lists stay Python lists.
SHORT = 16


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


class Forwarding:
    """The sole item of a Python list that became an IR list. Every hook looks through it."""

    __slots__ = ("promoted",)

    def __init__(self, promoted: IRList) -> None:
        self.promoted = promoted


class IRList(Sealed):
    """A Python list, kept as one IR list for each leaf of its items."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, items: Any, additions: list[Any]) -> None:
        trace = current()
        examples = [*items, *additions]
        if not examples:
            raise CannotStage("a list shrinks in a compiled branch or loop")
        self.form: Form = form_of(examples[0])
        for example in examples[1:]:
            self.form = widen(self.form, example)
        if not self.form.types() or self.form.has_text:
            raise CannotStage("a list of run-time length holds something other than numbers")
        types = [replace(type, is_list=True) for type in self.form.types()]
        self.columns = [trace.builder.declare(memory.new_list, type) for type in types]
        self.trace_of, self.kind = trace, type(items)
        for item in items:
            self.append(item)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def _leaves(self, item: Any) -> list[Value]:
        wider = widen(self.form, item)
        if wider.types() != self.form.types():
            raise Unjoinable(self.form, form_of(item))
        if wider != self.form:
            self.form = wider
            self.trace_of.journal.revision += 1
        return self.form.leaves(item)

    def append(self, item: Any) -> None:
        for column, leaf in zip(self._columns(), self._leaves(item)):
            self.trace_of.emit(memory.append, [column, leaf])

    def _columns(self) -> list[Value]:
        if not self.columns[0].in_scope:
            raise CannotStage("a list of run-time length outlives the branch or loop that made it")
        return self.columns

    @property
    def length(self) -> Any:
        return wrap_length(self.trace_of.apply(memory.length, self._columns()[0]))

    def get(self, index: Any) -> Any:
        builder = self.trace_of.builder
        items = (
            builder.declare(memory.get_item, c.type.item, c, lift(index)) for c in self._columns()
        )
        return self.form.build(items)

    def drop_last(self) -> None:
        for column in self._columns():
            self.trace_of.builder.declare(memory.pop, column.type.item, column)

    def _position(self, index: Any) -> Any:
        if isinstance(index, slice):
            raise CannotStage("a slice of a list of run-time length is assigned to")
        return wrap_length(checked_index(index, self.length))

    def __getitem__(self, index: Any) -> Any:
        return self.get(self._position(index))

    def __setitem__(self, index: Any, item: Any) -> None:
        position = lift(self._position(index))
        for column, leaf in zip(self._columns(), self._leaves(item)):
            self.trace_of.emit(memory.set_item, [column, leaf, position])

    def __getattr__(self, name: str) -> Any:
        if name in ("extend", "pop", "copy"):
            return Method(getattr(list, name), self)
        if not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute '{name}'")
        raise CannotStage(f"`{name}` of a list of run-time length is not supported")

    def __len__(self) -> int:
        raise CannotStage("the length of this list is known only at run time")

    def __iter__(self) -> Iterator[Any]:
        raise CannotStage("the length of this list is known only at run time")


class Rows(NamedTuple):
    """Stands for `*items` among the arguments of `zip`."""

    items: IRList


class _PromotedTuples(Extension):
    def __init__(self, trace: Trace) -> None:
        self.by_id: dict[int, tuple[tuple[Any, ...], IRList]] = {}


def holds_numbers(request: NeedsIRList) -> bool:
    forms = map(form_of, (*request.items, *request.additions))
    return all(form.types() and not form.has_text for form in forms)


def promote(request: NeedsIRList) -> None:
    """Turn a Python list or tuple into an IR list, under all its names."""
    trace, items = current(), request.items
    if type(items) not in (list, tuple):
        raise CannotStage(f"a {type(items).__name__} is indexed by a run-time value")
    promoted = IRList(items, request.additions)
    if type(items) is list:
        trace.journal.touch(items)
        items[:] = [Forwarding(promoted)]
    else:
        _PromotedTuples.of(trace).by_id[id(items)] = items, promoted


def promoted_form(items: Any) -> Any:
    """The IR list that took this list's or tuple's place, or else the argument."""
    if type(items) is list:
        return items[0].promoted if len(items) == 1 and type(items[0]) is Forwarding else items
    _, promoted = _PromotedTuples.of(current()).by_id.get(id(items), (None, None))
    return promoted if promoted is not None and promoted.columns[0].in_scope else items


def checked_index(index: Any, length: Any) -> Value:
    """A position from 0 for an index that may be negative, checked against the length."""
    if type(index) is int and type(length) is int and 0 <= index < length:
        return constant(index)
    trace = current()
    position, size = lift(index, INT), lift(length)
    if not trace.checks_indices:
        return trace.apply(add, position, size) if position.bounds[1] < 0 else position
    if position.bounds[0] < 0:
        is_negative = trace.apply(less, position, ZERO)
        position = trace.apply(select, is_negative, trace.apply(add, position, size), position)
    tests = trace.apply(less_equal, ZERO, position), trace.apply(less, position, size)
    require(wrap(trace.apply(logical_and, *tests)), IndexError, "an index is out of bounds")
    return position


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

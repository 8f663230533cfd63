"""Sequences whose length may be known only at run time: IR lists, ranges and their iterators."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from undertow.trees.nodes import refill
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
from undertow.ir.nodes import FLOAT, INT, ONE, ZERO, DType, Type, Value, array_type, as_value, constant
from undertow.tracing.composites import Composite
from undertow.tracing.joins import Fixed, Form, Number, Record, Shaped, Unjoinable, form_of, join, widen
from undertow.tracing.journal import Forwarding, NeedsIRList, forwarded
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace, call, current
from undertow.tracing.tracers import (
    ArrayTracer,
    Method,
    Kinds,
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


class Lesson(enum.Enum):
    """What a staging has found out about its lists too late, for the next one."""

    ZEROS_ARE_FLOATS = enum.auto()  # as in `[0] * n`
    ROWS_GROW = enum.auto()


class _Rows(Extension):
    """A row may have several stand-ins, so all those of one dtype share a form."""

    def __init__(self, trace: Trace) -> None:
        self.forms: dict[DType, Form] = {}
        self.are_written = False


@dataclass
class Row(Form):
    """A list of numbers that keeps its length. It is held in an array, and so by reference."""

    dtype: DType
    length: int | None

    def __str__(self) -> str:
        return f"a list of {self.dtype}"

    @staticmethod
    def of(form: Form) -> Row | None:
        if type(form) is Row or Lesson.ROWS_GROW in current().lessons:
            return form if type(form) is Row else None
        if type(form) is _SameList and form.value.kind is list:
            items = form.value
            length = items.columns[0].shape[0] if items.is_row else None
            number = items.form if items.is_row else _for_later_floats(items.form)
        elif type(form) is Record and form.cls is list and form.parts:
            parts = [form_of(x.value) if type(x) is Fixed else x for x in form.parts.values()]
            if not all(type(part) is Number for part in parts):
                return None
            number, length = functools.reduce(join, parts), len(parts)
            number = _for_later_floats(number) if _is_one_integer(form.example) else number
        else:
            return None
        if type(number) is not Number or number.has_two_precisions:
            return None
        return Row(number.dtype, length if type(length) is int else None)

    def joined(self, other: Form) -> Form | None:
        if type(other) is Record and other.cls is list and not other.parts:
            return Row(self.dtype, None)
        row = Row.of(other)
        if row is None or (row.dtype != self.dtype and {row.dtype, self.dtype} != {INT, FLOAT}):
            return None
        length = self.length if self.length == row.length else None
        return Row(np.promote_types(self.dtype, row.dtype), length)

    def types(self) -> list[Type]:
        return [array_type(self.dtype, (self.length,))]

    def leaves(self, x: Any) -> list[Value]:
        trace, items = current(), forwarded(x)
        if type(items) is list:
            is_own = not trace.journal.is_shared_with_earlier_code(items)
        else:
            is_own = items.columns[0].block is trace.builder.blocks[-1]
        if type(items) is IRList and items.is_row:
            if items.columns[0].dtype != self.dtype:
                trace.lessons.add(Lesson.ZEROS_ARE_FLOATS)
                raise Unjoinable(form_of(items), self)
        elif not is_own or trace.journal.is_sealed(items):  # earlier code would miss the writes
            raise Unjoinable(form_of(items), self)
        else:
            items = self._moved(items)
        trace.will_write(array := items.checked_columns()[0])
        return [array]

    def _moved(self, items: Any) -> IRList:
        trace, forms = current(), _Rows.of(current()).forms
        own = [items.form] if type(items) is IRList else [*map(form_of, items)]
        if known := forms.get(self.dtype):
            own.append(known)
        if not any(x.types() == [Type(self.dtype)] for x in own):
            own.append(form_of(self.dtype.type().item()))
        form = functools.reduce(join, own)
        if form.types() != [Type(self.dtype)]:
            raise Unjoinable(form_of(items), self)
        trace.journal.revision += known is not None and form != known
        forms[self.dtype], array = form, lift(call(np.array, items, self.dtype))
        trace.journal.fixed_lists += 1
        if type(items) is IRList:
            items.columns, items.is_row = [array], True
            return items
        items[:] = [Forwarding(row := self.build(iter([array])))]
        return row

    def build(self, leaves: Iterator[Value]) -> IRList:
        row = object.__new__(IRList)
        row.columns, row.is_row, row.trace_of, row.kind = [next(leaves)], True, current(), list
        return row


class _SameList(Fixed):
    def joined(self, other: Form) -> Form | None:
        return (row := Row.of(self)) and row.joined(other)


def _is_one_integer(items: Any) -> bool:
    return all(type(x) is int and x == items[0] for x in items)


def _for_later_floats(form: Form) -> Form:
    is_due = form == Number(frozenset([int])) and Lesson.ZEROS_ARE_FLOATS in current().lessons
    return Number(frozenset([int, float])) if is_due else form


def _item_form(items: Any, additions: list[Any]) -> Form:
    examples = [forwarded(x) if type(x) is list else x for x in (*items, *additions)]
    if not examples:
        raise CannotStage("a list shrinks in a compiled branch or loop")
    # Short lists that are only collected do better taken apart.
    if not additions or any(type(x) is IRList or len(x) > SHORT for x in _lists(examples)):
        forms = [form_of(x) for x in examples]
        rows = [Row.of(x) for x in forms if not (type(x) is Record and not x.parts)]
        if rows and all(rows):
            return functools.reduce(join, forms, rows[0])  # type: ignore[arg-type]
    form = functools.reduce(widen, examples[1:], form_of(examples[0]))
    return _for_later_floats(form) if not additions and _is_one_integer(items) else form


def _lists(items: list[Any]) -> list[Any]:
    return [x for x in items if type(x) in (list, IRList)]


class IRList(Sealed, Shaped):
    """A Python list, kept as one IR list for each leaf of its items, or as a row in one array."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, items: Any, additions: list[Any]) -> None:
        trace = current()
        self._form, self.is_row = _item_form(items, additions), False
        if not self.form.types():
            raise CannotStage("a list that changes its length here holds objects without numbers")
        types = [replace(type, is_list=True) for type in self.form.types()]
        self.columns = [trace.builder.declare(memory.new_list, type) for type in types]
        self.trace_of, self.kind = trace, type(items)
        for item in items:
            self.append(item)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    @property
    def form(self) -> Form:
        return _Rows.of(self.trace_of).forms[self.columns[0].dtype] if self.is_row else self._form

    @property
    def may_be_written_elsewhere(self) -> bool:
        return self.is_row and _Rows.of(self.trace_of).are_written

    def as_form(self) -> Form:
        return _SameList(self)

    def _leaves(self, item: Any) -> list[Value]:
        form, trace = self.form, self.trace_of
        wider = widen(form, item)
        if wider.types() != form.types():
            if type(form) in (Number, Row) and form.types()[0].dtype == INT:
                trace.lessons.add(Lesson.ZEROS_ARE_FLOATS)
            raise Unjoinable(form, form_of(item))
        if wider != form:
            self._form, trace.journal.revision = wider, trace.journal.revision + 1
            if self.is_row:
                _Rows.of(trace).forms[self.columns[0].dtype] = wider
        return wider.leaves(item)

    def _growing_columns(self) -> list[Value]:
        if self.is_row:
            self.trace_of.lessons.add(Lesson.ROWS_GROW)
            raise CannotStage("a list inside another list changes its length")
        return self.checked_columns()

    def append(self, item: Any) -> None:
        for column, leaf in zip(self._growing_columns(), self._leaves(item)):
            self.trace_of.emit(memory.append, [column, leaf])

    def checked_columns(self) -> list[Value]:
        if not self.columns[0].in_scope:
            raise CannotStage("a list of run-time length outlives the branch or loop that made it")
        return self.columns

    @property
    def length(self) -> Any:
        first = self.checked_columns()[0]
        return wrap_length(
            first.shape[0] if self.is_row else self.trace_of.apply(memory.length, first)
        )

    def get(self, index: Any) -> Any:
        builder, columns, position = self.trace_of.builder, self.checked_columns(), lift(index)
        if self.is_row:
            return self.form.build(iter([builder.apply(memory.load, columns[0], position)]))
        return self.form.build(
            builder.declare(memory.get_item, x.type.item, x, position) for x in columns
        )

    def drop_last(self) -> None:
        for column in self._growing_columns():
            self.trace_of.builder.declare(memory.pop, column.type.item, column)

    def _position(self, index: Any) -> Any:
        if isinstance(index, slice):
            raise CannotStage("a slice of a list of run-time length is assigned to")
        return wrap_length(checked_index(index, self.length))

    def __getitem__(self, index: Any) -> Any:
        return self.get(self._position(index))

    def __setitem__(self, index: Any, item: Any) -> None:
        position = lift(self._position(index))
        write = memory.store if self.is_row else memory.set_item
        _Rows.of(self.trace_of).are_written |= self.is_row
        for column, leaf in zip(self.checked_columns(), self._leaves(item)):
            self.trace_of.emit(write, [column, leaf, position])

    def __getattr__(self, name: str) -> Any:
        if name in ("extend", "pop", "copy"):
            return Method(getattr(list, name), self)
        if not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute '{name}'")
        raise CannotStage(f"`{name}` of a list of run-time length is not supported")

    def __len__(self) -> int:
        if is_traced(length := self.length):
            raise CannotStage("the length of this list is known only at run time")
        return length  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        return map(self.get, range(len(self)))


class Rows(NamedTuple):
    """Stands for `*items` among the arguments of `zip`."""

    items: IRList


class _PromotedTuples(Extension):
    def __init__(self, trace: Trace) -> None:
        self.by_id: dict[int, tuple[tuple[Any, ...], IRList]] = {}


def can_promote(request: NeedsIRList) -> bool:
    try:
        return bool(_item_form(request.items, request.additions).types())
    except CannotStage:
        return False


def is_better_unrolled(request: NeedsIRList) -> bool:
    """Whether an IR list could not hold its items, or would keep them from being changed."""
    if not can_promote(request):
        return True
    form = _item_form(request.items, request.additions)
    is_mutable = isinstance(form, Record) and not issubclass(form.cls, tuple)
    is_wanted_whole = form.has_text and not request.additions
    return is_wanted_whole or (is_mutable and current().speculates)


def promote(request: NeedsIRList) -> None:
    """Turn a Python list or tuple into an IR list, under all its names."""
    trace, items = current(), request.items
    if not (type(items) is tuple or isinstance(items, list)):
        raise CannotStage(f"a {type(items).__name__} is indexed by a run-time value")
    promoted = IRList(items if type(items) is tuple else list.copy(items), request.additions)
    if isinstance(items, list):
        trace.journal.touch(items)
        refill(items, {0: Forwarding(promoted)})
    else:
        _PromotedTuples.of(trace).by_id[id(items)] = items, promoted


def promoted_form(items: Any) -> Any:
    """The IR list that took this list's or tuple's place, or else the argument."""
    if isinstance(items, list):
        return forwarded(items)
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

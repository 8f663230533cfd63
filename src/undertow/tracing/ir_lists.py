"""Python lists that compiled code changes or indexes, kept in the IR."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from undertow.ir import memory
from undertow.ir.arithmetic import (
    add,
    less,
    less_equal,
    logical_and,
    select,
)
from undertow.ir.nodes import (
    FLOAT,
    INT,
    ZERO,
    DType,
    Type,
    Value,
    array_type,
    constant,
)
from undertow.tracing.joins import (
    Fixed,
    Form,
    Number,
    Record,
    Shaped,
    Unjoinable,
    form_of,
    join,
    widen,
)
from undertow.tracing.journal import Forwarding, NeedsIRList, forwarded
from undertow.tracing.lessons import GetsFloats, Lesson
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace, call, current
from undertow.tracing.tracers import (
    Method,
    is_traced,
    lift,
    require,
    wrap,
    wrap_length,
)
from undertow.trees.nodes import refill
from undertow.trees.reach import Sealed

# A loop over at most this many items is unrolled, if that lets its lists stay Python lists.
SHORT = 16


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
        _Rows.of(current()).forms.setdefault(self.dtype, form_of(self.dtype.type().item()))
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
        if rows and rows[0] and all(rows):
            return functools.reduce(join, [rows[0], *forms])
    form = functools.reduce(widen, examples[1:], form_of(examples[0]))
    are_placeholders = _is_one_integer(items) or GetsFloats.of(items) in current().lessons
    return _for_later_floats(form) if are_placeholders and not additions else form


def _lists(items: list[Any]) -> list[Any]:
    return [x for x in items if type(x) in (list, IRList)]


class IRList(Sealed, Shaped):
    """A Python list, kept as one IR list for each leaf of its items, or as a row in one array."""

    __hash__ = None  # type: ignore[assignment]
    first_items: tuple[Any, ...] = ()

    def __init__(self, items: Any, additions: list[Any]) -> None:
        trace = current()
        self._form, self.is_row = _item_form(items, additions), False
        if not self.form.types():
            raise CannotStage("a list that changes its length here holds objects without numbers")
        types = [replace(type, is_list=True) for type in self.form.types()]
        self.columns = [trace.builder.declare(memory.new_list, type) for type in types]
        self.trace_of, self.kind, self.first_items = trace, type(items), tuple(items)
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
                trace.lessons |= {Lesson.ZEROS_ARE_FLOATS, GetsFloats.of(self.first_items)}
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
    promoted = IRList(list.copy(items) if isinstance(items, list) else items, request.additions)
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

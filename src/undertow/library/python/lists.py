"""The methods of lists, whose length may be known only at run time."""

from __future__ import annotations

from typing import Any

from undertow.capture.interpreter import operations
from undertow.capture.interpreter.compiled import call_compiled
from undertow.library.numpy.indexing import slice_span
from undertow.library.registering import always
from undertow.tracing.ir_lists import IRList, Row, checked_index
from undertow.tracing.joins import Record
from undertow.tracing.journal import forwarded
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import is_traced, lift, require, wrap_length


def original(function: Any, *args: Any, **kwargs: Any) -> Any:
    return call_compiled(current(), function, args, kwargs)


@always(list)
def list_(iterable: Any = ()) -> Any:
    if type(iterable) in (list, tuple) or not current().stages:
        return original(list, operations.iterate(iterable))
    return collected(iterable)


@with_hooks
def collected(iterable: Any) -> Any:
    return [x for x in iterable]


@always(list.copy)
def copy(items: Any) -> Any:
    return collected(items) if type(forwarded(items)) is IRList else original(list.copy, items)


@always(list.append)
def append(items: Any, item: Any) -> None:
    items = forwarded(items)
    items.append(item) if type(items) is IRList else original(list.append, items, item)


@always(list.extend)
def extend(items: Any, more: Any) -> None:
    if not current().stages or (type(items) is list and type(more) in (list, tuple)):
        original(list.extend, items, operations.iterate(more))
    else:
        _append_each(items, more)


@with_hooks
def _append_each(items: Any, more: Any) -> None:
    for x in more:
        list.append(items, x)


@always(list.pop)
def pop(items: Any, index: Any = -1) -> Any:
    if type(items := forwarded(items)) is not IRList:
        return original(list.pop, items, index)
    position = wrap_length(checked_index(index, items.length))
    item = items.get(position)
    if is_traced(index) or index != -1:
        _close_gap(items, position)
    items.drop_last()
    return item


@with_hooks
def _close_gap(items: Any, position: Any) -> None:
    for k in range(position + 1, len(items)):
        items[k - 1] = items[k]


@always(list.__getitem__)
def item(items: Any, key: Any) -> Any:
    if type(items := forwarded(items)) is not IRList:
        return original(list.__getitem__, items, key)
    if type(key) is not slice:
        return items[key]
    first, count, step = slice_span(key, lift(items.length))
    return _of_kind(items.kind, _stretch(items, wrap_length(first), wrap_length(count), step))


@with_hooks
def _stretch(items: Any, first: Any, count: Any, step: int) -> Any:
    return [items[first + k * step] for k in range(count)]


def columns(rows: IRList) -> list[Any]:
    """What `zip(*rows)` gives."""
    form, width = rows.form, rows.form.length if type(rows.form) is Row else None
    if isinstance(form, Record) and issubclass(form.cls, tuple | list):
        width = len(form.parts)
    if width is None:
        raise CannotStage("a list of run-time length, but not of tuples, is spread over `zip`")
    require(rows.length > 0, ValueError, "an empty list is spread over `zip`")
    return [_of_kind(tuple, _column(rows, k)) for k in range(width)]


@with_hooks
def _column(rows: Any, k: int) -> Any:
    return [row[k] for row in rows]


def _of_kind(kind: type, items: Any) -> Any:
    if type(items) is not IRList:
        return items if kind is list else tuple(items)
    items.kind = kind
    return items

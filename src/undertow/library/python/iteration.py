"""The builtins that iterate. While staging, they keep a sequence's length and getter in view."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.capture.interpreter import attributes, hooks, operations
from undertow.capture.interpreter.compiled import Hooked
from undertow.capture.staging.control import Variables, stage_branch
from undertow.capture.staging.generators import is_pushable
from undertow.library.python.lists import collected, columns, original
from undertow.library.python.numbers import to_int
from undertow.library.registering import always
from undertow.tracing.ir_lists import IRList, Rows
from undertow.tracing.journal import UNBOUND, forwarded
from undertow.tracing.registry import overlay
from undertow.tracing.sequences import (
    Indexed,
    IndexedIterator,
    Range,
    as_indexed,
    from_the_end,
    is_indexed,
    shortest,
)
from undertow.tracing.stand_ins import see
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import ArrayTracer, is_traced, require


@always(len)
def len_(x: Any) -> Any:
    if type(x) in (ArrayTracer, IRList, Range):
        require(type(x) is not ArrayTracer or x.ndim > 0, TypeError, "len() of unsized object")
        return as_indexed(x).length  # type: ignore[union-attr]
    method = attributes.special_method(x, "__len__")
    if method is UNBOUND and type(x) is Subclassed:
        return len_(x.parts[0])
    if method is UNBOUND and (items := forwarded(x)) is not x:
        return items.length
    return original(len, x) if method is UNBOUND else call(method)


@overlay(range)
def range_(*numbers: Any) -> Any:
    if any(isinstance(n, float) or (is_traced(n) and n.dtype.kind == "f") for n in numbers):
        raise TypeError("'float' object cannot be interpreted as an integer")
    ends = slice(*map(to_int, numbers))
    return Range(
        0 if ends.start is None else ends.start, ends.stop, 1 if ends.step is None else ends.step
    )


def _combined(sources: list[Any], combine: Callable[..., Any], strict: bool = False) -> Any:
    """An iterator over `combine(index, *items)`, or None if some source has no getter."""
    trace = current()
    if not trace.stages or not sources or not all(map(is_indexed, sources)):
        return None
    if len({id(x) for x in sources if type(x) is IndexedIterator}) < sum(
        type(x) is IndexedIterator for x in sources
    ):
        return None  # one iterator, advanced in turns
    parts: list[Indexed] = [part for x in sources if (part := as_indexed(x))]
    for part in parts[1:] if strict else ():
        require(part.length == parts[0].length, ValueError, "zip() arguments differ in length")
    return IndexedIterator(
        shortest([part.length for part in parts]),
        lambda index: combine(index, *(see(part.get(index)) for part in parts)),
        any(part.is_python for part in parts),
    )


@always(zip)
def zip_(*sources: Any, strict: bool = False) -> Any:
    if sources and type(sources[0]) is Rows:
        return original(iter, columns(sources[0].items))
    iterables = [operations.iterate(x) for x in sources]
    return _combined(iterables, lambda index, *items: items, strict) or original(
        zip, *iterables, strict=strict
    )


@always(enumerate)
def enumerate_(iterable: Any, start: Any = 0) -> Any:
    iterable = operations.iterate(iterable)
    if is_pushable(iterable):
        return _numbered(iterable, to_int(start))
    return _combined([iterable], lambda index, item: (index + start, item)) or original(
        enumerate, iterable, start
    )


@with_hooks
def _numbered(items: Any, number: Any) -> Iterator[tuple[Any, Any]]:
    for item in items:
        yield number, item
        number += 1


@always(map)
def map_(function: Any, *sources: Any) -> Any:
    iterables = [operations.iterate(x) for x in sources]
    if len(iterables) == 1 and is_pushable(iterables[0]):
        return _mapped(function, *iterables)
    return _combined(iterables, lambda index, *items: call(function, *items)) or original(
        map, Hooked(function), *iterables
    )


@with_hooks
def _mapped(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        yield function(item)


@always(reversed)
def reversed_(x: Any) -> Any:
    if (method := attributes.special_method(x, "__reversed__")) is not UNBOUND:
        return call(method)
    if type(x) is np.ndarray and x.ndim:
        return iter_(x[::-1])
    items = as_indexed(x) if current().stages and type(x) is not IndexedIterator else None
    if items is None:
        return original(reversed, x)
    return IndexedIterator(
        items.length, lambda index: items.get(from_the_end(items.length, index)), items.is_python
    )


@always(iter)
def iter_(x: Any, *sentinel: Any) -> Any:
    return (
        original(iter, Hooked(x), *sentinel) if sentinel else original(iter, operations.iterate(x))
    )


@always(next)
def next_(iterator: Any, *default: Any) -> Any:
    return original(
        next,
        operations.iterate(iterator)
        if attributes.special_method(iterator, "__next__") is not UNBOUND
        else iterator,
        *default,
    )


def _iterating(function: Any) -> None:
    always(function)(
        lambda *args, **options: original(function, *map(operations.iterate, args), **options)
    )


for _function in (tuple, set, frozenset, sorted, dict):
    _iterating(_function)


@always(sum)
def sum_(iterable: Any, start: Any = 0) -> Any:
    if isinstance(start, str | bytes):
        return sum((), start)  # which refuses
    if is_pushable(iterable):  # a filter may skip the term that turns the 0 into an array
        iterable = collected(iterable)
    if type(iterable) in (list, tuple) and all(type(x) in (int, float) for x in (start, *iterable)):
        return sum(iterable, start)
    return _sum(iterable, start)


@with_hooks
def _sum(iterable: Any, total: Any) -> Any:
    for x in iterable:
        total = total + x
    return total


def _extreme(
    function: Any, comparison: str, *args: Any, key: Any = None, default: Any = UNBOUND
) -> Any:
    if len(args) != 1 and (default is not UNBOUND or not args):
        raise TypeError(
            f"{function.__name__}() needs one iterable, or several values and no default"
        )
    items = operations.iterate(args[0]) if len(args) == 1 else args
    if not current().stages:
        return original(
            function, items, key=key, **({} if default is UNBOUND else {"default": default})
        )
    items = collected(items) if is_pushable(items) else items
    if type(items) in (ArrayTracer, IRList) and key is None and default is UNBOUND:
        require(len_(items) > 0, ValueError, f"{function.__name__}() of an empty sequence")
        return _extreme_by_loop(items, comparison)
    scored = [(x if key is None else call(key, x), x) for x in items]
    if not scored:
        return function([]) if default is UNBOUND else default
    best = scored[0]
    for candidate in scored[1:]:
        is_better = hooks.truth(operations.binary(comparison, candidate[0], best[0]))
        best = stage_branch(is_better, lambda c=candidate: c, lambda b=best: b, Variables())  # type: ignore[misc]
    return best[1]


@with_hooks
def _extreme_by_loop(items: Any, comparison: str) -> Any:
    best = items[0]
    for x in items:
        if x < best if comparison == "lt" else x > best:
            best = x
    return best


always(min)(functools.partial(_extreme, min, "lt"))
always(max)(functools.partial(_extreme, max, "gt"))


@with_hooks
def _finds(iterable: Any, wanted: bool) -> Any:
    for x in iterable:
        if bool(x) == wanted:
            return True
    return False


always(any)(lambda iterable: _finds(iterable, True))
always(all)(lambda iterable: hooks.negate(_finds(iterable, False)))

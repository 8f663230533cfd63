"""`itertools` and NumPy's index iterators as generators, whose loops can be staged."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.capture.staging.generators import is_pushable
from undertow.library.python.lists import collected, original
from undertow.library.python.numbers import to_int
from undertow.library.registering import always
from undertow.tracing.ir_lists import IRList
from undertow.tracing.sequences import Indexed, IndexedIterator, Range, as_indexed
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import ArrayTracer, is_scalar, require

Items = Iterator[Any]


def _can_be_long(x: Any) -> bool:
    """Python's own containers may hold any objects, which only an unrolled loop can change."""
    return type(x) in (range, Range, ArrayTracer, IRList, IndexedIterator) or is_pushable(x)


def _staged(target: Any, applies: Callable[..., bool]) -> Callable[[Any], Any]:
    """The original serves wherever there is no loop to gain."""

    def register(function: Any) -> Any:
        def overlaid(*args: Any, **kwargs: Any) -> Any:
            if not current().stages or not applies(*args):
                return original(target, *args, **kwargs)
            return function(*args, **kwargs)

        always(target)(overlaid)
        return function

    return register


def _first_is_long(first: Any = None, *others: Any) -> bool:
    return _can_be_long(first)


def _all_are_long(*sources: Any) -> bool:
    def is_numbers(x: Any) -> bool:
        return type(x) in (tuple, list) and all(map(is_scalar, x))

    return any(map(_can_be_long, sources)) and all(
        _can_be_long(x) or is_numbers(x) for x in sources
    )


def _are_numbers(*args: Any) -> bool:
    return all(map(is_scalar, args))


def _pool(source: Any) -> Any:
    """Its items as they are now, since these iterators read them all at the start."""
    if type(source) is ArrayTracer:
        return source.copy() if source.ndim == 1 else source
    return source if type(source) in (range, Range, tuple) else collected(source)


@_staged(itertools.product, _all_are_long)
def product(*sources: Any, repeat: int = 1) -> Items:
    require(repeat >= 0, ValueError, "repeat argument cannot be negative")
    return _product(tuple(map(_pool, sources)) * operator.index(repeat))  # type: ignore[no-any-return]


@with_hooks
def _product(pools: tuple[Any, ...]) -> Items:
    if not pools:
        yield ()
        return
    for first in pools[0]:
        for rest in _product(pools[1:]):
            yield (first, *rest)


def _selections(positions: Callable[..., Items], iterable: Any, r: Any = None) -> Items:
    pool = as_indexed(see(_pool(iterable)))
    assert pool is not None
    r = operator.index(pool.length if r is None else r)
    require(r >= 0, ValueError, "r must be non-negative")
    return _selected(pool, positions(pool.length, r))  # type: ignore[no-any-return]


@with_hooks
def _selected(pool: Indexed, positions: Items) -> Items:
    for chosen in positions:
        yield tuple([pool.get(k) for k in chosen])


@with_hooks
def _rising(gap: int, start: Any, length: Any, r: int) -> Items:
    if r == 0:
        yield ()
        return
    for first in range(start, length):
        for rest in _rising(gap, first + gap, length, r - 1):
            yield (first, *rest)


@with_hooks
def _distinct(length: Any, r: int) -> Items:
    if r == 0:
        yield ()
        return
    for first in range(length):
        for rest in _distinct(length - 1, r - 1):
            yield (first, *[k + (k >= first) for k in rest])


for _target, _positions in (
    (itertools.combinations, functools.partial(_rising, 1, 0)),
    (itertools.combinations_with_replacement, functools.partial(_rising, 0, 0)),
    (itertools.permutations, _distinct),
):
    _staged(_target, _first_is_long)(functools.partial(_selections, _positions))


@_staged(np.ndindex, lambda *shape: True)
def ndindex(*shape: Any) -> Items:
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for n in shape:
        require(n >= 0, ValueError, "negative dimensions are not allowed")
    return _product(tuple(call(range, n) for n in shape))  # type: ignore[no-any-return]


@_staged(itertools.count, _are_numbers)
@with_hooks
def count(start: Any = 0, step: Any = 1) -> Items:
    while True:
        yield start
        start = start + step


@_staged(
    itertools.islice, lambda *args: len(args) == 2 and is_pushable(args[0]) and is_scalar(args[1])
)
def islice(items: Any, stop: Any) -> Items:
    require(isinstance(stop, int | np.integer) and stop >= 0, ValueError, "islice() needs a count")
    return _first(items, to_int(stop))  # type: ignore[no-any-return]


@with_hooks
def _first(items: Any, stop: Any) -> Items:
    taken = 0
    if stop > 0:
        for item in items:
            yield item
            taken += 1
            if taken == stop:
                break


@_staged(itertools.chain, _all_are_long)
@with_hooks
def chain(*sources: Any) -> Items:
    for source in sources:
        yield from source


@_staged(itertools.pairwise, _first_is_long)
@with_hooks
def pairwise(items: Any) -> Items:
    before, has_started = None, False
    for item in items:
        if has_started:
            yield before, item
        before, has_started = item, True


@_staged(itertools.takewhile, lambda predicate, items: _can_be_long(items))
@with_hooks
def takewhile(predicate: Any, items: Any) -> Items:
    for item in items:
        if not predicate(item):
            break
        yield item

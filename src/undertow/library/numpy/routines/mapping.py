"""The functions that call one of the user's on each element or slice.

They apply to plain arguments too, as that function may close over a differentiated value.
"""

from __future__ import annotations

import itertools
import math
import operator
import re
from typing import Any

import numpy as np

from undertow.capture.interpreter import compiled
from undertow.errors import CheckFailed
from undertow.library.arrays import empty, to_array, to_axis
from undertow.library.numpy import creation
from undertow.library.numpy.shapes import moveaxis
from undertow.library.registering import always
from undertow.library.samples import CUBE, MATRIX, SHORT, VECTOR, Expression
from undertow.tracing.registry import Case
from undertow.tracing.stand_ins import holds_tracer, is_stand_in, untraced
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import dispatch, is_array, is_scalar, require


def _is_numeric(x: Any) -> bool:
    if type(x) in (list, tuple):
        return all(map(_is_numeric, x))
    return is_stand_in(x) or is_scalar(x) or (is_array(x) and x.dtype.kind in "biuf")


def _plain_call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """For data that is not numbers, which only NumPy itself can loop over."""
    return compiled.call_compiled(current(), function, args, kwargs)


@with_hooks
def _collected(function: Any, count: Any, first: Any, dtypes: Any, start: int) -> Any:
    """A buffer for each result of `function(i)`. Before `start` it holds those in `first`."""
    buffers = _buffers(count, first, dtypes)
    for i in range(start, count):
        _store(buffers, i, function(i))
    return buffers


def _results(result: Any) -> tuple[Any, ...]:
    return result if type(result) is tuple else (result,)


def _buffers(count: Any, first: Any, dtypes: Any) -> tuple[Any, ...]:
    samples = [to_array(creation.array(x)) for x in _results(first)]
    dtypes = dtypes or [x.dtype for x in samples]
    buffers = tuple(empty((count, *x.shape), d) for x, d in zip(samples, dtypes, strict=True))
    _store(buffers, 0, first)
    return buffers


def _store(buffers: tuple[Any, ...], i: Any, result: Any) -> None:
    for buffer, x in zip(buffers, _results(result), strict=True):
        buffer[i] = x


def _plain_where_possible(buffer: Any) -> Any:
    """Concrete capture keeps passive data in plain arrays."""
    data = None if current().stages else buffer.data()
    return buffer if data is None else data.copy()


def _as_batches(x: Any, batch: tuple[Any, ...], core_rank: int) -> Any:
    core = x.shape[x.ndim - core_rank :]
    return to_array(np.broadcast_to(x, batch + core).copy()).reshape(math.prod(batch), *core)


def mapped(function: Any, arrays: list[Any], dtype: Any) -> Any:
    """As a ufunc of one result would be."""
    shape = dispatch(np.broadcast_shapes, *(x.shape for x in arrays))
    columns, count = [_as_batches(x, shape, 0) for x in arrays], math.prod(shape)

    def at(i: Any) -> Any:
        return call(function, *(column[i] for column in columns))

    return _filled(empty((count,), dtype), at).reshape(shape)


@with_hooks
def _filled(buffer: Any, function: Any) -> Any:
    for i in range(len(buffer)):
        buffer[i] = function(i)
    return buffer


@always(
    np.vectorize.__call__,
    cases=[
        Expression("np.vectorize(lambda x, y: x * y if x > 0 else y)(a, y=b)", a=MATRIX, b=SHORT),
        Expression("np.vectorize(lambda k: (k * c, k > 1), [float, bool])([1, 2])", c=0.3),
        Expression("np.vectorize(lambda v: v @ v, signature='(n)->()')(a)", a=MATRIX),
    ],
)
def vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, excluded, otypes, signature, cache = (
        call(getattr, self, name) for name in ("pyfunc", "excluded", "otypes", "signature", "cache")
    )
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    keys = [key for key in given if key not in excluded]
    is_numeric = all(_is_numeric(given[key]) for key in keys) and not set(otypes or "") & set("OSU")
    if function is np._NoValue or not (keys and is_numeric):
        return _plain_call(np.vectorize.__call__, self, *args, **kwargs)
    cores = (
        re.findall(r"\((.*?)\)", signature.partition("->")[0]) if signature else [""] * len(keys)
    )
    ranks = [len(re.findall(r"\w+", core)) for core in cores]
    arrays = [to_array(given[key]) for key in keys]
    shapes = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)]
    batch = dispatch(np.broadcast_shapes, *shapes)
    columns = [_plain_where_possible(_as_batches(x, batch, rank)) for x, rank in zip(arrays, ranks)]
    if not current().stages and 0 in batch:
        return _plain_call(np.vectorize.__call__, self, *untraced(args), **untraced(kwargs))

    def at(i: Any, as_numpy: bool = False) -> Any:
        items = (column[i] if signature or as_numpy else column[i].item() for column in columns)
        values = {**given, **dict(zip(keys, items))}
        return call(function, *(values.pop(k) for k in range(len(args))), **values)

    if otypes and len(otypes) == 1 and not signature:  # which may be given no elements
        return _plain_where_possible(_filled(empty((math.prod(batch),), otypes), at).reshape(batch))
    require(math.prod(batch) > 0, ValueError, "np.vectorize is given no elements")
    # Without `otypes` or `cache`, NumPy makes an extra call to find the dtypes.
    probes = not (signature or otypes)
    first = at(0, probes)
    if not _is_numeric(first):
        require(
            not holds_tracer((*args, *kwargs.values())), CheckFailed, "a result is not a number"
        )
        return _plain_call(np.vectorize.__call__, self, *args, **kwargs)
    buffers = _collected(at, math.prod(batch), first, otypes, int(not probes or cache))
    results = tuple(_plain_where_possible(x.reshape(batch + x.shape[1:])) for x in buffers)
    return results[0] if len(results) == 1 else results


@always(
    np.apply_along_axis,
    cases=[
        Expression("target(lambda v, k: v[:2] * v[k], 1, a, 2)", a=CUBE),
        Case(np.sum, 0, MATRIX),
    ],
)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_numeric(arr):
        return _plain_call(np.apply_along_axis, func1d, axis, arr, *args, **kwargs)
    lines = moveaxis(arr, axis, -1) if holds_tracer(arr) else np.moveaxis(np.asarray(arr), axis, -1)
    batch = lines.shape[:-1]
    require(
        math.prod(batch) > 0,
        ValueError,
        "Cannot apply_along_axis when any iteration dimensions are 0",
    )

    def at(i: Any) -> Any:
        line = lines[dispatch(np.unravel_index, i, batch)] if batch else lines
        return (call(func1d, line, *args, **kwargs),)

    (buffer,) = _collected(at, math.prod(batch), at(0), None, 1)
    result, axis = buffer.reshape(batch + buffer.shape[1:]), to_axis(axis, lines.ndim)
    own = range(len(batch), result.ndim)
    return np.moveaxis(_plain_where_possible(result), own, range(axis, axis + len(own)))


@with_hooks
def _fill_piece(out: Any, x: Any, mask: Any, piece: Any, args: Any, kwargs: Any) -> None:
    if not callable(piece):
        out[mask] = piece
    elif mask.any():
        out[mask] = piece(x[mask], *args, **kwargs)


@always(
    np.piecewise,
    cases=[
        Expression("target(a, [a < 0, a > 1], [lambda v: c * v, c, np.sin])", a=VECTOR, c=0.3),
        Case(0.7, [False, True], [1, np.exp]),
    ],
)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x, masks = to_array(x), to_array(to_array(condlist).astype(bool))
    masks = masks[None] if masks.ndim == 0 or (masks.ndim == 1 and x.ndim) else masks
    pieces = list(funclist)
    conditions = [masks[k, ...] for k in range(len(masks))]
    if len(pieces) == len(conditions) + 1:
        conditions.append(to_array(~masks.any(0)))
    out = empty(x.shape, x.dtype)
    for mask, piece in zip(conditions, pieces, strict=True):
        parts = (np.atleast_1d(array) for array in (out, x, mask))
        _fill_piece(*parts, piece, args, kwargs)
    return _plain_where_possible(out)


@always(np.fromiter, cases=[Expression("target((x * x for x in a), float, 3)", a=VECTOR)])
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    count = operator.index(count)
    items = call(list, iter if count < 0 else call(itertools.islice, iter, count))
    require(call(len, items) >= count, ValueError, "iterator too short")
    return call(np.array, items, dtype)

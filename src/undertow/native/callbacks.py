"""The Python functions that compiled code calls. Arrays reach them as addresses and strides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from undertow.errors import CheckFailed
from undertow.ir import control
from undertow.ir.nodes import Op, Value


def _array_at(like: Value, words: Iterator[Any], owner: Any = None) -> Any:
    address = next(words)
    shape, strides = ([next(words) for _ in like.shape] for _ in range(2))
    if 0 in shape:
        return np.empty(shape, like.dtype)
    interface = {
        "version": 3,
        "data": (address, owner is not None and not owner.flags.writeable),
        "typestr": like.dtype.str,
        "shape": tuple(shape),
        "strides": tuple(stride * like.dtype.itemsize for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=owner))


def _reader(value: Value) -> Callable[[Iterator[Any]], Any]:
    if value.is_array:
        return functools.partial(_array_at, value)
    cell, kind = np.ctypeslib.as_ctypes_type(value.dtype), value.dtype.type
    return lambda words: kind(cell.from_address(next(words)).value)


def _writer(value: Value) -> Callable[[Iterator[Any], Any], None]:
    if value.is_array:
        return lambda words, data: _array_at(value, words).__setitem__(..., data)
    cell = np.ctypeslib.as_ctypes_type(value.dtype)
    return lambda words, data: setattr(
        cell.from_address(next(words)), "value", value.dtype.type(data).item()
    )


def evaluator(op: Op) -> Callable[..., None]:
    readers, writers = [*map(_reader, op.operands)], [*map(_writer, op.results)]
    function: Callable[..., Any] = functools.partial(op.primitive.evaluate, **op.attributes)
    if op.primitive is not control.python:  # the user's own calls keep their warnings
        function = np.errstate(all="ignore")(function)

    def evaluate(*descriptors: int) -> None:
        words = iter(descriptors)
        try:
            results = function(*[read(words) for read in readers])
        except (ArithmeticError, ValueError) as error:
            if hasattr(error, "__notes__"):  # from a user's rule, and Python would fare no better
                raise
            raise CheckFailed(str(error), op.location) from None
        for write, data in zip(writers, results if len(writers) > 1 else [results]):
            write(words, data)

    return evaluate


def exporter(arrays: list[Value]) -> Callable[..., Any]:
    """For the first of these results. It may be an argument, a view, or part of the workspace."""
    result, count = arrays[0], sum(1 + 2 * x.ndim for x in arrays)

    def export(*arguments: Any) -> Any:
        descriptor, owners = arguments[:count], arguments[count:]
        for owner in owners:
            low, high = byte_bounds(owner)
            if low <= descriptor[0] < high:
                view = _array_at(result, iter(descriptor), owner)
                is_same = (view.ctypes.data, view.shape, view.strides) == (
                    owner.ctypes.data,
                    owner.shape,
                    owner.strides,
                )
                return owner if is_same else view
        words = iter(descriptor)
        array, *others = (_array_at(x, words) for x in arrays)
        if any(np.may_share_memory(array, other) for other in others):
            raise CheckFailed("two results turn out to share memory")
        return array.copy()

    return export

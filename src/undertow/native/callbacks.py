"""The Python functions that compiled code calls. Arrays reach them as addresses and strides."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from undertow.errors import CheckFailed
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


def evaluator(op: Op) -> Callable[..., None]:
    def evaluate(*descriptors: int) -> None:
        words = iter(descriptors)
        operands = [_array_at(x, words)[... if x.is_array else ()] for x in op.operands]
        try:
            with np.errstate(all="ignore"):
                results = op.primitive.evaluate(*operands, **op.attributes)
        except (ArithmeticError, ValueError) as error:
            raise CheckFailed(str(error), op.location) from None
        for value, data in zip(op.results, results if len(op.results) > 1 else [results]):
            _array_at(value, words)[...] = data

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

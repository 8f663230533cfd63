"""The Python functions that compiled code calls. Arrays reach them as addresses and strides."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds

from undertow.engines.llvm.core import OUT_OF_MEMORY
from undertow.errors import CheckFailed, Location
from undertow.ir import control
from undertow.ir.nodes import Primitive, Type

# All of memory as one buffer, which is the quickest way to an array at an address.
_LOWEST = 64
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(_LOWEST))


def _words(type: Type) -> int:
    """In a descriptor: the address, the lengths and the strides."""
    return 1 + 2 * len(type.shape)


def _array_at(like: Type, words: Iterator[Any], owner: Any = None) -> Any:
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


def _viewer(value: Type, start: int) -> Callable[[Sequence[int]], Any]:
    """The array whose descriptor begins at `start`. A scalar is an array of no dimensions."""
    dtype, middle, end = value.dtype, start + 1 + len(value.shape), start + _words(value)
    size = dtype.itemsize

    def view(words: Sequence[int]) -> Any:
        if 0 in (shape := words[start + 1 : middle]):
            return np.empty(shape, dtype)
        strides = [size * stride for stride in words[middle:end]]
        return np.ndarray(shape, dtype, _MEMORY, words[start] - _LOWEST, strides)

    return view


def evaluator(
    primitive: Primitive,
    attributes: dict[str, Any],
    location: Location | None,
    operands: Sequence[Type],
    results: Sequence[Type],
) -> Callable[..., None]:
    types = [*operands, *results]
    viewers = list(map(_viewer, types, itertools.accumulate(map(_words, types), initial=0)))
    readers = [(view, x.is_array) for view, x in zip(viewers, operands)]
    writers = viewers[len(readers) :]
    function: Callable[..., Any] = functools.partial(primitive.evaluate, **attributes)
    if primitive is not control.python:  # the user's own calls keep their warnings
        function = np.errstate(all="ignore")(function)

    def evaluate(*words: int) -> None:
        try:
            found = function(*[v(words) if is_array else v(words)[()] for v, is_array in readers])
        except (ArithmeticError, ValueError, Warning) as error:
            if hasattr(error, "__notes__"):  # from a user's rule, and Python would fare no better
                raise
            raise CheckFailed(str(error), location) from None
        for view, data in zip(writers, found if len(writers) > 1 else [found]):
            view(words)[...] = data

    return evaluate


def exporter(arrays: list[Type]) -> Callable[..., Any]:
    """For the first of these results. It may be an argument, a view, or part of the workspace."""
    result, count = arrays[0], sum(map(_words, arrays))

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


def raiser(failures: Sequence[tuple[str, Location | None]]) -> Callable[[int], NoReturn]:
    def raise_for(status: int) -> NoReturn:
        if status != OUT_OF_MEMORY:
            raise CheckFailed(*failures[status - 1])
        raise MemoryError(
            "compiled code could not allocate an array, or the values that a loop saves for the "
            "reverse pass. To save fewer, pass memory_limit=<bytes> to grad or value_and_grad"
        )

    return raise_for

"""How arrays lie in memory: flags, strides, and views made from them."""

from __future__ import annotations

import inspect
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from undertow.errors import CheckFailed
from undertow.ir.memory import Window, root
from undertow.ir.nodes import INT, ONE, ZERO, as_value
from undertow.library.arrays import as_tuple, broadcast_shape, to_array, to_axis, to_shape
from undertow.library.numpy import creation
from undertow.library.registering import creates
from undertow.library.samples import CUBE, MATRIX, SHORT, VECTOR, Expression
from undertow.tracing.registry import Case, overlay
from undertow.tracing.sequences import use_iterator
from undertow.tracing.trace import current
from undertow.tracing.tracers import ArrayTracer, is_array, lift, require, view_of, wrap_length

_FLAG_NAMES = {
    name[0]: name for name in "c_contiguous f_contiguous writeable owndata aligned".split()
}


def _observed(array: ArrayTracer, name: str) -> Any:
    """For what the model of the layout leaves open."""
    return operator.attrgetter(name)(array.peek(f"an array's `{name}`"))


def _base(array: Any) -> None:
    """Only an array that owns its memory can say so: a base would expose other elements."""
    is_input = array.ir.op is None
    if root(array.ir) is not array.ir or (is_input and _observed(array, "base") is not None):
        current().refuse(
            "the `base` of a view is not supported", "keep a name for the array that it views"
        )


class Flags:
    """`array.flags`"""

    aligned, writebackifcopy = True, False

    def __init__(self, array: Any) -> None:
        self._array = to_array(array)

    def _is_contiguous(self, array: ArrayTracer, name: str) -> Any:
        is_modelled = array.layout is not None and array.ir.type.size != 0
        return array.is_contiguous if is_modelled else _observed(self._array, f"flags.{name}")

    c_contiguous = contiguous = property(
        lambda self: self._is_contiguous(self._array, "c_contiguous")
    )
    f_contiguous = fortran = property(
        lambda self: self._is_contiguous(self._array.T, "f_contiguous")
    )
    forc = property(lambda self: self.c_contiguous or self.f_contiguous)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    owndata = property(lambda self: _observed(self._array, "flags.owndata"))

    @property
    def writeable(self) -> bool:
        return self._array.writeable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        if self._array.ir.op is None or (value and not self._array.writeable):
            current().refuse(
                "this change of an array's flags is not supported", "copy the array first"
            )
        self._array.writeable = bool(value)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, _FLAG_NAMES.get(key.lower(), key.lower()))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, _FLAG_NAMES.get(key.lower(), key.lower()), value)


overlay(
    np.ndarray.flags,
    cases=[Expression("a.flags.c_contiguous, a.T.flags['C'], a.T.flags.fnc", a=MATRIX)],
)(Flags)
overlay(np.ndarray.base, cases=[Expression("(a * 2).base", a=VECTOR)])(_base)
overlay(np.ndarray.__array_namespace__, cases=[Expression("target(a).sum(a)", a=VECTOR)])(
    lambda a, api_version=None: np.empty(0).__array_namespace__(api_version=api_version)
)
overlay(np.ndarray.device, cases=[Case(VECTOR)])(lambda a: "cpu")


@overlay(np.ndarray.to_device, cases=[Case(VECTOR, "cpu")])
def to_device(a: Any, device: str, /) -> Any:
    require(device == "cpu", ValueError, f"Unsupported device: {device}")
    return a


@overlay(
    np.ndarray.setflags,
    cases=[Expression("[(b := a * 2).setflags(write=False), b.flags.writeable]", a=VECTOR)],
)
def setflags(a: Any, write: Any = None) -> None:
    if write is not None:
        Flags(a).writeable = write


def _strides(array: ArrayTracer) -> Any:
    """In elements."""
    if array.is_contiguous:
        return [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    if array.layout is not None and array.T.is_contiguous:
        return _strides(array.T)[::-1]
    if array.ir.op is None or array.layout is None or root(array.ir).type.size is None:
        return [stride // array.dtype.itemsize for stride in _observed(array, "strides")]
    return array.layout


@overlay(np.ndarray.strides, cases=[Case(CUBE), Expression("a.T.strides", a=MATRIX)])
def strides(a: Any) -> Any:
    return tuple(stride * a.dtype.itemsize for stride in _strides(to_array(a)))


@overlay(
    np.ndarray.view, cases=[Case(VECTOR), Expression("a.view(np.ndarray).fill(b)", a=VECTOR, b=0.3)]
)
def view(a: Any, dtype: Any = None, type: Any = np.ndarray) -> Any:
    is_class = inspect.isclass(dtype) and issubclass(dtype, np.ndarray)
    dtype, type = (None, dtype) if is_class else (dtype, type)
    if type is not np.ndarray or (dtype is not None and np.dtype(dtype) != a.dtype):
        return NotImplemented
    return a[...] if is_array(a) else a


@creates(
    np.ndarray,
    cases=[Expression("[(b := target(a.shape)).fill(a[0]), b]", a=SHORT)],
)
def ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return creation.full(shape, 0, dtype, order or "C")


@overlay(stride_tricks.sliding_window_view, cases=[Case(VECTOR, 3), Case(CUBE, (2, 3), (2, 1))])
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    x = to_array(x)
    axes = range(x.ndim) if axis is None else [to_axis(k, x.ndim) for k in as_tuple(axis)]
    shape, steps = list(x.shape), {(k, k): ONE for k in range(x.ndim)}
    for k, width in zip(axes, as_tuple(window_shape), strict=True):
        require(width <= shape[k], ValueError, "the window cannot be larger than the array")
        shape[k] = shape[k] - width + 1
        steps[k, len(shape)] = ONE
        shape.append(width)
    window = Window((ZERO,) * x.ndim, tuple(map(as_value, to_shape(shape))), steps)
    return view_of(x, window, writeable)


@overlay(
    stride_tricks.as_strided,
    cases=[Expression("target(a, (3, 3), a.strides * 2)", a=VECTOR), Case(MATRIX, (2, 2), (8, 24))],
)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    x = to_array(x)
    require(x.is_contiguous, CheckFailed, "the array is not contiguous")
    shape, size = x.shape if shape is None else shape, x.dtype.itemsize
    strides = x.strides if strides is None else strides
    reach = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    for stride in strides:
        require((stride >= 0) & (stride % size == 0), CheckFailed, "a stride is negative or askew")
    require(reach < x.size * size, CheckFailed, "the view reaches beyond the array")
    steps = {(0, v): lift(stride // size, INT) for v, stride in enumerate(strides)}
    window = Window((ZERO,), tuple(map(as_value, to_shape(shape))), steps)
    return view_of(to_array(np.ravel(x)), window, writeable)


@overlay(np.broadcast_shapes, cases=[Expression("target(a.shape, b.shape, 1)", a=MATRIX, b=SHORT)])
def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    common = tuple(map(wrap_length, broadcast_shape([(), *map(to_shape, shapes)])))
    for shape in map(as_tuple, shapes):
        for n, m in zip(shape[::-1], common[::-1]):
            require((n == m) | (n == 1), ValueError, "the shapes cannot be broadcast together")
    return common


@overlay(
    np.broadcast, cases=[Expression("target(a, b).shape, list(target(b, 2))", a=MATRIX, b=SHORT)]
)
class Broadcast:
    """`np.broadcast`"""

    def __init__(self, *arrays: Any) -> None:
        self._arrays = np.broadcast_arrays(*map(to_array, arrays))
        first = self._arrays[0]
        self.shape, self.size, self.ndim, self.nd = first.shape, first.size, first.ndim, first.ndim
        self.numiter = len(arrays)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(array.flat for array in self._arrays))


@overlay(np.ndenumerate, cases=[Expression("list(target(a))", a=MATRIX)])
def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    array = to_array(arr)
    places = itertools.product(*(range(operator.index(n)) for n in array.shape))
    return ((index, array[index]) for index in places)


@creates(np.nditer, cases=[Expression("[2 * x for x in target(a.T)]", a=MATRIX)])
class Elements:
    """`np.nditer`, over arrays that lie in memory alike."""

    def __init__(self, op: Any, flags: Any = None, op_flags: Any = None, order: str = "K") -> None:
        if not set(flags or ()) <= {"refs_ok", "multi_index", "zerosize_ok"}:
            raise TypeError(f"the flags {flags}")
        arrays = [to_array(x) for x in (op if type(op) in (list, tuple) else [op])]
        if not op_flags or isinstance(op_flags[0], str):
            op_flags = [op_flags or ["readonly"]] * len(arrays)
        if not set().union(*op_flags) <= {"readonly", "readwrite", "writeonly"}:
            raise TypeError(f"the flags {op_flags}")
        arrays = [
            to_array(np.broadcast_to(x, x.shape)) if "readonly" in access else x
            for x, access in zip(arrays, op_flags, strict=True)
        ]
        self._is_reversed = order == "F" or not all(x.flags.c_contiguous for x in arrays)
        if order == "C":
            self._is_reversed = False
        elif order != "F" and self._is_reversed and not all(x.flags.f_contiguous for x in arrays):
            raise TypeError("arrays that are not contiguous, without `order`")
        self.operands: tuple[Any, ...] = tuple(
            arrays if len(arrays) == 1 else np.broadcast_arrays(*arrays)
        )
        self.shape = tuple(map(operator.index, self.operands[0].shape))
        self._places = np.ndindex(self.shape[:: -1 if self._is_reversed else 1])
        current().journal.born(self)

    def __iter__(self) -> Elements:
        return self

    def __next__(self) -> Any:
        use_iterator(self)
        self.multi_index = next(self._places)[:: -1 if self._is_reversed else 1]
        views = tuple(x[(*self.multi_index, ...)] for x in self.operands)
        return views if len(views) > 1 else views[0]

    def __enter__(self) -> Elements:
        return self

    def __exit__(self, *error: object) -> None:
        pass

"""What stands for a complex number or array, and how to split one and put one together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from undertow.capture.interpreter.compiled import from_source
from undertow.ir.nodes import DType
from undertow.library.arrays import broadcast, broadcast_shape, memory_order, permuted, to_array
from undertow.primitives.fourier import interleave
from undertow.tracing.composites import Composite, as_constant
from undertow.tracing.ir_lists import IRList
from undertow.tracing.joins import Packed
from undertow.tracing.registry import MAKERS, REGISTRY, Applies, Family, overlay
from undertow.tracing.sequences import row
from undertow.tracing.stand_ins import see, writable
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import (
    ARITHMETIC,
    ArrayTracer,
    dispatch,
    is_array,
    is_scalar,
    is_traced,
    lift,
    wrap,
)
from undertow.trees import packings
from undertow.trees.packings import COMPLEX_DTYPES, COMPLEX_KINDS


class ComplexScalar(Composite):
    """Its parts are NumPy scalars, whether it is one itself or a Python `complex`."""

    __slots__ = ("kind",)
    shape, ndim, size = (), 0, 1

    def __init__(self, real: Any, imaginary: Any, kind: type) -> None:
        self.kind = kind
        dtype = real_dtype(kind)
        super().__init__(wrap(lift(real, dtype)), wrap(lift(imaginary, dtype)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    @property
    def packing(self) -> packings.Packing:
        return packings.ComplexNumber(self.kind)

    @property
    def dtype(self) -> DType:
        return np.dtype(self.kind)

    @property
    def real(self) -> Any:
        return self._part(0)

    @property
    def imag(self) -> Any:
        return self._part(1)

    def _part(self, position: int) -> Any:
        part = self.parts[position]
        return wrap(lift(part), frozenset([float])) if self.kind is complex else part

    def example(self) -> Any:
        return self.kind(0)

    def __copy__(self) -> Any:
        return self


class ComplexArray(Composite):
    __slots__ = ()
    __contains__ = ArrayTracer.__contains__
    __setitem__ = ArrayTracer.__setitem__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def packing(self) -> packings.Packing:
        return packings.ComplexArray()

    @property
    def pairs(self) -> Any:
        """The real array whose last axis holds the real and the imaginary part."""
        return self.parts[0]

    @property
    def dtype(self) -> DType:
        return complex_dtype(self.pairs.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.pairs.shape[:-1])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return self.real.size

    @property
    def real(self) -> Any:
        return self.pairs[..., 0]

    @property
    def imag(self) -> Any:
        return self.pairs[..., 1]

    @property
    def rows(self) -> tuple[Any, Callable[[Any], Any]] | None:
        if not self.ndim:
            return None
        return self.shape[0], lambda index: unboxed(ComplexArray(row(self.pairs, index)))

    def example(self) -> Any:
        return np.empty((1,) * self.ndim, self.dtype)

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


for _name in ARITHMETIC:
    setattr(ComplexArray, f"__i{_name}__", getattr(ArrayTracer, f"__i{_name}__"))
MAKERS[packings.ComplexArray] = lambda packing, parts: ComplexArray(to_array(*parts))
MAKERS[packings.ComplexNumber] = lambda packing, parts: number(parts[0], parts[1], packing.kind)


def real_dtype(dtype: Any) -> DType:
    return np.empty(0, dtype).real.dtype


def complex_dtype(*dtypes: Any) -> DType:
    dtype = np.result_type(*dtypes, np.complex64)
    if dtype not in COMPLEX_DTYPES:
        raise TypeError(f"the dtype {dtype} is neither complex128 nor complex64")
    return dtype


def is_complex(x: Any) -> bool:
    """Whether this is a complex number or array, a list of run-time length of them, or a dtype."""
    cls = type(x)
    if cls is np.ndarray:
        return bool(x.dtype.kind == "c")
    if cls is type:
        return x in COMPLEX_KINDS
    if cls is str:
        return x in ("complex", "complex128", "complex64", "cdouble", "csingle", "c16", "c8")
    if cls is IRList:
        return isinstance(x.form, Packed) and "complex" in str(x.form)
    return cls in _COMPLEX_TYPES


_COMPLEX_TYPES = frozenset(
    [ComplexScalar, ComplexArray, *COMPLEX_KINDS, *map(type, COMPLEX_DTYPES)]
)
COMPLEX = Family(is_complex, from_source)
REGISTRY.families.append(COMPLEX)


def for_any_numbers(*targets: Any, cases: Sequence[Any] = ()) -> Callable[[Any], Any]:
    """Registers one overlay for real and complex arguments alike."""
    return lambda function: overlay(*targets, applies=Applies.TO_TRACERS, cases=cases)(
        COMPLEX.overlay(*targets)(function)
    )


def holds_complex(*values: Any) -> bool:
    return COMPLEX.occurs_in(values)


def number(real: Any, imaginary: Any, kind: type) -> Any:
    result = ComplexScalar(real, imaginary, kind)
    return result if any(map(is_traced, result.parts)) else result.packing.restore(result.parts)


def combined(real: Any, imaginary: Any, dtype: Any = None) -> Any:
    """A new complex number or array, laid out in memory as its parts are."""
    parts = [x if is_scalar(x) else to_array(x) for x in (real, imaginary)]
    dtype = complex_dtype(*(lift(x).dtype for x in parts)) if dtype is None else np.dtype(dtype)
    shapes = [x.ir.shape for x in parts if is_array(x)]
    if not shapes:
        return number(real, imaginary, dtype.type)
    shape = broadcast_shape(shapes)
    parts = [
        broadcast(to_array(to_array(x).astype(real_dtype(dtype), copy=False)), shape) for x in parts
    ]
    order = memory_order(parts)
    if order is None:
        pairs = interleave(*parts)
        pairs.layout = None
        return ComplexArray(pairs)
    pairs = interleave(*(permuted(x, order) for x in parts))
    return ComplexArray(permuted(pairs, [*map(order.index, range(len(order))), len(order)]))


def component(x: Any, name: str) -> Any:
    """The "real" or the "imag" part of a number, an array or nested sequences of them."""
    x = see(x)
    if type(x) is IRList:
        return _components(x, name)
    if isinstance(x, list | tuple | range):
        return [component(item, name) for item in x]
    return x if x is None else getattr(x, name)


@with_hooks
def _components(items: Any, name: str) -> Any:
    return [component(item, name) for item in items]


def to_complex(x: Any) -> Any:
    """A complex tracer for anything array-like. A complex array is not copied."""
    x = see(x)
    if type(x) is np.ndarray and is_complex(x):
        x = as_constant(x.astype(complex_dtype(x.dtype), copy=False))
    if type(x) is ComplexArray:
        return x
    parts = (to_array(component(x, name)) for name in ("real", "imag"))
    return combined(*parts)


def to_any_array(x: Any) -> Any:
    return to_complex(x) if holds_complex(x) else to_array(x)


def unboxed(z: ComplexArray) -> Any:
    """The number in an array of no dimensions. Any other array as it is."""
    return z if z.ndim else number(z.pairs[0], z.pairs[1], z.dtype.type)


def target_array(array: Any) -> Any:
    """The tracer through which to write to an array."""
    array = writable(current(), array)
    return to_any_array(array) if type(array) is np.ndarray and not array.size else array


def into(out: Any, result: Any) -> Any:
    """Honours an `out=` argument."""
    out = out[0] if type(out) is tuple else out
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output from {result.dtype} to {out.dtype}")
    if np.ndim(result) > out.ndim:
        raise ValueError("non-broadcastable output operand")
    dispatch(np.ndarray.__setitem__, target_array(out), ..., result)
    return out

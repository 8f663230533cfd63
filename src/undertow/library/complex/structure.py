"""Functions that move, pick or add up elements, and so treat both parts of a number alike."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from undertow.capture.interpreter import operations
from undertow.ir import memory
from undertow.ir.memory import Window
from undertow.ir.nodes import ONE, constant
from undertow.library.arrays import to_axes
from undertow.library.complex.samples import CUBE, MATRIX, NUMBER, OTHER, REALS, SQUARE, VECTOR
from undertow.library.complex.tracers import (
    COMPLEX,
    ComplexArray,
    combined,
    complex_dtype,
    component,
    holds_complex,
    into,
    is_complex,
    real_dtype,
    to_complex,
)
from undertow.tracing.registry import Case
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import ArrayTracer, dispatch


def _widened(real: ArrayTracer, z: ComplexArray) -> ComplexArray | None:
    """The view of `z` that goes with this view of its real part. None if it is no view."""
    pairs, op = z.pairs, real.ir.made_by(memory.view)
    outer = pairs.ir.made_by(memory.view)
    if op is None or op.operands[0] is not (outer.operands[0] if outer else pairs.ir):
        return None
    window = Window.of(op)
    steps = Window.of(outer).steps if outer else {(z.ndim, z.ndim): ONE}
    across = {(b, real.ndim): step for (b, v), step in steps.items() if v == z.ndim}
    wider = Window(window.offsets, (*window.shape, constant(2)), window.steps | across)
    layout = None if real.layout is None else (*real.layout, pairs.layout[-1])
    value = wider.apply(current().builder, op.operands[0])
    return ComplexArray(ArrayTracer(value, layout, real.writeable))


def merged(real: Any, imaginary: Any, source: Any, dtype: Any) -> Any:
    if type(real) in (list, tuple):
        return type(real)([merged(x, y, source, dtype) for x, y in zip(real, imaginary)])
    is_view = type(real) is ArrayTracer and type(source) is ComplexArray
    view = _widened(real, source) if is_view else None
    return combined(real, imaginary, dtype) if view is None else view


def _partwise(target: Any, signature: list[str], *args: Any, **options: Any) -> Any:
    """Applies the real overlay to the real parts, then to the imaginary ones."""
    given = dict(zip([name.strip("*~") for name in signature], map(see, args))) | options
    leading, following = ([name for name in given if name + mark in signature] for mark in "*~")
    data = leading + following
    settings = [x for name, x in given.items() if name not in (*data, "dtype", "out")]
    dtype, out = given.get("dtype"), given.get("out")
    loses_a_part = not holds_complex(dtype, *map(given.get, leading))
    if (
        len(args) > len(signature)
        or (loses_a_part and holds_complex(*map(given.get, following)))
        or holds_complex(settings)
        or not (dtype is None or is_complex(dtype))
    ):
        return NotImplemented

    def applied(part: str) -> Any:
        changed = {name: component(given[name], part) for name in data}
        changed |= {"out": None, "dtype": None if dtype is None else real_dtype(dtype)}
        values = {name: changed.get(name, x) for name, x in given.items()}
        positional = [values.pop(name) for name in list(given)[: len(args)]]
        return dispatch(target, *positional, **values)

    wanted = None if dtype is None else complex_dtype(dtype)
    return into(out, merged(applied("real"), applied("imag"), given[data[0]], wanted))


def partwise(signature: str, *targets: Any, cases: Any = ()) -> None:
    """`signature` names the parameters in order.

    A `*` marks those that hold numbers, and a `~` numbers that are cast to the dtype of those.
    """
    for target in targets:
        COMPLEX.overlay(target, cases=cases if target is targets[0] else ())(
            functools.partial(_partwise, target, signature.split())
        )


def _with_method(*names: str) -> list[Any]:
    return [getattr(owner, name) for name in names for owner in (np, np.ndarray)]


_REDUCTION = "a* axis dtype out keepdims"
partwise(f"{_REDUCTION} initial~ where", *_with_method("sum"), cases=[Case(CUBE, 1), Case(VECTOR)])
partwise(_REDUCTION, *_with_method("mean"), cases=[Case(CUBE, (0, 2), keepdims=True)])
partwise("a* axis dtype out", *_with_method("cumsum"), cases=[Case(MATRIX, -1)])
partwise("a* offset axis1 axis2 dtype out", *_with_method("trace"), cases=[Case(SQUARE)])
partwise("a* offset axis1 axis2", *_with_method("diagonal"), cases=[Case(SQUARE, 1)])
partwise("a* indices axis out mode", *_with_method("take"), cases=[Case(MATRIX, [2, 0], 1)])
partwise("a* repeats axis", *_with_method("repeat"), cases=[Case(MATRIX, 2, 0)])
partwise("a* axis1 axis2", *_with_method("swapaxes"), cases=[Case(CUBE, 0, -1)])
partwise("a* axis", *_with_method("squeeze"), np.expand_dims, cases=[Case(MATRIX[:1])])
partwise("a* decimals out", *_with_method("round"), np.around)
partwise("a* axes", np.transpose, cases=[Case(CUBE, (1, 2, 0))])
partwise("a* 1 2 3 4 5 6 7 8", np.ndarray.transpose)
partwise("a*", np.ndarray.T, np.ndarray.mT, np.atleast_1d, np.atleast_2d, np.atleast_3d)
partwise("x*", np.matrix_transpose)
partwise("a* source destination", np.moveaxis, cases=[Case(CUBE, 0, -1)])
partwise("m* axis", np.flip, np.flipud, np.fliplr, cases=[Case(MATRIX, 1)])
partwise("m* k axes", np.tril, np.triu, np.rot90, cases=[Case(SQUARE, -1)])
partwise("v* k", np.diag, np.diagflat, cases=[Case(VECTOR), Case(SQUARE)])
partwise("array* shape subok", np.broadcast_to, cases=[Case(VECTOR, (2, 5))])
partwise("a* shift axis", np.roll, cases=[Case(MATRIX, 1, -1)])
partwise("A* reps", np.tile, cases=[Case(VECTOR, (2, 2))])
partwise("a* n axis prepend* append*", np.diff, cases=[Case(VECTOR, prepend=0.4)])
partwise("ary* to_end~ to_begin~", np.ediff1d, cases=[Case(MATRIX, 0.4)])
partwise("arr* indices axis", np.take_along_axis)
partwise("arr* obj axis", np.delete)
partwise("arr* obj values~ axis", np.insert)
partwise("arr* values* axis", np.append, cases=[Case(REALS, NUMBER)])
partwise("arrays* axis out", np.concatenate, np.stack, cases=[Case([VECTOR, REALS])])
partwise("tup*", np.vstack, np.hstack, np.dstack, np.column_stack, cases=[Case((VECTOR, OTHER))])
partwise("arrays*", np.block)
partwise("ary* indices_or_sections axis", np.array_split, np.split, cases=[Case(VECTOR, 2)])
partwise("a* new_shape", np.resize, cases=[Case(VECTOR, (2, 4))])
partwise("start* stop* num endpoint retstep dtype", np.linspace, cases=[Case(NUMBER, 0.4, 3)])
partwise("x xp fp* left~ right~ period", np.interp)
partwise("y* x dx axis", np.trapezoid)
partwise("x* axes", np.fft.fftshift, np.fft.ifftshift, cases=[Case(MATRIX)])


@COMPLEX.overlay(np.where, cases=[Case(REALS > 1, VECTOR, 0.4), Case(VECTOR, REALS, 0.4)])
def where(condition: Any, *choices: Any) -> Any:
    if holds_complex(condition):
        return dispatch(np.where, to_complex(condition) != 0, *choices)
    return _partwise(np.where, ["condition", "x*", "y*"], condition, *choices)


@COMPLEX.overlay(np.pad, cases=[Case(VECTOR, (1, 2)), Case(MATRIX, 1, "wrap")])
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if mode in ("maximum", "minimum", "median") or callable(mode):
        return NotImplemented
    signature = "array* pad_width mode constant_values~ end_values~".split()
    return _partwise(np.pad, signature, array, pad_width, mode, **options)


@COMPLEX.overlay(
    operator.getitem,
    np.ndarray.__getitem__,
    cases=[Case(CUBE, (..., 1)), Case(CUBE, (1, 2, 3)), Case(MATRIX, (None, [1, 0]))],
)
def getitem(array: Any, key: Any) -> Any:
    if not isinstance(array, np.ndarray | np.generic):
        return operations.item(array, key)
    return _partwise(operator.getitem, ["array*", "key"], array, key)


@COMPLEX.overlay(*_with_method("argsort"), cases=[Case(MATRIX, 0), Case(VECTOR, None)])
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """By the real part and then the imaginary one, but numbers with a NaN in either come last."""
    z = to_complex(a) if axis is not None else to_complex(a).ravel()
    return np.lexsort((z.imag, z.real, np.isnan(z.imag), np.isnan(z.real)), axis or 0)


@COMPLEX.overlay(np.sort, cases=[Case(MATRIX), Case(MATRIX, None)])
def sort(a: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
    return np.take_along_axis(to_complex(a), argsort(a, axis, *args, **options), axis)


@COMPLEX.overlay(np.ndarray.sort, cases=[Case(MATRIX, 0)])
def sort_in_place(a: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    into(a, sort(a, operator.index(axis), *args, **options))


def _on_truth(target: Any, a: Any, *args: Any, **options: Any) -> Any:
    return dispatch(target, to_complex(a) != 0, *args, **options)


for _target in (*_with_method("any", "all", "nonzero"), np.count_nonzero, np.flatnonzero):
    COMPLEX.overlay(_target)(functools.partial(_on_truth, _target))


@COMPLEX.overlay(*_with_method("var"), cases=[Case(MATRIX, 1, ddof=1)])
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    z = to_complex(a)
    return z.real.var(axis, ddof=ddof, keepdims=keepdims) + z.imag.var(
        axis, ddof=ddof, keepdims=keepdims
    )


COMPLEX.overlay(*_with_method("std"))(lambda *args, **options: np.sqrt(var(*args, **options)))


@with_hooks
def _multiply_along_rows(z: Any) -> Any:
    for i in range(1, z.shape[0]):
        z[i] *= z[i - 1]
    return z


@COMPLEX.overlay(*_with_method("cumprod"), cases=[Case(MATRIX, 1), Case(MATRIX)])
def cumprod(a: Any, axis: Any = None) -> Any:
    z = to_complex(a) if axis is not None else to_complex(a).ravel()
    return np.moveaxis(_multiply_along_rows(np.moveaxis(z, axis or 0, 0).copy()), 0, axis or 0)


@COMPLEX.overlay(*_with_method("prod"), cases=[Case(CUBE, (0, 2), keepdims=True), Case(VECTOR)])
def prod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    z = to_complex(a)
    axes = to_axes(axis, z.ndim)
    others = [n for k, n in enumerate(z.shape) if k not in axes]
    factors = np.moveaxis(z, axes, range(len(axes))).copy().reshape(-1, *others)
    start = dispatch(np.ones, (1, *others), z.dtype)
    product = _multiply_along_rows(np.concatenate([start, factors]))[-1].copy()
    return np.expand_dims(product, axes) if keepdims else product

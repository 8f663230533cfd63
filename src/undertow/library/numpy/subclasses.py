"""What `ndarray` and NumPy's compiled functions do for a subclass.

They compute on the plain numbers, and then give the result a class by `__array_wrap__` or
`__array_finalize__`. Whatever NumPy or the subclass writes in Python is captured from its source.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from types import FunctionType, GetSetDescriptorType
from typing import Any

import numpy as np

from undertow.capture.interpreter import attributes, operations, overrides
from undertow.capture.interpreter.callables import module_of, name_of, package_of
from undertow.ir import memory
from undertow.library.python.operators import BINARY, COMPARISONS, UNARY
from undertow.library.registering import always
from undertow.tracing.composites import Composite
from undertow.tracing.journal import UNBOUND
from undertow.tracing.registry import REGISTRY, Family
from undertow.tracing.stand_ins import see
from undertow.tracing.subclasses import Subclassed, class_of, is_subclassed
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_scalar, is_traced
from undertow.trees.subclasses import Subclass, is_subclass_type, plain_array

_methods = importlib.import_module("numpy._core._methods")
_IN_PYTHON = {
    getattr(np.ndarray, name.removeprefix("a") if name in ("amax", "amin") else name): getattr(
        _methods, f"_{name}"
    )
    for name in "sum prod amax amin any all mean var std clip".split()
}
_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
_GIVE_PLAIN_ARRAYS = {np.ndarray.nonzero, np.ndarray.searchsorted, np.ndarray.__array__}
# These convert their arguments first, or end in compiled code that does.
_FORGET_THE_CLASS = {
    np.einsum, np.interp, np.convolve, np.correlate, np.histogram, np.histogram2d, np.histogramdd,
    np.digitize, np.isin, np.polyfit, np.pad,
    np.linalg.det, np.linalg.slogdet, np.linalg.eigvals, np.linalg.eigvalsh, np.linalg.norm,
    np.linalg.svdvals,
}  # fmt: skip
# Of these, the matrices among the results take the class of one argument.
_WRAP_MATRICES = {
    np.linalg.inv: 0, np.linalg.cholesky: 0, np.linalg.qr: 0, np.linalg.eig: 0, np.linalg.eigh: 0,
    np.linalg.svd: 0, np.linalg.solve: 1, np.linalg.lstsq: 1,
}  # fmt: skip


def _stripped(x: Any, is_item: bool = False) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_stripped(item, True) for item in x)
    if not is_subclassed(x):
        return x
    if is_item and not x.ndim and x.dtype.kind == "f":  # NumPy takes it for a number
        if attributes.special_method(x, "__float__") is not UNBOUND:
            return call(x.dtype.type, call(float, x))
    return see(plain_array(x))


def _on_numbers(target: Any, args: Any, kwargs: Any) -> Any:
    """An argument that comes back, as `out` does, has its class again."""
    given = [*args, *kwargs.values()]
    plain = list(map(_stripped, given))
    named = dict(zip(kwargs, plain[len(args) :]))
    if type(target) is GetSetDescriptorType:
        return attributes.attribute(plain[0], target.__name__)
    result = call(target, *plain[: len(args)], **named)
    return next((x for x, y in zip(given, plain) if y is result), result)


def as_subclass(array: Any, cls: type, template: Any) -> Any:
    """A view of the array, on which `__array_finalize__` has run."""
    array = see(operations.item(_stripped(array), ...))
    if not is_subclass_type(cls):
        return call(np.ndarray.view, array, cls) if cls is np.recarray else array
    trace, own = current(), dict[str, Any]()
    made = Subclassed(cls, array, own) if is_traced(array) else Subclass(cls).restore([array, own])
    trace.journal.born(made, own)
    if (finalize := attributes.special_method(made, "__array_finalize__")) is not UNBOUND:
        call(finalize, template)
    return made


def _like(result: Any, template: Any) -> Any:
    is_plain = result.__class__ is np.ndarray
    return as_subclass(result, class_of(template), template) if is_plain else result


def _priority(x: Any) -> Any:
    if x.__class__ is np.ndarray:
        return 0.0
    found = call(getattr, x, "__array_priority__", None) if not is_scalar(x) else None
    return (
        -1e6 if found is None else found.require_data("a priority") if is_traced(found) else found
    )


def _foremost(values: Any) -> Any:
    """The array whose class a result takes. At a tie a subclass beats a plain one."""
    arrays = [x for x in values if isinstance(x, np.ndarray)]
    return max(arrays, key=lambda x: (_priority(x), is_subclassed(x)), default=None)


def _wrapped(owner: Any, result: Any, context: Any) -> Any:
    if not is_subclassed(owner):
        return result
    wrap = attributes.attribute(owner, "__array_wrap__")
    array = result if isinstance(result, np.ndarray) else call(np.asarray, result)
    given = array, context, not array.ndim
    # NumPy still serves the two shorter signatures of its earlier releases.
    code = getattr(getattr(wrap, "__func__", None), "__code__", None)
    takes_all = code is None or code.co_argcount > 3 or code.co_flags & inspect.CO_VARARGS
    return call(wrap, *given[: None if takes_all else code.co_argcount - 1])  # type: ignore[union-attr]


def _ufunc(target: Any, args: Any, kwargs: Any) -> Any:
    ufunc, method, inputs, options = overrides.ufunc_call(target, args, kwargs)
    outs = options.pop("out", ())
    if outs:
        plain = tuple(map(_stripped, outs))
        options["out"] = plain if len(outs) > 1 else plain[0]
    is_call = method in ("__call__", "outer")
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    keeps_class = options.pop("subok", True)
    found = call(function, *map(_stripped, inputs), **{k: _stripped(x) for k, x in options.items()})
    if method == "at":
        return None
    if kwargs.get("out") is ... and not isinstance(found, tuple):
        found = call(np.asarray, found)
    owner = _foremost(inputs if is_call else inputs[:1]) if keeps_class else None
    results = list(found) if type(found) is tuple else [found]
    for k, result in enumerate(results):
        context = (ufunc, (*inputs, *outs), k) if is_call else None
        if not outs or outs[k] is None:
            results[k] = _wrapped(owner, result, context)
        else:
            results[k] = _wrapped(outs[k], outs[k], context)
    return tuple(results) if type(found) is tuple else results[0]


def _method(target: Any, args: Any, kwargs: Any) -> Any:
    if target in _IN_PYTHON:
        return current().enter(_IN_PYTHON[target], args, kwargs)
    result = _on_numbers(target, args, kwargs)
    keeps_class = is_subclassed(args[0]) and target not in _GIVE_PLAIN_ARRAYS
    if not kwargs.get("subok", True):
        return _stripped(result)
    return _like(result, args[0]) if keeps_class else result


def _function(target: Any, args: Any, kwargs: Any) -> Any:
    if target in SUBCLASSES.entries:
        return SUBCLASSES.entries[target].function(*args, **kwargs)
    source = getattr(target, "_implementation", target)
    if target in _WRAP_MATRICES:
        return _with_matrices_wrapped(target, args, kwargs)
    is_numpy = package_of(target) == "numpy" and not module_of(target).startswith("numpy.fft")
    if is_numpy and type(source) is FunctionType and target not in _FORGET_THE_CLASS:
        return current().enter(source, args, kwargs)
    if package_of(target) in ("math", "cmath"):
        return call(target, *_stripped(args), **kwargs)
    if not is_numpy and any(isinstance(x, np.ma.MaskedArray) for x in args):
        current().refuse(
            f"{name_of(target)} is given a masked array, and may not honour its mask",
            "pass x.compressed() or x.filled(value)",
        )
    return _on_numbers(target, args, kwargs)


def _with_matrices_wrapped(target: Any, args: Any, kwargs: Any) -> Any:
    found, owner = (
        _on_numbers(target, args, kwargs),
        (*args, *kwargs.values())[_WRAP_MATRICES[target]],
    )
    if not isinstance(found, tuple):
        is_wrapped = kwargs.get("compute_uv", True)
        return _wrapped(owner, found, None) if is_wrapped else found
    count = 2 if target is np.linalg.lstsq else len(found)
    least = 1 if target is np.linalg.lstsq else max(map(np.ndim, found))
    parts = [
        _wrapped(owner, x, None) if k < count and np.ndim(x) >= least else x
        for k, x in enumerate(found)
    ]
    return getattr(found, "_make", tuple)(parts)


def _fallback(target: Any, *args: Any, **kwargs: Any) -> Any:
    if overrides.is_ufunc(target) or type(target) is overrides.DISPATCHER:
        if (result := overrides.overridden(target, args, kwargs)) is not NotImplemented:
            return result
    if overrides.is_ufunc(target):
        return _ufunc(target, args, kwargs)
    is_method = getattr(target, "__objclass__", None) is np.ndarray
    return (_method if is_method else _function)(target, args, kwargs)


def is_array_class(x: Any) -> bool:
    return isinstance(x, type) and issubclass(x, np.ndarray)


def _concerns_a_subclass(x: Any) -> bool:
    return is_subclassed(x) or (isinstance(x, type) and is_subclass_type(x))


SUBCLASSES = Family(_concerns_a_subclass, _fallback, runs_user_code=True)
REGISTRY.families.insert(0, SUBCLASSES)
overlay = SUBCLASSES.overlay


@always(np.ndarray.__array_ufunc__)
def array_ufunc(self: Any, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    operands = (*inputs, *options.get("out", ()), options.get("where"))
    if any(overrides.defines(class_of(x), "__array_ufunc__") for x in operands):
        return NotImplemented
    return call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)


@always(np.ndarray.__array_function__)
def array_function(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not all(issubclass(cls, np.ndarray) for cls in types):
        return NotImplemented
    return _function(function, tuple(args), kwargs)


@always(np.ndarray.__array_wrap__)
def array_wrap(self: Any, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    if not is_subclassed(self):
        plain = _stripped(array)
        return operations.item(plain, ()) if return_scalar and not plain.ndim else plain
    is_done = class_of(array) is class_of(self)
    return array if is_done else as_subclass(array, class_of(self), self)


always(np.ndarray.__array_finalize__)(lambda self, template: None)


@always(np.ndarray.__new__)
def new(
    cls: type,
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is None and strides is None:
        return as_subclass(call(np.zeros, shape, dtype, order or "C"), cls, None)
    is_array = isinstance(buffer, np.ndarray) and buffer.dtype == dtype
    if not is_array or offset or strides is not None:
        plain = call(np.ndarray, shape, dtype, _stripped(buffer), offset, strides, order)
        return as_subclass(plain, cls, None)
    flat = call(np.ravel, _stripped(buffer), "K")
    array = call(
        np.reshape,
        operations.item(flat, slice(call(np.prod, shape, None, int))),
        shape,
        order or "C",
    )
    return as_subclass(array, cls, None)


@overlay(np.ndarray.view)
def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    if is_array_class(dtype):
        dtype, type = None, dtype
    plain = _stripped(a) if dtype is None else call(np.ndarray.view, _stripped(a), dtype)
    return as_subclass(plain, type or a.__class__, a)


def _converting(target: Any, by_default: bool, position: int | None = None) -> None:
    @overlay(target)
    def convert(*args: Any, **kwargs: Any) -> Any:
        is_given = position is not None and len(args) > position
        keeps_class = args[position] if is_given else kwargs.get("subok", by_default)  # type: ignore[index]
        result = _on_numbers(target, args, kwargs)
        if keeps_class and is_subclassed(args[0]):
            return _like(result, args[0])
        return as_subclass(result, np.ndarray, None) if is_subclassed(result) else result


_target: Any
for _target in (np.array, np.asarray, np.ascontiguousarray, np.asfortranarray):
    _converting(_target, False)
_converting(np.asanyarray, True)
_converting(np.empty_like, True, 3)
_converting(np.broadcast_to, False, 2)
for _target in (np.lib.stride_tricks.as_strided, np.lib.stride_tricks.sliding_window_view):
    _converting(_target, False)


def _by_priority(target: Any) -> None:
    @overlay(target)
    def overlaid(*args: Any, **kwargs: Any) -> Any:
        result = _on_numbers(target, args, kwargs)
        if target is np.concatenate:
            owner = _foremost(args[0] if type(args[0]) in (list, tuple) else args[:1])
            is_taken = is_subclassed(owner) and _priority(owner) > 0 and not is_subclassed(result)
            return as_subclass(result, class_of(owner), None) if is_taken else result
        owner = args[1] if _priority(args[1]) > _priority(args[0]) else args[0]
        return _like(result, owner) if is_subclassed(owner) else result


for _target in (np.concatenate, np.dot, np.inner, np.ndarray.dot):
    _by_priority(_target)


def _accumulating(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    a, axis = (call(np.ndarray.ravel, a), -1) if axis is None else (a, axis)
    return call(ufunc.accumulate, a, axis, dtype, out)


overlay(np.ndarray.cumsum)(functools.partial(_accumulating, np.add))
overlay(np.ndarray.cumprod)(functools.partial(_accumulating, np.multiply))


@overlay(np.ndarray.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    total = call(np.add.reduce, call(np.ndarray.diagonal, a, offset, axis1, axis2), -1, dtype, out)
    is_number = is_subclassed(total) and not total.ndim and out is None
    return operations.item(_stripped(total), ()) if is_number else total


@overlay(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(a: Any) -> Any:
    return call(np.conjugate, a) if a.dtype.kind == "c" else a


@overlay(np.ndarray.__array_interface__)
def interface(a: Any) -> Any:
    """All that can be done with the address is to compare it."""
    return {"data": (_Address(a), False), "shape": a.shape, "typestr": a.dtype.str, "version": 3}


class _Address:
    def __init__(self, array: Any) -> None:
        self.array = _stripped(array)

    def _place(self) -> Any:
        array = self.array
        data = current().peek(array) if is_traced(array) else array
        if data is not None:
            return data.ctypes.data
        while isinstance(array, Composite):
            array = array.parts[0]
        value, offsets = array.ir, []
        while (op := value.op) and op.primitive in (memory.view, memory.reshape):
            if op.primitive is memory.view:
                offsets += [n for n in memory.Window.of(op).offsets if n.constant != 0]
            value = op.operands[0]
        if op and op.blocks:
            current().cannot_stage("the address of an array is used")
        return value, *offsets

    def __eq__(self, other: object) -> bool:
        if type(other) is int and not current().stages:
            return bool(self._place() == other)
        if type(other) is not _Address:
            current().refuse("the address of an array is used", "compare with np.shares_memory")
        return bool(self._place() == other._place())


REGISTRY.entries[np.ndarray.__array_interface__] = SUBCLASSES.entries[
    np.ndarray.__array_interface__
]

overlay(operator.getitem)(lambda x, key: operations.item(x, _stripped(key)))
overlay(np.ndarray.__getitem__)(
    lambda x, key: (
        _like(operations.item(_stripped(x), _stripped(key)), x)
        if is_subclassed(x)
        else operations.item(x, _stripped(key))
    )
)


@overlay(operator.setitem)
def set_item(x: Any, key: Any, value: Any) -> None:
    (operations.set_item if is_subclassed(x) else store)(x, key, value)


@overlay(np.ndarray.__setitem__)
def store(x: Any, key: Any, value: Any) -> None:
    indices = key if type(key) is tuple else (key,)
    is_element = len(indices) == x.ndim and all(isinstance(i, int | np.integer) for i in indices)
    operations.set_item(_stripped(x), _stripped(key), _stripped(value, is_element))


def _defers(a: Any, b: Any, is_in_place: bool) -> bool:
    """Whether an array leaves an operator to its other operand."""
    if hasattr(b.__class__, "__array_ufunc__"):
        return b.__class__.__array_ufunc__ is None and not is_in_place
    return not is_scalar(b) and bool(_priority(a) < _priority(b))


def _operator(name: str, ufunc: np.ufunc) -> None:
    def forward(a: Any, b: Any, modulus: None = None) -> Any:
        if _defers(a, b, False):
            return NotImplemented
        if name in ("eq", "ne") and (b is None or isinstance(b, str)):
            return _like(call(np.full, a.shape, name == "ne"), a)
        if name == "pow" and type(b) in (int, float) and (type(b), b) in _POWERS:
            return (
                call(_POWERS[type(b), b], a)
                if b == 2 or a.dtype.kind in "fc"
                else call(ufunc, a, b)
            )
        return call(ufunc, a, b)

    def in_place(a: Any, b: Any) -> Any:
        return NotImplemented if _defers(a, b, True) else call(ufunc, a, b, out=(a,))

    always(getattr(np.ndarray, f"__{name}__"))(forward)
    overlay(getattr(operator, f"__{name}__"))(functools.partial(operations.binary, name))
    if name not in COMPARISONS:
        always(getattr(np.ndarray, f"__r{name}__"))(lambda a, b, modulus=None: call(ufunc, b, a))
        always(getattr(np.ndarray, f"__i{name}__"))(in_place)
        overlay(getattr(operator, f"__i{name}__"))(functools.partial(operations.in_place, name))


for _name, _target in {**BINARY, **COMPARISONS, "matmul": np.matmul}.items():
    _operator(_name, _target)
for _name, _target in UNARY.items():
    always(getattr(np.ndarray, f"__{_name}__"))(functools.partial(call, _target))
    overlay(getattr(operator, f"__{_name}__"))(functools.partial(operations.unary, _name))
for _target in (len, float, int, complex, bool, operator.index):
    _name = _target.__name__
    always(getattr(np.ndarray, f"__{_name}__"))(
        lambda a, convert=_target: call(convert, _stripped(a))
    )
always(np.ndarray.__iter__)(lambda a: (operations.item(a, k) for k in range(len(a))))
always(np.ndarray.__copy__)(lambda a: call(np.ndarray.copy, a, "K"))

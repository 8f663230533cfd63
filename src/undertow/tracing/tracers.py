"""The objects that stand for numbers and arrays during capture."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from undertow.ir import memory
from undertow.ir.arithmetic import cast, product, select
from undertow.ir.nodes import (
    BOOL,
    FLOAT,
    INT,
    INT_BOUNDS,
    LENGTH_BOUNDS,
    Dim,
    DType,
    Primitive,
    Value,
    as_value,
    constant,
)
from undertow.tracing.registry import compose
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current, state
from undertow.trees.reach import Sealed, Walk

PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT}
DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))
NUMBER_TYPES = frozenset([*PYTHON_DTYPES, *(np.dtype(code).type for code in "?bhilqBHILQfd")])
_BUFFER_PROTOCOLS = ("__array_interface__", "__array_struct__")  # NumPy then tries __array__
Kinds = frozenset[type]
Strides = tuple[int, ...] | None


def dispatch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace = state.trace or next(iter(Walk(args, kwargs).of_type(Tracer))).trace_of
    return trace.dispatch(function, args, kwargs)


class Method:
    """A method of `ndarray` or `list`, bound to what stands for one."""

    def __init__(self, function: Any, owner: Any) -> None:
        self.function, self.owner = function, owner

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self.function, self.owner, *args, **kwargs)


class Tracer(Sealed):
    __slots__ = ("ir", "trace_of")
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 1000.0

    def __init__(self, value: Value) -> None:
        self.ir, self.trace_of = value, current()

    @property
    def value(self) -> Value:
        if self.trace_of is not state.trace:
            self.trace_of.require_own_thread()
            current().refuse(
                "a value traced by another call of undertow is used here",
                "pass it in as an argument; for second derivatives use hvp",
            )
        if not self.ir.in_scope:
            raise CannotStage("a value made inside a branch or loop escapes it through an object")
        return self.ir

    @property
    def dtype(self) -> DType:
        return self.ir.dtype

    @property
    def ndim(self) -> int:
        return self.ir.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple([n if type(n) is int else wrap_length(n) for n in self.ir.shape])

    @property
    def size(self) -> Any:
        return wrap_length(memory_size(self.ir))

    def data(self) -> Any:
        """The plain number or array, if it is known and carries no derivative, else None."""
        return self.trace_of.known(self.ir)

    def require_data(self, purpose: str) -> Any:
        data = self.data()
        if data is None and type(self) is ScalarTracer and self.dtype.kind in "biu":
            data = self.trace_of.insist_on(self.value, purpose)
            data = None if data is None else self.__class__(data)
        return self.trace_of.refuse_unknown(purpose) if data is None else data

    def peek(self, purpose: str) -> Any:
        """The data, for a use that has no derivative."""
        data = self.trace_of.peek(self)
        return self.require_data(purpose) if data is None else data

    def __primitive__(self, primitive: Primitive, operands: Any, attributes: Any) -> Any:
        if primitive.elementwise:  # plain numbers adopt the dtype of the data
            dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Tracer))
            values = [lift(x, dtype if type(x) in PYTHON_DTYPES else None) for x in operands]
        else:
            values = [lift(x) for x in operands]
        results = tuple(map(wrap, current().emit(primitive, values, **attributes)))
        return results[0] if len(results) == 1 else results

    def __packed__(self, packing: Any, parts: Sequence[Any]) -> Any:
        return compose(packing, parts)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return dispatch(ufunc, *args, **kwargs)
        return dispatch(getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _BUFFER_PROTOCOLS or not hasattr(self.__class__, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        member = getattr(np.ndarray, name, None) or getattr(self.__class__, name)
        return Method(member, self) if callable(member) else dispatch(member, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.require_data("conversion to a plain array"), dtype)

    def __float__(self) -> float:
        return float(self.require_data("conversion to a plain float"))

    def __complex__(self) -> complex:
        return complex(self.require_data("conversion to a complex number"))

    def _decided(self, dtype: DType, purpose: str) -> Any:
        """The data, for a conversion that a concrete trace has to know of, as it may be a tie."""
        data = self.peek(purpose)
        if self.dtype.kind == "f" and state.trace is self.trace_of:
            self.trace_of.note_conversion(self, dtype)
        return data

    def __int__(self) -> int:
        return int(self._decided(INT, "conversion to a plain int"))

    def __index__(self) -> int:
        if self.dtype.kind == "f":
            raise TypeError(
                f"'{self.__class__.__name__}' object cannot be interpreted as an integer"
            )
        return operator.index(self.peek("this use of an integer"))

    def __bool__(self) -> bool:
        return bool(self._decided(BOOL, "this test"))

    def _as_text(self, make: Callable[[Any], str]) -> str:
        text = make(self.peek("formatting"))
        if self.data() is None:
            self.trace_of.note_formatted(text, sys._getframe(2))
        return text

    def __format__(self, specification: str) -> str:
        return self._as_text(lambda data: format(data, specification))

    def __str__(self) -> str:
        return self._as_text(str)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}>" if self.trace_of.peek(self) is None else self._as_text(repr)

    def __round__(self, digits: Any = None) -> Any:
        return dispatch(round, self, digits)

    def __copy__(self) -> Any:
        return dispatch(np.copy, self) if self.ir.is_array else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.require_data("pickling").__reduce_ex__(protocol)

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, self, key)


class ScalarTracer(Tracer):
    """`kinds` holds the Python type of the number: several, after paths have joined.

    One that a tape has made has a `slot` there, and gets its `ir` only when that is asked for.
    """

    __slots__ = ("in_python", "kinds", "slot")

    def __init__(self, value: Value, kinds: Kinds) -> None:
        super().__init__(value)
        self.kinds, self.slot = kinds, -1
        # For a float32 that is a Python number on some paths: whether it is, and then its value.
        self.in_python: tuple[Value, Value] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return widest_kind(self.kinds)

    def __getattr__(self, name: str) -> Any:
        if name != "ir":
            return super().__getattr__(name)
        self.ir = self.trace_of.value_of(self.slot)
        return self.ir

    @property
    def dtype(self) -> DType:
        return FLOAT if self.slot >= 0 else self.ir.dtype

    @property
    def ndim(self) -> int:
        return 0

    @property
    def shape(self) -> tuple[Any, ...]:
        return ()

    def data(self) -> Any:
        data = super().data()
        return None if data is None or len(self.kinds) > 1 else self.__class__(data)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.require_data("using a number as a key"))


class ArrayTracer(Tracer):
    """`layout` models NumPy's strides, in elements, to tell where it would view or copy."""

    __slots__ = ("__weakref__", "layout", "writeable")

    def __init__(self, value: Value, layout: Strides, writeable: bool = True) -> None:
        super().__init__(value)
        self.layout, self.writeable = layout, writeable
        for excerpt in self.trace_of.excerpts:
            excerpt.arrays.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def is_contiguous(self) -> bool:
        if self.layout is None:
            return not self.ndim
        pairs = zip(self.ir.shape, self.layout, c_layout(self.ir.shape))
        return all(n == 1 or actual == dense for n, actual, dense in pairs)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, self, key, value)


def _forward(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tracer, *others: Any) -> Any:
        if not all(
            isinstance(x, (Tracer, np.ndarray, np.generic, int, float, complex, list, tuple))
            for x in others
        ):
            return NotImplemented
        return dispatch(function, *others, self) if reflected else dispatch(function, self, *others)

    return method


ARITHMETIC = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor".split()
for _name in (*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Tracer, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in ARITHMETIC:
    setattr(Tracer, f"__r{_name}__", _forward(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(ArrayTracer, f"__i{_name}__", _forward(getattr(operator, f"__i{_name}__")))
for _name, _reflected in (("__divmod__", False), ("__rdivmod__", True)):
    setattr(Tracer, _name, _forward(divmod, _reflected))


def kind_dtype(kind: type) -> DType:
    return PYTHON_DTYPES.get(kind) or np.dtype(kind)


@functools.cache
def widest_kind(kinds: Kinds) -> type:
    return max(kinds, key=lambda k: ("biuf".index(kind_dtype(k).kind), k not in PYTHON_DTYPES))


def generic_length(n: Dim) -> int:
    """A run-time length is modelled by a number that no other length equals."""
    return n if isinstance(n, int) else id(n) << 20 | 1


def c_layout(shape: Sequence[Dim]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * generic_length(shape[axis])
    return tuple(strides)


def memory_size(value: Value) -> Dim:
    if value.type.size is not None:
        return value.type.size
    size = product(current().builder, [as_value(n) for n in value.shape])
    if size.constant is None:
        size.bounds = max(size.bounds[0], 0), min(size.bounds[1], LENGTH_BOUNDS[1])
    return size


def wrap(value: Value, kinds: Kinds | None = None) -> Any:
    """What user code gets for a value that is new memory or a number."""
    data = current().plain(value)
    if value.is_array:
        return ArrayTracer(value, c_layout(value.shape)) if data is None else data
    kinds = kinds or frozenset([value.dtype.type])
    if data is None or len(kinds) > 1:
        return ScalarTracer(value, kinds)
    return next(iter(kinds))(data)


_INT_KIND = frozenset([int])


def wrap_length(n: Dim) -> Any:
    return n if isinstance(n, int) else wrap(n, _INT_KIND)


def require_dtype(dtype: DType) -> DType:
    if dtype not in DTYPES:
        current().refuse(
            f"values of dtype {dtype} are not supported beside differentiated ones",
            "use float64, float32, integers or booleans",
        )
    return dtype


def lift(x: Any, dtype: DType | None = None) -> Value:
    """The IR value of a tracer, a number or a plain array, converted to `dtype` if given."""
    trace = current()
    if type(x) is np.ndarray:
        x = trace.see_array(x)
    if isinstance(x, Tracer):
        value = x.value
        if type(x) is ScalarTracer and x.in_python and dtype is not None and dtype != value.dtype:
            value = trace.apply(select, *x.in_python, trace.apply(cast, value, dtype=FLOAT))
    elif type(x) is np.ndarray:
        require_dtype(x.dtype)
        value = trace.lift_array(x)
    elif isinstance(x, int | float | np.generic | complex):
        if dtype is None and type(x) is int and not INT_BOUNDS[0] <= x <= INT_BOUNDS[1]:
            trace.refuse("this integer does not fit in 64 bits", "convert it with float()")
        own = require_dtype(np.asarray(x).dtype if type(x) is not int else INT)
        return constant(x, own if dtype is None else dtype)
    else:
        trace.refuse(
            f"a {type(x).__name__} is used where a number or a plain ndarray is needed",
            "convert it with np.asarray",
        )
    return value if dtype is None or dtype == value.dtype else trace.apply(cast, value, dtype=dtype)


def kinds_of(x: Any) -> Kinds:
    if type(x) is ScalarTracer:
        return x.kinds
    if type(x) in NUMBER_TYPES:
        return frozenset([type(x)])
    return frozenset([next(kind for kind in (*PYTHON_DTYPES, type(x)) if isinstance(x, kind))])


def is_scalar(x: Any) -> bool:
    return type(x) is ScalarTracer or type(x) in NUMBER_TYPES


def is_array(x: Any) -> bool:
    return type(x) is ArrayTracer or type(x) is np.ndarray


def is_traced(x: Any) -> bool:
    return isinstance(x, Tracer)


def require(condition: Any, error: type[Exception], reason: str, deferred: bool = False) -> None:
    """Raise `error` unless the condition holds, now or when the program runs."""
    trace = state.trace
    if type(condition) is ScalarTracer and trace is not None:
        trace.builder.check(lift(condition, BOOL), reason, deferred)
    elif not condition:
        raise error(reason)


def leave_to_python(condition: Any, reason: str) -> bool:
    """The condition of a rare path that is not compiled. Python runs the calls that take it."""
    if not is_traced(condition):
        return bool(condition)
    require(condition == False, RuntimeError, reason)  # noqa: E712
    return False


def view_of(array: ArrayTracer, window: memory.Window, writeable: bool = True) -> ArrayTracer:
    layout = None
    if array.layout is not None and all(s.constant is not None for s in window.steps.values()):
        strides = [0] * len(window.shape)
        for (b, v), step in window.steps.items():
            strides[v] += int(step.constant) * array.layout[b]
        layout = tuple(strides)
    value = window.apply(current().builder, array.value)
    return ArrayTracer(value, layout, writeable and array.writeable)

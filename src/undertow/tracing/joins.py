"""Describes what several Python values have in common, so that one can stand for them all.

A `Form` splits a value into IR leaves and builds it again. Branch results, loop-carried
variables and the items of IR lists all go through one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow import trees
from undertow.ir.nodes import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    INT_BOUNDS,
    TRUE,
    Bounds,
    DType,
    Type,
    Value,
    array_type,
    constant,
)
from undertow.tracing.composites import Composite
from undertow.tracing.journal import UNBOUND, Deferred, forwarded
from undertow.tracing.registry import compose
from undertow.tracing.signals import CannotStage
from undertow.tracing.text import OneOf
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    NUMBER_TYPES,
    PYTHON_DTYPES,
    ArrayTracer,
    Kinds,
    ScalarTracer,
    c_layout,
    is_scalar,
    is_traced,
    kind_dtype,
    kinds_of,
    lift,
    require,
    widest_kind,
    wrap,
    wrap_length,
)
from undertow.trees.nodes import is_object_array


class Unjoinable(CannotStage):
    def __init__(self, a: Form, b: Form) -> None:
        super().__init__(f"a variable holds {a} on one path and {b} on another")


@dataclass
class Partial(Deferred):
    """A variable that has `value` on some paths, and is unbound or None on the others."""

    is_set: Any
    value: Any
    otherwise: Any

    def resolve(self) -> Any:
        require(self.is_set, UnboundLocalError, "a variable is unset or None on this path")
        return self.value


@dataclass
class Unmergeable(Deferred):
    failure: Unjoinable

    def resolve(self) -> Any:
        raise CannotStage(self.failure.refusal.cause)


class Form:
    @property
    def has_text(self) -> bool:
        return False

    @property
    def has_objects(self) -> bool:
        """Whether it builds copies of any, which may then not be changed."""
        return False

    def joined(self, other: Form) -> Form | None:
        """For a form that is defined elsewhere: one that covers both."""
        return None

    def types(self) -> list[Type]:
        raise NotImplementedError

    def leaves(self, x: Any) -> list[Value]:
        raise NotImplementedError

    def build(self, leaves: Iterator[Value]) -> Any:
        raise NotImplementedError


class Shaped:
    """A stand-in that has a form of its own."""

    def as_form(self) -> Form:
        raise NotImplementedError


@dataclass(eq=False)
class Fixed(Form):
    """The same object on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and same(self.value, other.value)

    def __str__(self) -> str:
        if type(self.value) is Unmergeable:
            return "things of several kinds"
        return "nothing" if self.value is UNBOUND else f"a {self.value.__class__.__name__}"

    def types(self) -> list[Type]:
        return []

    def leaves(self, x: Any) -> list[Value]:
        return []

    def build(self, leaves: Iterator[Value]) -> Any:
        return self.value


@dataclass
class Number(Form):
    kinds: Kinds

    def __str__(self) -> str:
        return f"a {widest_kind(self.kinds).__name__}"

    @property
    def dtype(self) -> DType:
        return kind_dtype(widest_kind(self.kinds))

    @property
    def has_two_precisions(self) -> bool:
        return self.dtype == np.float32 and not self.kinds.isdisjoint(PYTHON_DTYPES)

    def types(self) -> list[Type]:
        return [Type(self.dtype), *[Type(BOOL), Type(FLOAT)] * self.has_two_precisions]

    def leaves(self, x: Any) -> list[Value]:
        own = kind_dtype(widest_kind(kinds_of(x)))
        if own.kind in "iu" and own != self.dtype and own.itemsize == 8:
            low, high = exact_integers(self.dtype)
            if not is_traced(x) and not low <= x <= high:
                raise Unjoinable(form_of(x), self)
            fits = (x >= low) & (x <= high)
            require(fits, OverflowError, f"an integer is too large for {self}", deferred=True)
        value = lift(x, self.dtype)
        if (
            self.dtype == np.float32
            and own == FLOAT
            and (is_traced(x) or float(value.constant) != x)
        ):
            raise Unjoinable(form_of(x), self)  # a loop does better to run its first trip apart
        return [value, *as_python_float(x)] if self.has_two_precisions else [value]

    def build(self, leaves: Iterator[Value]) -> Any:
        number = wrap(next(leaves), self.kinds)
        if self.has_two_precisions:
            number.in_python = next(leaves), next(leaves)
        return number


def exact_integers(dtype: DType) -> Bounds:
    """The integers that a number of this type holds. A float32 has a float64 beside it."""
    if dtype.kind == "f":
        return -(2**53), 2**53
    return np.iinfo(dtype).min, min(np.iinfo(dtype).max, INT_BOUNDS[1])


def require_whole(x: Any) -> None:
    """Before the last digits are used of a float that is an integer on some paths."""
    if is_traced(x) and x.dtype.kind == "f" and any(kind_dtype(k).kind in "iu" for k in x.kinds):
        is_rounded = abs(wrap(lift(x, FLOAT))) >= 2.0**53
        require(~is_rounded, OverflowError, "an integer is too large for a float", deferred=True)


def as_python_float(x: Any) -> tuple[Value, Value]:
    """Whether a number is one of Python's, and if so its value."""
    if type(x) is ScalarTracer and x.in_python:
        return x.in_python
    if kinds_of(x) <= PYTHON_DTYPES.keys():
        return TRUE, lift(x, FLOAT)
    return FALSE, constant(np.euler_gamma, FLOAT)  # any number at which nothing special happens


@dataclass
class Choice(Form):
    options: tuple[str, ...]
    has_text = True

    def __str__(self) -> str:
        return "a str"

    def types(self) -> list[Type]:
        return [Type(INT)]

    def leaves(self, x: Any) -> list[Value]:
        if type(x) is str:
            return [constant(self.options.index(x))]
        terms = ((x.number == k) * self.options.index(text) for k, text in enumerate(x.options))
        return [lift(x.number if x.options == self.options else sum(terms), INT)]

    def build(self, leaves: Iterator[Value]) -> Any:
        number = wrap_length(next(leaves))
        return self.options[number] if type(number) is int else OneOf(self.options, number)


@dataclass
class Array(Form):
    dtype: DType
    shape: tuple[Any, ...]
    is_contiguous: bool
    writeable: bool

    def __str__(self) -> str:
        return f"a {len(self.shape)}-dimensional {self.dtype} array"

    def types(self) -> list[Type]:
        return [array_type(self.dtype, self.shape)]

    def leaves(self, x: Any) -> list[Value]:
        current().will_write(value := lift(x))
        return [value]

    def build(self, leaves: Iterator[Value]) -> Any:
        value = next(leaves)
        return ArrayTracer(
            value, c_layout(value.shape) if self.is_contiguous else None, self.writeable
        )


@dataclass(eq=False)
class Record(Form):
    cls: type
    parts: dict[Any, Form]
    example: Any

    def __eq__(self, other: object) -> bool:
        """The order of the keys counts, as a loop over them would see it."""
        if not isinstance(other, Record):
            return False
        return self.cls is other.cls and [*self.parts.items()] == [*other.parts.items()]

    def __str__(self) -> str:
        return f"a {self.cls.__name__} of {len(self.parts)}"

    @property
    def has_text(self) -> bool:
        return any(part.has_text for part in self.parts.values())

    @property
    def has_objects(self) -> bool:
        return not issubclass(self.cls, tuple) or any(x.has_objects for x in self.parts.values())

    def types(self) -> list[Type]:
        return [type for part in self.parts.values() for type in part.types()]

    def leaves(self, x: Any) -> list[Value]:
        found = trees.children(self._sealed(x)) or {}
        return [leaf for key, part in self.parts.items() for leaf in part.leaves(found[key])]

    def build(self, leaves: Iterator[Value]) -> Any:
        parts = {key: part.build(leaves) for key, part in self.parts.items()}
        is_partial = any(isinstance(part, Deferred) for part in parts.values())
        if is_partial and not trees.is_object(self.example):
            raise CannotStage(f"an entry of a {self.cls.__name__} is None on some paths only")
        return self._sealed(trees.rebuild(self.example, parts))

    def _sealed(self, x: Any) -> Any:
        if not isinstance(x, tuple):
            current().journal.seal(x)
        return x


@dataclass
class Packed(Form):
    """A complex number or array, a sparse matrix or a pandas object."""

    packing: trees.Packing
    parts: list[Form]

    def __str__(self) -> str:
        return str(self.packing)

    def types(self) -> list[Type]:
        return [type for part in self.parts for type in part.types()]

    def leaves(self, x: Any) -> list[Value]:
        current().journal.seal(x)
        _, found = trees.unpack(x) or (None, ())
        return [leaf for part, y in zip(self.parts, found) for leaf in part.leaves(y)]

    def build(self, leaves: Iterator[Value]) -> Any:
        joined = compose(self.packing, [part.build(leaves) for part in self.parts])
        current().journal.seal(joined)
        return joined


@dataclass
class Optional(Form):
    inner: Form
    otherwise: Any  # None or UNBOUND

    def __str__(self) -> str:
        return str(self.inner)

    @property
    def has_objects(self) -> bool:
        return self.inner.has_objects

    def types(self) -> list[Type]:
        return [Type(BOOL), *self.inner.types()]

    def leaves(self, x: Any) -> list[Value]:
        if x is self.otherwise:
            return [FALSE, *map(_placeholder, self.inner.types())]
        if isinstance(x, Partial):
            return [lift(x.is_set), *self.inner.leaves(x.value)]
        return [TRUE, *self.inner.leaves(x)]

    def build(self, leaves: Iterator[Value]) -> Any:
        is_set, value = wrap(next(leaves), frozenset([bool])), self.inner.build(leaves)
        if type(is_set) is bool:
            return value if is_set else self.otherwise
        return Partial(is_set, value, self.otherwise)


def _placeholder(type: Type) -> Value:
    shape = tuple(0 if n is None else n for n in type.shape)
    return current().builder.zeros(Type(type.dtype, shape, type.is_array))


def same(a: Any, b: Any) -> bool:
    if a is b or type(a) is type(b) is Unmergeable:
        return True
    is_constant = type(a) in NUMBER_TYPES or type(a) in (str, complex)
    return is_constant and type(a) is type(b) and repr(a) == repr(b)


def form_of(x: Any) -> Form:
    """The most precise form that does not depend on this very value's numbers."""
    trace = current()
    if (items := forwarded(x)) is not x:
        return items.as_form() if type(x) is list else Fixed(x)
    if is_scalar(x):
        return Number(kinds_of(x))
    if isinstance(x, Shaped):
        return x.as_form()
    if type(x) is OneOf:
        return Choice(x.options)
    if isinstance(x, Partial):
        return Optional(form_of(x.value), x.otherwise)
    if trace.is_outside(x) or (isinstance(x, Composite) and x.has_identity):
        return Fixed(x)
    if (found := trees.unpack(x)) is not None:
        return Packed(found[0], [form_of(part) for part in found[1]])
    if type(x) is np.ndarray and not is_object_array(x):
        return Array(x.dtype, x.shape, True, True)
    if type(x) is ArrayTracer:
        # A length computed inside a region means nothing outside it.
        shape = tuple(n if isinstance(n, int) or n.in_scope else None for n in x.ir.shape)
        return Array(x.dtype, shape, x.is_contiguous, x.writeable)
    parts = trees.children(x)
    if parts is None:
        return Fixed(x)
    return Record(type(x), {key: form_of(part) for key, part in parts.items()}, x)


def widen(form: Form, x: Any) -> Form:
    """A form that covers `form` and `x`."""
    if isinstance(form, Optional) and isinstance(form.inner, Fixed) and x is not form.otherwise:
        is_partial = isinstance(x, Partial) and x.otherwise is form.otherwise
        if is_partial or not (x is None or x is UNBOUND or isinstance(x, Deferred)):
            return Optional(widen(form.inner, x.value if is_partial else x), form.otherwise)
    if isinstance(form, Fixed):
        if same(form.value, x):
            return form
        if form.value is UNBOUND and trees.is_object(x) and current().journal.is_old(x):
            return Optional(Fixed(x), UNBOUND)  # a loop's variable: the object may still change
        if _are_alike(form.value, x):  # keep the parts that are the same object
            parts = trees.children(form.value) or {}
            form = Record(type(x), {key: Fixed(part) for key, part in parts.items()}, x)
        else:
            form = form_of(form.value)
    if isinstance(form, Record) and _are_alike(form.example, x):
        found = trees.children(x) or {}
        return Record(form.cls, {k: widen(part, found[k]) for k, part in form.parts.items()}, x)
    return join(form, form_of(x))


def _are_alike(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or not all(isinstance(form_of(x), Record) for x in (a, b)):
        return False
    return list(trees.children(a) or ()) == list(trees.children(b) or ())


def _strings(form: Form) -> tuple[str, ...]:
    if isinstance(form, Fixed) and type(form.value) is str:
        return (form.value,)
    return form.options if isinstance(form, Choice) else ()


def join(a: Form, b: Form) -> Form:
    if a == b:
        return a
    for x, y in ((a, b), (b, a)):
        if isinstance(x, Fixed) and (x.value is None or x.value is UNBOUND):
            if isinstance(y, Optional) and y.otherwise is x.value:
                return y
            if not isinstance(y, Optional) and y != Fixed(UNBOUND):
                return Optional(y, x.value)
        elif isinstance(x, Optional) and not (
            isinstance(y, Fixed) and (y.value is None or y.value is UNBOUND)
        ):
            if not isinstance(y, Optional) or y.otherwise is x.otherwise:
                return Optional(
                    join(x.inner, y.inner if isinstance(y, Optional) else y), x.otherwise
                )
    if own := a.joined(b) or b.joined(a):
        return own
    if _strings(a) and _strings(b):  # a list holds their numbers, so those have to stay
        return Choice(tuple(dict.fromkeys((*_strings(a), *_strings(b)))))
    if isinstance(a, Number) and isinstance(b, Number):
        joined = Number(a.kinds | b.kinds)
        strong = {kind_dtype(kind) for kind in joined.kinds if kind not in PYTHON_DTYPES}
        if (
            all(np.can_cast(dtype, joined.dtype) for dtype in strong)
            and len({d for d in strong if d.kind == "f"}) < 2
        ):
            return joined
    elif isinstance(a, Array) and isinstance(b, Array):
        if (a.dtype, len(a.shape)) == (b.dtype, len(b.shape)):
            shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape))
            return Array(
                a.dtype, shape, a.is_contiguous and b.is_contiguous, a.writeable and b.writeable
            )
    elif isinstance(a, Packed) and isinstance(b, Packed):
        if (packing := a.packing.join(b.packing)) is not None:
            return Packed(packing, list(map(join, a.parts, b.parts)))
    elif isinstance(a, Record) and isinstance(b, Record):
        if a.cls is b.cls and list(a.parts) == list(b.parts):
            return Record(a.cls, {k: join(x, b.parts[k]) for k, x in a.parts.items()}, a.example)
    raise Unjoinable(a, b)

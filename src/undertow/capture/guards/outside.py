"""Stand-ins for everything that existed before a staged call: arguments, globals, cells, objects.

Staging reads and writes only the stand-ins. Each read adds to the guard, each array or float
becomes an input, and what was written is copied back after every run.
"""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import re
from collections.abc import Sequence
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.guards.guard import Guard, Source
from undertow.capture.guards.scopes import Consulted
from undertow.capture.guards.slots import Slots
from undertow.capture.guards.variability import Variability
from undertow.ir.memory import Window
from undertow.ir.nodes import INT_BOUNDS, LENGTH_BOUNDS, Type, Value, array_type
from undertow.tracing import lists
from undertow.tracing.ir_lists import IRList, promoted_form
from undertow.tracing.registry import REGISTRY, compose
from undertow.tracing.signals import CannotStage
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.trace import Trace, current
from undertow.tracing.tracers import (
    DTYPES,
    NUMBER_TYPES,
    ArrayTracer,
    ScalarTracer,
    is_traced,
    kind_dtype,
    view_of,
    wrap,
)
from undertow.trees.nodes import compiled_base, is_object_array, own_attributes
from undertow.trees.packings import ComplexArray, is_sparse_type
from undertow.trees.reach import Fixed, Walk
from undertow.trees.subclasses import is_subclass_type

MOST_ITEMS = 1000  # in one list, tuple or dict, unless it is plain data
_IMMUTABLE = (
    type(None),
    type(...),
    str,
    bytes,
    range,
    slice,
    frozenset,
    np.generic,
    np.dtype,
    int,
)
TEXT_AND_TIMES = "USMm"  # kinds of array that are constants of a program
_CONTAINERS = (list, dict, collections.OrderedDict, collections.defaultdict)


def array_input(array: Any, shape: tuple[Any, ...]) -> tuple[ArrayTracer, Value, bool]:
    """A tracer for an input, its parameter, and whether the parameter is its transpose."""
    builder = current().builder
    is_transposed = array.flags.f_contiguous and not array.flags.c_contiguous
    with builder.inside(builder.function):
        param = builder.param(array_type(array.dtype, shape[::-1] if is_transposed else shape))
        tracer: ArrayTracer = wrap(param) if array.flags.forc else ArrayTracer(param, None)
        if is_transposed:
            axes = range(array.ndim)[::-1]
            tracer = view_of(tracer, Window.onto_axes(axes, param.shape[::-1], array.ndim))
    return tracer, param, is_transposed


class Outside:
    def __init__(self, variability: Variability) -> None:
        self.guard, self.variability = Guard(), variability
        self.constants: Variability | None = None  # of floats and contents, if those may be fixed
        self.fixed_floats: list[Any] = []
        self.rules = Consulted(self.guard)
        self.error_modes = np.geterr()  # on entry
        self.contiguous: list[bool] = []  # for each input
        self.examples: dict[Value, tuple[Any, Source]] = {}  # scalar inputs that may be fixed
        self.sources: dict[int, tuple[Any, Source]] = {}  # by the id of the stand-in
        self.copies: list[tuple[Any, dict[Any, Any], Any, Source]] = []  # with first contents
        self.slots = Slots(self)
        self.lists: list[tuple[Any, Any, Source]] = []  # IR lists that stand for long ones
        self.sparse_matrices: list[tuple[Any, Source]] = []
        self.packed: dict[int, Any] = {}  # the real value, by the id of its stand-in
        self.complex_arrays: list[tuple[Source, Source]] = []  # each with its real pairs
        self._cycles = trees.Cycles()  # among the differentiated arguments
        self._adopted: dict[int, tuple[Any, Any, Source]] = {}
        self._owned: dict[int, Source] = {}
        self._pinned: set[int] = set()  # constants that have attributes
        self._identified: set[int] = set()
        self._opened: dict[int, Any] = {}  # the stand-in for all of an outside object
        self._lengths: dict[int, tuple[Value, str]] = {}

    def owns(self, x: Any) -> bool:
        """Whether this is a real outside object, which only hooks may look into."""
        return id(x) in self._owned

    def owns_attributes(self, x: Any) -> bool:
        """Also true of an object that is otherwise a constant, such as a member of an enum."""
        return id(x) in self._owned or id(x) in self._pinned or isinstance(x, enum.Enum)

    def source_of(self, x: Any) -> Source:
        return self._owned[id(x)]

    def is_plain(self, array: Any) -> bool:
        """Whether an input's memory holds no values of an enclosing trace."""
        return True

    def require_plain(self, source: Source) -> None:
        pass

    def is_steady(self, source: Source, summary: Any) -> bool:
        return self.constants is not None and not self.constants.changes(source.path, summary)

    def pin_all(self, x: Any) -> None:
        """The outside objects in something that is new, as in a key."""

        def parts(y: Any) -> Any:
            is_set = isinstance(y, set | frozenset) and not self.owns(y)
            found = {} if self.owns(y) else trees.children(y) or {}
            return y if is_set else [*found, *found.values()]

        for part in Walk(x, parts=parts):
            self.pin(part)

    def pin(self, x: Any) -> None:
        """Specialise on an outside object's identity."""
        if self.owns(x) and id(x) not in self._identified:
            self._identified.add(id(x))
            self.guard.require(f"{self.source_of(x)} is {self.guard.constant(x)}")

    def adopt(self, x: Any, source: Source, is_differentiated: bool = False) -> Any:
        cls, guard = type(x), self.guard
        if cls is Subclassed:
            raise CannotStage(f"a {x.cls.__name__} of a function that does not compile is used")
        if (found := trees.unpack(x)) is not None:
            self.sparse_matrices += [(x, source)] * is_sparse_type(cls)
            self.packed[id(packed := self._packed(source, *found))] = x
            return packed
        if is_traced(x):
            raise CannotStage("a value traced by another call of undertow is used here")
        if cls is np.ndarray and x.dtype in DTYPES and x.flags.aligned:
            return self._array(x, source)
        if cls is np.ndarray and x.dtype.kind in TEXT_AND_TIMES:
            guard.require_type(source, cls)
            summary = guard.constant((x.dtype, x.shape, x.tobytes()))
            guard.require(f"({source}.dtype, {source}.shape, {source}.tobytes()) == {summary}")
            return np.broadcast_to(x.copy(), x.shape)  # which is read-only
        if cls is np.memmap and x.dtype in DTYPES and x.flags.aligned:  # as joblib sends data
            return self._subclassed(x, source)
        if is_subclass_type(cls) and (x.dtype in DTYPES or x.dtype.kind == "c"):
            if is_differentiated or id(x) not in self._adopted:
                return self._subclassed(x, source, is_differentiated)
        if cls in NUMBER_TYPES and (kind := kind_dtype(cls).kind) != "b":
            if kind == "f" and x == x and not is_differentiated and self.is_steady(source, repr(x)):
                guard.require_type(source, cls)
                is_equal = f"{source} == {guard.constant(x)}"
                guard.require(is_equal if x else f"repr({source}) == {guard.constant(repr(x))}")
                self.fixed_floats.append(x)
                return x
            fits = kind == "f" or INT_BOUNDS[0] <= x <= INT_BOUNDS[1]
            if kind == "f" or (fits and self.variability.changes(source.path, x)):
                return self._scalar(x, source)
        if (
            isinstance(x, type | ModuleType | enum.Enum | np.ufunc | re.Pattern | Fixed)
            or (callable(x) and REGISTRY.get(x))
            or _is_builtin(x)
            or (cls.__module__ == "sys" and isinstance(x, tuple))
        ):
            guard.require(f"{source} is {guard.constant(x)}")
            return x
        guard.require_type(source, cls)
        if isinstance(x, _IMMUTABLE) and hasattr(x, "__dict__"):  # a subclass, with attributes
            guard.require(f"{source} is {guard.constant(x)}")
            self._pinned.add(id(x))
            return x
        if isinstance(x, _IMMUTABLE) and _is_value(x):
            guard.require(f"{source} == {guard.constant(x)}")
            if isinstance(x, np.datetime64 | np.timedelta64):  # equal in any unit
                guard.require(f"{source}.dtype == {guard.constant(x.dtype)}")
            return x
        if not is_differentiated and id(x) in self._adopted:
            _, stand_in, first = self._adopted[id(x)]
            guard.require(f"{source} is {first}")
            return stand_in
        if is_differentiated and (known := self._cycles.image(x)) is not None:
            guard.require(f"{source} is {known[1]}")
            return known[0]
        if is_differentiated and cls is MethodType and self._cycles.image(x.__self__):
            function = self.adopt(x.__func__, guard.attribute(source, "__func__"))
            owner = self.adopt(x.__self__, guard.attribute(source, "__self__"), True)
            return MethodType(function, owner)
        if cls in (list, tuple) and len(x) > MOST_ITEMS and not is_differentiated:
            return self._long_list(x, source)
        if isinstance(x, dict) and len(x) > MOST_ITEMS and not is_differentiated:
            return self._callable_or_object(x, source)
        if is_object_array(x) and x.base is None:
            guard.require(f"{source}.dtype == object and {source}.base is None")
            return self._copy(x, source, is_differentiated)
        if _is_container(cls) or (isinstance(x, tuple) and not hasattr(x, "__dict__")):
            return self._copy(x, source, is_differentiated)
        if is_differentiated and trees.is_object(x):
            if self.rules.is_ruled(x, source):
                raise CannotStage(f"a {cls.__name__} that has a rule is differentiated")
            return self._copy(x, source, is_differentiated)
        if is_differentiated and (trees.is_float(x) or trees.children(x)):
            raise CannotStage(f"an argument of type {cls.__name__} is differentiated")
        return self._callable_or_object(x, source)

    def adopt_constant(self, x: Any) -> Any:
        """Adopt something whose identity follows from what is already guarded."""
        if id(x) in self._adopted:
            return self._adopted[id(x)][1]
        return self.adopt(x, Source(self.guard.constant(x), (id(x),)))

    def open_tree(self, x: Any, enclosing: tuple[int, ...] = ()) -> Any:
        """`x` with stand-ins for the outside objects in it, so that all its floats can be read."""
        if type(x) is IRList or (type(x) is list and promoted_form(x) is not x):
            raise CannotStage("every item of a list of run-time length is needed at once")
        parts = None if id(x) in enclosing else trees.children(x)
        if parts is None and not (self.owns(x) and trees.is_float(x)):
            return x
        if parts is None or self.owns(x):
            if any(slot.is_assigned for slot in self.slots):
                raise CannotStage(f"a whole {type(x).__name__} is read after outside state changed")
            if id(x) not in self._opened:  # a second set of inputs would overlap the first
                self._opened[id(x)] = self.adopt(x, self.source_of(x), is_differentiated=True)
            return self._opened[id(x)]
        opened = {key: self.open_tree(y, (*enclosing, id(x))) for key, y in parts.items()}
        return x if all(opened[key] is parts[key] for key in parts) else trees.rebuild(x, opened)

    def _callable_or_object(self, x: Any, source: Source) -> Any:
        def part(name: str) -> Any:
            return self.adopt(getattr(x, name), self.guard.attribute(source, name))

        if type(x) is MappingProxyType and len(x) <= MOST_ITEMS:
            return MappingProxyType(
                self.adopt(dict(x), self.guard.read(f"dict({source})", source.path))
            )
        if type(x) is MethodType:
            return MethodType(part("__func__"), part("__self__"))
        is_ruled = self.rules.is_ruled(x, source)
        if type(x) is functools.partial and not is_ruled:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        is_bound = type(x) in (BuiltinMethodType, MethodWrapperType)
        if is_bound and not self.owns(owner := part("__self__")):
            return getattr(owner, part("__name__"))
        self._adopted[id(x)] = x, x, source
        self._owned[id(x)] = source
        self.sources[id(x)] = x, source
        return x

    def _packed(self, source: Source, packing: trees.Packing, parts: tuple[Any, ...]) -> Any:
        guard = self.guard
        found = guard.read(f"{guard.constant(packing.match)}({source})", source.path)
        guard.require(f"{found} is not None")
        sources = [guard.item(found, k) for k in range(len(parts))]
        adopted = list(map(self.adopt, parts, sources))
        if type(packing) is ComplexArray:
            self.complex_arrays.append((source, sources[0]))
        if any(map(self.owns, adopted)):
            raise CannotStage(f"{packing} has a dtype or an alignment that is not supported")
        stand_in = compose(packing, adopted)
        self.sources[id(stand_in)] = stand_in, source
        return stand_in

    def _subclassed(self, x: Any, source: Source, is_differentiated: bool = False) -> Any:
        guard, cls = self.guard, type(x)
        guard.require_type(source, cls)
        plain = guard.read(f"{guard.constant(np.asarray)}({source})", source.path)
        stand_in = self.adopt(np.asarray(x), plain, is_differentiated=True)
        if cls is not np.memmap:
            stand_in = Subclassed(cls, stand_in, {})
            if not is_differentiated:  # before its attributes, which may refer to it
                self._adopted[id(x)] = x, stand_in, source
            if cls.__dictoffset__:
                own = self.adopt(vars(x), guard.attribute(source, "__dict__"))
                stand_in.parts = stand_in.parts[0], own
        self.sources[id(stand_in)] = stand_in, source
        return stand_in

    def _long_list(self, x: Any, source: Source) -> Any:
        guard, kind = self.guard, type(x[0])
        numbers = lists.numbers_in(x, kind)
        if numbers is None:
            guard.require(f"len({source}) == {len(x)}")
            raise CannotStage(
                f"a {type(x).__name__} has more than {MOST_ITEMS} items, and they are not all "
                "numbers of one type",
                "pass the data as an array",
            )
        read = f"{guard.constant(lists.numbers_in)}({source}, {guard.constant(kind)})"
        stand_in = lists.list_of(self._array(numbers, guard.read(read, source.path)), kind, type(x))
        self._adopted[id(x)] = x, stand_in, source
        self.sources[id(stand_in)] = stand_in, source
        self.lists.append((stand_in, x, source))
        return stand_in

    def _scalar(self, x: Any, source: Source) -> Any:
        builder = current().builder
        self.guard.require_type(source, type(x))
        if type(x) is int:
            self.guard.require(f"{INT_BOUNDS[0]} <= {source} <= {INT_BOUNDS[1]}")
        with builder.inside(builder.function):
            param = builder.param(Type(kind_dtype(type(x))))
        self.guard.inputs.append(source.variable)
        self.contiguous.append(False)
        self.examples[param] = x, source
        return ScalarTracer(param, frozenset([type(x)]))

    def _array(self, x: Any, source: Source) -> Any:
        guard = self.guard
        guard.require_type(source, np.ndarray)
        guard.require(f"{source}.dtype == {guard.constant(x.dtype)}")
        # Lengths 0 and 1 broadcast differently, so they are never run-time values.
        changes = self.variability.lengths_change(source.path, x.shape)
        varies = [has_changed and n > 1 for has_changed, n in zip(changes, x.shape)]
        known = [self._lengths.get(n, (None,))[0] if v else n for n, v in zip(x.shape, varies)]
        tracer, param, is_transposed = array_input(x, tuple(known))
        if any(varies):
            self._guard_lengths(x, source, varies, tracer.ir.shape)
        else:
            guard.require(f"{source}.shape == {guard.constant(x.shape)}")
        if not x.flags.forc:
            guard.require(f"{source}.flags.aligned and not {source}.flags.forc")
        elif any(varies):
            guard.require(f"{source}.flags.{'f' if is_transposed else 'c'}_contiguous")
        else:
            guard.require(f"{source}.strides == {guard.constant(x.strides)}")
        guard.inputs.append(f"{source}.T" if is_transposed else source.variable)
        self.contiguous.append(x.flags.forc)
        self.sources[id(tracer)] = tracer, source
        self.examples[tracer.ir] = x, source
        if is_transposed:
            self.examples[param] = x.T, Source(guard.inputs[-1], source.path)
        return tracer

    def _guard_lengths(self, x: Any, source: Source, varies: list[bool], shape: Any) -> None:
        """Run-time lengths that are equal now are taken to stay equal, which lets loops fuse."""
        self.guard.require(f"{source}.ndim == {x.ndim}")
        for axis, n in enumerate(x.shape):
            actual = f"{source}.shape[{axis}]"
            if not varies[axis]:
                self.guard.require(f"{actual} == {n}")
            elif n in self._lengths and self._lengths[n][0] is shape[axis]:
                self.guard.require(f"{actual} == {self._lengths[n][1]}")
            else:
                self.guard.require(f"{actual} > 1")
                shape[axis].bounds = 2, LENGTH_BOUNDS[1]
                self._lengths[n] = shape[axis], actual

    def _copy(self, x: Any, source: Source, is_differentiated: bool) -> Any:
        guard, parts = self.guard, trees.children(x) or {}
        if len(parts) > MOST_ITEMS:
            raise CannotStage(
                f"a {type(x).__name__} has more than {MOST_ITEMS} items",
                "pass the data as an array",
            )
        holder = source
        if isinstance(x, tuple | list):
            guard.require(f"len({source}) == {len(x)}")
        elif is_object_array(x):
            guard.require(f"{source}.shape == {guard.constant(x.shape)}")
        else:
            if type(x) not in _CONTAINERS:
                has_slots = any("__slots__" in vars(cls) for cls in type(x).__mro__)
                read = trees.children if has_slots or isinstance(x, dict) else vars
                holder = guard.read(f"{guard.constant(read)}({source})", source.path)
            guard.require(f"list({holder}) == {guard.constant(list(parts))}")
            if any(type(key) is not str for key in parts):
                self._adopt_keys(list(parts), guard.read(f"list({holder})", (*source.path, dict)))
        stand_in = None if isinstance(x, tuple) else trees.rebuild(x, {})
        if stand_in is not None and not is_differentiated:
            self._adopted[id(x)] = x, stand_in, source  # before the items, which may refer to it
        cycles = self._cycles if is_differentiated else trees.Cycles()
        with cycles.visiting(x, (stand_in, source)):
            for key, part in parts.items():
                is_variable = is_differentiated and not trees.is_constant_field(x, key)
                parts[key] = self.adopt(part, guard.item(holder, key), is_variable)
        if stand_in is None:
            return trees.rebuild(x, parts)
        if isinstance(x, list | dict) and type(x) not in _CONTAINERS and type(x).__dictoffset__:
            self._adopt_attributes(x, stand_in, source)
        self.copies.append((trees.refill(stand_in, parts), parts, x, source))
        self.sources[id(stand_in)] = stand_in, source
        return stand_in

    def _adopt_attributes(self, container: Any, stand_in: Any, source: Source) -> None:
        own, found = own_attributes(container), self.guard.attribute(source, "__dict__")
        if own is container:
            self.guard.require(f"{found} is {source}")
        else:
            object.__setattr__(stand_in, "__dict__", self.adopt(own, found))

    def _adopt_keys(self, keys: Sequence[Any], source: Source) -> None:
        """Equal keys may differ in type, and an object may change while it is one."""
        guard = self.guard
        guard.require(f"list(map(type, {source})) == {guard.constant(list(map(type, keys)))}")
        for k, key in enumerate(keys):
            if not _is_value(key):
                adopt = self._adopt_keys if isinstance(key, tuple) else self.adopt
                adopt(key, guard.item(source, k))


def outside_of(trace: Trace | None) -> Outside | None:
    """Only a staging has one."""
    return None if trace is None else trace.extensions.get(Outside)


def _is_container(cls: type) -> bool:
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return compiled_base(cls) in _CONTAINERS and not has_slots


def _is_value(x: Any) -> bool:
    """Whether its type and `==` tell all about it, now and later."""
    if isinstance(x, tuple | frozenset):
        return all(map(_is_value, x))
    is_immutable = isinstance(x, _IMMUTABLE) or type(x) in (float, complex)
    return is_immutable and not (isinstance(x, np.void) or hasattr(x, "__dict__"))


def _is_builtin(x: Any) -> bool:
    """A compiled function with no state of its own."""
    if type(x) is BuiltinMethodType:
        return x.__self__ is None or isinstance(x.__self__, ModuleType)
    if type(x) is FunctionType:
        return (
            str(x.__globals__.get("__name__")).partition(".")[0] in ("numpy", "scipy", "undertow")
            and not x.__closure__
        )
    return type(x) in (type(np.sum), property) or (
        (inspect.ismethoddescriptor(x) or inspect.isdatadescriptor(x))
        and not trees.is_python_class(type(x))
    )

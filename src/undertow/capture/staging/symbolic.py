"""A trace whose tracers have no values, and what Python's operations mean to it."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    SimpleNamespace,
)
from typing import Any, NoReturn

import numpy as np

from undertow import trees
from undertow.capture.guards.outside import Outside, outside_of
from undertow.capture.guards.views import Namespace
from undertow.capture.interpreter import attributes, compiled, float_errors, hooks, operations
from undertow.capture.interpreter.callables import TEXT_PACKAGES, is_foldable, name_of, package_of
from undertow.capture.interpreter.interpreting import Interpreter
from undertow.capture.python_calls import opaque
from undertow.capture.python_calls.callouts import Callouts
from undertow.capture.staging import generators
from undertow.capture.staging.control import Variables, for_each_option, stage_for
from undertow.capture.staging.speculation import Speculation
from undertow.capture.staging.unhooked import (
    is_built,
    lifted_result,
    only_hooked_code,
    only_reading,
    pin_constants,
)
from undertow.errors import CheckFailed
from undertow.ir import control
from undertow.ir.builder import Builder
from undertow.ir.nodes import BOOL, Effect, Value
from undertow.tracing.composites import Composite
from undertow.tracing.ir_lists import IRList
from undertow.tracing.journal import UNBOUND, forwarded
from undertow.tracing.lists import with_stacked_lists
from undertow.tracing.semantics import Args, Keywords, Semantics
from undertow.tracing.sequences import as_indexed, python_item, use_iterator
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import holds_tracer, is_stand_in, see, untraced
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.text import OneOf, Text
from undertow.tracing.trace import UNKNOWN, Trace, call, current, tracing
from undertow.tracing.tracers import ArrayTracer, Tracer, is_traced, lift, require, wrap
from undertow.trees.reach import Walk
from undertow.trees.subclasses import plain_array

_STREAMS = io.BytesIO, io.StringIO  # which are in memory
_BY_KEY = (
    operator.contains, operator.getitem, dict.__contains__, dict.__getitem__, dict.__setitem__,
    dict.get, dict.setdefault, dict.pop,
)  # fmt: skip
_STORE_KEYWORDS = dict, dict.update, collections.OrderedDict, SimpleNamespace
_READING = ("get", "getitem", "contains", "len")
_COMPARE_ITEMS = frozenset("contains count index remove eq ne lt le gt ge".split())


class SymbolicTrace(Interpreter):
    """As it stands it serves derivative rules, which reach nothing outside them."""

    stages = True
    why_unknown = "is known only at run time"

    def __init__(self, builder: Builder, checks_indices: bool = True) -> None:
        super().__init__(builder)
        self.python, self.checks_indices = _Symbolic(self), checks_indices

    def peek(self, tracer: Any) -> None:
        return None

    def on_values(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return UNKNOWN

    def assume(self, condition: Any, reason: str) -> bool:
        if not (is_traced(condition) or condition):
            self.cannot_stage(reason)
        require(condition, CheckFailed, reason, deferred=True)
        return True

    def call(self, callee: Any, operands: Sequence[Value]) -> list[Value]:
        return [*self.builder.emit(control.call, operands, {"callee": callee}, types=callee.types)]

    def setting(self, read: Callable[..., bool], *args: Any, of_warnings: bool = False) -> bool:
        return False

    def cannot_stage(self, cause: str) -> None:
        raise CannotStage(f"this cannot be compiled: {cause}")

    def require_staging(self, what: str) -> None:
        pass

    def refuse_unknown(self, purpose: str) -> NoReturn:
        raise CannotStage(f"{purpose} needs a value that {self.why_unknown}")


class _Symbolic(Semantics):
    """Whatever an operation learns of an outside object has to be guarded."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def truth(self, x: Any) -> Any:
        x = forwarded(plain_array(x))
        if isinstance(x, Composite) and isinstance(x, np.ndarray | np.generic | complex):
            x = x != 0
        if type(x) is ArrayTracer:
            require(x.size == 1, ValueError, "the truth value of an array is ambiguous")
            x = x[(0,) * x.ndim]
        if is_traced(x) or type(x) is IRList:
            return wrap(lift(x if is_traced(x) else x.length, BOOL), frozenset([bool]))
        if self.trace.is_outside(x) and hasattr(type(x), "__len__"):
            return compiled.guarded_call(self.trace, bool, x)
        return bool(x)

    def contains(self, container: Any, x: Any) -> Any:
        if type(x) is OneOf:
            return for_each_option(x, lambda option: hooks.is_in(option, container))
        if type(container) is IRList or (
            is_traced(container) and isinstance(container, np.ndarray)
        ):
            return hooks.truth(call(np.any, call(np.asarray, container) == x))
        if type(container) in (tuple, list) and (
            isinstance(x, Text) or holds_tracer((x, container))
        ):
            tests = (hooks.truth(operations.binary("eq", y, x)) for y in container)
            return functools.reduce(operator.or_, tests, False)
        return NotImplemented

    def item(self, x: Any, key: Any) -> Any:
        if isinstance(x, list | tuple):
            result = python_item(x, key)
            if type(key) is slice:
                self.trace.journal.born(result)
            return see(result)
        if self._has_entry(x, key):
            return Namespace(outside_of(self.trace), x)[key]
        if self._is_lookup(operator.getitem, (x, key)):
            return compiled.guarded_call(self.trace, operator.getitem, x, key)
        if hasattr(type(x), "__missing__") and not hooks.is_in(key, x):
            if (missing := attributes.special_method(x, "__missing__")) is not UNBOUND:
                return call(missing, key)
            self.trace.journal.touch(x)
        return see(self.operate(operator.getitem, x, key))

    def will_store(self, x: Any, key: Any, value: Any) -> None:
        if type(x) is list and is_traced(key) and key.data() is None:
            python_item(x, key)  # makes it an IR list, if a region is there to start again
            raise CannotStage("a list is assigned to at a run-time index")

    def operate(self, function: Any, *operands: Any) -> Any:
        if function in (operator.setitem, operator.delitem) and self._has_entry(*operands[:2]):
            return function(Namespace(outside_of(self.trace), operands[0]), *operands[1:])
        if not getattr(function, "__name__", "").startswith(("i", "set", "del")):
            operands = tuple(map(self._read_set, operands))
        self._require_visible(function, operands[: 2 if function is operator.setitem else None])
        with only_hooked_code("an operator"):
            return function(*operands)

    def identical(self, a: Any, b: Any) -> Any:
        outside = outside_of(self.trace)
        if OneOf in (type(a), type(b)) and isinstance(a, str) and isinstance(b, str):
            raise CannotStage("which str this is will be decided at run time")
        if type(a) is type(b := see(b)) is IRList and a.is_row and b.is_row:
            raise CannotStage("which list this is will be decided at run time")
        if type(a) is type(b) is Subclassed and not any(map(self.trace.journal.is_sealed, (a, b))):
            if outside and id(a) in outside.sources and id(b) in outside.sources:
                first, second = (outside.sources[id(x)][1] for x in (a, b))
                outside.guard.require(f"{first} is not {second}")
            return False
        if isinstance(a, Composite) and type(a) is type(b):
            if isinstance(a, np.ndarray) and type(a) is not Subclassed:
                return self.identical(a.parts[0], b.parts[0])
            raise CannotStage(f"which {a.__class__.__name__} this is may be decided at run time")
        if type(a) is ArrayTracer and type(b) is ArrayTracer:
            assert outside
            return _identical_arrays(outside, a, b)
        if is_traced(a) or is_traced(b):
            number, other = (a, b) if is_traced(a) else (b, a)
            if type(other) is bool and bool in getattr(number, "kinds", ()):
                return number == other
        elif outside and outside.owns(a) and outside.owns(b):
            outside.guard.require(f"{outside.source_of(a)} is not {outside.source_of(b)}")
        elif outside and type(a) is type(b):
            outside.pin(a)
            outside.pin(b)
        return False

    def identity(self, x: Any) -> int:
        if outside := outside_of(self.trace):
            outside.pin(x)
        return id(x)

    def iterable(self, x: Any) -> Any:
        x = forwarded(x)
        if self.trace.is_outside(x) and isinstance(x, set | frozenset | collections.deque):
            return compiled.guarded_call(self.trace, tuple, x)
        self._require_visible(iter, [x])
        return x

    def stage_for(self, source: Any, body: Any, proceed: Any, *variables: Any) -> bool:
        if generators.is_pushable(source):
            generators.feed(source, body, proceed, Variables.of(*variables))
            return True
        if (items := as_indexed(source)) is None:
            return False
        before = items.length
        stage_for(items, body, proceed, Variables.of(*variables))
        if isinstance(source, list):
            after = as_indexed(see(source))
            assert after is not None
            if not is_traced(same := after.length == before) and not same:
                raise CannotStage("a list changes its length while it is iterated")
            require(same, RuntimeError, "a list changes its length while it is iterated")
        return True

    def format(self, make: Callable[..., str], parts: Args) -> Any:
        if Walk(parts).finds(lambda x: isinstance(x, Text | Tracer) or self.trace.is_outside(x)):
            return Text(make, *parts)
        return make(*parts)

    def as_result(self, x: Any) -> Any:
        return with_stacked_lists(x)

    def errstate(self, **modes: Any) -> float_errors.StagedSettings:
        return float_errors.StagedSettings(**modes)

    def exception(self, cls: type[BaseException], args: Args, kwargs: Keywords) -> BaseException:
        return cls(*untraced(args), **kwargs)

    def will_call(self, function: Any, args: Args) -> None:
        if function in _STREAMS or getattr(function, "__objclass__", None) in _STREAMS:
            if function in _STREAMS or not self.trace.journal.is_shared_with_earlier_code(args[0]):
                return
        if not is_foldable(function, args):
            raise CannotStage(
                f"{name_of(function)} may have effects, or read state that cannot be guarded"
            )

    def display(self, name: str, function: Any, args: Args, kwargs: Keywords) -> None:
        if not Callouts.of(self.trace).calls_opaque_code:
            self.trace.cannot_stage(f"it calls {name}")
        opaque.stage_call(self.trace, name, function, args, kwargs, opaque.NONE, only_displays=True)

    def closure_of(self, function: FunctionType) -> tuple[tuple[CellType, ...], Any, Any]:
        if (outside := outside_of(self.trace)) and outside.owns(function):
            return outside.slots.open_function(function)
        return super().closure_of(function)

    def without_hooks(
        self, name: str, codes: Iterable[CodeType]
    ) -> contextlib.AbstractContextManager[None]:
        return only_hooked_code(name, list(codes))

    def hand_over(self, x: Any) -> None:
        outside = outside_of(self.trace)
        for part in Walk(x):
            if outside and outside.owns_attributes(part):
                raise CannotStage(f"a function without source uses a {type(part).__name__}")
            if isinstance(part, list | dict) or trees.is_object(part):
                self.trace.journal.lend(part)

    def needs_no_entering(self, function: FunctionType, args: Args, kwargs: Keywords) -> bool:
        if compiled.known_signature(self.trace, function) is not None:
            speculation = self.trace.extensions.get(Speculation)
            if not speculation or package_of(function) in sys.stdlib_module_names:
                return True
            return opaque.site_of(name_of(function)) in speculation.left_to_python
        if package_of(function) not in {"numpy", "scipy", *TEXT_PACKAGES}:
            return False
        walk, outside = Walk(function, args, kwargs), outside_of(self.trace)
        if outside and walk.finds(lambda x: x is not function and outside.owns(x)):
            return False
        return compiled.needs_no_hooks(walk)

    def call_on_constants(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        arrays = list(Walk(args, kwargs).of_type(np.ndarray))
        if args and self.trace.journal.is_shared_with_earlier_code(args[0]) and is_built(args[0]):
            raise CannotStage(f"{name_of(function)} may change an object in a branch or a loop")
        if (outside := outside_of(self.trace)) and type(function) is FunctionType:
            pin_constants(outside, function, args)
        if any(isinstance(x, compiled.Hooked) for x in (*args, *kwargs.values())):
            raise CannotStage(f"{name_of(function)} calls back into Python")
        try:
            with tracing(None), float_errors.stopping_at_traps(), only_reading(function, arrays):
                result = function(*args, **kwargs)
        except Exception as error:
            if arrays:  # it may have tried to write to one of the read-only copies
                raise CannotStage(f"{name_of(function)} raised {error!r}") from error
            raise
        return lifted_result(function, arrays, result)

    def call_cached(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if outside_of(self.trace):
            return compiled.guarded_call(self.trace, function, *args, **kwargs)
        with tracing(None):
            return function(*args, **kwargs)

    def call_structural(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if function in _BY_KEY and len(args) > 1 and type(args[1]) is OneOf:
            return for_each_option(args[1], lambda key: call(function, args[0], key, *args[2:]))
        if function in _BY_KEY and self._has_entry(*args[:2]):
            method = getattr(Namespace, f"__{function.__name__.strip('_')}__", None)
            method = method or getattr(Namespace, function.__name__)
            return method(Namespace(outside_of(self.trace), args[0]), *args[1:])
        if self._is_lookup(function, args):
            return compiled.guarded_call(self.trace, function, *args)
        may_change = compiled.note_if_changed(self.trace, function, args)
        args = tuple(x if may_change and not k else self._read_set(x) for k, x in enumerate(args))
        named = () if function in _STORE_KEYWORDS else kwargs.values()
        self._require_visible(function, (*args, *named))
        with only_hooked_code(name_of(function)):
            result = function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if isinstance(function, type) or name in ("copy", "sorted", "iter", "split"):
            self.trace.journal.born(result)
        return see(result)

    def call_with_traps(
        self, function: Any, args: Args, kwargs: Keywords, overlay: Callable[[], Any]
    ) -> Any:
        return float_errors.staged_call(self.trace, function, (*args, *kwargs.values()), overlay)

    def _is_lookup(self, function: Any, args: Args) -> bool:
        """Of a constant key, in an outside set or mapping that has no stand-in."""
        if not (args and self.trace.is_outside(args[0])):
            return False
        slots = outside_of(self.trace).slots  # type: ignore[union-attr]
        if type(args[0]) is dict and any(x.owner is args[0] and x.is_assigned for x in slots):
            return False
        is_table = isinstance(args[0], dict | set | frozenset | MappingProxyType)
        has_constant_key = not Walk(args[1:], parts=self._inside).finds(is_stand_in)
        is_reading = getattr(function, "__name__", "").strip("_") in _READING
        return is_table and has_constant_key and is_reading

    def _has_entry(self, x: Any, key: Any) -> bool:
        """Whether this key of a dict is a variable of its own, as the dict is too large to copy."""
        return type(x) is dict and type(key) is str and self.trace.is_outside(x)

    def _read_set(self, x: Any) -> Any:
        """A copy of one from outside."""
        if not (type(x) in (set, frozenset) and self.trace.is_outside(x)):
            return x
        return self.call_structural(type(x), (self.iterable(x),), {})

    def _inside(self, x: Any) -> Any:
        return () if self.trace.is_outside(x) else (trees.children(x) or {}).values()

    def _require_visible(self, function: Any, args: Any) -> None:
        """Compiled code may hold outside objects, but what it does with them must be guarded."""
        name, outside = getattr(function, "__name__", ""), outside_of(self.trace)
        stores_only = name in ("append", "insert", "partial")
        if outside and name.strip("_") in _COMPARE_ITEMS:
            for item in (item for x in args if type(x) in (list, tuple) for item in x):
                if outside.owns(item) and isinstance(item, Collection):
                    raise CannotStage(f"{name_of(function)} looks into a {type(item).__name__}")
                outside.pin(item)
        for position, x in enumerate(args):
            if forwarded(x) is not x and type(x) is not list and not (stores_only and position):
                raise CannotStage(f"{name_of(function)} looks into a list of run-time length")
            if hasattr(type(x), "__next__"):
                use_iterator(x)
            if outside and outside.owns(x) and not (stores_only and (position or callable(x))):
                is_key = isinstance(args[0], dict | set | frozenset) and not outside.owns(args[0])
                is_key |= function is hash or (
                    name.strip("_") in _COMPARE_ITEMS and trees.is_object(x)
                )
                if type(x) is not FunctionType and not is_key:
                    raise CannotStage(f"{name_of(function)} looks into a {type(x).__name__}")
                outside.pin(x)


def _birth(value: Value) -> tuple[int, int]:
    """Its place in the order of the values that are in scope."""
    blocks = current().builder.blocks
    if value.block not in blocks:
        raise CannotStage("a value made inside a branch or loop escapes it through an object")
    return blocks.index(value.block), value.block.ops.index(value.op) if value.op else -1


def _identical_arrays(outside: Outside, a: ArrayTracer, b: ArrayTracer) -> bool:
    inputs = [outside.examples.get(x.ir) for x in (a, b)]
    if inputs[0] and inputs[1]:
        (first, first_source), (second, second_source) = inputs[0], inputs[1]
        outside.guard.require(f"({first_source} is {second_source}) is {first is second}")
        return first is second
    later = max(a.ir, b.ir, key=_birth).op
    if later and later.primitive.effect is Effect.PURE:  # which has made new memory
        return False
    for x, known in zip((a, b), inputs):
        op = x.ir.op
        if not known and (op is None or op.blocks or any(y.type.is_list for y in op.operands)):
            raise CannotStage("which array this is will be decided at run time")
    return False

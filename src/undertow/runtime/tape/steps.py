"""Computes with single floats at once, and notes each step.

Whatever may be a special point is declined. The trace then records it in full, with its doubts.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undertow.capture.guards.scopes import SCOPE
from undertow.capture.interpreter.float_errors import trapped
from undertow.capture.python_calls.log import running
from undertow.capture.recording.concrete import ConcreteTrace
from undertow.errors import Location
from undertow.ir import doubts, memory
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import FLOAT, TRUE, Doubt, Effect, Op, Value
from undertow.runtime.tape.machine import (
    BINARY,
    CONSTANT,
    ELEMENT,
    INPUT,
    OPERATIONS,
    UNARY,
)
from undertow.runtime.tape.rows import ABSOLUTE, SUBTRACT, Budget, Rows
from undertow.runtime.tape.templates import FUNCTIONS, Templates
from undertow.tracing.locations import user_location
from undertow.tracing.tracers import ArrayTracer, Kinds, ScalarTracer
from undertow.transforms.doubts.iterations import LEAST_STEPS, has_closed_in
from undertow.transforms.doubts.tolerances import TINY

Step = Callable[..., Any]
_PYTHON, _NUMPY = frozenset([float]), frozenset([np.float64])
_KINDS = {float: _PYTHON, int: _PYTHON, bool: _PYTHON, np.float64: _NUMPY, np.int64: _NUMPY}
_PATTERNS = {UFUNCS[x] for x in (np.add, np.subtract, np.multiply, np.absolute)}
_SMALLEST, _EXACT_INTEGERS = np.finfo(float).tiny.item(), 2**53
_ON_ELEMENTS = frozenset(map(id, (operator.getitem, operator.setitem)))
_new = object.__new__


class _Declined(Exception):
    pass


class _View(NamedTuple):
    """Of an array that carries derivatives."""

    data: Any
    address: int
    array: int  # its whole buffer, among those of the rows
    start: int  # and the address of that


class Tape(Rows):
    def __init__(self, trace: ConcreteTrace, engine: str, budget: Budget) -> None:
        super().__init__(trace, engine, budget)
        self._table: Any = None  # of users' rules, when the steps were chosen
        self._steps: dict[tuple[int, int], Step] = {}
        self._repeatable: set[int] = set()
        self._templates = Templates(trace)
        self._views: dict[Value, _View] = {}
        self._written: set[Value] = set()
        self._cells: dict[int, int] = {}  # the slot of what is at each address
        self._sides: dict[Location | None, list[tuple[float, float]]] = {}
        self._at_last_operation = 0
        log = running.log
        self._tests = log.tests if log and log.offset else None  # of a run beside the point

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        scope = SCOPE.get()
        if scope.table is not self._table:
            self._table = scope.table
            self._steps = {key: step for key, (f, step) in _STEPS.items() if not scope.entries(f)}
            self._repeatable = {id(f) for f in FUNCTIONS if not scope.entries(f)}
        key = id(function)
        has_array = type(args[0]) is ArrayTracer or type(args[-1]) is ArrayTracer
        if (step := self._steps.get((key, len(args)))) and has_array is (key in _ON_ELEMENTS):
            try:
                return step(self, *args)
            except (_Declined, ArithmeticError, ValueError):
                pass
        if has_array and key in self._repeatable:
            return self._templates.call(function, args)
        return NotImplemented

    def before(self, op: Op) -> None:
        effect = op.primitive.effect
        if effect is Effect.WRITE and self._cells:
            self.flush()
            self._cells = {}
        elif self.stores and effect is not Effect.VIEW and any(x.is_array for x in op.operands):
            self.flush()
        self._at_last_operation = len(self.numbers)

    @property
    def is_ahead(self) -> bool:
        return len(self.numbers) != self._at_last_operation

    def pause(self) -> None:
        self.flush()
        self._views, self._written, self._cells = {}, set(), {}

    def finish(self) -> None:
        if self.stores:
            self.flush()
        builder = self.trace.builder
        for location, sides in self._sides.items():
            if len(sides) >= LEAST_STEPS and has_closed_in([*sides[:3], *sides[-4:]]):
                builder.location = location
                builder.emit(doubts.doubt, [TRUE], doubts.attributes(Doubt.SEARCH))
                builder.location = None

    def slot(self, x: Any) -> int:
        cls = type(x)
        if cls is ScalarTracer and x.trace_of is self.trace:
            return x.slot if x.slot >= 0 else self._adopt(x)
        if cls not in _KINDS:
            raise _Declined
        return self._note(CONSTANT, 0, 0, float(x))

    def _note(self, code: int, first: int, second: int, number: float) -> int:
        self.rows += (code, first, second)
        self.numbers.append(number)
        return len(self.numbers) - 1

    def _adopt(self, x: ScalarTracer) -> int:
        builder = self.trace.builder
        if x.kinds not in (_PYTHON, _NUMPY) or x.ir not in builder.active:
            raise _Declined
        x.kinds = _KINDS[x.__class__]
        x.slot = self._note(INPUT, 0, 0, float(builder.data[x.ir]))
        self.values[x.slot] = x.ir
        return x.slot

    def tracer(self, slot: int, kinds: Kinds) -> Any:
        x = _new(ScalarTracer)
        x.trace_of, x.kinds, x.in_python, x.slot = self.trace, kinds, None, slot
        return x

    def push(self, code: int, first: int, second: int, number: float, kinds: Kinds) -> Any:
        if not _SMALLEST < abs(number) < math.inf:
            if not math.isfinite(number) or "under" in trapped():
                raise _Declined
        self.rows += (code, first, second)
        x, numbers = _new(ScalarTracer), self.numbers
        x.trace_of, x.kinds, x.in_python, x.slot = self.trace, kinds, None, len(numbers)
        numbers.append(number)
        return x

    def compare(self, test: Any, a: Any, b: Any, may_search: bool = True) -> bool:
        x, y = self._number(a), self._number(b)
        if x != x or y != y:
            raise _Declined
        location = user_location()
        if may_search and not (self._is_magnitude(a) or self._is_magnitude(b)):
            self._sides.setdefault(location, []).append((x, y))
        if x == y or self._may_be_tolerance(a, x, b) or self._may_be_tolerance(b, y, a):
            raise _Declined
        self._at_last_operation = -1
        if self._tests:
            return bool(self._tests.outcome(location, np.bool_(test(x, y))))
        return test(x, y)  # type: ignore[no-any-return]

    def _number(self, x: Any) -> float:
        if type(x) is ScalarTracer:
            return self.numbers[self.slot(x)]
        if type(x) not in _KINDS or (type(x) is int and abs(x) > _EXACT_INTEGERS):
            raise _Declined
        return float(x)

    def _is_magnitude(self, x: Any) -> bool:
        if type(x) is ScalarTracer:
            return self.rows[3 * x.slot] == ABSOLUTE
        return bool(0 < abs(x) <= TINY)

    def _may_be_tolerance(self, bound: Any, limit: float, other: Any) -> bool:
        """True wherever `zone_of` could find a zone that has a width."""
        is_constant = type(bound) is not ScalarTracer
        if type(other) is not ScalarTracer:
            return False
        if 0 < (rest := abs(limit) % 1) <= TINY or rest >= 1 - TINY:
            return True
        if not is_constant and (self.has_tiny_term(bound.slot) or self._is_unclear(bound.slot)):
            return True
        code, inner, _ = self.row(other.slot)
        if code != ABSOLUTE:
            return code == INPUT and self._is_unclear(other.slot)
        code, _, subtracted = self.row(inner)
        if code != SUBTRACT:
            return self._is_unclear(inner)
        return 0 < limit <= TINY * abs(self.numbers[subtracted])

    def _is_unclear(self, slot: int) -> bool:
        """Whether the trace has made it, and in a way that may be part of a tolerance."""
        op = self.values[slot].op if self.rows[3 * slot] == INPUT else None
        return op is not None and op.primitive in _PATTERNS

    def _element(self, array: Any, key: Any) -> tuple[_View, int]:
        """Its array, and its address."""
        if type(array) is not ArrayTracer or array.trace_of is not self.trace or type(key) is slice:
            raise _Declined
        view = self._views.get(array.ir) or self._view(array.ir)
        indices, data, address = key if type(key) is tuple else (key,), view.data, view.address
        if len(indices) != data.ndim:
            raise _Declined
        for index, length, stride in zip(indices, data.shape, data.strides):
            if (type(index) is not int and type(index) is not np.int64) or not (
                -length <= index < length
            ):
                raise _Declined
            address += int(index) % length * stride
        return view, address

    def _view(self, value: Value) -> _View:
        builder, whole = self.trace.builder, memory.root(value)
        if value.dtype != FLOAT or not value.ndim or whole not in builder.active:
            raise _Declined
        data, buffer = builder.data[value], builder.data[whole]
        if not (whole.ndim and buffer.flags.c_contiguous and np.may_share_memory(data, buffer)):
            raise _Declined
        if whole not in self._views:
            start = buffer.ctypes.data
            self._views[whole] = _View(buffer, start, len(self.arrays), start)
            self.arrays.append(whole)
        view = self._views[value] = self._views[whole]._replace(data=data, address=data.ctypes.data)
        return view

    def load(self, array: Any, key: Any) -> Any:
        view, address = self._element(array, key)
        if (slot := self._cells.get(address)) is None:
            position = (address - view.start) // FLOAT.itemsize
            slot = self._cells[address] = self._note(
                ELEMENT, view.array, position, view.data.item(key)
            )
        return self.tracer(slot, _NUMPY)

    def store(self, array: Any, key: Any, x: Any) -> None:
        view, address = self._element(array, key)
        if not (array.writeable and view.data.flags.writeable):
            raise _Declined
        slot = self.slot(x)
        if array.ir not in self._written:
            self.trace.will_write(array.ir)
            self._written.add(array.ir)
        view.data[key] = self.numbers[slot]
        position = (address - view.start) // FLOAT.itemsize
        self.stores[address] = view.array, position, slot, len(self.numbers) - 1
        self._cells[address] = slot


def _kinds(x: Any) -> Kinds:
    return x.kinds if type(x) is ScalarTracer else _KINDS[type(x)]


def _code(name: str) -> int:
    return OPERATIONS.index(UFUNCS[getattr(np, name)])


def _arithmetic(name: str, function: Callable[[float, float], float]) -> Step:
    """Python's floats round as NumPy's do."""
    code = _code(name)

    def step(tape: Tape, a: Any, b: Any) -> Any:
        first, second, numbers = tape.slot(a), tape.slot(b), tape.numbers
        kinds = a.kinds if type(a) is ScalarTracer else _KINDS[type(a)]
        if kinds is _PYTHON:
            kinds = b.kinds if type(b) is ScalarTracer else _KINDS[type(b)]
        return tape.push(code, first, second, function(numbers[first], numbers[second]), kinds)

    return step


def _function(name: str, probe: Callable[..., Any], kinds: Kinds | None = None) -> Step:
    """`probe` raises where NumPy would warn. Without `kinds`, the operands decide the type."""
    code = _code(name)
    evaluate, points = OPERATIONS[code].evaluate, [x.where for x in OPERATIONS[code].special]

    def step(tape: Tape, *args: Any) -> Any:
        slots = [*map(tape.slot, args)]
        numbers = [*map(tape.numbers.__getitem__, slots)]
        if abs(probe(*numbers)) < _SMALLEST and "under" in trapped():
            raise _Declined
        for is_special in points:
            if is_special(*numbers):
                raise _Declined
        own = kinds or (_NUMPY if _NUMPY in map(_kinds, args) else _PYTHON)
        return tape.push(code, slots[0], slots[-1], float(evaluate(*numbers)), own)

    return step


_multiply, _negate = _arithmetic("multiply", operator.mul), _function("negative", operator.neg)
_any_power = _function("power", math.pow)


def _power(tape: Tape, base: Any, exponent: Any) -> Any:
    """The slope by the exponent is NaN for a negative base, so that is kept off the tape."""
    if type(exponent) is int and exponent == 2 and type(base) is ScalarTracer:
        return _multiply(tape, base, base)
    if tape.numbers[tape.slot(base)] > 0:
        return _any_power(tape, base, exponent)
    if type(exponent) is not int:
        raise _Declined
    result = _any_power(tape, _negate(tape, base), exponent)
    return _negate(tape, result) if exponent % 2 else result


def _comparison(test: Any) -> Step:
    is_order = test not in (operator.eq, operator.ne)

    def step(tape: Tape, a: Any, b: Any) -> Any:
        holds = tape.compare(test, a, b, is_order)
        return np.bool_(holds) if _kinds(a) is _NUMPY or _kinds(b) is _NUMPY else holds

    return step


def _converted(kinds: Kinds) -> Step:
    return lambda tape, x: tape.tracer(tape.slot(x), kinds)


def _in_numpy(tape: Tape, x: Any) -> Any:
    return tape.tracer(x.slot, _NUMPY) if type(x) is ScalarTracer else np.float64(x)


def _steps() -> dict[tuple[Any, int], Step]:
    """For each function and number of arguments."""
    steps: dict[tuple[Any, int], Step] = {
        (operator.getitem, 2): Tape.load,
        (operator.setitem, 3): Tape.store,
        (operator.add, 2): _arithmetic("add", operator.add),
        (operator.sub, 2): _arithmetic("subtract", operator.sub),
        (operator.mul, 2): _multiply,
        (operator.truediv, 2): _arithmetic("divide", operator.truediv),
        (operator.mod, 2): _function("remainder", operator.mod),
        (operator.pow, 2): _power,
        (operator.neg, 1): _negate,
        (operator.abs, 1): _function("absolute", abs),
        (abs, 1): _function("absolute", abs),
        (float, 1): _converted(_PYTHON),
        (np.float64, 1): _converted(_NUMPY),
        (max, 2): lambda tape, a, b: b if tape.compare(operator.gt, b, a) else a,
        (min, 2): lambda tape, a, b: b if tape.compare(operator.lt, b, a) else a,
    }
    for function, test in ((np.maximum, operator.gt), (np.minimum, operator.lt)):
        steps[function, 2] = lambda tape, a, b, test=test: _in_numpy(
            tape, a if tape.compare(test, a, b, may_search=False) else b
        )
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        steps[getattr(operator, name), 2] = _comparison(getattr(operator, name))
    for name in (*UNARY[1:], *BINARY[-2:]):
        in_math = getattr(math, name.replace("arc", "a").replace("absolute", "fabs"))
        steps[in_math, getattr(np, name).nin] = _function(name, in_math, _PYTHON)
        steps[getattr(np, name), getattr(np, name).nin] = _function(name, in_math, _NUMPY)
    return steps


_STEPS = {(id(function), count): (function, step) for (function, count), step in _steps().items()}

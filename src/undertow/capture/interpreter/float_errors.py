"""Floating-point errors that a program can act on: by `np.seterr`, or by a warnings filter.

A staged program checks for those that are *trapped*, and leaves a run that meets one to Python.
There each overlay runs in silence, and the real function reports what a plain call would.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from undertow.capture.guards.guard import Guard
from undertow.capture.interpreter.callables import package_of
from undertow.ir import arithmetic, control, memory
from undertow.ir.builder import Builder
from undertow.ir.nodes import (
    FALSE,
    FLOAT,
    INT_BOUNDS,
    Block,
    Effect,
    Primitive,
    Trait,
    Value,
    constant,
)
from undertow.primitives.float_errors import NOT_FINITE, REASON, anywhere, errs, forbid
from undertow.tracing.composites import Composite
from undertow.tracing.journal import Deferred
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace, tracing
from undertow.tracing.tracers import PYTHON_DTYPES, is_array, is_scalar, is_traced, kinds_of, lift

# A new object whenever the settings change. Reading it takes a fiftieth of the time of `np.geterr`.
_settings = importlib.import_module("numpy._core.umath")._extobj_contextvar.get


def _raising_filters() -> tuple[Any, ...]:
    """The filters that decide which of NumPy's warnings raise, if any may."""
    found = []
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            found.append((action, message, module, line))
            if not (message or module or line):
                break
    return tuple(found) if any(action == "error" for action, *_ in found) else ()


class _Reading:
    """The settings and filters, and a quick test that they are still the same."""

    __slots__ = ("filters", "kinds", "modes", "raising", "settings")

    def __init__(self) -> None:
        self.settings, self.filters = _settings(), list(warnings.filters)
        self.raising = _raising_filters()
        harmless = ("ignore", "print") if self.raising else ("ignore", "print", "warn")
        self.modes = {kind: mode for kind, mode in np.geterr().items() if mode not in harmless}
        self.kinds = frozenset(self.modes)

    def still_applies(self) -> bool:
        now = _now()
        if (now.modes, now.raising) != (self.modes, self.raising):
            return False
        self.settings, self.filters = now.settings, now.filters
        return True


@functools.lru_cache(maxsize=8)
def _reading(settings: Any, *filters: Any) -> _Reading:
    return _Reading()


def _now() -> _Reading:
    filters: Any = warnings.filters
    return _reading(_settings(), *filters)


_latest = _Reading()  # comparing with it is quicker than hashing the filters


def trapped() -> frozenset[str]:
    global _latest
    reading = _latest
    if reading.settings is not _settings() or reading.filters != warnings.filters:
        reading = _latest = _now()
    return reading.kinds


def guard_traps(guard: Guard) -> None:
    reading, settings, module = map(guard.constant, (_Reading(), _settings, warnings))
    is_same = f"{settings}() is {reading}.settings and {module}.filters == {reading}.filters"
    guard.require(f"{is_same} or {reading}.still_applies()")


class _Stop:
    """Takes the place of the user's handler, whose effects do not belong in a staging."""

    def __call__(self, *details: Any) -> NoReturn:
        raise CannotStage(REASON)

    write = __call__


class StagedSettings(contextlib.AbstractContextManager[Any]):
    """`np.errstate`, while staging."""

    def __init__(self, **modes: Any) -> None:
        self.state = np.errstate(**{**modes, "call": _Stop()})

    def __enter__(self) -> Any:
        return self.state.__enter__()

    def __exit__(self, *details: Any) -> None:
        self.state.__exit__(*details)


class _Recorded(Deferred):
    """The list of `catch_warnings(record=True)`, which compiled code would not fill."""

    def resolve(self) -> NoReturn:
        raise CannotStage("it looks at the warnings that it has recorded")


class StagedFilters(StagedSettings):
    """`warnings.catch_warnings`, while staging. The guard fixes the filters that it starts from."""

    def __init__(self, trace: Trace, **options: Any) -> None:
        self.state, self.trace = warnings.catch_warnings(**options), trace  # type: ignore[assignment]

    def __enter__(self) -> Any:
        self.trace.setting(_are_the_filters, list(warnings.filters), of_warnings=True)
        traps = Traps.of(self.trace)
        self.outer, traps.filter_edits = traps.filter_edits, traps.filter_edits + 1
        return None if super().__enter__() is None else _Recorded()

    def __exit__(self, *details: Any) -> None:
        Traps.of(self.trace).filter_edits = self.outer
        super().__exit__(*details)


def _are_the_filters(filters: list[Any]) -> bool:
    return warnings.filters == filters


@contextlib.contextmanager
def settings_kept(trace: Trace, what: str) -> Iterator[None]:
    """Around code that a staged program stands for, and that may therefore leave no change."""
    traps = Traps.of(trace)
    before = np.geterr(), traps.filter_edits
    with np.errstate():
        yield
        if (np.geterr(), traps.filter_edits) != before:
            raise CannotStage(f"{what} leaves np.seterr or the filters of warnings changed")


def stopping_at_traps() -> StagedSettings:
    """For a call that staging makes once, in place of every run."""
    return StagedSettings(all="ignore", **dict.fromkeys(trapped(), "call"))


class Traps(Extension):
    """The kinds of error that a staging checks each new operation for."""

    kinds: frozenset[str] = frozenset()
    # The open blocks of `catch_warnings`, and the changes made in them. The list of filters cannot
    # tell, as other threads and imports change it too.
    filter_edits = 0

    @contextlib.contextmanager
    def checking(self, kinds: frozenset[str]) -> Iterator[None]:
        outer, self.kinds = self.kinds, kinds
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self.kinds = outer


def _numbers(x: Any) -> list[Any]:
    """The floats and arrays of floats in an argument or a result."""
    if type(x) in (tuple, list) or isinstance(x, Composite):
        return [y for part in getattr(x, "parts", x) for y in _numbers(part)]
    is_number = is_scalar(x) or is_array(x)
    return [x] if is_number and np.dtype(getattr(x, "dtype", type(x))).kind == "f" else []


def _ignores_settings(function: Any, args: Sequence[Any]) -> bool:
    """As Python's own numbers do, and `math`, and SciPy's ufuncs."""
    if isinstance(function, np.ufunc):
        return not hasattr(np, function.__name__)
    package = package_of(function)
    is_python = all(is_scalar(x) and kinds_of(x) <= PYTHON_DTYPES.keys() for x in args)
    return package in ("math", "cmath") or (is_python and package not in ("numpy", "scipy"))


def staged_call(trace: Trace, function: Any, args: Any, overlay: Callable[[], Any]) -> Any:
    """One of NumPy's operations is checked as it is emitted. A formula is judged by its result,
    as it may compute infinities that it discards."""
    kinds = frozenset() if _ignores_settings(function, args) else trapped()
    is_single = isinstance(function, np.ufunc) or package_of(function) == "_operator"
    is_single |= getattr(function, "__name__", "") == "astype"
    is_single &= not any(isinstance(x, Composite | complex) for x in args)
    block = trace.builder.blocks[-1]
    start = len(block.ops)
    with Traps.of(trace).checking(kinds if is_single else kinds & {"under"}):
        result = overlay()
    emitted = Block(ops=block.ops[start:]).walk()
    if kinds - {"under"} and not is_single and any(_may_err(op.primitive) for op in emitted):
        for x in filter(is_traced, _numbers(result)):
            _check_outcome(trace.builder, [lift(y) for y in _numbers(args)], x.value)
    return result


def concrete_call(function: Any, args: Any, kwargs: Any, overlay: Callable[[], Any]) -> Any:
    """`args` and `kwargs` are plain. The real function gets copies, as it may write to them."""
    with tracing(None):
        args, kwargs = copy.deepcopy((args, kwargs))
    with np.errstate(all="ignore"):
        result = overlay()
    with tracing(None), contextlib.suppress(TypeError):  # a scalar has its own methods
        function(*args, **kwargs)
    return result


def _may_err(primitive: Primitive) -> bool:
    computes = primitive.effect is Effect.PURE or primitive is memory.accumulate
    return computes and not primitive.has(Trait.EXACT)


def check(
    builder: Builder,
    kinds: frozenset[str],
    primitive: Primitive,
    operands: Sequence[Value],
    results: Sequence[Value],
) -> None:
    """Abandons a run in which this operation meets an error of these kinds."""
    name = primitive.name
    if not _may_err(primitive) or len(results) != 1:
        return
    (result,), floats = results, [x for x in operands if x.is_inexact]
    if name == "matmul" and "under" in kinds:  # no term underflows unless some factor's square does
        for x in floats:
            square = builder.apply(arithmetic.multiply, x, x)
            forbid(builder, builder.apply(errs, square, x, kinds=frozenset(["under"])))
    kinds = kinds if primitive.has(Trait.MAY_UNDERFLOW) else kinds - {"under"}
    if not result.is_inexact:
        _check_integers(builder, kinds, primitive, operands, result)
    elif kinds and floats and primitive.elementwise:
        given = floats[-1:] if name == "multiplied_power" else floats
        result = _as(builder, result, given[0].dtype)
        if kinds - {"under"}:
            forbid(builder, builder.apply(errs, result, *given, kinds=kinds - {"under"}))
        if "under" in kinds:
            forbid(builder, builder.apply(errs, result, *given, kinds=frozenset(["under"])))
    elif kinds and floats and not primitive.elementwise:
        _check_outcome(builder, floats, result)


def _check_outcome(builder: Builder, operands: Sequence[Value], result: Value) -> None:
    """An infinity or a NaN is harmless if it was given, and no infinity can have made the NaN."""

    def has(test: np.ufunc, *values: Value) -> Value:
        found = (anywhere(builder, builder.apply(arithmetic.UFUNCS[test], x)) for x in values)
        return functools.reduce(
            functools.partial(builder.apply, arithmetic.logical_or), found, FALSE
        )

    def unless(found: Value, excuse: Value) -> Value:
        return builder.apply(arithmetic.logical_and, found, _not(builder, excuse))

    result, *operands = (
        builder.apply(memory.load, x) if x.is_array and not x.ndim else x
        for x in (result, *operands)
    )
    is_irregular = anywhere(builder, builder.apply(errs, result, kinds=NOT_FINITE))
    with builder.nested() as then:
        had_infinity = has(np.isinf, *operands)
        only_had_nan = unless(has(np.isnan, *operands), had_infinity)
        forbid(builder, unless(has(np.isinf, result), had_infinity))
        forbid(builder, unless(has(np.isnan, result), only_had_nan))
    with builder.nested() as otherwise:
        pass
    builder.emit(control.branch, [is_irregular], blocks=[then, otherwise], types=[])


def _check_integers(
    builder: Builder,
    kinds: frozenset[str],
    primitive: Primitive,
    operands: Sequence[Value],
    result: Value,
) -> None:
    def forbid_beyond(exact: Value, low: float, high: float) -> None:
        forbid(builder, builder.apply(arithmetic.less, exact, constant(low, FLOAT)))
        forbid(builder, _not(builder, builder.apply(arithmetic.less, exact, constant(high, FLOAT))))

    name = primitive.name
    if result.dtype.kind == "b":
        return
    if name == "cast" and operands[0].is_inexact and "invalid" in kinds:
        limits = np.iinfo(np.int32 if np.can_cast(result.dtype, np.int32) else result.dtype)
        forbid_beyond(_as(builder, operands[0], FLOAT), limits.min, limits.max + 1)
    elif name in ("floor_divide", "remainder", "fmod") and "divide" in kinds:
        forbid(builder, builder.apply(arithmetic.equal, operands[1], constant(0, result.dtype)))
    elif primitive in arithmetic.OVERFLOW_TESTS and "over" in kinds:
        if not result.is_array and result.bounds == INT_BOUNDS:  # arrays wrap in silence
            exact = builder.apply(primitive, *(_as(builder, x, FLOAT) for x in operands))
            forbid_beyond(exact, np.iinfo(result.dtype).min, np.iinfo(result.dtype).max + 1)


def _as(builder: Builder, value: Value, dtype: Any) -> Value:
    return value if value.dtype == dtype else builder.apply(arithmetic.cast, value, dtype=dtype)


def _not(builder: Builder, condition: Value) -> Value:
    return builder.apply(arithmetic.logical_not, condition)

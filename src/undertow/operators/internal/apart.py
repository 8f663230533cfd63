"""Keeps a long computation that has no derivative out of the way of the passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture import outlining
from undertow.ir import control
from undertow.ir.calls import Callee
from undertow.ir.nodes import INT, LENGTH_BOUNDS, Type, Value, as_value
from undertow.ir.subroutines import calls_out
from undertow.operators.stopping import constant_copy
from undertow.runtime.callee import CompiledCallee
from undertow.runtime.nesting import like, run_function
from undertow.tracing.trace import call, current, tracing
from undertow.tracing.tracers import is_traced, lift, wrap


def apart(routine: Callable[..., Any], *args: Any) -> Any:
    """`routine(*args)` as a constant. It has no effects, and returns numbers in nested tuples.

    A trace does not record its work. An inner operator, which would copy it with each of its
    passes, sees one call of a function that is compiled by itself.
    """
    trace, leaves = current(), list[Any]()
    if not trace.stages:
        with tracing(None):
            return routine(*args)
    if not trace.excerpts:
        return constant_copy(call(routine, *args))
    values = list[Value]()

    def copies(result: Any) -> list[Any]:
        _map_traced(leaves.append, result)
        values.extend(map(lift, leaves))
        return [*map(trace.builder.duplicate, values)]

    closure = outlining.outline("a solver", lambda: call(routine, *args), results=copies)
    if calls_out(closure.function):  # which only the program can make
        found = run_function(closure.function, closure.operands)
    else:
        callee, types = CompiledCallee.of(closure.function, trace.engine), [x.type for x in values]
        found = call_of_unknown_lengths(callee, closure.operands, types)
    results = map(like, leaves, found)
    return constant_copy(_map_traced(lambda _: next(results), closure.result))


def _map_traced(function: Callable[[Any], Any], x: Any) -> Any:
    if isinstance(x, tuple):
        return trees.rebuild(x, {k: _map_traced(function, part) for k, part in enumerate(x)})
    return function(x) if is_traced(x) else x


def call_of_unknown_lengths(
    callee: Callable[..., Any], given: Sequence[Value], types: Sequence[Type]
) -> list[Value]:
    """The caller provides the results' memory, so lengths that it cannot know take a first call."""
    builder, running = current().builder, _Running(callee, len(given), len(types))
    operands = [lift(constant_copy(wrap(x))) if x.is_inexact else x for x in given]
    lengths: dict[Any, Any] = {n: n for x in types for n in x.shape if not isinstance(n, int)}
    places = {n: (k, axis) for k, type in enumerate(types) for axis, n in enumerate(type.shape)}
    if unknown := [n for n in lengths if n is None or not n.in_scope]:
        measuring = {"callee": _Measuring(running, tuple(places[n] for n in unknown))}
        found = builder.emit(control.call, operands, measuring, types=[Type(INT)] * len(unknown))
        for old, new in zip(unknown, found):
            lengths[old], new.bounds = new, LENGTH_BOUNDS
    types = [replace(x, shape=tuple(lengths.get(n, n) for n in x.shape)) for x in types]
    operands += map(as_value, lengths.values())
    return list(builder.emit(control.call, operands, {"callee": running}, types=types))


class _Running(Callee):
    """Remembers its latest call, which each copy of the caller's code repeats."""

    def __init__(self, callee: Callable[..., Any], count: int, result_count: int) -> None:
        self.result_count = result_count
        self.callee, self.count = callee, count  # its operands are followed by some lengths
        self.latest: tuple[Any, Any] = None, None

    def results(self, operands: Sequence[Any]) -> Any:
        key = [(np.shape(x), x.tobytes()) for x in operands[: self.count]]
        known, found = self.latest
        if key != known:
            found = self.callee(*operands[: self.count])
            found = found if self.result_count > 1 else [found]
            self.latest = key, found
        return found

    def __call__(self, *operands: Any) -> Any:
        return _one_or_all([x.copy() for x in self.results(operands)])


@dataclass(eq=False)
class _Measuring(Callee):
    running: _Running
    places: tuple[tuple[int, int], ...]  # a result, and an axis of it

    def __call__(self, *operands: Any) -> Any:
        found = self.running.results(operands)
        return _one_or_all([np.int64(found[k].shape[axis]) for k, axis in self.places])


def _one_or_all(results: list[Any]) -> Any:
    return results if len(results) > 1 else results[0]

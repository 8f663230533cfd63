"""Turns the differentiated values that a function holds into one vector argument."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.guards.scopes import SCOPE
from undertow.capture.staging.control import PathRaises
from undertow.errors import UnsupportedError
from undertow.operators.stopping import constant_copy
from undertow.runtime.nesting import convert_closure
from undertow.tracing.journal import UNBOUND, NeedsIRList, Place
from undertow.tracing.registry import REGISTRY
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import SelfTracing, call, current, is_staging, state, tracing
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, is_traced, lift
from undertow.trees.floats import size_of, spans

_UNCOMPILED = "a function that cannot be compiled, and that a derivative will call again,"
_FIX = "pass all that it reads as its arguments, or use adjoint='discrete'"


def may_be_active(x: Any) -> bool:
    """False only if the number or array surely has no derivative."""
    return is_traced(x := see(x)) and current().may_be_active(lift(x))


def staged_once(function: Any, *args: Any) -> Callable[..., Any] | None:
    """A stand-in for calls with arguments like these, which copies the function's operations.

    That is far quicker than staging it again. None unless staging, or if it has effects.
    """
    if not is_staging():
        return None
    try:
        converted, values = convert_closure(function, *args)
    except (CannotStage, NeedsIRList, PathRaises):
        return None
    return lambda *args: converted(values, *args)


def close_over(
    function: Any, args: Sequence[Any], columns: Sequence[Any]
) -> tuple[Callable[..., Any], Any]:
    """`closed, vector`, such that `closed(vector, *args)` is what `function(*args)` is now.

    A function that cannot be staged is checked at `args`, and at each row of `columns`.
    """
    if not current().stages:
        snapshot = _Snapshot(function, [args, *zip(*columns)])
        return snapshot, _joined(snapshot.leaves)
    with np.errstate(all="ignore"):  # derivatives call it at points that a plain call never sees
        converted, values = convert_closure(function, *args)
    chosen = [k for k, x in enumerate(values) if may_be_active(x)]
    active = [values[k] for k in chosen]
    kept = [x.copy() if type(x) is ArrayTracer else x for x in values]

    def closed(vector: Any, *args: Any) -> Any:
        given = dict(zip(chosen, _split(vector, active)))
        return converted([given.get(k, x) for k, x in enumerate(kept)], *args)

    return closed, _joined(active)


def _joined(leaves: Sequence[Any]) -> Any:
    return call(np.concatenate, [call(np.zeros, 0), *(call(np.ravel, x) for x in leaves)])


def _split(vector: Any, leaves: Sequence[Any]) -> list[Any]:
    return [
        call(np.asarray, vector[span], x.dtype).reshape(x.shape)
        if isinstance(x, np.ndarray)
        else call(x.__class__, vector[span.start])
        for x, span in zip(leaves, spans(map(size_of, leaves)))
    ]


@dataclass(frozen=True, slots=True)
class _Slot:
    number: int


class _Snapshot(SelfTracing):
    """A function that cannot be staged, with copies of all that it holds. Globals stay shared."""

    def __init__(self, function: Any, trials: list[Sequence[Any]]) -> None:
        self.leaves: list[Any] = []
        self.template = _copied(function, self._keep, {})
        self.examples = [untraced(constant_copy(x)) for x in self.leaves]
        self.trace = current()
        self.unchecked = [(args, self._apply(self.examples, args)) for args in trials]
        if any(may_be_active(result) for _, result in self.unchecked):
            self.trace.refuse(f"{_UNCOMPILED} reads a differentiated value from a global", _FIX)

    def _keep(self, x: Any) -> Any:
        if type(x := see(x)) not in (ScalarTracer, ArrayTracer):
            return x.copy() if type(x) is np.ndarray else x
        if not may_be_active(x):
            return np.copy(untraced(x)) if type(x) is ArrayTracer else untraced(x)
        self.leaves.append(x)
        return _Slot(len(self.leaves) - 1)

    def __call__(self, vector: Any, *args: Any) -> Any:
        if state.trace:
            state.trace.cannot_stage("the function has already failed to compile")
        while self.unchecked and self.trace.is_finished:
            given, before = self.unchecked.pop()
            with tracing(None):
                now = self._apply(self.examples, given)
            if not np.allclose(now, untraced(before), 1e-9, 1e-12 * np.max(np.abs(now)), True):
                raise UnsupportedError(f"{_UNCOMPILED} has changed since the solver used it", _FIX)
        return self._apply(_split(vector, self.examples), args)

    def _apply(self, leaves: Sequence[Any], args: Sequence[Any]) -> Any:
        function = _copied(self.template, lambda x: leaves[x.number] if type(x) is _Slot else x, {})
        return call(function, *args)


def _copied(x: Any, leaf: Callable[[Any], Any], seen: dict[int, Any]) -> Any:
    """Follows closures and bound methods too. An object with nothing to replace is shared."""
    if id(x) in seen:
        return seen[id(x)][1]
    visit = functools.partial(_copied, leaf=leaf, seen=seen)
    seen[id(x)] = x, x
    if type(x) is CellType:
        seen[id(x)] = x, (copy := CellType())
        if (content := Place(x).get()) is not UNBOUND:
            copy.cell_contents = visit(content)
    elif type(x) is FunctionType and not (REGISTRY.get(x) or SCOPE.get().entries(x)):
        held = x.__closure__, x.__defaults__, x.__kwdefaults__
        if (copies := visit(held)) is not held:
            made = FunctionType(x.__code__, x.__globals__, x.__name__, copies[1], copies[0])
            made.__kwdefaults__, made.__dict__ = copies[2], vars(x)
            seen[id(x)] = x, made
    elif type(x) is MethodType:
        seen[id(x)] = x, MethodType(x.__func__, visit(x.__self__))
    elif type(x) is functools.partial:
        seen[id(x)] = x, functools.partial(visit(x.func), *visit(x.args), **visit(x.keywords))
    elif is_traced(x) and (found := trees.unpack(x)):
        seen[id(x)] = x, _Packed(found[0], visit(found[1]))
    elif type(x) is _Packed:
        seen[id(x)] = x, x.packing.build(list(visit(x.parts)))
    elif type(x) is _Slot or is_traced(x) or (parts := trees.children(x)) is None:
        seen[id(x)] = x, leaf(x)
    elif any(visit(part) is not part for part in parts.values()):
        seen[id(x)] = x, trees.rebuild(x, {k: visit(y) for k, y in parts.items()})
    return seen[id(x)][1]


@dataclass(frozen=True, slots=True)
class _Packed:
    packing: trees.Packing
    parts: tuple[Any, ...]

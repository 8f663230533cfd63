"""Repeats what an overlay recorded for arrays of the same form, without running it again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from undertow.capture.interpreter.float_errors import trapped
from undertow.capture.recording.concrete import ConcreteTrace
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import FLOAT, Effect, Op, Value, constant
from undertow.tracing.locations import user_location
from undertow.tracing.trace import call
from undertow.tracing.tracers import ArrayTracer, Kinds, ScalarTracer

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
# What the overlays of these record does not depend on the numbers in float arrays.
FUNCTIONS = (
    *_ARITHMETIC,
    *(operator.neg, operator.pow, operator.matmul, operator.getitem),
    *(np.dot, np.matmul, np.sum, np.mean, np.square, np.ndarray.sum, np.ndarray.dot),
    *(ufunc for ufunc, primitive in UFUNCS.items() if primitive.partials),
)
_TAKE_ANY_NUMBER = frozenset(map(id, _ARITHMETIC))
_NUMBERS = (float, int, np.float64)
_STATIC = (*_NUMBERS, type(None), type(...))


class _Step(NamedTuple):
    op: Op
    operands: tuple[int, ...]  # among the constants, the arguments and the earlier results


class _Template(NamedTuple):
    constants: list[Value]
    steps: list[_Step]
    kinds: Kinds | None  # of a number
    layout: Any
    writeable: bool


class Templates:
    def __init__(self, trace: ConcreteTrace) -> None:
        self.trace = trace
        self._known: dict[Hashable, _Template | None] = {}
        self._is_learning = False

    def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """NotImplemented for a call that is left to the overlay."""
        if self._is_learning:
            return NotImplemented
        key: list[Any] = [id(function), args[0] is args[-1]]
        values: list[Value] = []
        for x in args:
            cls = type(x)
            if cls is np.ndarray and x.dtype == FLOAT and x.flags.c_contiguous and x.ndim:
                if self.trace.see_array(x) is not x:
                    return NotImplemented
                values.append(self.trace.lift_array(x))
                key.append(x.shape)
            elif cls is ArrayTracer or cls is ScalarTracer:
                if x.trace_of is not self.trace or x.ir.type.dtype != FLOAT:
                    return NotImplemented
                values.append(x.ir)
                is_array = cls is ArrayTracer
                key.append((x.ir.type.shape, x.layout, x.writeable) if is_array else x.kinds)
            elif cls in _NUMBERS and key[0] in _TAKE_ANY_NUMBER:
                values.append(constant(x, FLOAT))
                key.append(cls)
            elif (static := _static(x)) is not None:
                key.append(static)
            else:
                return NotImplemented
        template = self._known.get(signature := tuple(key), False)
        if template is None or trapped():
            return NotImplemented
        if template is False:
            return self._learn(signature, function, args, values)
        return self._repeat(template, values)  # type: ignore[arg-type]

    def _learn(self, key: Hashable, function: Any, args: Any, values: list[Value]) -> Any:
        tape, ops = self.trace.builder.tape, self.trace.builder.function.ops
        if tape:
            tape.pause()
        self._is_learning, start = True, len(ops)
        try:
            result = call(function, *args)
        finally:
            self._is_learning = False
        if len(set(values)) == len(values) or args[0] is args[-1]:
            self._known[key] = _template(ops[start:], values, result)
        return result

    def _repeat(self, template: _Template, arguments: list[Value]) -> Any:
        builder, location = self.trace.builder, user_location()
        values, block = template.constants + arguments, builder.function
        for model, positions in template.steps:
            op = Op(
                model.primitive,
                tuple([values[k] for k in positions]),
                model.attributes,
                (),
                location,
            )
            op.results = (made := Value(model.results[0].type, block, op),)
            builder.repeat(op)
            values.append(made)
        if template.kinds:
            return ScalarTracer(made, template.kinds)
        return ArrayTracer(made, template.layout, template.writeable)


def _static(x: Any) -> Any:
    """A key for an exponent, an axis or a basic index. Else None."""
    cls = type(x)
    if cls is tuple or cls is slice:
        parts = tuple(map(_static, x if cls is tuple else (x.start, x.stop, x.step)))
        return None if None in parts else (cls, parts)
    return (cls, x) if cls in _STATIC else None


def _template(ops: list[Op], arguments: list[Value], result: Any) -> _Template | None:
    """Only if the operations are a pure function of the arguments."""
    if (
        type(result) not in (ScalarTracer, ArrayTracer)
        or not ops
        or getattr(result, "slot", -1) >= 0
    ):
        return None
    if result.ir.op is not ops[-1] or not all(map(_is_plain, ops)):
        return None
    used = [x for op in ops for x in op.operands]
    constants = [*dict.fromkeys(x for x in used if x.constant is not None and x not in arguments)]
    values = [*constants, *arguments, *(op.result for op in ops)]
    positions = {x: k for k, x in enumerate(values)}
    if not positions.keys() >= set(used) >= set(arguments):
        return None
    steps = [_Step(op, tuple(map(positions.__getitem__, op.operands))) for op in ops]
    if type(result) is ScalarTracer:
        return _Template(constants, steps, result.kinds, None, False)
    return _Template(constants, steps, None, result.layout, result.writeable)


def _is_plain(op: Op) -> bool:
    is_pure = op.primitive.effect in (Effect.PURE, Effect.VIEW) and len(op.results) == 1
    return is_pure and op.result.dtype == FLOAT and bool(op.operands) and not op.blocks

"""Compiles a ruled function with the code around it. Each of these raises if it cannot."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.backends.leaves import is_generator
from undertow.capture import outlining
from undertow.capture.guards.scopes import SCOPE, using
from undertow.capture.interpreter import operations
from undertow.capture.interpreter.callables import name_of
from undertow.capture.interpreter.calls import guarded
from undertow.capture.program import OVERLAP_IN_INNER_CALL
from undertow.capture.python_calls.callouts import Callouts
from undertow.ir import memory
from undertow.library.numpy.creation import without_gradient
from undertow.operators.internal.ruled import read_pair, stage_ruled
from undertow.operators.stopping import stop_gradient
from undertow.operators.tangents import zero_tangent
from undertow.rules import tracing
from undertow.rules.black_boxes.arguments import Arguments, is_operand, note_view
from undertow.rules.black_boxes.runs import Box
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import ArrayTracer, is_traced, lift
from undertow.trees.floats import floats_of
from undertow.trees.structure import flatten


def _allowing(boxes: bool, unknown_calls: bool = False) -> contextlib.AbstractContextManager[None]:
    """A box that ran for an attempt which then failed would run again as part of a larger one."""
    return Callouts.of(current()).restricted(boxes, _call_unknown if unknown_calls else None)


def _call_unknown(function: Any, args: Any, kwargs: Any) -> Any:
    """Compiled code in a jvp rule. Its value is all that a first derivative needs."""
    trace = current()
    if trace.modes:
        raise CannotStage(f"{name_of(function)} has no derivative rule")
    box = Box(name_of(function), function)
    return tracing.stage(Arguments(trace, box, function, args, kwargs))


def as_it_stands(target: Any, args: Any, kwargs: Any) -> Any:
    """The function's own body."""
    with using(SCOPE.get().without(target)), _allowing(boxes=False):
        return call(target, *args, **kwargs)


def as_constant(arguments: Arguments, target: Any) -> Any:
    """The function's own body, with no derivative going in or coming out."""
    made, excerpt = arguments.call, outlining.Excerpt()
    if made.written:
        raise CannotStage("it writes to an argument")
    leaves = [
        without_gradient(x) if is_operand(x) and x.ir.is_inexact else x for x in arguments.leaves
    ]
    args, kwargs = made.args.build(leaves), made.kwargs.build(leaves)
    result = stop_gradient(as_it_stands(target, args, kwargs))
    after: list[Any] = []
    found = [flatten(x, after, arguments.outside.owns, see) for x in (args, kwargs)]
    arrays = {memory.root(x.ir) for x in leaves if type(x) is ArrayTracer and x.ir.is_inexact}
    is_intact = found == [made.args, made.kwargs] and all(a is b for a, b in zip(after, leaves))
    if not is_intact or arrays & excerpt.written():
        raise CannotStage("it changes an argument")
    return result


def by_rules(arguments: Arguments, args: Any, kwargs: Any, jvp: Any, vjp: Any) -> Any:
    rules = _Functional(arguments, jvp and guarded(jvp), vjp and guarded(vjp))
    trace, name = arguments.trace, arguments.call.box.name
    written = [see(args[k]) for k in rules.written]
    arrays = {k: lift(x) for k, x in enumerate(arguments.leaves) if type(x) is ArrayTracer}
    for k in arguments.call.mutable:
        others = [x for other, x in arrays.items() if other != k]
        if memory.root(arrays[k]) in map(memory.root, others):
            raise CannotStage("it writes to an array that may overlap another argument")
        trace.keep_apart(arrays[k], others, OVERLAP_IN_INNER_CALL)
    uses_jvp_alone = jvp is not None and (vjp is None or not arguments.call.is_reversed)
    with _allowing(uses_jvp_alone and _is_repeatable(arguments), unknown_calls=True):
        result, *finals = stage_ruled(name, args, kwargs, jvp and rules.jvp, vjp and rules.vjp)
    results = floats_of(result)
    for j, k in rules.views:
        note_view(trace, name, results[j], floats_of(args)[k], "one of its arguments")
    for target, final in zip(written, finals):
        operations.set_item(target, ..., final)
    return result if rules.returned is None else written[rules.returned]


def by_jet_rule(arguments: Arguments, args: Any, kwargs: Any, jet: Any) -> Any:
    name = arguments.call.box.name
    with _allowing(_is_repeatable(arguments), unknown_calls=True):
        return stage_ruled(name, args, kwargs, jet=guarded(jet))


def _is_repeatable(arguments: Arguments) -> bool:
    return not any(map(is_generator, arguments.leaves))


class _Functional:
    """The rules of a function that writes to copies of its arguments, and returns those too."""

    def __init__(self, arguments: Arguments, jvp: Any, vjp: Any) -> None:
        self.name, self.rules = arguments.call.box.name, (jvp, vjp)
        self.written = [slot for slot in arguments.call.written if isinstance(slot, int)]
        given = [see(arguments.given[slot]) for slot in arguments.call.written]
        are_arrays = all(is_traced(x) and isinstance(x, np.ndarray) for x in given)
        if (
            len(given) > len(self.written)
            or not are_arrays
            or any(x.dtype.kind in "biu" for x in given)
        ):
            raise CannotStage("it writes to something other than a positional array of floats")
        self.returned: int | None = None  # which of the written arguments the result is
        self.views: list[tuple[int, int]] = []  # a result's leaf, and the argument's behind it

    def _copies(self, args: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(x.copy() if k in self.written else x for k, x in enumerate(args))

    def _outputs(self, value: Any, args: Sequence[Any]) -> tuple[Any, ...]:
        finals = [args[k] for k in self.written]
        self.returned = next((k for k, x in enumerate(finals) if x is value), None)
        value = value if self.returned is None else None
        roots = {
            memory.root(x.ir): k for k, x in enumerate(floats_of(args)) if type(x) is ArrayTracer
        }
        self.views = [
            (j, roots[memory.root(x.ir)])
            for j, x in enumerate(floats_of(value))
            if type(x) is ArrayTracer and memory.root(x.ir) in roots
        ]
        return value, *finals

    def jvp(self, primals: Any, tangents: Any, /, **kwargs: Any) -> Any:
        primals, tangents = self._copies(primals), self._copies(tangents)
        value, tangent = read_pair(
            call(self.rules[0], primals, tangents, **kwargs), "jvp", self.name
        )
        outputs = self._outputs(value, primals)
        if outputs[0] is None or tangent is None:
            tangent = zero_tangent(outputs[0])
        return outputs, (tangent, *(tangents[k] for k in self.written))

    def vjp(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._copies(args)
        value, pullback = read_pair(call(self.rules[1], *args, **kwargs), "vjp", self.name)

        def pull(cotangents: Any) -> Any:
            first = cotangents[0] if self.returned is None else zero_tangent(value)
            return call(pullback, first, *cotangents[1:])

        return self._outputs(value, args), pull

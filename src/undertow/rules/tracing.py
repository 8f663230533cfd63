"""Records the call of a ruled function: compiled where that is possible, else as a black box."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from undertow.capture.staging.control import PathEnds
from undertow.errors import RuleError
from undertow.ir import control
from undertow.ir.nodes import INT, Type, Value, array_type, constant
from undertow.operators.refusing import without_derivative
from undertow.rules import higher, sites
from undertow.rules.arguments import Arguments, is_operand
from undertow.rules.boxes import Borrowed
from undertow.rules.runs import is_array, is_float
from undertow.rules.sites import Results, Signature, Site
from undertow.tracing.locations import user_location
from undertow.tracing.modes import order_of_jet
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import NOT_COMPILED, tracing
from undertow.tracing.tracers import NUMBER_TYPES, ScalarTracer, kind_dtype, lift, wrap

Thunk = Callable[[], Any]
_UNKNOWN = "it does not compile, and has not been called"


def _wrapped(value: Value, cls: Any) -> Any:
    return wrap(value, frozenset([cls]) if isinstance(cls, type) and cls in NUMBER_TYPES else None)


def _callee(arguments: Arguments, inputs: Sequence[int], types: dict[int, Type]) -> Results:
    """For the outputs that have these types, as functions of these leaves."""
    return Results(
        arguments.call.box.name,
        user_location(),
        tuple(inputs),
        tuple(types),
        tuple(lift(arguments.leaves[k]).type.portable for k in inputs),
        tuple(type.portable for type in types.values()),
        arguments.call.box.jet is not None,
        type(arguments.call.box) is Borrowed,
    )


def _results(
    arguments: Arguments, ticket: Value, inputs: Sequence[int], types: dict[int, Type]
) -> dict[int, Value]:
    operands = [ticket, *(lift(arguments.leaves[k]) for k in inputs)]
    attributes = {"callee": _callee(arguments, inputs, types)}
    builder, declared = arguments.trace.builder, list(types.values())
    return dict(zip(types, builder.emit(control.call, operands, attributes, types=declared)))


def _underived(name: str, sources: list[Value], x: Any) -> Any:
    return without_derivative(
        x,
        sources,
        f"{name} has stored this number outside its result, where its rule gives no derivative",
        "return it, take its object as an argument named in `writes=`, or apply "
        "undertow.stop_gradient to it",
        RuleError,
    )


def record(arguments: Arguments, original: Thunk | None, compiled: Thunk | None = None) -> Any:
    """In a concrete trace. `original` makes the call as if there were no rule."""
    trace, call, given = arguments.trace, arguments.call, arguments.plain()
    is_hidden = arguments.hidden()
    if not sites.is_logged(call, given):
        if original and not (call.varying or (is_hidden and trace.modes)):
            return original()
        if compiled and (result := compiled()) is not NOT_COMPILED:
            return result
        if is_hidden:
            trace.refuse(
                f"{call.box.name}, or its rule, can reach a value that you are differentiating "
                "through a closure, a global or an object, and its derivative would be dropped",
                "pass that value as an argument",
                RuleError,
            )
    try:
        with tracing(None):
            ticket, run = sites.perform(call, given, is_watchful=True)
    except RuleError as error:
        trace.refuse(error.cause, error.fix, RuleError)
    if run.error is not None:
        raise run.error
    if call.varying:
        take = functools.partial(
            _underived, call.box.name, [lift(arguments.leaves[k]) for k in call.varying]
        )
        trace.left_by_boxes.update((id(x), (x, take)) for x in run.stored)
    outputs = [x.copy() if is_array(x) else x for x in run.outputs]
    if call.varying and call.box.is_differentiable and run.floats():
        types = {
            j: array_type(x.dtype, x.shape) if is_array(x) else Type(kind_dtype(type(x)))
            for j, x in enumerate(outputs)
            if is_float(x)
        }
        for j, value in _results(arguments, constant(ticket), sorted(call.varying), types).items():
            trace.hide(value)
            outputs[j] = _wrapped(value, type(outputs[j]))
    return arguments.finish(run.form, outputs, run.origins, run.views)


def stage(arguments: Arguments, compiled: Thunk | None = None) -> Any:
    """In a staged trace. `compiled` stages the call without a box, or raises."""
    trace, name = arguments.trace, arguments.call.box.name
    key, known = arguments.key(), trace.result_types
    if known is None or (compiled is not None and key not in known):
        if compiled is None:
            raise CannotStage(f"{name} has to be called by Python")
        return compiled() if known is None else _attempt(arguments, key, compiled)
    arguments.require_stageable()
    signature = known.get(key, _UNKNOWN)
    if isinstance(signature, RuleError):
        raise CannotStage(signature.cause, signature.fix, kind=RuleError)
    if signature is None:
        raise CannotStage(f"{name} returns objects, or types or shapes that vary from call to call")
    return _emit(arguments, key, None if signature is _UNKNOWN else signature)


def _attempt(arguments: Arguments, key: Hashable, compiled: Thunk) -> Any:
    trace, call = arguments.trace, arguments.call
    try:
        return compiled()
    except (CannotStage, Exception) as failure:
        by_jet = order_of_jet(trace.modes) if call.box.jet else 0  # derivatives that the box gives
        if len(trace.modes) > max(by_jet, 1) and call.varying and call.box.is_differentiable:
            reason = failure.refusal.cause if isinstance(failure, CannotStage) else repr(failure)
            raise CannotStage(
                f"a second derivative of {call.box.name} needs a rule that compiles, but {reason}",
                higher.FIX,
            ) from failure
    # The attempt has left its marks. The new entry tells the operator to stage afresh.
    trace.result_types[key] = _UNKNOWN
    raise PathEnds


def _emit(arguments: Arguments, key: Hashable, signature: Signature | None) -> Any:
    trace, call, leaves = arguments.trace, arguments.call, arguments.leaves
    outside, box = trace.outside, call.box
    operands = [k for k, x in enumerate(leaves) if is_operand(x) or is_array(x)]
    kept = [k for k, x in enumerate(leaves) if k not in operands and outside.owns(x)]
    site = Site(
        call,
        key,
        signature,
        [None if k in operands or k in kept else x for k, x in enumerate(leaves)],
        [(k, leaves[k].__class__ if type(leaves[k]) is ScalarTracer else None) for k in operands],
        [(k, outside.guard.keep(outside.source_of(leaves[k]))) for k in kept],
        arguments.axes(),
        may_forget=not (trace.modes or trace.excerpts),
    )
    trace.shown_to_boxes += arguments.objects()
    values = [lift(leaves[k]) for k in operands]
    is_tied = bool(trace.modes) and box.is_differentiable
    # With no derivative to come, it may be part of a rule, and must then be given no tangent.
    attributes = {"function": site, "name": box.name, "only_displays": bool(trace.modes)}
    if signature is None:
        attributes["recall"] = _callee(arguments, (), {})
        trace.builder.emit(control.python, values, attributes, types=[Type(INT)])
        raise PathEnds

    if box.is_differentiable:
        trace.left_by_boxes.update((id(x), (x, None)) for x in signature.stored)

    def length(n: Any) -> Any:
        return n if type(n) is int else leaves[n[0]].ir.shape[n[1]]

    types = {
        j: replace(leaf, shape=tuple(map(length, leaf.shape)))
        if type(leaf) is Type
        else Type(kind_dtype(leaf))
        for j, leaf in enumerate(signature.leaves)
        if type(leaf) is not tuple
    }
    tied = {j: type for j, type in types.items() if is_tied and type.dtype.kind == "f"}
    site.returned = [j for j in types if j not in tied]
    attributes["recall"] = _callee(arguments, (), {j: types[j] for j in site.returned})
    declared = [Type(INT), *(types[j] for j in site.returned)]
    ticket, *returned = trace.builder.emit(control.python, values, attributes, types=declared)
    found = dict(zip(site.returned, returned))
    if tied:
        floats = [k for k, x in zip(operands, values) if x.is_inexact]
        found |= _results(arguments, ticket, floats, tied)
    outputs = [
        _wrapped(found[j], leaf) if j in found else leaf[0]
        for j, leaf in enumerate(signature.leaves)
    ]
    return arguments.finish(signature.form, outputs, signature.origins, signature.views)

"""Records the call of a ruled function: compiled where that is possible, else as a black box."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from undertow.capture.guards.outside import outside_of
from undertow.capture.python_calls.call import emit_effect
from undertow.capture.python_calls.callouts import Callouts
from undertow.capture.python_calls.marshalling import Marshaller
from undertow.capture.python_calls.signatures import as_tracer, leaf_of, type_of
from undertow.capture.staging.control import PathEnds
from undertow.errors import RuleError
from undertow.ir.nodes import INT, Type, Value, constant
from undertow.operators.internal.refusing import without_derivative
from undertow.rules.black_boxes import higher, sites
from undertow.rules.black_boxes.arguments import Arguments, is_operand
from undertow.rules.black_boxes.derivatives import Borrowed
from undertow.rules.black_boxes.runs import is_array
from undertow.rules.black_boxes.sites import BoxSignature, Outputs, Site
from undertow.tracing.locations import user_location
from undertow.tracing.modes import order_of_jet
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import NOT_COMPILED, tracing
from undertow.tracing.tracers import lift

Thunk = Callable[[], Any]
_UNKNOWN = "it does not compile, and has not been called"


class _Leaves(Marshaller):
    """`Arguments.require_stageable` has seen the constants."""

    def is_operand(self, x: Any) -> bool:
        return is_operand(x) or is_array(x)

    def array(self, memory: Any) -> Any:
        return memory  # a `Run` makes its own copies


def _outputs(arguments: Arguments, inputs: Iterable[int], outputs: Iterable[int]) -> Outputs:
    box = arguments.call.box
    rules = box.jet is not None, type(box) is Borrowed
    return Outputs(box.name, user_location(), tuple(inputs), tuple(outputs), *rules)


def _tied(
    arguments: Arguments, index: Value, inputs: Sequence[int], types: dict[int, Type]
) -> dict[int, Value]:
    """The outputs that have these types, as functions of these leaves."""
    operands = [index, *(lift(arguments.leaves[k]) for k in inputs)]
    return dict(zip(types, _outputs(arguments, inputs, types).emit(operands, [*types.values()])))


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
            index, run = sites.perform(call, given, is_watchful=True)
    except RuleError as error:
        trace.refuse(error.cause, error.fix, RuleError)
    if run.error is not None:
        raise run.error
    if call.varying:
        take = functools.partial(
            _underived, call.box.name, [lift(arguments.leaves[k]) for k in call.varying]
        )
        trace.python.note_left_by_box(run.stored, take)
    outputs = [x.copy() if is_array(x) else x for x in run.outputs]
    if call.varying and call.box.is_differentiable and run.floats():
        leaves: dict[int, Any] = {j: leaf_of(outputs[j]) for j in run.floats()}
        types = {j: type_of(leaf) for j, leaf in leaves.items()}
        for j, value in _tied(arguments, constant(index), sorted(call.varying), types).items():
            trace.hide(value)
            outputs[j] = as_tracer(value, leaves[j])
    return arguments.finish(run.structure, outputs, run.origins, run.views)


def stage(arguments: Arguments, compiled: Thunk | None = None) -> Any:
    """In a staged trace. `compiled` stages the call without a box, or raises."""
    trace, name = arguments.trace, arguments.call.box.name
    callouts = Callouts.of(trace)
    key, known = arguments.key(), callouts.result_types
    if not callouts.calls_boxes or (compiled is not None and key not in known):
        if compiled is None:
            raise CannotStage(f"{name} has to be called by Python")
        return _attempt(arguments, key, compiled) if callouts.calls_boxes else compiled()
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
    Callouts.of(trace).learn(key, _UNKNOWN)
    raise PathEnds


def _emit(arguments: Arguments, key: Hashable, signature: BoxSignature | None) -> Any:
    trace, box, leaves = arguments.trace, arguments.call.box, arguments.leaves
    marshaller = _Leaves(outside_of(trace))
    fill = marshaller.filler(leaves)
    Callouts.of(trace).show_to_box(arguments.objects())
    types = signature.types(leaves) if signature else {}
    is_tied = bool(trace.modes) and box.is_differentiable
    tied = {j: type for j, type in types.items() if is_tied and type.dtype.kind == "f"}
    returned = [j for j in types if j not in tied]
    may_forget = not (trace.modes or trace.excerpts)
    index, *values = emit_effect(
        Site(arguments.call, key, signature, fill, arguments.axes(), returned, may_forget),
        box.name,
        marshaller.operands,
        [Type(INT), *(types[j] for j in returned)],
        # With no derivative to come, it may be part of a rule, and must then be given no tangent.
        only_displays=bool(trace.modes),
        recall=_outputs(arguments, (), returned),
    )
    if signature is None:
        raise PathEnds
    if box.is_differentiable:
        trace.python.note_left_by_box(signature.stored, None)
    found = dict(zip(returned, values))
    if tied:
        numbers = [k for k, x in enumerate(leaves) if marshaller.is_operand(x)]
        floats = [k for k, x in zip(numbers, marshaller.operands, strict=True) if x.is_inexact]
        found |= _tied(arguments, index, floats, tied)
    outputs = signature.traced(found)
    return arguments.finish(signature.structure, outputs, signature.origins, signature.views)

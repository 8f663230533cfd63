"""Makes subroutines and their calls, and leads a pass through to their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from undertow.ir import control, doubts, memory
from undertow.ir.builder import Builder
from undertow.ir.nodes import BOOL, TRUE, Doubt, Effect, Function, Op, Type, Value
from undertow.ir.subroutines import Subroutine, called_from, subroutine_of, walk_with_callees
from undertow.ir.transformer import Results, Transformer

RETURNS = "a call returns"  # the reason of a check that never fails, but keeps the call's own


def as_body(function: Function) -> Function:
    """Each result gets memory of its own. One more, which is true, shows that a call returned."""
    pass_ = Transformer()
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    return pass_.finish([*map(pass_.builder.duplicate, pass_.yields(function)), TRUE])


def emit_call(
    builder: Builder,
    callee: Subroutine,
    operands: Sequence[Value],
    types: Sequence[Type],
    is_kept: bool,
) -> list[Value]:
    """Of a body from `as_body`. Unless `is_kept`, a call whose results go unused is dropped."""
    declared = [*types, Type(BOOL)]
    results = builder.emit(control.call, operands, {"callee": callee}, types=declared)
    if is_kept:
        keep_call(builder, results)
    return list(results[:-1])


def call_with(builder: Builder, callee: Subroutine, operands: Sequence[Value]) -> list[Value]:
    """The same for one whose results' lengths are constants, or among its parameters."""
    names, body = Transformer(), callee.body
    names.bind(body.params, operands)
    is_kept = callee.remembered(has_checks, lambda: callee.is_recursive or has_checks(body))
    return emit_call(builder, callee, operands, [*map(names.type_of, body.results[:-1])], is_kept)


def keep_call(builder: Builder, results: Iterable[Value | None]) -> None:
    """Tangents and counters may follow the last truth value, which is the one from `as_body`."""
    for x in [x for x in results if x and x.type == Type(BOOL)][-1:]:
        builder.check(x, RETURNS)


def has_checks(function: Function) -> bool:
    """Doubts count too."""
    return any(op.primitive.effect is Effect.CHECK for op in walk_with_callees(function))


def fits_a_subroutine(op: Op) -> bool:
    """Not what involves Python, a rule, an operator's own marks, or where an array lies."""
    primitive = op.primitive
    if primitive is control.call:
        return subroutine_of(op) is not None
    if primitive is doubts.doubt:
        return op.attributes["kind"] not in (None, Doubt.VALUE)
    if primitive.effect is Effect.VIEW:
        return primitive in (memory.view, memory.reshape, memory.dim)
    return primitive not in (control.python, control.attach, doubts.variable, doubts.derivative)


def in_all_bodies(function: Function, pass_: Callable[[Function], Function]) -> Function:
    """For a pass that keeps parameters and results, and returns its argument if it is idle."""

    def whole(body: Function) -> Function:
        return pass_(redirected(body, lambda callee: callee.derived(pass_, whole)))

    is_needed = any(pass_(x.body) is not x.body for x in called_from(function))
    return whole(function) if is_needed else pass_(function)


def redirected(function: Function, choose: Callable[[Subroutine], Subroutine]) -> Function:
    class Redirecting(Transformer):
        def on_call(self, op: Op) -> Results:
            callee = subroutine_of(op)
            return self.default(calling(op, choose(callee)) if callee else op)

    return Redirecting().run(function)


def calling(op: Op, callee: Subroutine) -> Op:
    """The same call, of a subroutine with the same parameters and results."""
    return Op(op.primitive, op.operands, {"callee": callee}, (), op.location, op.results)

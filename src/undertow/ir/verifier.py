"""Checks that a function is well formed."""

from __future__ import annotations

import os

from undertow.ir import control, memory
from undertow.ir.arithmetic import select
from undertow.ir.nodes import BOOL, INT, Block, Function, Op, Type, Value, as_dim
from undertow.ir.printer import show

VERIFY = bool(os.environ.get("UNDERTOW_VERIFY"))


class InvalidIR(BaseException):
    """A fault in undertow: some pass built a function that breaks the IR's rules.

    It is no `Exception`, which capture would take for the user's and answer by falling back.
    """


def verify(function: Function, is_taped: bool = True) -> None:
    """Until it is taped, a reverse sweep uses forward values wherever they were defined."""
    try:
        _verify_block(function, set(), is_taped)
    except InvalidIR as error:
        raise InvalidIR(f"{error}\n{show(function)}") from None


def after_a_pass(function: Function, is_taped: bool = True) -> Function:
    if VERIFY:
        verify(function, is_taped)
    return function


def verify_call(op: Op, body: Function) -> None:
    """Apart from the rest, as a pass may end before the bodies that it calls have been made."""
    for given, declared in ((op.operands, body.params), (op.results, body.results)):
        fits = len(given) == len(declared) and all(
            _agree(a.type, b.type) for a, b in zip(given, declared)
        )
        _require(fits, op, "does not fit its callee")


def _require(condition: object, op: Op | None, complaint: str) -> None:
    if not condition:
        raise InvalidIR(f"{op.primitive if op else 'a block'} {complaint}")


def _verify_block(block: Block, outer: set[Value], is_taped: bool) -> None:
    defined = set(outer) if is_taped else outer
    defined.update(block.params)
    for op in block.ops:
        visible = all(x.block is None or x in defined for x in op.operands)
        _require(visible, op, "uses a value that is out of scope")
        for nested in op.blocks:
            _verify_block(nested, defined, is_taped)
        _verify_types(op)
        defined.update(op.results)
    visible = all(x.block is None or x in defined for x in block.results)
    _require(visible, None, "yields a value that is out of scope")


def _agree(a: Type, b: Type) -> bool:
    lengths = zip(a.shape, b.shape)
    return (
        (a.dtype, a.is_array, a.is_list, len(a.shape))
        == (b.dtype, b.is_array, b.is_list, len(b.shape))
    ) and all(m == n for m, n in lengths if type(m) is int and type(n) is int)


def _verify_types(op: Op) -> None:
    primitive, types = op.primitive, [operand.type for operand in op.operands]
    if primitive.elementwise:
        data = types[1:] if primitive is select else types
        _require(len({t.dtype for t in data}) == 1, op, "mixes dtypes")
        shapes = [Type(BOOL, t.shape) for t in types if t.is_array]
        _require(all(_agree(shapes[0], other) for other in shapes), op, "mixes shapes")
    elif primitive in (memory.store, memory.accumulate):
        target, value, *indices = op.operands
        wanted = Type(target.dtype, memory.selection_shape(target, indices), True)
        fits = _agree(value.type, wanted) if value.is_array else value.dtype == target.dtype
        _require(fits and all(i.dtype == INT for i in indices), op, "does not fit its target")
    elif primitive in (memory.append, memory.set_item):
        _require(_agree(types[0].item, types[1]), op, "does not fit its list")
    elif primitive in (control.branch, control.check):
        _require(types == [Type(BOOL)], op, "needs one boolean")
        _require(all(len(b.results) == len(op.results) for b in op.blocks), op, "loses a result")
    elif primitive is control.kernel:
        (body,), lengths = op.blocks, Type(BOOL, tuple(map(as_dim, op.operands)))
        yielded = [_agree(x.type, y.type) for x, y in zip(body.results, op.results)]
        _require(all(yielded) and len(body.results) == len(op.results), op, "loses a result")
        for inner in body.ops:
            domains = [x.shape for x in (*inner.operands, *inner.results)]
            if inner.primitive in (memory.store, memory.accumulate):
                domains = [memory.selection_shape(inner.operands[0], inner.operands[2:])]
            fits = any(_agree(lengths, Type(BOOL, shape)) for shape in domains)
            _require(fits and not inner.blocks, inner, "does not range over its kernel")
    elif primitive is control.loop:
        (body,) = op.blocks
        counts = {len(types) - 1, len(body.params), len(body.results), len(op.results)}
        _require(len(counts) == 1, op, "loses a carried value")
        _require(types[:2] == [Type(INT), Type(BOOL)], op, "needs a limit and a condition")
    for sources, names in control.handovers(op):
        same = all(_agree(names[0].type, value.type) for value in (*sources, *names))
        _require(same and not names[0].type.is_list, op, "changes the type of a value")

"""Loops, branches and checks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from undertow.errors import CheckFailed
from undertow.ir.calls import Callee
from undertow.ir.nodes import Effect, Op, Primitive, Trait, Value


def _runs_its_blocks(*operands: Any) -> Any:
    raise TypeError("an engine runs this operation, not NumPy")


# trips, *results = loop(limit, go, *initial) { index, *carried -> go, *next }
# The body runs while `go` holds and the index is below the limit. A `for` loop without a
# `break` always yields true; a `while` loop's limit is FOREVER.
loop = Primitive("loop", _runs_its_blocks, effect=Effect.REGION)

# *results = branch(condition) { -> *results } { -> *results }
branch = Primitive("branch", _runs_its_blocks, effect=Effect.REGION)


# *results = kernel(*lengths) { -> *results }
# The same as its body, whose operations all range over these lengths and meet only element by
# element. So each step can run them all, and only the results need memory.
kernel = Primitive("kernel", _runs_its_blocks, effect=Effect.REGION)


def _check(condition: Any, reason: str, deferred: bool) -> None:
    if not condition:
        raise CheckFailed(reason)


# Abandons the run unless the condition holds. The caller then undoes every write and lets
# Python run the function, so a check has no order relative to writes. A `deferred` check
# protects no memory access, and the run may go on for a while after it fails.
check = Primitive("check", _check, lambda *operands, **attributes: (), Effect.CHECK)

# Lets Python make a call whose result has no derivative.
python = Primitive(
    "python", lambda *operands, function, **attributes: function(*operands), effect=Effect.OPAQUE
)


def _call(*operands: Any, callee: Callee, shapes: tuple[Any, ...] = ()) -> Any:
    """A trace holds only for the `shapes` that it saw, which a neighbouring point may not have."""
    found = callee(*operands)
    if shapes and shapes != tuple(x.shape for x in (found if len(shapes) > 1 else [found])):
        raise CheckFailed("a result has another length than when it was traced")
    return found


call = Primitive("call", _call, traits=Trait.HIDES_NAN)


def _attached(*operands: Any, rule: Any) -> Any:
    outputs = tuple(x.copy() for x in operands[: rule.output_count])
    return outputs if len(outputs) > 1 else outputs[0]


# Copies its first operands, and gives them the derivative that a staged rule defines.
attach = Primitive(
    "attach",
    _attached,
    lambda *operands, rule: [x.type for x in operands[: rule.output_count]],
    expand=lambda *operands, rule: operands[: rule.output_count],
)


def controls(region: Op) -> list[Value]:
    """What decides the path through a loop or a branch."""
    if region.primitive is loop:
        return [*region.operands[:2], region.blocks[0].results[0]]
    return [region.operands[0]]


def handovers(op: Op) -> Iterator[tuple[list[Value], list[Value]]]:
    """For each value that a region carries or yields: where it comes from, and its names."""
    if op.primitive is loop:
        (body,) = op.blocks
        columns = zip(op.operands[2:], body.results[1:], body.params[1:], op.results[1:])
        for initial, following, param, result in columns:
            yield [initial, following], [param, result]
    elif op.primitive is branch:
        for *yielded, result in zip(*(block.results for block in op.blocks), op.results):
            yield yielded, [result]

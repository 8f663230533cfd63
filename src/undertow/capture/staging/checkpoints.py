"""Stages a call as a marked loop of one trip, which the reverse sweep runs again."""

from __future__ import annotations

from types import CellType
from typing import Any

from undertow.capture.staging.control import Variables, stage_loop
from undertow.ir import control
from undertow.ir.nodes import ONE
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, state


def run_checkpointed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace = state.trace
    if trace is None or not trace.stages:  # compiled parts are run again anyway
        return call(function, *args, **kwargs)
    result, block = CellType(None), trace.builder.blocks[-1]
    start = len(block.ops)

    def step(index: Any) -> bool:
        result.cell_contents = call(function, *args, **kwargs)
        return True

    stage_loop(1, True, step, Variables((result,), (result,)))
    for op in block.ops[start:]:
        if op.primitive is control.loop and op.operands[0] is ONE:
            op.attributes = {"checkpoint": True}
    return see(result.cell_contents)

"""Takes a function and its subroutines through the passes that come before any instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from undertow.engines.schedule.blocking import in_blocks
from undertow.engines.schedule.contraction import AddProducts, TransposeProducts
from undertow.engines.schedule.copies import ExplicitCopies
from undertow.engines.schedule.draws import with_native_draws
from undertow.engines.schedule.fusion import with_kernels
from undertow.engines.schedule.outer_products import with_outer_products_tabulated
from undertow.engines.schedule.rounding import Rounding
from undertow.engines.schedule.stencils import GatherStencils
from undertow.engines.schedule.trips.costs import Processor
from undertow.engines.schedule.trips.spreading import spread_trips
from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import Block, Function
from undertow.ir.subroutines import Subroutine, subroutine_of
from undertow.ir.verifier import VERIFY, verify_call
from undertow.primitives.linalg import matmul
from undertow.transforms.expand import expand
from undertow.transforms.optimise.freeze import freeze
from undertow.transforms.optimise.simplify import simplify


class Plan(NamedTuple):
    function: Function
    bodies: dict[Subroutine, Function]
    rounding: Rounding


def plan(
    function: Function,
    contiguous: Sequence[bool],
    is_observed: bool,
    processor_for: Callable[[Rounding], Processor],
) -> Plan:
    """`function` has been simplified."""
    functions = [_rewritten(with_native_draws(function), contiguous)]
    bodies: dict[Subroutine, Function] = {}
    for caller in functions:
        for op in caller.walk():
            if (callee := subroutine_of(op)) and callee not in bodies:
                body = simplify(callee.body)
                bodies[callee] = _rewritten(body, [True] * len(body.params))
                functions.append(bodies[callee])
            if callee and VERIFY:
                verify_call(op, bodies[callee])

    def analysed() -> tuple[Aliasing, Rounding]:
        """They share no value, so one analysis serves them all."""
        params, ops = ([x for f in functions for x in getattr(f, k)] for k in ("params", "ops"))
        aliasing = Aliasing(Block(params, ops) if bodies else functions[0])
        return aliasing, Rounding(functions[0], bodies, aliasing, is_observed)

    aliasing, rounding = analysed()
    spread = spread_trips(functions[0], rounding, processor_for(rounding))
    if spread is not functions[0]:
        functions[0] = spread
        aliasing, rounding = analysed()
    has_instructions = processor_for(rounding).has_instructions
    main, *others = (
        with_kernels(f, aliasing, has_instructions, rounding.may_rearrange) for f in functions
    )
    return Plan(main, dict(zip(bodies, others)), rounding)


def _rewritten(function: Function, contiguous: Sequence[bool]) -> Function:
    """Passes that would find nothing are skipped."""
    function = with_outer_products_tabulated(function)
    if (expanded := expand(function)) is not function:
        function = simplify(freeze(expanded))
    if function.has(matmul) and (transposing := TransposeProducts(function)).products:
        function = simplify(transposing.run(function))
    given = function
    if function.has(matmul) and function.has(memory.accumulate):
        function = AddProducts(function).run(function)
    if (gathering := GatherStencils(function)).groups:
        function = gathering.run(function)
    if (function := in_blocks(function)) is not given:
        function = simplify(function)
    if function.has(memory.store, memory.accumulate, memory.reshape, memory.append):
        function = ExplicitCopies(function, contiguous).run(function)
    return function

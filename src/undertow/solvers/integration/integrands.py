"""An integrand as IR, and the loops over many nodes that are compiled from it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.calls import Active
from undertow.ir.nodes import (
    FLOAT,
    INT,
    LENGTH_BOUNDS,
    TRUE,
    Block,
    Effect,
    Function,
    Type,
    array_type,
    constant,
)
from undertow.ir.transformer import Transformer
from undertow.runtime.callee import CompiledCallee
from undertow.solvers.switches.holding import choosing, find_switches, margins, signing, unchecked
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules
from undertow.transforms.optimise.simplify import simplify

BISECTIONS = 54  # to neighbouring floats
EPSILON = float(np.finfo(float).eps)


class _Loop:
    """Builds a function in which a table of rows takes the place of `count` numbers.

    Its parameters at `position` are the count of rows, and the table.
    """

    def __init__(self, function: Function, position: int, width: int, count: int = 1) -> None:
        self.width, pass_ = width, Transformer()
        self.builder = builder = pass_.builder
        pass_.add_params(function.params[:position])
        self.count = builder.param(Type(INT))
        self.count.bounds = LENGTH_BOUNDS
        self.table = builder.param(array_type(FLOAT, [self.count, width]))
        pass_.add_params(function.params[position + count :])
        # What is the same at every node, such as a check that a table is sorted, is done once.
        aliasing, self.once = Aliasing(function), pass_.values
        self.rest = Block(
            params=function.params[position : position + count], results=function.results
        )
        for op in function.ops:
            is_given = all(x.block is None or x in self.once for x in op.operands)
            is_written = any(
                x.is_reference and aliasing.is_written(x) for x in (*op.operands, *op.results)
            )
            if is_given and not (is_written or op.blocks or op.primitive.effect is Effect.OPAQUE):
                pass_.visit_ops(Block(ops=[op]))
            else:
                self.rest.ops.append(op)

    def f(self, *given: Any) -> Any:
        pass_ = Transformer(self.builder)
        pass_.values.update(self.once)
        return rules.traced(pass_.inline(self.rest, [*map(lift, given)])[0])

    def repeat(self, count: Any, body: Callable[..., Sequence[Any]], *initial: Any) -> list[Any]:
        builder = self.builder
        with builder.nested() as block:
            index = builder.index_param(count)
            carried = [rules.traced(builder.param(Type(FLOAT))) for _ in initial]
            block.results = [TRUE, *map(lift, body(index, *carried))]
        types = [Type(FLOAT)] * len(initial)
        results = builder.loop(count, TRUE, [*map(lift, initial)], block, types)
        return [*map(rules.traced, results[1:])]

    def _row(self, index: Any) -> list[Any]:
        load = functools.partial(self.builder.apply, memory.load, self.table, index)
        return [rules.traced(load(constant(k))) for k in range(self.width)]

    def summed(self, term: Callable[..., Any]) -> Function:
        with tracing(rules.rule_trace(self.builder)):
            (total,) = self.repeat(self.count, lambda k, x: [x + term(*self._row(k))], 0.0)
            return self.builder.finish([lift(total)])

    def mapped(self, entries: Callable[..., Sequence[Any]]) -> Function:
        """The result is a table like the given one."""
        out = self.builder.zeros(self.table.type)

        def fill(index: Any) -> Sequence[Any]:
            for k, x in enumerate(entries(*self._row(index))):
                self.builder.emit(memory.store, [out, lift(x), index, constant(k)])
            return ()

        with tracing(rules.rule_trace(self.builder)):
            self.repeat(self.count, fill)
        return self.builder.finish([out])


class Integrand:
    """`callee` takes what it closes over, and then the variable. All else is made when needed."""

    def __init__(self, function: Function, callee: CompiledCallee, engine: str) -> None:
        self.function, self.callee, self.engine = function, callee, engine
        self.position = len(function.params) - 1
        self.switches = find_switches(function, function.params[-1])
        self.calls_out = function.has(control.call, control.attach)  # as to an inner integral
        self._tabulated: dict[Function, CompiledCallee] = {}

    @functools.cached_property
    def has_special_points(self) -> bool:
        return self.calls_out or any(op.primitive.special for op in self.function.walk())

    @functools.cached_property
    def _signature(self) -> Function:
        return signing(self.function, self.switches)

    @functools.cached_property
    def steering(self) -> set[int]:
        """The operands on which a switch may depend."""
        used = set(self._signature.uses())
        return {k for k, x in enumerate(self._signature.params) if x in used}

    @functools.cached_property
    def table_size(self) -> int:
        """Of the largest array that it makes for itself."""
        return max([0, *(x.type.size or 0 for op in self.function.walk() for x in op.results)])

    def _at(self, function: Function, operands: Sequence[Any], x: Any, *seeds: Any) -> Any:
        """A function like the integrand, at each of these places."""
        if function not in self._tabulated:
            loop = _Loop(function, self.position, 1)
            table = loop.mapped(lambda x: [loop.f(x)])
            self._tabulated[function] = CompiledCallee.of(table, self.engine)
        with np.errstate(all="ignore"):
            return self._tabulated[function](*operands, len(x), x[:, None], *seeds)[:, 0]

    def signatures(self, operands: Sequence[Any], x: Any) -> Any:
        return self._at(self._signature, operands, x)

    @functools.cached_property
    def _bisector(self) -> CompiledCallee:
        loop = _Loop(self._signature, self.position, 2)

        def bisect(low: Any, high: Any) -> Sequence[Any]:
            start = loop.f(low)

            def halve(_: Any, low: Any, high: Any) -> Sequence[Any]:
                middle = (low + high) / 2
                is_same, select = loop.f(middle) == start, arithmetic.select
                return select(is_same, middle, low), select(is_same, high, middle)

            return loop.repeat(constant(BISECTIONS), halve, low, high)

        return CompiledCallee.of(loop.mapped(bisect), self.engine)

    @functools.cached_property
    def _guesser(self) -> CompiledCallee:
        """Where the first margin of the left end's mode would reach zero, if it were straight."""
        choose, measure = (form(self.function, self.switches) for form in (choosing, margins))
        pass_ = Transformer()
        builder = pass_.builder
        pass_.add_params(self.function.params[:-1])
        given = pass_.each(self.function.params[:-1])
        low, high = builder.param(Type(FLOAT)), builder.param(Type(FLOAT))
        (mode,) = Transformer(builder).inline(unchecked(choose), [*given, low])
        with tracing(rules.rule_trace(builder)), np.errstate(all="ignore"):
            before, after = (
                rules.traced(Transformer(builder).inline(unchecked(measure), [*given, x, mode])[0])
                for x in (low, high)
            )
            share = np.min(np.where(after < 0, before / (before - after), 1.0), initial=1.0)
            start, end = rules.traced(low), rules.traced(high)
            function = simplify(pass_.finish([lift(start + share * (end - start))]))
        loop = _Loop(function, self.position, 2, 2)
        return CompiledCallee.of(loop.mapped(lambda low, high: [loop.f(low, high)]), self.engine)

    def narrow(self, operands: Sequence[Any], lows: Any, highs: Any) -> Any:
        """Most margins are straight lines, whose roots need only be confirmed."""
        brackets = np.column_stack([lows, highs])
        with np.errstate(all="ignore"):
            guesses = self._guesser(*operands, len(lows), brackets)[:, 0]
            gaps = 4 * EPSILON * (abs(guesses) + (highs - lows))
            near = np.clip([guesses - gaps, guesses + gaps], lows, highs)
            near = np.where(np.isnan(near), brackets.T, near)
            first, before, after = self.signatures(operands, np.r_[lows, *near]).reshape(3, -1)
            is_wide = (before != first) | (after == first) | np.isnan(guesses)
            if is_wide.any():
                wide = brackets[is_wide]
                near[:, is_wide] = self._bisector(*operands, len(wide), wide).T
        return near

    def along(self, active: Active, order: int) -> CompiledCallee:
        """Its derivative of this order, which takes the tangents of `active` once for each."""
        callee = self.callee
        for k in range(order):
            callee = callee.tangent(active + (False,) * (k * sum(active)))
        return callee

    def values(
        self, callee: CompiledCallee, operands: Sequence[Any], x: Any, seeds: Sequence[Any]
    ) -> Any:
        """Of the integrand, or of what `along` gave, at each of these places."""
        return self._at(callee.body, operands, x, *seeds)

    @functools.cached_property
    def rule(self) -> CompiledCallee:
        """The sum over rows of a node and a weight. Its adjoint adds to each gradient in place."""
        loop = _Loop(self.function, self.position, 2)
        return CompiledCallee.of(loop.summed(lambda x, weight: weight * loop.f(x)), self.engine)

    @functools.cached_property
    def kinks(self) -> CompiledCallee:
        """Zero, with the second derivative that kinks add by moving.

        Let D be the left formula less the right one. The kink is at the root of D, and the area
        between that and its old place is -D² / (2 dD/dx). A row has a node on each side, and dD/dx.
        """
        loop = _Loop(self.function, self.position, 3)

        def area(left: Any, right: Any, slope: Any) -> Any:
            gap = loop.f(left) - loop.f(right)
            gap = gap - arithmetic.stop_gradient(gap)
            return gap * gap / (-2 * slope)

        return CompiledCallee.of(loop.summed(area), self.engine)

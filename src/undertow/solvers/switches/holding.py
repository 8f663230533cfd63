"""Rewrites a function so that all its comparisons and roundings can be held fixed.

A *mode* is a vector with the outcome of each, in the order in which they run. Under one mode the
function is smooth, and takes the same path through its branches and loops. Each outcome is followed
by a place for each of its margins, which holds 1 if that margin's edge may move with what is
differentiated, and 0 otherwise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from undertow.ir import arithmetic, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.nodes import (
    FLOAT,
    INT,
    ONE,
    TRUE,
    ZERO,
    Function,
    Op,
    Type,
    Value,
    array_type,
    as_value,
    constant,
)
from undertow.ir.transformer import Results, Transformer
from undertow.solvers.switches.rules import RULES, TESTS, may_switch
from undertow.tracing.trace import call, tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules
from undertow.transforms.doubts.iterations import convergence_tests
from undertow.transforms.doubts.tolerances import compares_a_magnitude
from undertow.transforms.optimise.dead_code import drop_dead_code
from undertow.transforms.optimise.simplify import simplify


class _Unchecked(Transformer):
    """A derivative visits places that the solve did not. There a NaN must not raise."""

    def on_check(self, op: Op) -> Results:
        return () if op.attributes["deferred"] else self.default(op)

    def on_doubt(self, op: Op) -> Results:
        return ()


def unchecked(function: Function) -> Function:
    return drop_dead_code(_Unchecked().run(function))


def find_switches(
    function: Function, time: Value, active: Sequence[Value] = (), state: Sequence[Value] = ()
) -> dict[Op, bool]:
    """The operations to hold, each with whether its edges may move with `active` or `state`.

    There are none unless one of them can change with the time or the state.
    """
    ops = [op for op in function.walk() if may_switch(op)]
    if not ops:
        return {}
    smooth = _in_iterations(Activity(function, [time, *state, *active]), ops)
    ops = [op for op in ops if op not in smooth]

    def among(values: Collection[Value] | Dependence | Activity) -> list[Op]:
        return [op for op in ops if any(x in values for x in op.operands)]

    if all(op.primitive in TESTS for op in among(Dependence(function, [time, *state]))):
        return {}
    moving = set(among(Activity(function, [*state, *active])))
    return {op: op in moving for op in among(Dependence(function, [time, *state, *active]))}


def _in_iterations(varied: Activity, ops: Collection[Op]) -> set[Op]:
    """An iteration that runs until its error is small gives a smooth result, by any path."""
    tests = convergence_tests(varied, ops)
    indices = {index for op, index in tests.items() if index and compares_a_magnitude(op)}
    if not indices:
        return set()
    loops = varied.aliasing.loops
    inside = {op for op in ops if any(x.blocks[0].params[0] in indices for x in loops[op])}
    before = [op for op, index in tests.items() if index is None and compares_a_magnitude(op)]
    sizes = [x.op for op in before for x in op.operands if x.op and may_switch(x.op)]
    return {*inside, *before, *sizes}


class _Holding(Transformer):
    """Is the `Mode` that the rules of the pieces see."""

    def __init__(self, switches: dict[Op, bool]) -> None:
        super().__init__()
        self.switches, self.moves = switches, False

    def default(self, op: Op) -> Results:
        if op not in self.switches:
            return super().default(op)
        self.moves = self.switches[op]
        found = RULES[op.primitive](self, *map(rules.traced, self.operands(op)), **op.attributes)
        return [rules.conformed(self.builder, lift(found), self.type_of(op.result))]

    def rewrite(self, function: Function, results: Callable[[], list[Value]]) -> Function:
        with tracing(rules.rule_trace(self.builder)), np.errstate(all="ignore"):
            self.visit_ops(function)
            return drop_dead_code(self.finish(results()))

    def each_index(self, count: Value, emit: Callable[[Value], Any]) -> None:
        with self.builder.nested() as body:
            emit(self.builder.index_param(count))
            body.results = [TRUE]
        self.builder.loop(count, TRUE, [], body, [])

    def size_of(self, x: Value) -> Value:
        return arithmetic.product(self.builder, [*map(as_value, x.shape)])


class _Choosing(_Holding):
    def of(self, function: Function) -> Function:
        self.add_params(function.params)
        self.numbers = self.builder.zeros(Type(FLOAT, is_list=True))
        return self.rewrite(function, self.mode)

    def append(self, number: Value) -> None:
        self.builder.emit(memory.append, [self.numbers, number])

    def held(self, choice: Any) -> Any:
        builder, x = self.builder, lift(choice, FLOAT)
        if not x.is_array:
            self.append(x)
            return choice
        flat = builder.apply(memory.reshape, builder.duplicate(x), size := self.size_of(x))
        self.each_index(size, lambda k: self.append(builder.apply(memory.load, flat, k)))
        return choice

    def keep(self, margin: Any, has_edge: bool = True) -> None:
        flag = constant(self.moves and has_edge, FLOAT)
        self.each_index(self.size_of(lift(margin)), lambda _: self.append(flag))

    def mode(self) -> list[Value]:
        builder = self.builder
        count = builder.apply(memory.length, self.numbers)
        mode = builder.zeros(array_type(FLOAT, [count]))

        def store(k: Value) -> None:
            number = builder.declare(memory.get_item, Type(FLOAT), self.numbers, k)
            builder.emit(memory.store, [mode, number, k])

        self.each_index(count, store)
        return [mode]


class _Signing(_Holding, _Unchecked):
    def of(self, function: Function) -> Function:
        self.add_params(function.params)
        self.checksum = self.builder.full(ZERO, ())
        return self.rewrite(function, lambda: [lift(self.so_far(), FLOAT)])

    def so_far(self) -> Any:
        return rules.traced(self.builder.apply(memory.load, self.checksum))

    def held(self, choice: Any) -> Any:
        number = rules.traced(lift(choice, INT))
        if np.ndim(number):  # with a different weight for each element
            index = call(np.arange, math.prod(number.shape)).reshape(number.shape)
            number = np.sum(number * ((index * index * 40503 + index * 7 + 1) & (2**20 - 1)))
        mixed = (self.so_far() * 1000003 + number + 1) & (2**40 - 1)
        self.builder.emit(memory.store, [self.checksum, lift(mixed)])
        return choice

    def keep(self, margin: Any, has_edge: bool = True) -> None:
        pass


class _Following(_Holding):
    def of(self, function: Function, gives_margins: bool) -> Function:
        builder = self.builder
        self.add_params(function.params)
        self.mode, self.cursor = builder.param(array_type(FLOAT, [None])), builder.full(ZERO, ())
        margins = builder.full(constant(np.inf, FLOAT), self.mode.shape) if gives_margins else None
        self.margins = margins
        return self.rewrite(function, lambda: [margins] if margins else self.yields(function))

    def advance(self, x: Value) -> Value:
        """Where the next numbers start, as many as `x` has."""
        builder = self.builder
        start = builder.apply(memory.load, self.cursor)
        stop = builder.apply(arithmetic.add, start, self.size_of(x))
        fits = builder.apply(arithmetic.less_equal, stop, as_value(self.mode.shape[0]))
        builder.check(fits, "the right-hand side takes another path in the same mode")
        builder.emit(memory.store, [self.cursor, stop])
        return start

    def window(self, vector: Value, start: Value, x: Value) -> Value:
        shape, times = [*map(as_value, x.shape)], self.builder.apply
        strides = [
            functools.reduce(functools.partial(times, arithmetic.multiply), shape[k + 1 :], ONE)
            for k in range(len(shape))
        ]
        steps = {(0, axis): stride for axis, stride in enumerate(strides)}
        return memory.Window((start,), tuple(shape), steps).apply(self.builder, vector)

    def held(self, choice: Any) -> Any:
        builder, x = self.builder, lift(choice)
        start = self.advance(x)
        if x.is_array:
            found = builder.duplicate(self.window(self.mode, start, x))
        else:
            found = builder.apply(memory.load, self.mode, start)
        return rules.traced(builder.apply(arithmetic.cast, found, dtype=x.dtype))

    def keep(self, margin: Any, has_edge: bool = True) -> None:
        x = lift(margin, FLOAT)
        start = self.advance(x)
        if self.margins and x.is_array:
            self.builder.emit(memory.store, [self.window(self.margins, start, x), x])
        elif self.margins:
            self.builder.emit(memory.store, [self.margins, x, start])


def choosing(function: Function, switches: dict[Op, bool]) -> Function:
    """Gives the mode that the function is in."""
    return _Choosing(switches).of(function)


def signing(function: Function, switches: dict[Op, bool]) -> Function:
    """Gives a checksum of the mode that the function is in."""
    return simplify(_Signing(switches).of(function))


def frozen(function: Function, switches: dict[Op, bool]) -> Function:
    """Takes a mode last."""
    return _Following(switches).of(function, gives_margins=False)


def margins(function: Function, switches: dict[Op, bool]) -> Function:
    """Takes a mode last, and gives its margins. The places of its outcomes hold infinity."""
    return _Following(switches).of(function, gives_margins=True)

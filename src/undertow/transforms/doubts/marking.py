"""Puts a `doubt` beside each operation that can meet a special point on the way to a result."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from undertow.errors import SideExit
from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.aliasing import Aliasing, reached
from undertow.ir.analysis.dependence import influences
from undertow.ir.call_sites import calling, keep_call
from undertow.ir.doubts import attributes, doubt
from undertow.ir.nodes import Doubt, Function, Op, Problem, SpecialPoint, Value
from undertow.ir.origins import Ending
from undertow.ir.subroutines import Subroutine, patterns, subroutine_of, walk_with_callees
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.elementary import revalued
from undertow.primitives.reductions import largest, smallest
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import is_traced, lift
from undertow.transforms import rules
from undertow.transforms.doubts import iterations
from undertow.transforms.doubts.tolerances import compares_a_magnitude, zone_of

MOST_NUMBERS = 8  # tallies of one kind for one line
_EQUALITIES = arithmetic.equal, arithmetic.not_equal
_SELECTIONS = memory.view, memory.reshape, memory.load, arithmetic.copy, largest


class Level(NamedTuple):
    """Of a recursion."""

    callee: Subroutine
    is_first: bool


def function_with_doubts(
    function: Function,
    objectives: Sequence[Value],
    variables: Sequence[Value],
    level: Level | None = None,
) -> Function:
    count = len(function.results)
    whole = replace(function, results=[*function.results, *objectives, *variables])
    problem = Problem(whole, len(objectives), len(variables))
    if (marked := with_doubts(problem, level=level)) is problem:
        return function
    del marked.function.results[count:]
    return marked.function


def with_doubts(problem: Problem, is_trace: bool = False, level: Level | None = None) -> Problem:
    """In a trace, any truth value or index may have steered Python, used or not."""
    function, (_, objectives, variables) = problem.function, problem.split()
    if not variables:
        return problem
    varied = Activity(function, variables)
    ops = [
        op
        for op in function.walk()
        if (op.primitive.special or (is_trace and _is_doubting(op)) or _may_doubt(op))
        and any(x in varied for x in op.operands)
    ]
    if ops:
        node, aliasing = varied.aliasing.node, varied.aliasing
        steered = [*objectives, *_exits(function)]
        steering = None if is_trace else _influencing(function, aliasing, steered, False)
        feeding = _influencing(function, aliasing, objectives, True)

        def matters(op: Op) -> bool:
            """A function that is continuous at its special points steers nothing anew there."""
            has_slope = (op.primitive.partials or op.primitive.jvp) and op.result.is_inexact
            needed = feeding if has_slope else steering
            return needed is None or any(node(x) in needed for x in op.results)

        ops = [op for op in ops if matters(op) and not _finds_an_extremum(op)]
    if not ops:
        return problem
    pass_ = _Marking(varied, ops, is_trace, level)
    with tracing(rules.rule_trace(pass_.builder)), np.errstate(all="ignore"):
        return replace(problem, function=pass_.run(function))


def _exits(function: Function) -> Iterator[Value]:
    """What decides whether Python takes over, and so may decide the result."""
    for op in function.walk():
        if op.primitive is control.check and type(op.attributes["reason"]) is SideExit:
            yield op.operands[0]
        elif (callee := subroutine_of(op)) and _has_exits(callee):
            yield from op.results


def _has_exits(callee: Subroutine) -> bool:
    reasons = (op.attributes.get("reason") for op in walk_with_callees(callee.body))
    return callee.remembered(SideExit, lambda: SideExit in map(type, reasons))


def _is_doubting(op: Op) -> bool:
    """Whether it calls a compiled part that may raise doubts."""
    return bool(op.results and op.primitive is control.call and op.attributes["callee"].has_doubts)


def _may_doubt(op: Op) -> bool:
    """Whether it calls a subroutine that has special points."""
    callee = subroutine_of(op)
    return callee is not None and callee.remembered(
        doubt, lambda: any(x.primitive.special for x in walk_with_callees(callee.body))
    )


def _doubting(callee: Subroutine, varied: tuple[bool, ...], is_first: bool) -> Subroutine:
    """The first level of a recursion is apart from the rest, as a loop's first trip is."""

    def mark(body: Function) -> Function:
        level = Level(callee, is_first)
        return function_with_doubts(body, body.results, [*compress(body.params, varied)], level)

    return callee.derived((doubt, varied, is_first), mark, callee.tangents)


def _finds_an_extremum(op: Op) -> bool:
    """`x == max(x)` always holds somewhere. If it does twice, `max` raises the doubt."""

    def source(x: Value) -> Value:
        while x.op and x.op.primitive in (memory.view, memory.reshape, memory.full):
            x = x.op.operands[0]
        return x

    sides = [*map(source, op.operands)] if op.primitive in _EQUALITIES else []
    return any(
        a.op and a.op.primitive in (largest, smallest) and source(a.op.operands[0]) is b
        for a, b in zip(sides, sides[::-1])
    )


def _influencing(
    function: Function, aliasing: Aliasing, targets: Iterable[Value], only_floats: bool
) -> set[Value]:
    """What is declared constant, and the body of a function with a rule, influence nothing."""
    earlier: dict[Value, list[Value]] = defaultdict(list)
    for op in function.walk():
        if op.primitive is control.attach and not (rule := op.attributes["rule"]).order:
            op = replace(op, operands=tuple(rule.split(op.operands)[1]))
        if op.primitive is revalued and only_floats:
            op = replace(op, operands=op.operands[:1])
        pairs = influences(op) if op.primitive is not arithmetic.stop_gradient else ()
        for source, target in pairs:
            if target.is_inexact or not only_floats:
                earlier[aliasing.node(target)].append(aliasing.node(source))
    return reached(map(aliasing.node, targets), earlier)


class _Marking(Transformer):
    def __init__(
        self, varied: Activity, ops: list[Op], is_trace: bool, level: Level | None
    ) -> None:
        super().__init__()
        self.varied, self.ops, self.level = varied, set(ops), level
        self.patterns = patterns(varied.aliasing.function, varied.__contains__)
        comparisons = [op for op in ops if any(x.compares for x in op.primitive.special)]
        tests = {*comparisons, *(op for op in ops if op.primitive in _EQUALITIES)}
        self.of_state = iterations.tests_of_state(varied, tests)
        self.convergence = iterations.convergence_tests(varied, self.of_state)
        self.searches = iterations.searches(varied, comparisons)
        self.endings = set[Op]()
        if level:
            self.endings = iterations.ends_of_recursion(varied, level.callee)
            self.searches |= iterations.recursive_searches(varied, level.callee, comparisons)
        signs = [op for op in comparisons if is_trace and not compares_a_magnitude(op)]
        self.unrolled = iterations.unrolled_searches(signs)
        self.counts: Counter[Any] = Counter()
        self.floors: dict[Value, Any] = {}

    def on_call(self, op: Op) -> Results:
        if op not in self.ops or (callee := subroutine_of(op)) is None:
            return self.default(op)
        is_first = not (self.level and self.level.callee.origin is callee.origin)
        results = super().default(
            calling(op, _doubting(callee, self.patterns[callee][0], is_first))
        )
        keep_call(self.builder, results)
        return results

    def default(self, op: Op) -> Results:
        if op not in self.ops:
            return super().default(op)
        operands = self.operands(op)
        results = self.copy(op, operands)
        if _is_doubting(op):  # it has to run again, even if only Python read its results
            self.builder.emit(doubt, results[:1], attributes(None))
        if op.primitive is arithmetic.maximum:
            constants = {x.constant for x in op.operands} - {None}
            floors = constants or {*map(self.floor_of, op.operands)}
            self.floors[op.result] = floors.pop() if len(floors) == 1 else None
        for point in op.primitive.special:
            self.mark(op, point, operands, results[0])
        if op in self.searches:
            self.note(Doubt.SEARCH, iterations.is_near_tie(*map(rules.traced, operands)))
        if op in self.unrolled:
            sides = [[*map(rules.traced, self.operands(x))] for x in self.unrolled[op]]
            self.note(Doubt.SEARCH, iterations.has_closed_in(sides))
        return results

    def mark(self, op: Op, point: SpecialPoint, operands: list[Value], result: Value) -> None:
        numbers = [*map(rules.traced, operands)]
        is_first: Any = None
        if type(op.location) is Ending and point.compares:
            if not op.location.is_first:
                return
            is_first = True
        elif op in self.convergence:
            index = self.convergence[op]
            is_first = index is None or rules.traced(self[index]) == 0
        if zone := point.compares and zone_of(op, self.__getitem__, self.varied.aliasing):
            if is_first is not None:  # a later test that passes is the iteration's ordinary end
                self.note(Doubt.TOLERANCE, zone.is_warm_start() & is_first)
            elif self.level and op in self.endings:
                self.note(Doubt.TOLERANCE, self.level.is_first and zone.is_warm_start())
            elif op in self.of_state:  # which a loop may steer to just within, as a step's error
                self.note(Doubt.TOLERANCE, zone.holds_deeply())
                self.note(Doubt.MARGIN, zone.holds())
            else:
                self.note(Doubt.TOLERANCE, zone.holds())
            if zone.is_certain:
                return
        if op.primitive.elementwise and len(operands) == 2 and operands[0] is operands[1]:
            if op.primitive in _EQUALITIES:
                self.note(point.kind, np.isnan(numbers[0]))
            if point.where is arithmetic.is_tie:
                return
        mask, kind = rules.applied(point.where, op, operands, result), point.kind
        if kind is Doubt.KINK and all(x in self.varied for x in op.operands):
            kind = Doubt.RANK if point.compares or not op.primitive.elementwise else kind
            mask = self.above_the_floor(op, result, mask)
        if is_first is not None:
            self.note(kind, mask & is_first)
        if is_first is None or not point.compares:
            self.note(kind, mask)

    def above_the_floor(self, op: Op, result: Value, ties: Any) -> Any:
        """What a ReLU has raised to its floor stays there, unless the ReLU raised a doubt."""
        floor = self.floor_of(op.result) if op.primitive in (arithmetic.maximum, largest) else None
        return ties if floor is None else ties & (rules.traced(result) != floor)

    def floor_of(self, x: Value) -> Any:
        """The constant below which every way to `x` has been cut off, or None."""
        while x.op and x.op.primitive in _SELECTIONS and not self.varied.aliasing.is_written(x):
            x = x.op.operands[0]
        return None if self.varied.aliasing.is_written(x) else self.floors.get(x)

    def note(self, kind: Doubt, mask: Any) -> None:
        if is_traced(mask):
            line = kind, self.builder.location
            number, self.counts[line] = self.counts[line] % MOST_NUMBERS, self.counts[line] + 1
            self.builder.emit(doubt, [lift(mask)], attributes(kind, number))

"""Turns doubts into counters that a run returns, and writes the function of a neighbour."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.errors import Location
from undertow.ir import arithmetic, control, doubts, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.nodes import (
    FLOAT,
    FOREVER,
    INT,
    Doubt,
    DType,
    Function,
    Op,
    Type,
    Value,
    array_type,
    constant,
)
from undertow.ir.offsets import Offset, displaced, scattered
from undertow.ir.subroutines import Subroutine, subroutine_of, walk_with_callees
from undertow.ir.transformer import Results, Transformer
from undertow.library.numpy.indexing import arange
from undertow.primitives.reductions import total
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules

MARKERS = doubts.doubt, doubts.doubtful, doubts.variable, doubts.derivative
ENDLESS = "a loop does not end at a neighbouring point"


class Site(NamedTuple):
    """What one counter counts."""

    kind: Doubt
    location: Location | None = None
    ordinal: int = 0


OUTSIDE, VALUE, SLOPE = Site(Doubt.OUTSIDE), Site(Doubt.VALUE), Site(Doubt.SLOPE)
EVIDENCE = frozenset([Doubt.OUTSIDE, Doubt.MARGIN])  # what a part counts only for a neighbour


def raised(tallies: Counter[Site]) -> Counter[Site]:
    return Counter({site: n for site, n in tallies.items() if site.kind not in EVIDENCE})


def without_checksums(function: Function) -> Function:
    """Only a neighbour needs them, and they keep alive what they sum."""
    if not any(op.attributes.get("kind") is Doubt.VALUE for op in function.walk()):
        return function
    return _WithoutChecksums().run(function)


class _WithoutChecksums(Transformer):
    def on_doubt(self, op: Op) -> Results:
        return () if op.attributes["kind"] is Doubt.VALUE else self.default(op)


def with_checksums(function: Function, values: Sequence[Value]) -> Function:
    pass_ = Transformer()
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    for x in values:
        pass_.builder.emit(doubts.doubt, [pass_[x]], doubts.attributes(Doubt.VALUE))
    return pass_.finish(pass_.yields(function))


def tallied(function: Function, ignored: Collection[Doubt]) -> tuple[Function, list[Site]]:
    """Its last results are now the counters of these sites."""
    if not any(op.primitive in MARKERS for op in walk_with_callees(function)):
        return function, []
    pass_ = _Tallying(ignored)
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    return pass_.finish([*pass_.yields(function), *pass_.totals()]), list(pass_.counters)


def at_a_neighbour(
    function: Function, variables: Sequence[Value], ignored: Collection[Doubt], most_trips: int
) -> tuple[Function, list[Site]]:
    """Takes an `Offset` last, writes to no argument, and returns the counters last.

    Before those come the final contents of the arrays that `function` writes to.
    """
    aliasing = Aliasing(function)
    marked = [op.result for op in function.walk() if op.primitive is doubts.derivative]
    pass_ = _Neighbour(ignored, Dependence(function, marked) if marked else (), most_trips)
    builder, roots = pass_.builder, set(map(memory.root, variables))
    pass_.add_params(function.params)
    offset = builder.param(array_type(FLOAT, [len(Offset._fields)]))
    pass_.offset = [builder.apply(memory.load, offset, constant(k)) for k in range(offset.shape[0])]  # type: ignore[arg-type]
    written = [x for x in function.params if x.is_array and aliasing.is_written(x)]
    for op in function.ops:
        if op.primitive is memory.dim and op.operands[0].op is None:
            pass_.bind(op.results, pass_.visit(op))
    for param in function.params:
        if param.is_array and (param in written or param in roots):
            pass_.values[param] = builder.duplicate(pass_[param])
    with tracing(rules.rule_trace(builder)):
        for salt, x in enumerate(variables):
            pass_.move(x, salt)
        pass_.visit_ops(function)
    results = [*pass_.yields(function), *pass_.each(written), *pass_.totals(), *pass_.summed]
    sites = [*pass_.counters, *(Site(Doubt.TERMS, None, k) for k in range(len(pass_.summed)))]
    return pass_.finish(results), sites


class _Tallying(Transformer):
    def __init__(self, ignored: Collection[Doubt], most_trips: Value = FOREVER) -> None:
        super().__init__()
        self.ignored, self.most_trips, self.counters = ignored, most_trips, dict[Site, Value]()

    def counter(self, site: Site, dtype: DType) -> Value:
        if site not in self.counters:
            with self.builder.inside(self.builder.function):
                self.counters[site] = self.builder.full(constant(0, dtype), ())
        return self.counters[site]

    def add(self, site: Site, terms: Value) -> None:
        builder, dtype = self.builder, FLOAT if terms.is_inexact else INT
        counter = self.counter(site, dtype)
        if terms.is_array and not terms.ndim:
            terms = builder.apply(memory.load, terms)
        terms = builder.apply(arithmetic.cast, terms, dtype=dtype)
        if terms.is_array:
            terms = builder.apply(total, terms, axes=tuple(range(terms.ndim)))
        builder.emit(memory.accumulate, [counter, terms])

    def totals(self) -> list[Value]:
        return [self.builder.apply(memory.load, x) for x in self.counters.values()]

    def site_of(self, op: Op) -> Site | None:
        """None unless it is a doubt that is counted."""
        kind = op.attributes["kind"] if op.primitive in (doubts.doubt, doubts.doubtful) else None
        if kind in (None, Doubt.VALUE) or kind in self.ignored:
            return None
        site = Site(kind, op.location, op.attributes.get("ordinal", 0))
        return OUTSIDE if kind is Doubt.OUTSIDE else site

    def on_doubt(self, op: Op) -> Results:
        if op.attributes["kind"] is None:  # it only keeps a call alive
            return self.default(op)
        if site := self.site_of(op):
            self.add(site, self[op.operands[-1]])
        return ()

    def on_call(self, op: Op) -> Results:
        """A subroutine returns its own counters last."""
        if (callee := subroutine_of(op)) is None:
            return self.default(op)
        ignored, most_trips = frozenset(self.ignored), self.most_trips

        def counting(sites: list[Site], body: Function) -> Function:
            pass_ = _Tallying(ignored, most_trips)
            pass_.add_params(body.params)
            for site in sites:
                pass_.counter(site, INT)
            pass_.visit_ops(body)
            return pass_.finish([*pass_.yields(body), *pass_.totals()])

        def variant() -> tuple[Subroutine, list[Site]]:
            ops = list(walk_with_callees(callee.body))
            sites = [*dict.fromkeys(filter(None, map(self.site_of, ops)))]
            if not any(x.primitive in MARKERS or self.is_capped(x) for x in ops):
                return callee, sites
            return Subroutine(callee.name, lambda: counting(sites, callee.body)), sites

        counted, sites = callee.remembered((Site, ignored, most_trips), variant)
        types = [*map(self.type_of, op.results), *[Type(INT)] * len(sites)]
        found = self.builder.emit(op.primitive, self.operands(op), {"callee": counted}, (), types)
        for site, count in zip(sites, found[len(op.results) :]):
            self.add(site, count)
        return found[: len(op.results)]

    def is_capped(self, op: Op) -> bool:
        is_endless = op.primitive is control.loop and op.operands[0] is FOREVER
        return is_endless and self.most_trips is not FOREVER

    def on_loop(self, op: Op) -> Results:
        """An iteration may have no solution on the other side of a point."""
        if not self.is_capped(op):
            return super().on_loop(op)
        operands = self.most_trips, *op.operands[1:]
        capped = Op(control.loop, operands, op.attributes, op.blocks, op.location, op.results)
        results = super().on_loop(capped)
        assert results[0] is not None
        self.builder.check(
            self.builder.apply(arithmetic.less, results[0], self.most_trips), ENDLESS
        )
        return results

    def on_doubtful(self, op: Op) -> Results:
        self.on_doubt(op)
        return self.on_derivative(op)

    def on_derivative(self, op: Op) -> Results:
        return [self.builder.duplicate(self[op.operands[0]])]

    def on_variable(self, op: Op) -> Results:
        return self.on_derivative(op)


class _Neighbour(_Tallying):
    offset: list[Value]

    def __init__(self, ignored: Collection[Doubt], derived: Any, most_trips: int) -> None:
        super().__init__(ignored, constant(most_trips))
        self.derived = derived
        self.summed: list[Value] = []

    def moved(self, x: Value, salt: Any) -> Value:
        builder = self.builder
        number = builder.apply(memory.load, x) if x.is_array and not x.ndim else x
        offset = [rules.traced(x) for x in self.offset]
        if number.constant is not None:  # a tracer, so that the same code serves
            number = builder.apply(memory.load, builder.full(number, ()))
        return rules.conformed(
            builder, lift(displaced(rules.traced(number), offset, salt, arange)), x.type
        )

    def move(self, variable: Value, salt: int) -> None:
        """One of the function's own, which is a parameter or a view of one."""
        if variable.op is None:
            self.values[variable] = self.moved(self[variable], salt)
            return
        (view,) = self.visit(variable.op)
        assert view is not None
        moved = self.moved(view, salt)
        numbers = moved if moved.ndim else self.builder.apply(memory.load, moved)
        self.builder.emit(memory.store, [view, numbers])

    def on_variable(self, op: Op) -> Results:
        salt = op.attributes["salt"]
        # An inner one may be computed again in a reverse loop, and must then move as it did.
        for depth, block in enumerate(self.builder.blocks if op.attributes["is_outermost"] else ()):
            salt += rules.traced(block.params[0]) * 7**depth if depth and block.params else 0
        return [self.moved(self[op.operands[0]], salt)]

    def on_doubt(self, op: Op) -> Results:
        if op.attributes["kind"] is not Doubt.VALUE:
            return super().on_doubt(op)
        if Doubt.VALUE not in self.ignored:
            x = self[op.operands[0]]
            numbers = rules.traced(x)
            is_finite = np.isfinite(numbers)
            terms = np.where(is_finite, numbers, 0).astype(FLOAT)
            if x.ndim:
                terms = terms * (0.5 + scattered(numbers.shape, 0.1, arange))
            self.add(SLOPE if op.operands[0] in self.derived else VALUE, lift(terms))
            if op.operands[0] not in self.derived:
                self.add(OUTSIDE, lift(~is_finite))
                self.summed += [lift(terms)] if len(self.builder.blocks) == 1 else []
        return ()

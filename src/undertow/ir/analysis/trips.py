"""Proves that a loop's trips may run in any order, or at once, apart from their sums."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.memory import Window
from undertow.ir.nodes import FOREVER, ONE, TRUE, Block, Effect, Op, Value, as_value

INDEXED = {memory.load: 1, memory.store: 2, memory.accumulate: 2}  # where the indices start
# Which operands may be a running total, for the result to be that total plus something.
_KEEPS_A_TOTAL = {
    arithmetic.add: ([True, False], [False, True]),
    arithmetic.subtract: ([True, False],),
    arithmetic.select: ([False, True, True],),
}


def linear_form(x: Value, factor: int = 1, depth: int = 16) -> Counter[Value]:
    """An integer as a sum of multiples of others. `ONE` has the constant term."""
    if x.constant is not None:
        return Counter({ONE: factor * int(x.constant)})
    parts: list[tuple[Value, int]] = []
    if x.op is not None and depth and x.dtype == ONE.dtype:
        primitive, operands = x.op.primitive, x.op.operands
        if primitive in (arithmetic.add, arithmetic.subtract):
            parts = [(operands[0], 1), (operands[1], 1 if primitive is arithmetic.add else -1)]
        elif primitive is arithmetic.negative:
            parts = [(operands[0], -1)]
        elif primitive is arithmetic.multiply:
            pairs = (operands, operands[::-1])
            parts = [(a, int(b.constant)) for a, b in pairs if b.constant is not None]
    form = Counter({} if parts else {x: factor})
    for part, times in parts:
        form.update(linear_form(part, factor * times, depth - 1))
    return form


def defined_in(block: Block) -> set[Value]:
    return {x for each in block.with_nested() for x in each.values()}


def base_of(array: Value) -> Value:
    view = array.made_by(memory.view)
    return view.operands[0] if view else array


@dataclass(frozen=True)
class Trips:
    """Of a loop in which no trip reads or overwrites what another writes."""

    shared_sums: list[Value]  # arrays that are only added to, perhaps by many trips at one place
    additions: list[Op]  # whose order changes with that of the trips


def running_sums(loop: Op) -> list[Op] | None:
    """The additions to what a counted loop carries. None if it carries more than totals."""
    (body,), (limit, go, *_) = loop.blocks, loop.operands
    if limit is FOREVER or go is not TRUE or body.results[0] is not TRUE:
        return None
    found = [additions_to(body, k) for k in range(1, len(body.params))]
    return None if None in found else [op for additions in found for op in additions or ()]


def additions_to(body: Block, k: int) -> list[Op] | None:
    """Those that lead from a loop's parameter to its next value. None if anything else sees it."""
    param, totals, additions = body.params[k], {body.params[k]}, list[Op]()
    if param.is_reference or param.dtype.kind == "b" or not _only_adds(body, totals, additions):
        return None
    return additions if [j for j, x in enumerate(body.results) if x in totals] == [k] else None


def independent_trips(loop: Op, aliasing: Aliasing) -> Trips | None:
    (body,), additions = loop.blocks, running_sums(loop)
    if additions is None:
        return None
    inner, shared = defined_in(body), list[Value]()
    if (accesses := _accesses(body, inner, aliasing)) is None:
        return None
    for found in accesses.values():
        if _are_apart(found, body.params[0], inner, aliasing):
            continue
        if any(op.primitive is not memory.accumulate or k for op, k in found):
            return None
        shared += [base_of(op.operands[0]) for op, _ in found]
        additions += [op for op, _ in found]
    if not inner.isdisjoint(shared):
        return None
    return Trips(list(dict.fromkeys(shared)), additions)


def _only_adds(block: Block, totals: set[Value], additions: list[Op]) -> bool:
    """Extends `totals` by each value that is one of them plus something. Nothing else uses one."""
    for op in block.ops:
        if not op.blocks:
            if any(flags := [x in totals for x in op.operands]):
                if flags not in _KEEPS_A_TOTAL.get(op.primitive, ()) or op.result.is_array:
                    return False
                totals.add(op.result)
                additions += [] if op.primitive is arithmetic.select else [op]
            continue
        handovers = list(control.handovers(op))
        totals.update(x for sources, names in handovers if sources[0] in totals for x in names)
        if op.operands[0] in totals or not all(_only_adds(b, totals, additions) for b in op.blocks):
            return False
        for sources, names in handovers:
            if totals.issuperset(sources):
                totals.update(names)
            elif not totals.isdisjoint(sources):
                return False
    return True


def _accesses(
    body: Block, inner: set[Value], aliasing: Aliasing
) -> dict[Value, list[tuple[Op, int]]] | None:
    """For each group of outer memory that is written: the operations, and which operand it is."""
    ops = list(body.walk())
    written = {site for op in ops for x in written_by(op) for site in aliasing.sites(x)}
    # A site within the loop names an earlier trip's memory only by way of a variable or a list.
    written -= inner
    found: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
    for op in ops:
        if op.primitive.effect is Effect.OPAQUE:
            return None
        for k, x in enumerate(op.operands):
            if x.type.is_list and x not in inner:
                return None
            if op.primitive.effect is not Effect.VIEW and not written.isdisjoint(aliasing.sites(x)):
                found[aliasing.group(x)].append((op, k))
    return found


def _are_apart(
    accesses: list[tuple[Op, int]], index: Value, inner: set[Value], aliasing: Aliasing
) -> bool:
    """Whether along some axis of one array each trip keeps to a stretch of its own."""
    base, *others = {base_of(op.operands[k]) for op, k in accesses}
    if others or base in inner or aliasing.is_joined(base):  # a variable may name a broadcast
        return False
    for forms in zip(*(positions(op, k) for op, k in accesses)):
        fixed, ends = set(), []
        for form, (low, high) in forms:
            for x, times in form.items():
                if x is ONE or (x in inner and x is not index):
                    reach = sorted(times * end for end in x.bounds)
                    low, high = low + reach[0], high + reach[1]
            outer = (x for x in form if x is index or not (x is ONE or x in inner))
            fixed.add(frozenset((x, form[x]) for x in outer if form[x]))
            ends += [low, high]
        if len(fixed) == 1 and max(ends) - min(ends) < abs(forms[0][0][index]):
            return True
    return False


def positions(op: Op, k: int) -> Iterator[tuple[Counter[Value], tuple[int, int]]]:
    """On each axis of an operand's base: a linear form, and the bounds of what is added to it."""
    array = op.operands[k]
    indices = op.operands[INDEXED[op.primitive] :] if op.primitive in INDEXED and not k else ()
    view = array.made_by(memory.view)
    whole = Window.onto_axes(range(array.ndim), array.shape, array.ndim)
    window = Window.of(view) if view else whole
    for axis, offset in enumerate(window.offsets):
        form, low, high = linear_form(offset), 0, 0
        for (b, v), step in window.steps.items():
            if b != axis:
                continue
            if v < len(indices) and not indices[v].is_array and step.constant is not None:
                form.update(linear_form(indices[v], int(step.constant)))
            else:
                last = max(as_value(array.shape[v]).bounds[1] - 1, 0)
                low, high = (
                    low + min(step.bounds[0], 0) * last,
                    high + max(step.bounds[1], 0) * last,
                )
        yield form, (low, high)

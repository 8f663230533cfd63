"""Makes all the random draws of a nest of loops in one call, ahead of it.

NumPy fills an array with the numbers that single calls would give. The loops are then free of
effects, so their trips can go to threads and lanes.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from undertow.capture.python_calls.call import PythonCall
from undertow.capture.python_calls.log import Log, current_log
from undertow.capture.python_calls.opaque import Logged, OpaqueCall, is_upcoming
from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.cost import most_trips
from undertow.ir.builder import ignores_memory
from undertow.ir.nodes import (
    FLOAT,
    ONE,
    TRUE,
    ZERO,
    Block,
    Op,
    Problem,
    Value,
    array_type,
    as_dim,
    as_value,
    constant,
)
from undertow.ir.subroutines import subroutine_of
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.autodiff.staged_rules import calls_python

MOST_NUMBERS = 2**28  # from one call


def _state_of(generator: Any) -> Any:
    is_legacy = hasattr(generator, "get_state")
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def _rewind(generator: Any, before: Any, after: Any) -> None:
    if pickle.dumps(_state_of(generator)) != pickle.dumps(after):
        return  # another thread has drawn since, and must not see its numbers again
    if hasattr(generator, "set_state"):
        generator.set_state(before)
    else:
        generator.bit_generator.state = before


@dataclass(eq=False, repr=False)
class _BulkDraw(PythonCall):
    """Takes the operands of the first draw, and then how many numbers all of them need."""

    first: OpaqueCall

    def results(self, *operands: Any) -> Sequence[Any]:
        log, (_, (generator, *_), _) = current_log(), self.first.fill(iter(operands))
        if not is_upcoming(log, self):
            before, (_, method, *parameters) = _state_of(generator), self.first.stream
            numbers = method(generator, *parameters, int(operands[-1]))
            undo = functools.partial(_rewind, generator, before, _state_of(generator))
            log.opaque.insert(Logged(self, (numbers, undo), None, {}))
            if log.offset is not None or log.is_silent:
                undo()
        return [log.opaque.take().result[0]]


def take_back_draws(log: Log) -> None:
    """Of a run that was abandoned. Python will draw one by one, and perhaps fewer."""
    calls = log.opaque.calls
    for call in reversed(calls):
        if type(call.site) is _BulkDraw:
            call.result[1]()
    calls[:] = [call for call in calls if type(call.site) is not _BulkDraw]


def _effects(op: Op) -> list[Op]:
    """What Python does within it, apart from showing things."""
    found = []
    for inner in Block(ops=[op]).walk():
        is_call = inner.primitive is control.call and not subroutine_of(inner)
        is_call |= inner.primitive is control.attach and calls_python(Block(ops=[inner]))
        if is_call or (inner.primitive is control.python and not inner.attributes["only_displays"]):
            found.append(inner)
    return found


def _stream(op: Op) -> Any:
    return getattr(op.attributes.get("function"), "stream", None)


def _deciding(op: Op) -> Iterator[Value | None]:
    """What decides how much it draws. None stands for anything that is found out on the way."""
    if op.primitive is control.loop and _effects(op):
        (body,) = op.blocks
        yield op.operands[0] if op.operands[1] is body.results[0] is TRUE else None
        yield from (x for inner in body.ops for x in _deciding(inner))
    elif op.blocks and _effects(op):
        yield None
    elif _effects(op):
        yield from (*op.operands, *map(as_value, op.result.shape))


def _is_foreseen(op: Op, function: Block) -> bool:
    streams = set(map(_stream, _effects(op)))
    if len(streams) != 1 or None in streams:
        return False

    def is_known(x: Value | None) -> bool:
        if x is None or x.block in (None, function):
            return x is not None
        is_formula = x.op is not None and ignores_memory(x.op.primitive, x.op.operands)
        return x.op is not None and is_formula and all(map(is_known, x.op.operands))

    return all(map(is_known, _deciding(op)))


def _fewest_numbers(op: Op) -> int:
    if op.primitive is control.loop:
        return most_trips(op, 1) * sum(map(_fewest_numbers, op.blocks[0].ops))
    return (op.result.type.size or 1) if _effects(op) else 0


class _DrawAhead(Transformer):
    def __init__(self, nests: list[Op]) -> None:
        super().__init__()
        self.nests, self.numbers, self.place = nests, ZERO, ZERO
        self.drawing = {op for op in Block(ops=nests).walk() if _effects(op)}
        self.starts: dict[int, Value] = {}  # for each body, the place where its loop starts

    def ahead(self, x: Value) -> Value:
        """A number that the loops would work out for themselves."""
        if x.op is None or (x in self.values and self[x].in_scope):
            return self[x]
        return self.copy(x.op, [*map(self.ahead, x.op.operands)])[0]

    def count(self, op: Op) -> Value:
        if op.primitive is not control.loop:
            return self.product(*(self.ahead(as_value(n)) for n in op.result.shape))
        trips = self.builder.apply(arithmetic.maximum, self.ahead(op.operands[0]), ZERO)
        return self.product(trips, self.count_in(op.blocks[0]))

    def count_in(self, block: Block) -> Value:
        return self.sum(*(self.count(op) for op in block.ops if op in self.drawing))

    def product(self, *factors: Value) -> Value:
        times = functools.partial(self.builder.apply, arithmetic.multiply)
        return functools.reduce(times, factors, ONE)

    def sum(self, *terms: Value) -> Value:
        return functools.reduce(functools.partial(self.builder.apply, arithmetic.add), terms, ZERO)

    def draw_for(self, nest: Op) -> None:
        builder, first, count = self.builder, _effects(nest)[0], self.count(nest)
        builder.check(builder.apply(arithmetic.less, count, constant(MOST_NUMBERS)), "many draws")
        attributes = {**first.attributes, "function": _BulkDraw(first.attributes["function"])}
        operands, types = (
            [*map(self.ahead, first.operands), count],
            [array_type(FLOAT, [as_dim(count)])],
        )
        (self.numbers,) = builder.emit(control.python, operands, attributes, types=types)
        self.place = ZERO

    def visit_ops(self, block: Block) -> None:
        if id(block.ops) in self.starts:
            skipped = self.product(self[block.params[0]], self.count_in(block))
            self.place = self.sum(self.starts[id(block.ops)], skipped)
        super().visit_ops(block)

    def visit(self, op: Op) -> Results:
        if op not in self.drawing:
            return super().visit(op)
        if op in self.nests:
            self.draw_for(op)
        start, following = self.place, self.sum(self.place, self.count(op))
        if op.blocks:
            self.starts[id(op.blocks[0].ops)] = start
        results = super().visit(op) if op.blocks else [self.taken(op.result, start)]
        self.place = following
        return results

    def taken(self, old: Value, start: Value) -> Value:
        if not old.is_array:
            return self.builder.apply(memory.load, self.numbers, start)
        shape = tuple(self[as_value(n)] for n in old.shape)
        steps = {(0, k): self.product(*shape[k + 1 :]) for k in range(old.ndim)}
        window = memory.Window((start,), shape, steps)
        return self.builder.duplicate(window.apply(self.builder, self.numbers))


def with_bulk_draws(problem: Problem) -> Problem:
    """From the first loop that draws, all effects have to be such draws, to be taken back."""
    function = problem.function
    if not function.has(control.python):
        return problem
    acting = [op for op in function.ops if _effects(op)]
    nests = acting[next((k for k, op in enumerate(acting) if op.blocks), len(acting)) :]
    if not nests or not all(_is_foreseen(op, function) for op in nests):
        return problem
    draws = [x for op in nests if op.blocks for x in _effects(op)]
    is_quick = all(op.attributes.get("routine") and op.result.is_array for op in draws)
    if is_quick or max(map(_fewest_numbers, nests)) >= MOST_NUMBERS:
        return problem
    return replace(problem, function=_DrawAhead(nests).run(function))

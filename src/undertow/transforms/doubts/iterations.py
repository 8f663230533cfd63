"""Recognises hand-written solvers, whose result depends on more than the path shows.

An iteration that starts at its answer makes too few trips to learn the derivative. A bisection
learns none at all: only its comparisons see the variables.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from undertow.ir.analysis.activity import Activity, dependences
from undertow.ir.analysis.aliasing import reached, written_by
from undertow.ir.analysis.dependence import influences
from undertow.ir.nodes import BOOL, Block, Op, Value
from undertow.ir.subroutines import Subroutine, subroutine_of

NEAR = 1e-3
LEAST_STEPS = 10  # of a search that Python has unrolled
Path = tuple[tuple[Value, int], ...]  # what steers each enclosing region, and which block it is
Edges = dict[Value, list[Value]]


def _loops(varied: Activity, ops: Collection[Op]) -> list[Op]:
    """Those that hold one of the operations."""
    return list(dict.fromkeys(loop for op in ops for loop in varied.aliasing.loops[op]))


def _edges(
    varied: Activity, ops: Iterable[Op], pairs: Callable[[Op], Iterable[tuple[Value, Value]]]
) -> tuple[Edges, Edges]:
    """Forwards and backwards."""
    node, later, earlier = varied.aliasing.node, Edges(), Edges()
    for source, target in (pair for op in ops for pair in pairs(op)):
        later.setdefault(node(source), []).append(node(target))
        earlier.setdefault(node(target), []).append(node(source))
    return later, earlier


def _state(varied: Activity, body: Block) -> set[Value]:
    """The floats that pass from one trip to the next."""
    written = (x for op in body.walk() for x in written_by(op))
    return {varied.aliasing.node(x) for x in (*body.params, *written) if x.is_inexact}


def _deciding(condition: Value) -> Iterator[Op]:
    """The operations on floats from which a truth value is made."""
    pending, seen = [condition], set[Value]()
    while pending:
        if (value := pending.pop()) in seen or value.op is None:
            continue
        seen.add(value)
        if value.op.blocks:
            pending += (x for x, target in influences(value.op) if target is value)
        elif any(x.is_inexact for x in value.op.operands):
            yield value.op
        else:
            pending += value.op.operands


def tests_of_state(varied: Activity, ops: Collection[Op]) -> set[Op]:
    """Those that look at what earlier trips of a loop have made."""
    found = set[Op]()
    for loop in _loops(varied, ops):
        (body,) = loop.blocks
        moving = reached(_state(varied, body), _edges(varied, body.walk(), dependences)[0])
        inside = (op for op in body.walk() if op in ops)
        found.update(op for op in inside if moving & {*map(varied.aliasing.node, op.operands)})
    return found


def convergence_tests(varied: Activity, tests: Collection[Op]) -> dict[Op, Value | None]:
    """The tests of state that end a loop, each with the loop's index. None before the loop."""
    found: dict[Op, Value | None] = {}
    for loop in _loops(varied, tests):
        (body,), loops = loop.blocks, varied.aliasing.loops
        if own := [op for op in _deciding(body.results[0]) if op in tests and loop in loops[op]]:
            found |= dict.fromkeys(_deciding(loop.operands[1]))
            found |= dict.fromkeys(own, body.params[0])
    return found


def searches(varied: Activity, comparisons: Collection[Op]) -> set[Op]:
    """Comparisons that steer a recurrence of their own operands, which no variable enters."""
    found = set[Op]()
    for loop in _loops(varied, [op for op in comparisons if not op.result.is_inexact]):
        (body,) = loop.blocks
        tests = {op for op in comparisons if loop in varied.aliasing.loops[op]}
        steps = list(zip(body.results[1:], body.params[1:]))
        found |= _searching(varied, body, steps, tests - {*_deciding(body.results[0])}, [])
    return found


def recursive_searches(
    varied: Activity, callee: Subroutine, comparisons: Collection[Op]
) -> set[Op]:
    """The same where the next step is a call, which a branch around it may choose."""
    body, steps, choices = varied.aliasing.function, [], []
    for call, path in _calls(body, callee):
        if subroutine_of(call) is not callee:
            continue
        own = [(x, param) for x, param in zip(call.operands, body.params) if x is not param]
        steps += own
        choices += [(condition, param) for condition, _ in path for _, param in own]
    tests = set(comparisons) - ends_of_recursion(varied, callee)
    return _searching(varied, body, steps, tests, choices)


def _calls(block: Block, callee: Subroutine, path: Path = ()) -> Iterator[tuple[Op, Path]]:
    """Those of the callee in any of its forms."""
    for op in block.ops:
        if (found := subroutine_of(op)) and found.origin is callee.origin:
            yield op, path
        for arm, inner in enumerate(op.blocks):
            yield from _calls(inner, callee, (*path, (op.operands[0], arm)))


def ends_of_recursion(varied: Activity, callee: Subroutine) -> set[Op]:
    """The tests that decide whether any further call is made, and not which."""
    paths = [set(path) for _, path in _calls(varied.aliasing.function, callee)]
    common = set.intersection(*paths) if paths else set()
    return {test for x, _ in common if x.dtype == BOOL for test in _deciding(x)}


def _searching(
    varied: Activity,
    body: Block,
    steps: Sequence[tuple[Value, Value]],
    tests: Collection[Op],
    choices: Iterable[tuple[Value, Value]],
) -> set[Op]:
    """`steps` pairs each next value with its parameter, and `choices` a condition with one."""
    node = varied.aliasing.node
    later, earlier = _edges(varied, body.walk(), _between_floats)
    for following, param in steps:
        later.setdefault(node(following), []).append(node(param))
        earlier.setdefault(node(param), []).append(node(following))
    written = (x for op in body.walk() for x in written_by(op))
    state = {node(x) for x in (*(param for _, param in steps), *written) if x.is_inexact}
    made = {x for op in body.walk() for x in op.results}
    fed = reached({node(x) for x in body.uses() if x in varied and x not in made} - state, later)
    blind = {x for x in state - fed if x in reached(later.get(x, ()), later)}
    if not blind:
        return set()
    steered, found = _edges(varied, body.walk(), influences)[0], set()
    for condition, param in choices:
        steered.setdefault(node(condition), []).append(node(param))
    moved = blind | {node(x) for x, name in steps if name in blind}
    for op in (op for op in tests if not op.result.is_inexact):
        sources = reached(map(node, op.operands), earlier)
        if sources & blind and sources & fed and reached([op.result], steered) & moved:
            found.add(op)
    return found


def _between_floats(op: Op) -> Iterator[tuple[Value, Value]]:
    return (pair for pair in dependences(op) if pair[0].is_inexact and pair[1].is_inexact)


def is_near_tie(a: Any, b: Any) -> Any:
    return abs(a - b) <= NEAR * (1 + abs(b))


def unrolled_searches(comparisons: Sequence[Op]) -> dict[Op, list[Op]]:
    """For each line that a trace compares at many times: its last run, and its first and last."""
    runs: dict[Any, list[Op]] = defaultdict(list)
    for op in comparisons:
        if op.location and not (op.result.is_inexact or op.result.is_array):
            runs[op.location].append(op)
    return {ops[-1]: [*ops[:3], *ops[3:][-4:]] for ops in runs.values() if len(ops) >= LEAST_STEPS}


def has_closed_in(sides: Sequence[Sequence[Any]]) -> Any:
    """Whether the two sides of the later comparisons are far nearer than those of the first."""
    gaps = [abs(a - b) for a, b in sides]
    widest = functools.reduce(np.maximum, gaps[:3])
    return functools.reduce(operator.and_, [gap < 10 * NEAR * widest for gap in gaps[3:]])

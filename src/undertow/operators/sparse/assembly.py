"""The entries of a captured call's Jacobian, computed in as few passes as its pattern allows."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.python_calls.log import running
from undertow.engines import eager
from undertow.errors import CheckFailed
from undertow.ir import control, memory
from undertow.ir.nodes import Value
from undertow.operators.sparse.colouring import Passes, Pattern, plan
from undertow.operators.sparse.detection import Prober, detect
from undertow.runtime.nesting import Captured, as_derivative, like, run_function
from undertow.tracing.trace import call, current, tracing, with_hooks
from undertow.tracing.tracers import lift, require, wrap
from undertow.transforms.autodiff.sparsity import structural_maps
from undertow.transforms.batching.jacobians import (
    by_colour,
    flattened,
    in_many_directions,
    linear_map,
)
from undertow.transforms.batching.tabulating import LARGE, VECTOR
from undertow.transforms.optimise.presolving import presolved
from undertow.transforms.optimise.simplify import simplify
from undertow.trees.packings import SparsePattern

LEAST_DENSE_PASSES = 128  # below which a dense Jacobian is not worth examining
LEAST_SAVING = 4  # the factor by which colouring must cut them
ROUNDINGS = 1024  # a miss of fewer units in the last place could not be told from rounding
_DEPENDS = "which entries of this Jacobian are zero depends on the point"
REPEATS = 4  # of the test of a given pattern, before it counts as failed


def shape_of(captured: Captured) -> tuple[int, int] | None:
    sides = [
        [lift(x).type.size for x in side] for side in (captured.objectives, captured.variables)
    ]
    return None if None in sides[0] + sides[1] else (sum(sides[0]), sum(sides[1]))  # type: ignore[arg-type]


def _probers(
    captured: Captured, shape: tuple[int, int], may_compile: bool
) -> Iterator[tuple[Prober, list[Any] | None]]:
    """Each with its data, or None if that is not fixed. While staging, the guard then holds it."""
    trace, operands = current(), captured.operands
    known = {k: data for k, x in enumerate(operands) if (data := trace.preview(x)) is not None}
    fixed = tuple(k for k in known if k not in captured.variable_positions)
    masks = tuple(k for k in fixed if 2 * np.count_nonzero(known[k]) <= known[k].size > 1)

    def lazily() -> Iterator[Prober]:
        maps = structural_maps(captured.problem, fixed, masks)
        return (Prober(each, shape, may_compile) for each in maps)

    key = "patterns", fixed, masks, may_compile
    for prober in lazily() if trace.stages else captured.remembered(key, lambda: [*lazily()]):
        reads = prober.structural.reads
        if not set(reads) <= set(fixed):
            yield prober, None
        data = [np.array(trace.specialise(operands[k]), order="C") for k in reads]
        yield prober, [x if operands[k].is_array else x[()] for k, x in zip(reads, data)]


def _detected(captured: Captured, shape: tuple[int, int], may_compile: bool) -> Pattern:
    for prober, data in _probers(captured, shape, may_compile):
        if data is None:
            current().cannot_stage(_DEPENDS)
            continue
        with contextlib.suppress(CheckFailed):  # perhaps in an arm that is never taken
            return detect(prober, data)  # type: ignore[return-value]
    current().refuse(
        "the pattern of this Jacobian cannot be found, as the derivative steers a loop or "
        "opaque code decides what is read",
        "pass the pattern as sparse=, or ask for a dense Jacobian",
    )


def pattern_if_sparse(captured: Captured, densest: float, insists: bool = False) -> Pattern | None:
    """None if it has more than this share of its entries, or cannot be found.

    One that depends on the point is left to Python, if the caller `insists`.
    """
    shape = shape_of(captured)
    if shape is None or any(x.type.is_list for x in captured.operands):
        return None
    for prober, data in _probers(captured, shape, True):
        if data is None and current().stages:
            if insists:
                current().cannot_stage(_DEPENDS)
            break
        with contextlib.suppress(CheckFailed):
            if data is not None:
                found = detect(prober, data, most_passes=max(min(shape) / 4, 64))
                return found if found and len(found.rows) <= densest * math.prod(shape) else None
    return None


def _constant(array: Any) -> Value:
    """As an input, a large array costs the compiler nothing."""
    outside = outside_of(current())
    return lift(outside.adopt_constant(array) if outside and array.ndim else array)


def _with_a_probe(start: Any, stop: Any, lane: Any, colours: Any, weights: Any) -> Any:
    """Lane 0 is an extra one, along `weights`."""
    return np.where(lane == 0, weights[start:stop], colours[start:stop] == lane - 1)


def _scaled(seeding: Callable[..., Any], *args: Any) -> Any:
    return seeding(*args[:-1]) * args[-1]


def _table(
    captured: Captured, passes: Passes, size: int, weights: Any, scale: Any
) -> tuple[Any, Any]:
    """The entries that these passes give, and with `weights` the derivative along them.

    A `scale` multiplies all the seeds.
    """
    extras = [_constant(x) for x in (passes.colours, weights) if x is not None]
    extra = len(extras) - 1
    # A trace needs one pass even for no entries, in which to raise its doubts.
    count, is_scaled = max(passes.count + extra, int(not current().stages)), scale is not None
    extras += [lift(scale)] if is_scaled else []
    lanes_first = size >= LARGE or count < VECTOR

    def build() -> Any:
        function, seeds = linear_map(captured.problem, passes.is_forward)
        plain, types = _with_a_probe if extra else by_colour, [x.type for x in extras]
        seeding = functools.partial(_scaled, plain) if is_scaled else plain
        return in_many_directions(flattened(function), seeds, seeding, types, lanes_first, count)

    function = captured.remembered(("table", passes.is_forward, count, extra, is_scaled), build)
    may_presolve = current().stages and not is_scaled
    if may_presolve and (halves := presolved(simplify(function), len(extras))):
        with tracing(None):  # the seeds are constants, and so is all that is linear in them alone
            known = eager.compile_function(halves[0])(passes.colours, *[weights][:extra])
        function, extras = halves[1], [*map(_constant, known)]
    (table,) = map(wrap, run_function(function, [*captured.operands, *extras]))
    lanes = passes.lanes + extra
    places = lanes * size + passes.places if lanes_first else passes.places * count + lanes
    entries = current().apply(memory.load, lift(table.reshape(-1)), _constant(places))
    return wrap(entries), (table[0] if lanes_first else table[:, 0]) if extra else None


def _entries(captured: Captured, pattern: Pattern, sides: list[Passes], is_given: bool) -> Any:
    """An entry that a given pattern lacks would be added to another, so one pass tests them all."""
    leaves = (*captured.objectives, *captured.variables)
    dtype, first = np.result_type(*(lift(x).dtype for x in leaves)), sides[0]
    weights = np.random.default_rng(0).uniform(1, 2, len(first.colours)) if is_given else None

    def computed(scale: Any = None) -> tuple[Any, Any]:
        size = pattern.shape[not first.is_forward]
        entries, probed = _table(captured, first, size, weights, scale)
        entries = entries.astype(dtype, copy=False)
        for second in sides[1:]:
            rest = _table(captured, second, pattern.shape[not second.is_forward], None, scale)[0]
            order = np.argsort(np.concatenate([first.entries, second.entries]))
            entries = call(np.concatenate, [entries, rest])[wrap(_constant(order))]
        return entries, probed

    entries, probed = computed()
    if weights is None:
        return entries
    places, seeded = (pattern.rows, pattern.columns)[:: 1 if first.is_forward else -1]
    factors, rows = wrap(_constant(weights[seeded])), wrap(_constant(places))

    def misses(entries: Any, probed: Any) -> Any:
        return call(np.bincount, rows, entries * factors, len(probed)) - probed

    sizes = call(np.bincount, rows, abs(entries * factors), len(probed))
    eps = max(float(np.finfo(lift(x).dtype).eps) for x in leaves)
    slack = ROUNDINGS * eps * sizes
    check = with_hooks(_require_complete) if current().stages else _require_complete
    with np.errstate(invalid="ignore"):  # a row may be infinite
        check(misses(entries, probed), slack, lambda scale: misses(*computed(scale)))
    return entries


def _require_complete(misses: Any, slack: Any, again: Callable[[Any], Any]) -> None:
    """Where terms cancel, a row's entries say nothing about the size of its rounding errors.

    So a miss counts only if it grows in step with the seeds, which rounding errors do not.
    """
    suspects, count = abs(misses) > slack, 0
    while count < REPEATS and suspects.any():
        count += 1
        scale = 1 + count * math.pi / 16
        suspects &= ~(abs(again(scale) / scale - misses) > abs(misses) / 256)
    require(
        ~suspects.any(),
        ValueError,
        "the derivative has entries outside the pattern that was given as sparse=. "
        "Add them, or pass sparse=True to have the pattern found",
    )


def _mode_for(captured: Captured, mode: str) -> str:
    """A rule's second derivative need not be symmetric."""
    has_rules = captured.problem.function.has(control.attach, control.call)
    return "forward" if mode == "symmetric" and has_rules else mode


def mirrored(pattern: Pattern) -> Pattern:
    return pattern.joined(pattern.transposed)


def _at_the_point(pattern: Pattern) -> Pattern:
    """A trace finds the pattern of one path, but a neighbour must give the point's own entries."""
    trace, log = current(), running.log
    if trace.stages or not log or trace.modes:
        return pattern
    if log.offset is None:
        log.patterns.append(pattern)
    elif log.patterns and (own := log.patterns.pop(0)).shape == pattern.shape:
        log.strays.update(np.setdiff1d(pattern.flat, own.flat).tolist())
        pattern = own
    return pattern


def require_fit(shape: tuple[int, int], mode: str, given: Pattern | None) -> None:
    if mode == "symmetric" and shape[0] != shape[1]:
        raise TypeError("a sparse Hessian needs a function that returns one real number")
    if given is not None and given.shape != shape:
        raise ValueError(f"the pattern has shape {given.shape}, but the derivative has {shape}")


def sparse_matrix(captured: Captured, mode: str, given: Pattern | None, may_compile: bool) -> Any:
    trace, shape = current(), shape_of(captured)
    if shape is None or any(x.type.is_list for x in captured.operands):
        trace.cannot_stage("a sparse Jacobian needs lengths that are known in advance")
    assert shape is not None
    require_fit(shape, mode, given)
    cls = importlib.import_module("scipy.sparse").csr_array
    if not captured.objectives:
        return cls(shape)
    pattern = given or _detected(captured, shape, may_compile)
    pattern = mirrored(pattern) if mode == "symmetric" else pattern
    found, pattern = pattern, _at_the_point(pattern)
    whole = found if found is pattern else found.joined(pattern)
    entries = _entries(captured, whole, plan(whole, _mode_for(captured, mode)), bool(given))
    if whole is not pattern:
        entries = entries[wrap(_constant(np.searchsorted(whole.flat, pattern.flat)))]
    packing = SparsePattern(cls, "csr", shape, pattern.rows, pattern.columns)
    return packing.build([like(entries, as_derivative(lift(entries)))])


def entries_on(captured: Captured, pattern: Pattern) -> tuple[Any, Any, Any]:
    """With their rows and their columns."""
    entries = _entries(captured, pattern, plan(pattern, "auto"), False)
    return entries, wrap(_constant(pattern.rows)), wrap(_constant(pattern.columns))


def dense_matrix(captured: Captured, mode: str, may_compile: bool) -> Any:
    """None unless the pattern is the same for all inputs, and saves most of the passes."""
    shape, operands = shape_of(captured), captured.operands
    if shape is None or not current().stages or any(x.type.is_list for x in operands):
        return None
    passes = {"auto": min(shape), "reverse": shape[0]}.get(mode, shape[1])
    if passes < LEAST_DENSE_PASSES or (mode == "symmetric" and shape[0] != shape[1]):
        return None
    structural = next(structural_maps(captured.problem), None)
    if structural is None or structural.reads:
        return None
    try:
        pattern = detect(Prober(structural, shape, may_compile), (), most_passes=passes / 2)
    except CheckFailed:
        return None
    if pattern is None or len(pattern.rows) * LEAST_SAVING > passes * min(shape):
        return None
    pattern = mirrored(pattern) if mode == "symmetric" else pattern
    sides = plan(pattern, _mode_for(captured, mode))
    if sum(side.count for side in sides) * LEAST_SAVING > passes:
        return None
    entries = _entries(captured, pattern, sides, False)
    matrix = current().builder.full(lift(0, entries.dtype), [shape[0] * shape[1]])
    places = _constant(pattern.flat)
    current().will_write(matrix)
    current().emit(memory.store, [matrix, lift(entries), places])
    return wrap(matrix).reshape(shape)

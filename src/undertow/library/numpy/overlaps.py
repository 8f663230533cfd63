"""For the writes in which NumPy does not copy a source that overlaps the target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.ir import memory
from undertow.ir.nodes import INT, Effect, Value
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import current, tracing
from undertow.tracing.tracers import ArrayTracer, lift
from undertow.trees.overlap import flat_span, overlap, placement

_ADVICE = (
    "this overwrites elements that it has yet to read, so NumPy's result depends on its order",
    "write a copy of the source: target[...] = source.copy()",
)


def _may_share(a: ArrayTracer, b: ArrayTracer) -> bool:
    roots = [memory.root(x.ir) for x in (a, b)]
    ops = [x.op for x in roots if x.op and x.op.primitive is not memory.get_item]
    return roots[0] is roots[1] or not any(op.primitive.effect is Effect.PURE for op in ops)


def require_read_first(target: Any, sources: Sequence[Any], write: Callable[..., Any]) -> None:
    """`write(target, *sources)` has NumPy do it. It must act as if the sources were copies."""
    trace, (target, *sources) = current(), map(see, (target, *sources))
    if type(target) is not ArrayTracer:
        return
    near = [x for x in sources if type(x) is ArrayTracer and _may_share(target, x)]
    if near and trace.stages:
        trace.keep_apart(target.ir, [x.ir for x in near], _ADVICE)
    elif any(overlap(untraced(target), untraced(x)) for x in near):
        plain = [untraced(x) for x in (target, *sources)]
        (shared, *views), (apart, *others) = _labelled(plain), _labelled(plain)
        with tracing(None):
            write(shared, *views)
            write(apart, *map(np.copy, others))
        if not np.array_equal(shared, apart, equal_nan=True):
            trace.refuse(*_ADVICE)


def as_numpy_reads(target: Value, source: Value) -> Value:
    """What NumPy ends up with when it assigns one vector to another, during concrete capture."""
    trace = current()
    plain = [trace.specialise(x) for x in (target, source)]
    if not overlap(*plain):
        return source
    written, read = _labelled(plain)
    order = np.argsort(read)
    ordered, written[...] = read[order], read
    return trace.apply(memory.load, source, lift(order[np.searchsorted(ordered, written)], INT))


def _labelled(arrays: list[Any]) -> list[Any]:
    """Those that overlap the first move to like memory, with a different number in each element."""
    shared = [isinstance(x, np.ndarray) and overlap(arrays[0], x) for x in arrays]
    span = flat_span([x for x, is_shared in zip(arrays, shared) if is_shared])
    labels = np.arange(float(span.size))

    def moved(array: Any) -> Any:
        offset, strides = placement(array, span) or (0, (0,) * array.ndim)
        return as_strided(labels[offset:], array.shape, [labels.itemsize * n for n in strides])

    return [moved(x) if is_shared else x for x, is_shared in zip(arrays, shared)]

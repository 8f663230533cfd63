"""`jacobian` and `hessian`, by a backend."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.backends.flattening import FlatCall
from undertow.backends.leaves import LeafType
from undertow.backends.protocol import Arrays, Backend, Linear, has_pushforward
from undertow.backends.selection import levels
from undertow.capture.program import Request
from undertow.errors import UnsupportedError
from undertow.operators.derived import Args, Keywords
from undertow.operators.foreign.products import one_backend
from undertow.operators.matrices import Hessian, Jacobian, _is_forward_cheaper, _map_entries

MOST_DIRECTIONS = 256  # in one pass


def _count(types: Sequence[LeafType]) -> int:
    return sum(math.prod(kind.shape) * (1 + (kind.dtype.kind == "c")) for kind in types)


def along_axes(backend: Backend, linear: Linear, types: Sequence[LeafType]) -> Arrays:
    """Each output of `linear` for every unit vector, stacked along a new first axis.

    A complex leaf has all its real directions, and then all its imaginary ones.
    """

    def seeds(start: int, stop: int) -> Arrays:
        found, offset = [], 0
        for kind in types:
            size = math.prod(kind.shape)
            units = np.eye(stop - start, size, start - offset, kind.dtype)
            if kind.dtype.kind == "c":
                units += 1j * np.eye(stop - start, size, start - offset - size)
            found.append(backend.asarray(units.reshape(stop - start, *kind.shape)))
            offset += _count([kind])
        return found

    count = max(_count(types), 1)  # a direction of zeros shows the outputs' shapes
    edges = itertools.pairwise([*range(0, count, MOST_DIRECTIONS), count])
    passes = [backend.map(lambda *along: linear(along), seeds(*span)) for span in edges]
    return [backend.namespace.concatenate(parts) for parts in zip(*passes)]


def _blocks(call: FlatCall, mode: str) -> tuple[Arrays, list[list[Any]]]:
    """The values, and a block for each leaf of the result and each leaf of the arguments."""
    backend, xp = call.backend, call.backend.namespace
    mode = mode if len(backend.modes) > 1 else backend.modes[0]
    is_forward = mode == "forward"
    method = backend.linearize if is_forward else backend.pullback
    values, linear = method(call.function, call.primals)
    inputs, outputs = call.inputs.types, call.outputs.types
    if all(any(kind.dtype.kind == "c" for kind in side) for side in (inputs, outputs)):
        raise UnsupportedError(
            "a function from complex numbers to complex numbers has no complex Jacobian unless it "
            "is holomorphic",
            "take the real and the imaginary part as arguments, or use jvp or vjp",
        )
    if not outputs:
        return values, []
    if mode == "auto" and _is_forward_cheaper(_count(inputs), _count(outputs)):
        is_forward = True
        if has_pushforward(backend):
            linear = backend.linearize(call.function, call.primals)[1]
        else:
            linear = backend.transpose(linear, values)
    seeded = inputs if is_forward else outputs
    tables = along_axes(backend, linear, seeded)
    starts = [*itertools.accumulate((_count([kind]) for kind in seeded), initial=0)]

    def block(i: int, j: int) -> Any:
        k, table = (j, tables[i]) if is_forward else (i, tables[j])
        start, size = starts[k], math.prod(seeded[k].shape)
        rows = table[start : start + size]
        if seeded[k].dtype.kind == "c":
            rows = rows + 1j * table[start + size : start + 2 * size]
        rows = xp.moveaxis(rows, 0, -1) if is_forward else rows
        return xp.reshape(rows, outputs[i].shape + inputs[j].shape)

    return values, [[block(i, j) for j in range(len(inputs))] for i in range(len(outputs))]


def jacobian(operator: Jacobian, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    call = FlatCall(backend, Request(f, args, kwargs, operator.argnums, operator.has_aux, False))

    def entry(i: int, j: int) -> Any:
        if call.is_nested:
            return blocks[i][j]
        dtype = np.result_type(call.outputs.types[i].dtype, call.inputs.types[j].dtype)
        array = np.array(backend.to_numpy(blocks[i][j]), dtype, order="C")
        return array if array.ndim else array[()]

    def row(output: Any) -> Any:
        (i,) = output.leaves
        return _map_entries(call.inputs.structure, lambda x: entry(i, *x.leaves), itertools.count())

    with call.scope():
        values, blocks = _blocks(call, operator.mode)
        found = _map_entries(call.outputs.structure, row, itertools.count())
        return operator.arranged(call.result_with(values), found)


def hessian(operator: Hessian, f: Any, args: Args, kwargs: Keywords) -> Any:
    outer, inner = levels(operator.backend)
    settings = operator.argnums, operator.has_aux, False
    first = functools.partial(_applied, Jacobian(inner, *settings, "reverse", False), f)
    return Jacobian(outer, *settings, "forward", operator.sparse)(first, *args, **kwargs)


def _applied(operator: Jacobian, f: Any, /, *args: Any, **kwargs: Any) -> Any:
    return operator(f, *args, **kwargs)

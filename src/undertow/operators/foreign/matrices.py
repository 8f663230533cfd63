"""`jacobian` and `hessian`, by a backend."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.flattening import FlatCall
from undertow.backends.leaves import LeafType
from undertow.backends.protocol import Arrays, Flat, has_pushforward
from undertow.backends.selection import levels
from undertow.capture.program import Goal, Request
from undertow.errors import UnsupportedError
from undertow.operators.derived import Args, Keywords
from undertow.operators.foreign.directions import Rows, along_each, spans, unit_rows, width
from undertow.operators.foreign.products import inner_operator, one_backend
from undertow.operators.matrices import Hessian, Jacobian, is_forward_cheaper, map_entries
from undertow.operators.sparse.colouring import Pattern, plan


class _Derivative(NamedTuple):
    """A call's derivative, or its adjoint, as a function of the leaves that are `seeded`."""

    values: Arrays
    function: Flat
    is_forward: bool
    seeded: list[LeafType]


def _derivative(call: FlatCall, mode: str) -> _Derivative:
    backend = call.backend
    mode = mode if len(backend.modes) > 1 else backend.modes[0]
    is_forward = mode in ("forward", "symmetric")
    method = backend.linearize if is_forward else backend.pullback
    values, linear = method(call.function, call.primals)
    inputs, outputs = call.inputs.types, call.outputs.types
    if mode == "auto" and is_forward_cheaper(width(inputs), width(outputs)):
        is_forward = True
        if has_pushforward(backend):
            linear = backend.linearize(call.function, call.primals)[1]
        else:
            linear = backend.transpose(linear, values)
    seeded = inputs if is_forward else outputs
    return _Derivative(values, lambda *along: linear(along), is_forward, seeded)


def _is_complex(types: list[LeafType]) -> bool:
    return any(kind.dtype.kind == "c" for kind in types)


def _dense(call: FlatCall, derivative: _Derivative) -> Any:
    backend, xp = call.backend, call.backend.namespace
    inputs, outputs, seeded = call.inputs.types, call.outputs.types, derivative.seeded
    if _is_complex(inputs) and _is_complex(outputs):
        raise UnsupportedError(
            "a function from complex numbers to complex numbers has no complex Jacobian unless it "
            "is holomorphic",
            "take the real and the imaginary part as arguments, or use jvp or vjp",
        )
    count, places = width(seeded), spans(seeded)
    tables = outputs and along_each(backend, derivative.function, seeded, count, unit_rows(count))

    def block(i: int, j: int) -> Any:
        k, other = (j, i) if derivative.is_forward else (i, j)
        rows: Any = tables[other]
        rows = rows[places[k]]
        rows = rows[::2] + 1j * rows[1::2] if seeded[k].dtype.kind == "c" else rows
        rows = xp.moveaxis(rows, 0, -1) if derivative.is_forward else rows
        found = xp.reshape(rows, outputs[i].shape + inputs[j].shape)
        if call.is_nested:
            return found
        dtype = np.result_type(outputs[i].dtype, inputs[j].dtype)
        array = np.array(backend.to_numpy(found), dtype, order="C")
        return array if array.ndim else array[()]

    def row(output: Any) -> Any:
        (i,) = output.leaves
        return map_entries(call.inputs.structure, lambda x: block(i, *x.leaves), itertools.count())

    return map_entries(call.outputs.structure, row, itertools.count())


def _sparse(call: FlatCall, derivative: _Derivative, pattern: Any, is_symmetric: bool) -> Any:
    """Without a pattern, the entries that are not zero at this point."""
    backend, inputs, outputs = call.backend, call.inputs.types, call.outputs.types
    csr_array, shape = (
        importlib.import_module("scipy.sparse").csr_array,
        (width(outputs), width(inputs)),
    )
    if call.is_nested or _is_complex(inputs + outputs):
        raise UnsupportedError(
            f"{backend!r} gives a sparse matrix only for real numbers, and only as a final result",
            'ask for a dense one, or use backend="auto"',
        )
    if is_symmetric and shape[0] != shape[1]:
        raise TypeError("a sparse Hessian needs a function that returns one real number")
    if pattern is not True and pattern.shape != shape:
        raise ValueError(f"the pattern has shape {pattern.shape}, but the derivative has {shape}")
    if not outputs:
        return csr_array(shape)
    dtype = np.result_type(*(kind.dtype for kind in inputs + outputs))

    def table(count: int, rows: Rows) -> Any:
        found = along_each(backend, derivative.function, derivative.seeded, count, rows)
        flat = [backend.to_numpy(x).reshape(count, np.prod(x.shape[1:], dtype=int)) for x in found]
        return np.concatenate(flat, axis=1, dtype=dtype)

    size = width(derivative.seeded)
    if pattern is True:
        dense = table(size, unit_rows(size))
        return csr_array(dense.T if derivative.is_forward else dense)
    if is_symmetric:
        both = pattern.rows, pattern.columns
        pattern = Pattern.sorted(shape, np.concatenate(both), np.concatenate(both[::-1]))
    (passes,) = plan(pattern, "forward" if derivative.is_forward else "reverse")

    def entries(scale: float) -> Any:
        sums = table(passes.count, lambda lanes: scale * (lanes[:, None] == passes.colours))
        return csr_array(
            (sums[passes.lanes, passes.places], (pattern.rows, pattern.columns)), shape
        )

    def rows(matrix: Any) -> Any:
        return matrix if derivative.is_forward else matrix.T

    matrix = entries(1.0)
    _require_complete(
        rows(matrix),
        lambda scale: rows(entries(scale)),
        lambda seeds: table(1, lambda lanes: seeds[None])[0],
        max(backend.tolerance, 1000 * float(np.finfo(dtype).eps)),
    )
    return matrix


@np.errstate(invalid="ignore")  # a row may be infinite
def _require_complete(
    matrix: Any, scaled: Callable[[float], Any], along: Callable[[Any], Any], rounding: float
) -> None:
    """An entry that the pattern lacks would be added to another, so one more pass tests them all.

    Each row is judged by its own size. A miss counts if it grows in step with the seeds, as
    rounding does not, and if the row moves when its own entries' seeds are zero.
    """
    weights = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
    misses, sizes = matrix @ weights - along(weights), abs(matrix) @ weights
    suspects = abs(misses) > rounding * sizes
    for scale in (1.2, 1.7):
        if suspects.any():
            again = (scaled(scale) @ weights - along(scale * weights)) / scale
            suspects &= abs(again - misses) < abs(misses) / 16
    for row in np.flatnonzero(suspects):
        others = weights.copy()
        others[matrix[[row]].tocoo().col] = 0
        if abs(along(others)[row]) > abs(misses[row]) / 1000:
            raise ValueError(
                "the derivative has entries outside the pattern that was given as sparse=. Add them"
            )


def jacobian(operator: Jacobian, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    call = FlatCall(
        backend, Request(f, args, kwargs, Goal(operator.argnums, operator.has_aux, False))
    )
    with call.scope():
        derivative = _derivative(call, operator.mode)
        if operator.sparse:
            found = _sparse(call, derivative, operator.sparse, operator.mode == "symmetric")
        else:
            found = _dense(call, derivative)
        return operator.arranged(call.result_with(derivative.values), found)


def hessian(operator: Hessian, f: Any, args: Args, kwargs: Keywords) -> Any:
    outer, inner = levels(operator.backend)
    settings = operator.argnums, operator.has_aux, False
    first = functools.partial(inner_operator, Jacobian(inner, *settings, "reverse", False), f)
    return Jacobian(outer, *settings, "symmetric", operator.sparse)(first, *args, **kwargs)

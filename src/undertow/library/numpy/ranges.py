"""Evenly spaced values, grids and identity matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.library.arrays import as_length, permuted, to_array, to_operand
from undertow.library.numpy.creation import require_cpu
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.ufuncs import common_dtype, converted
from undertow.library.registering import creates
from undertow.library.samples import INDICES, MATRIX, SHORT, VECTOR, Expression
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import lift, require, wrap


@creates(np.eye, cases=[Case(2, 3, 1)])
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Any:
    require_cpu(device)
    rows, columns = (arange(as_length(n)) for n in (N, N if M is None else M))
    return (rows[:, None] + k == columns).astype(dtype, order)


@creates(np.identity, cases=[Case(2)])
def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


@overlay(np.linspace, cases=[Case(0.2, 1.7, 4, retstep=True), Case(SHORT, 1.7, 2, False, axis=1)])
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    ends = to_operand(start), to_operand(stop)
    start, stop = (converted(x, common_dtype(*ends, 1.0)) for x in ends)
    count = as_length(num)
    intervals = count - 1 if endpoint else count
    step = (stop - start) / wrap(lift(np.maximum(intervals, 1)), frozenset([int]))
    index = arange(count)[(..., *[None] * np.ndim(step))]
    values = index.astype(np.result_type(step)) * step + start
    if endpoint:
        values = np.where((index == intervals) & (index > 0), stop, values)
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    values = np.moveaxis(values, 0, axis)
    return (values, step) if retstep else values


@overlay(np.meshgrid, cases=[Case(SHORT, VECTOR), Case(SHORT, INDICES, indexing="ij", sparse=True)])
def meshgrid(*vectors: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> Any:
    require(indexing in ("xy", "ij"), ValueError, "indexing must be 'xy' or 'ij'")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids: Any = [
        permuted(
            to_array(to_array(x).reshape(-1)), [0 if k == axis else None for k in range(len(axes))]
        )
        for x, axis in zip(vectors, axes)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


@overlay(np.indices, cases=[Expression("target(a.shape), target(a.shape, float, True)", a=MATRIX)])
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    vectors = (arange(as_length(n)).astype(dtype) for n in dimensions)
    grids = meshgrid(*vectors, indexing="ij", sparse=sparse)
    return grids if sparse else np.stack(grids)

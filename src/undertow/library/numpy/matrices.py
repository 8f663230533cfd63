"""What the overlays for linear algebra share: conversion, and stacks of matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.ir.nodes import BOOL, FLOAT
from undertow.library.arrays import as_length, broadcast, broadcast_shape, empty, to_array
from undertow.library.samples import SQUARE
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import ArrayTracer, dispatch, require

# Matrices for the overlays' cases.
TALL = np.sin(np.arange(1.0, 16.0) ** 2).reshape(5, 3)
STACK = np.stack([SQUARE, SQUARE.T @ SQUARE - 0.4])
LARGE = np.cos(np.arange(169.0) ** 2).reshape(13, 13) / 4 + 2 * np.eye(13)
DEFICIENT = np.array([[1, 2, 3], [2, 0, 2], [0, 1, 1], [3, 1, 4]])


def promoted(*arrays: Any, at_least: Any = BOOL) -> list[Any]:
    traced = [to_array(x) for x in arrays]
    dtype = np.result_type(
        *(x.dtype if x.dtype.kind == "f" else np.result_type(x.dtype, at_least) for x in traced)
    )
    return [to_array(x.astype(dtype, copy=False)) for x in traced]


def matrices(a: Any) -> Any:
    (stack,) = promoted(a, at_least=FLOAT)
    require(stack.ndim >= 2, LinAlgError, "the array must be at least two-dimensional")
    return stack


def square(a: Any) -> Any:
    stack = matrices(a)
    rows, columns = stack.shape[-2:]
    require(rows == columns, LinAlgError, "the last 2 dimensions of the array must be square")
    return broadcast(stack, (*stack.ir.shape[:-1], stack.ir.shape[-2]))


def shorter_side(a: ArrayTracer) -> Any:
    return as_length(np.minimum(*a.shape[-2:]))


def in_triangle(a: ArrayTracer, lower: bool) -> Any:
    rows, columns = (dispatch(np.arange, n) for n in a.shape[-2:])
    return rows[:, None] >= columns if lower else rows[:, None] <= columns


def symmetric(a: ArrayTracer, lower: bool) -> ArrayTracer:
    """The matrix that one triangle stands for. The other gets no derivative."""
    return to_array(np.where(in_triangle(a, lower), a, a.mT))


def with_common_batch(*stacks: ArrayTracer) -> list[ArrayTracer]:
    batch = broadcast_shape([x.ir.shape[:-2] for x in stacks])
    return [broadcast(x, (*batch, *x.ir.shape[-2:])) for x in stacks]


def for_each_matrix(
    function: Callable[..., Any], shapes: Sequence[Sequence[Any]], *stacks: ArrayTracer
) -> Any:
    """Apply a function of matrices across stacks of them. It has one result for each shape."""
    first, *others = with_common_batch(*stacks)
    if first.ndim == 2:
        return function(first, *others)
    outs = tuple(empty((*first.shape[:-2], *shape), first.dtype) for shape in shapes)
    _fill(function, outs, (first, *others))
    return outs if len(outs) > 1 else outs[0]


@with_hooks
def _fill(function: Any, outs: Any, stacks: Any) -> None:
    for i in range(len(stacks[0])):
        _fill_item(function, outs, stacks, i)


def _fill_item(function: Any, outs: Any, stacks: Any, i: Any) -> None:
    items = tuple(stack[i] for stack in stacks)
    if items[0].ndim > 2:
        _fill(function, tuple(out[i] for out in outs), items)
        return
    results = function(*items)
    for out, result in zip(outs, results if len(outs) > 1 else [results]):
        out[i] = result

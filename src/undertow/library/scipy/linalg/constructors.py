"""Structured matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg as sla

from undertow.library.arrays import broadcast_shape, empty, require_same_length, to_array
from undertow.library.numpy.matrices import promoted
from undertow.library.samples import MATRIX, SHORT, SQUARE, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import dispatch, require, wrap_length


def _grid(rows: Any, columns: Any) -> tuple[Any, Any]:
    return dispatch(np.arange, rows)[:, None], dispatch(np.arange, columns)


@overlay(sla.block_diag, cases=[Case(MATRIX, SHORT, 1.5)])
def block_diag(*arrs: Any) -> Any:
    blocks = promoted(*(np.atleast_2d(to_array(x)) for x in arrs))
    batch = map(wrap_length, broadcast_shape([x.ir.shape[:-2] for x in blocks]))
    lengths = (sum(x.shape[axis] for x in blocks) for axis in (-2, -1))
    out, row, column = empty((*batch, *lengths), blocks[0].dtype), 0, 0
    for block in blocks:
        m, n = block.shape[-2:]
        out[..., row : row + m, column : column + n] = block
        row, column = row + m, column + n
    return out


@overlay(sla.toeplitz, cases=[Case(SHORT), Case(SHORT, VECTOR)])
def toeplitz(c: Any, r: Any = None) -> Any:
    c, r = (to_array(np.atleast_1d(x)) for x in (c, c if r is None else r))
    if c.ndim > 1 or r.ndim > 1:
        return NotImplemented
    i, j = _grid(c.shape[0], r.shape[0])
    return np.concatenate([c[::-1], r[1:]])[c.shape[0] - 1 - i + j]


@overlay(sla.hankel, cases=[Case(SHORT), Case(SHORT, VECTOR)])
def hankel(c: Any, r: Any = None) -> Any:
    c, r = (to_array(np.atleast_1d(x)) for x in (c, np.zeros_like(c) if r is None else r))
    if c.ndim > 1 or r.ndim > 1:
        return NotImplemented
    i, j = _grid(c.shape[0], r.shape[0])
    return np.concatenate([c, r[1:]])[i + j]


@overlay(sla.circulant, cases=[Case(VECTOR)])
def circulant(c: Any) -> Any:
    c = to_array(np.atleast_1d(c))
    i, j = _grid(c.shape[-1], c.shape[-1])
    return c[..., (i - j) % c.shape[-1]]


@overlay(sla.companion, cases=[Case(VECTOR)])
def companion(a: Any) -> Any:
    a = to_array(np.atleast_1d(a))
    require(a.shape[-1] > 1, ValueError, "The length of `a` must be at least 2.")
    require(np.all(a[..., 0] != 0), ValueError, "The first coefficient in `a` must not be zero.")
    i, j = _grid(a.shape[-1] - 1, a.shape[-1] - 1)
    return np.where(i == 0, (-a[..., 1:] / a[..., :1])[..., None, :], i == j + 1)


@overlay(sla.diagsvd, cases=[Case(SHORT, 5, 3)])
def diagsvd(s: Any, M: Any, N: Any) -> Any:
    s = to_array(s)
    require_same_length(s.shape[-1], np.minimum(M, N), "diagsvd: the dimensions")
    i, j = _grid(M, N)
    return np.where(i == j, s[..., np.minimum(i, j)], 0)


@overlay(sla.khatri_rao, cases=[Case(MATRIX, SQUARE)])
def khatri_rao(a: Any, b: Any) -> Any:
    a, b = to_array(a), to_array(b)
    require_same_length(a.shape[-1], b.shape[-1], "khatri_rao: the numbers of columns")
    products = (a[..., :, None, :] * b[..., None, :, :]).copy()
    return products.reshape(*products.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])

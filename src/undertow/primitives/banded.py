"""Banded matrices, stored as LAPACK has them: `bands[above + i - j, j]` is element (i, j)."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import BOOL, Primitive, Trait, Type
from undertow.primitives.linalg import call_fortran, scipy_linalg, subtract_tangents


def shifted(x: Any, by: int) -> Any:
    """Item `i` of the result is `x[i + by]`, or zero where there is none."""
    if by >= 0:
        return np.concatenate([x[by:], np.zeros_like(x[:by])])
    return np.concatenate([np.zeros_like(x[by:]), x[:by]])


def _transposed(bands: Any, below: int, above: int) -> Any:
    return np.stack([shifted(bands[above - k], k) for k in tuple(range(-below, above + 1))])


def _product(bands: Any, x: Any, below: int, above: int) -> Any:
    total = None
    for k in tuple(range(-below, above + 1)):
        term = shifted(scale(*np.broadcast_arrays(bands[above - k][:, None], x)), k)
        total = term if total is None else total + term
    return total


def _solve(bands: Any, b: Any, below: int, above: int) -> Any:
    return scipy_linalg().solve_banded((below, above), bands, b, check_finite=False)


def _solve_by_lapack(bands: Any, b: Any, below: int, above: int) -> Any:
    (n, count), columns, info = b.shape, b.T.copy(), np.empty(1, np.int32)
    if below == above == 1:
        diagonals = bands[2, :-1].copy(), bands[1].copy(), bands[0, 1:].copy()
        operands = n, count, *diagonals, columns, max(n, 1), info
        call_fortran("gtsv", "", *operands, writes=(2, 3, 4, 5, 7))
    else:
        height = 2 * below + above + 1  # with room for what pivoting fills in
        factors, pivots = np.zeros((n, height), b.dtype), np.empty(n, np.int32)
        factors[:, below:] = bands.T
        sizes = n, below, above, count
        call_fortran(
            "gbsv",
            "",
            *sizes,
            factors,
            height,
            pivots,
            columns,
            max(n, 1),
            info,
            writes=(4, 6, 7, 9),
        )
    if info[0] != 0:
        raise LinAlgError("singular matrix")
    return columns.T


def _solve_jvp(out: Any, operands: Any, tangents: Any, below: int, above: int) -> Any:
    of_bands, db = tangents
    if of_bands is not None:
        db = subtract_tangents(db, _product(of_bands, out, below, above))
    return solve_banded(operands[0], db, below=below, above=above)


solve_banded: Primitive = Primitive(
    "solve_banded",
    _solve,
    lambda bands, b, below, above: b.type,
    columnwise=True,
    jvp=_solve_jvp,
    transpose=lambda cotangent, index, operands, below, above: solve_banded(
        _transposed(operands[0], below, above), cotangent, below=above, above=below
    ),
    expand=_solve_by_lapack,
    traits=Trait.SOLVES,
)


def _is_definite(bands: Any) -> Any:
    (pbtrf,) = scipy_linalg().get_lapack_funcs(["pbtrf"], [bands])
    return np.bool_(pbtrf(bands, lower=1)[1] == 0)


def _is_definite_by_lapack(bands: Any) -> Any:
    (height, n), info = bands.shape, np.empty(1, np.int32)
    call_fortran("pbtrf", "L", n, height - 1, bands.T.copy(), height, info, writes=(2, 4))
    return info[0] == 0


# Takes the diagonal of a symmetric matrix, and the bands below it.
is_definite = Primitive(
    "is_definite", _is_definite, lambda bands: Type(BOOL), expand=_is_definite_by_lapack
)

"""Functions of a matrix, with rules that need no eigenvectors and so allow repeated eigenvalues."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.ir.nodes import Primitive, Trait
from undertow.primitives.factorisations import factor
from undertow.primitives.linalg import is_certain, matmul, scipy_linalg, subtract_tangents


def _sylvester(a: Any, b: Any, q: Any) -> Any:
    if not np.isfinite(q).all():
        return np.full_like(q, np.nan)
    return scipy_linalg().solve_sylvester(a, b, q).astype(q.dtype)


def _sylvester_jvp(out: Any, operands: Any, tangents: Any) -> Any:
    da, db, dq = tangents
    if da is not None:
        dq = subtract_tangents(dq, matmul(da, out, strong=True))
    if db is not None:
        dq = subtract_tangents(dq, matmul(out, db, strong=True))
    return sylvester(operands[0], operands[1], dq)


# The X for which A X + X B = Q.
sylvester: Primitive = Primitive(
    "sylvester",
    _sylvester,
    lambda a, b, q: q.type,
    jvp=_sylvester_jvp,
    transpose=lambda cotangent, index, operands: sylvester(operands[0].T, operands[1].T, cotangent),
    traits=Trait.SOLVES,
)


def _matrix_function(a: Any, name: str) -> Any:
    result = getattr(scipy_linalg(), name)(a)
    if result.dtype.kind == "c":
        raise LinAlgError(f"{name} of this matrix is complex")
    return result.astype(a.dtype)


matrix_function = Primitive(
    "matrix_function",
    _matrix_function,
    lambda a, name: a.type,
    jvp=lambda out, operands, tangents, name: frechet(operands[0], tangents[0], name=name),
)


def _block_triangular(diagonal: Any, corner: Any) -> Any:
    above = np.concatenate([diagonal, corner], axis=1)
    return np.concatenate([above, np.concatenate([np.zeros_like(corner), diagonal], axis=1)])


def _frechet(a: Any, direction: Any, name: str) -> Any:
    size = abs(direction).max(initial=0) / abs(a).max(initial=np.finfo(a.dtype).tiny)
    if not 0 < size < np.inf:
        return direction * size
    whole = getattr(scipy_linalg(), name)(_block_triangular(a, direction / size))
    return (size * whole[: len(a), len(a) :].real).astype(a.dtype)


def _frechet_jvp(out: Any, operands: Any, tangents: Any, name: str) -> Any:
    (a, direction), (da, moved) = operands, tangents
    if da is None:
        return frechet(a, moved, name=name)
    corner = np.zeros_like(a) if moved is None else moved
    whole = frechet(_block_triangular(a, direction), _block_triangular(da, corner), name=name)
    return whole[: len(a), len(a) :].copy()


# The derivative along E, which is the upper right block of the function of [[A, E], [0, A]].
frechet: Primitive = Primitive(
    "frechet",
    _frechet,
    lambda a, direction, name: a.type,
    jvp=_frechet_jvp,
    transpose=lambda cotangent, index, operands, name: frechet(operands[0].T, cotangent, name=name),
)


def _polar_rule(da: Any, a: Any, value: Any) -> Any:
    u = polar_factor(a, value)
    stretch, inside = u.T @ a, matmul(u.T, da, strong=True)
    turning = matmul(u, sylvester(stretch, stretch, inside - inside.T), strong=True)
    if is_certain(a.shape[0] == a.shape[1]):
        return turning
    return turning + matmul(
        da - matmul(u, inside, strong=True), np.linalg.inv(stretch), strong=True
    )


# The nearest matrix with orthonormal columns, for one with no more columns than rows.
polar_factor = factor("polar_factor", 0, _polar_rule)

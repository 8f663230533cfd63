"""Determinants, with derivatives that hold at singular matrices too."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import Primitive, Type
from undertow.primitives.linalg import lu_solve, matmul


def _log_determinant(a: Any, factors: Any, order: Any) -> Any:
    with np.errstate(divide="ignore"):
        return _sum_of_logs(a, factors, order)


def _sum_of_logs(a: Any, factors: Any, order: Any) -> Any:
    return np.log(abs(np.diagonal(factors))).sum()


def _inverse_transposed(a: Any, factors: Any, order: Any) -> Any:
    return lu_solve(a, factors, order, np.eye(len(a), dtype=a.dtype), transposed=True)


log_determinant = Primitive(
    "log_determinant",
    _log_determinant,
    lambda a, factors, order: Type(a.dtype),
    jvp=lambda out, operands, tangents: scale(tangents[0], _inverse_transposed(*operands)).sum(),
    expand=_sum_of_logs,
)


def _determinant(a: Any, factors: Any, order: Any, sign: Any) -> Any:
    return sign * np.exp(log_determinant(a, factors, order))


# Takes the results of `lu`, and the determinant's sign.
determinant = Primitive(
    "determinant",
    _determinant,
    lambda a, factors, order, sign: Type(a.dtype),
    jvp=lambda out, operands, tangents: scale(tangents[0], cofactors(*operands)).sum(),
    expand=_determinant,
)


def _products_of_others(rows: Any) -> Any:
    """For each element, the product of the rest of its row, with no division."""
    ones = np.ones((len(rows), 1), rows.dtype)
    before = np.cumprod(np.concatenate([ones, rows], axis=1), axis=1)[:, :-1]
    after = np.cumprod(np.concatenate([ones, rows[:, ::-1]], axis=1), axis=1)[:, :-1]
    return before * after[:, ::-1]


def _oriented_svd(a: Any) -> tuple[Any, Any, Any, Any]:
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return u, s, vt, np.linalg.slogdet(u @ vt)[0]


def _cofactors(a: Any, factors: Any, order: Any, sign: Any) -> Any:
    value, limits = _determinant(a, factors, order, sign), np.finfo(a.dtype)
    pivot = abs(np.diagonal(factors)).min(initial=1)
    if (abs(value) < limits.tiny) | (pivot < np.sqrt(limits.tiny)):
        u, s, vt, orientation = _oriented_svd(a)
        return (u * (orientation * _products_of_others(s[None]))) @ vt
    return value * _inverse_transposed(a, factors, order)


def _cofactors_jvp(out: Any, operands: Any, tangents: Any) -> Any:
    """Each further derivative of one form divides by the least singular value, and of the other
    by the gaps between singular values. So the form with the larger divisor is taken."""
    s = np.linalg.svdvals(operands[0])
    is_regular = s.min(initial=1) > np.finfo(s.dtype).eps ** 0.25 * s.max(initial=0)
    if is_regular & (s.min(initial=1) > (s[:-1] - s[1:]).min(initial=np.inf)):
        return _change_by_inverse(tangents[0], *operands)
    return _change_by_svd(tangents[0], *_oriented_svd(operands[0]))


def _change_by_inverse(da: Any, a: Any, factors: Any, order: Any, sign: Any) -> Any:
    inverse = _inverse_transposed(a, factors, order)
    twice = matmul(inverse, matmul(da.T, inverse, strong=True), strong=True)
    change = scale(scale(da, inverse).sum(), inverse) - twice
    return scale(change, _determinant(a, factors, order, sign))


def _change_by_svd(da: Any, u: Any, s: Any, vt: Any, orientation: Any) -> Any:
    """This has no difference that cancels near a singular matrix."""
    on_diagonal = np.eye(len(s), dtype=bool)
    minors = np.where(
        on_diagonal, 0, orientation * _products_of_others(np.where(on_diagonal, 1, s))
    )
    turned = matmul(u.T, matmul(da, vt.T, strong=True), strong=True)
    diagonal = matmul(minors, np.diagonal(turned)[:, None], strong=True)
    change = np.where(on_diagonal, diagonal, -scale(turned.T, minors))
    return matmul(u, matmul(change, vt, strong=True), strong=True)


cofactors: Primitive = Primitive(
    "cofactors", _cofactors, lambda a, *rest: a.type, jvp=_cofactors_jvp, expand=_cofactors
)

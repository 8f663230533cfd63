"""Eigenvalues and singular values with complex factors, held as pairs of real numbers.

They come in the two steps of `factorisations`. A complex vector is fixed only up to a phase. LAPACK
makes one entry of it real, so the rules turn each vector to keep that entry so.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.doubts import doubtful
from undertow.ir.nodes import Doubt, Primitive, Type, Value, array_type, as_dim
from undertow.primitives.factorisations import (
    ARBITRARY,
    DEFECTIVE,
    NEAR,
    are_close,
    factor,
    over_gaps,
    resolution,
    undefined,
)
from undertow.primitives.fourier import interleave
from undertow.primitives.linalg import is_certain, scipy_linalg
from undertow.trees.overlap import as_complex, as_pairs

NO_PHASE = (
    "the phase that LAPACK gives this complex vector follows no rule, and so has no derivative; "
    "use the values alone, or the standard form of the problem"
)


def _joined(pairs: Any) -> Any:
    return pairs[..., 0] + 1j * pairs[..., 1]


def _split(z: Any) -> Any:
    return interleave(z.real, z.imag)


def _stored(z: Any, like: Any) -> Any:
    return np.ascontiguousarray(as_pairs(np.asarray(z, np.result_type(like.dtype, 1j))))


def _given(pairs: Any, is_real: bool) -> Any:
    return pairs[..., 0] if is_real else as_complex(np.ascontiguousarray(pairs))


def _eig(a: Any, *b: Any, is_real: bool, by_scipy: bool) -> Any:
    solve = scipy_linalg().eig if by_scipy else np.linalg.eig
    if not all(np.isfinite(x).all() for x in (a, *b)):
        raise np.linalg.LinAlgError("the matrix holds a NaN or an infinity")
    return tuple(_stored(x, a) for x in solve(*(_given(x, is_real) for x in (a, *b))))


# A real matrix goes to LAPACK's real routine, which decides the order and the phases.
eig_factors = Primitive(
    "complex_eig", _eig, lambda a, *b, **options: (array_type(a.dtype, a.shape[1:]), a.type)
)


def _turned_back(change: Any, vectors: Any, anchor: Any, tangent: Any) -> Any:
    """How far each column has to turn, for the entries that `anchor` picks to stay real."""
    size = np.where(anchor, vectors.real, 0).sum(0)
    turn = np.where(anchor, change.imag, 0).sum(0) * np.where(size == 0, 0, 1 / size)
    return turn + undefined(tangent, size == 0, False, reason=NO_PHASE)


def _in_eigenbasis(da: Any, v: Any) -> Any:
    return np.linalg.solve(v, _joined(da) @ v)


def _values_rule(da: Any, a: Any, *factors: Any) -> Any:
    w, v = map(_joined, factors)
    is_parallel = abs(v.conj().T @ v) > 1 - np.sqrt(np.finfo(a.dtype).eps)
    is_defective = np.any(are_close(w) & is_parallel & ~np.eye(len(w), dtype=bool), axis=0)
    slopes = _split(np.diagonal(_in_eigenbasis(da, _joined(_directions(a, *factors)))))
    none_is_sound = np.any(is_defective) & np.all(is_defective)
    return slopes + undefined(da, is_defective, none_is_sound, reason=DEFECTIVE)[:, None]


def _tilted(da: Any, w: Any, v: Any) -> Any:
    """The vectors' tangent, but for their lengths and phases."""
    gaps, close = w - w[:, None], are_close(w)
    weight = np.where(close, 0.0, 1.0).astype(da.dtype)
    weight = doubtful(weight, close & ~np.eye(len(w), dtype=bool), kind=Doubt.ROTATION)
    weight = doubtful(weight, ~close & (abs(gaps) <= NEAR * abs(w)), kind=Doubt.TOLERANCE)
    return v @ (_in_eigenbasis(da, v) * (weight / np.where(close, 1, gaps)))


def _directions_rule(da: Any, a: Any, *factors: Any) -> Any:
    return _split(_tilted(da, _joined(_values(a, *factors)), _joined(_directions(a, *factors))))


def _vectors_rule(da: Any, a: Any, *factors: Any) -> Any:
    w, v = _joined(_values(a, *factors)), _joined(_vectors(a, *factors))
    dv = _tilted(da, w, v)
    x, y = factors[1][..., 0], factors[1][..., 1]
    # Its largest entry is real. That of a generalised problem need not be.
    sizes = np.where((y == 0) & (x * x >= 0.999 * (x * x + y * y).max(0)), abs(x), 0)
    anchor = (np.arange(len(w))[:, None] == sizes.argmax(0)) & (sizes > 0)
    stretch = (v.conj() * dv).real.sum(0)
    return _split(dv - v * (stretch + 1j * _turned_back(dv, v, anchor, da)))


_values = factor("complex_eigenvalues", 0, _values_rule)
_vectors = factor("complex_eigenvectors", 1, _vectors_rule)
_directions = factor("complex_eigendirections", 1, _directions_rule)  # all that the values need


def eigenpairs(a: Any, *factors: Any) -> tuple[Any, Any]:
    """The factors, with their derivatives by a matrix that has them."""
    return _values(a, *factors), _vectors(a, *factors)


def _svd(a: Any, k: Any, full: bool) -> Any:
    u, s, vh = np.linalg.svd(_given(a, False), full)
    return _stored(u, a), s, _stored(vh.conj().T, a)


def _svd_types(a: Value, k: Value, full: bool) -> list[Type]:
    (m, n, _), least = a.shape, as_dim(k)
    shapes = (m, m if full else least, 2), (least,), (n, n if full else least, 2)
    return [array_type(a.dtype, shape) for shape in shapes]


_svd_factors = Primitive("complex_svd", _svd, _svd_types)


def _singular(a: Any, factors: Any) -> tuple[Any, Any, Any]:
    return _left(a, *factors), _sizes(a, *factors), _right(a, *factors)


def _sizes_rule(da: Any, a: Any, *factors: Any) -> Any:
    u, v = _any_left(a, *factors), _any_right(a, *factors)
    return (_joined(u).conj() * (_joined(da) @ _joined(v))).real.sum(0)


def _moved(da: Any, u: Any, s: Any, v: Any) -> Any:
    """The left vectors' tangent, but for their phases."""
    image = da @ v
    coupling, sums = u.conj().T @ image, s + s[:, None]
    even, odd = (coupling + coupling.conj().T) / 2, (coupling - coupling.conj().T) / 2
    within = over_gaps(even.real, s) + 1j * over_gaps(even.imag, s)
    within = u @ (within + odd * np.where(sums > 0, 1 / np.where(sums > 0, sums, 1), 0))
    if is_certain(u.shape[0] == u.shape[1]):
        return within
    vanishes = s <= resolution(s)
    inverse = doubtful(
        np.where(vanishes, 0, 1 / np.where(vanishes, 1, s)), vanishes, kind=Doubt.ROTATION
    )
    return within + (image - u @ coupling) * inverse


def _unphased_rule(side: int, da: Any, a: Any, *factors: Any) -> Any:
    u, v = (_joined(x(a, *factors)) for x in (_any_left, _any_right))
    s, change = _sizes(a, *factors), _joined(da)
    return _split(_moved(change.conj().T, v, s, u) if side else _moved(change, u, s, v))


def _singular_vectors_rule(side: int, da: Any, a: Any, *factors: Any) -> Any:
    u, s, v = _singular(a, factors)
    u, v, change = _joined(u), _joined(v), _joined(da)
    du, dv = _moved(change, u, s, v), _moved(change.conj().T, v, s, u)
    # The first row of one factor is real, and both turn together.
    is_right = np.all(factors[2][0, :, 1] == 0)
    first = np.where(is_right, v[:1], u[:1])
    is_anchor = (first.imag == 0) & (abs(first.real) > np.sqrt(np.finfo(a.dtype).eps))
    turn = _turned_back(np.where(is_right, dv[:1], du[:1]), first, is_anchor, da)
    return _split((du, dv)[side] - (u, v)[side] * (1j * turn))


_left = factor("complex_left_vectors", 0, lambda *given: _singular_vectors_rule(0, *given))
_sizes = factor("complex_singular_values", 1, _sizes_rule)
_right = factor("complex_right_vectors", 2, lambda *given: _singular_vectors_rule(1, *given))
# All that the values need.
_any_left = factor("complex_left_directions", 0, lambda *given: _unphased_rule(0, *given))
_any_right = factor("complex_right_directions", 2, lambda *given: _unphased_rule(1, *given))
_rest = factor(
    "complex_complement",
    0,
    lambda da, a, rest: undefined(da, np.ones(rest.shape, bool), False, reason=ARBITRARY),
)


def svd(a: Any, k: Any, full: bool) -> tuple[Any, Any, Any]:
    """U, the values, and V."""
    all_u, s, all_v = _svd_factors(a, k, full=full)
    u, s, v = _singular(a, (all_u[:, :k], s, all_v[:, :k]))
    u, v = (
        x if is_certain(whole.shape[1] == k) else np.concatenate([x, _rest(a, whole[:, k:])], 1)
        for x, whole in ((u, all_u), (v, all_v))
    )
    return u, s, v

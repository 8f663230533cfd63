"""Eigenvalues and eigenvectors of one Hermitian matrix, held as pairs of real numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.nodes import Primitive, array_type
from undertow.primitives.factorisations import over_gaps
from undertow.primitives.fourier import interleave
from undertow.trees.overlap import as_complex, as_pairs

# Below this, an eigenvector's entry is too near zero to fix the vector's phase.
_SMALLEST_ANCHOR = 1e-7


def _parts(pairs: Any) -> tuple[Any, Any]:
    return pairs[..., 0], pairs[..., 1]


def _product(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    return a[0] @ b[0] - a[1] @ b[1], a[0] @ b[1] + a[1] @ b[0]


def _rayleigh_quotients(matrix: Any, vectors: Any) -> Any:
    (x, y), (p, q) = _parts(vectors), _product(_parts(matrix), _parts(vectors))
    return (x * p + y * q).sum(0)


# The vectors are a cache. The quotients are stationary in them, so their tangent plays no part.
hermitian_values = Primitive(
    "hermitian_values",
    lambda matrix, vectors: np.sort(_rayleigh_quotients(matrix, vectors)),
    lambda matrix, vectors: array_type(matrix.dtype, matrix.shape[:1]),
    jvp=lambda out, operands, tangents: (
        np.zeros_like(out) if tangents[0] is None else _rayleigh_quotients(tangents[0], operands[1])
    ),
)


def _vectors(matrix: Any, triangle: Any) -> Any:
    return np.ascontiguousarray(as_pairs(np.linalg.eigh(as_complex(matrix), triangle)[1]))


def _vectors_jvp(out: Any, operands: Any, tangents: Any, triangle: str) -> Any:
    x, y = _parts(out)
    values = hermitian_values(operands[0], out)
    coupling = _product((x.T, -y.T), _product(_parts(tangents[0]), (x, y)))
    real, imaginary = (over_gaps(part, values) for part in coupling)
    dx, dy = _product((x, y), (real, imaginary))
    # LAPACK keeps one row real, so each vector also turns.
    row = 0 if triangle == "L" else -1
    turn = dy[row] * np.where(abs(x[row]) > _SMALLEST_ANCHOR, 1 / x[row], 0)
    return interleave(dx + y * turn, dy - x * turn)


# The matrix is given in full. `triangle` is the one that LAPACK reads, which decides the phases.
hermitian_vectors = Primitive(
    "hermitian_vectors", _vectors, lambda matrix, triangle: matrix.type, jvp=_vectors_jvp
)

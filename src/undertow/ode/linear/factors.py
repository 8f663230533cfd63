"""LU factors of a banded or sparse matrix, and solves with them.

The last axis of each array holds a real number, or the two parts of a complex one. The transposed
solve is the adjoint of the real map, so it conjugates too.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib
import sys
import threading
from typing import Any

import numpy as np

from undertow.ir.nodes import INT, Primitive, Type, Value, array_type
from undertow.ode.linear.structures import SUPERLU, Structure
from undertow.primitives.linalg import fortran, scipy_linalg

PIVOT = np.dtype(np.int32)
MOST_KEPT = 256 << 20  # bytes of SuperLU's factors that wait for a reverse pass
FEWEST_KEPT = 4
NARROW = 4  # bands. With so few, LAPACK spends most of its time calling BLAS for each row.


def _numbers(parts: Any) -> Any:
    return np.ascontiguousarray(parts).view(complex if parts.shape[-1] == 2 else float)[..., 0]


def _release_free_pages() -> None:
    """SuperLU reserves far more than it fills. In pages that were used before, all of it counts."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class _Shelf(threading.local):
    """SuperLU's objects, oldest first. A program holds a digest, and the entries for a miss."""

    def __init__(self) -> None:
        self.kept: dict[tuple[Structure, int], tuple[Any, int]] = {}

    def find(self, structure: Structure, digest: int, entries: Any, most_bytes: int) -> Any:
        kept, key, n = self.kept, (structure, digest), len(structure.order)
        if key not in kept:
            while len(kept) >= FEWEST_KEPT and sum(x[1] for x in kept.values()) > most_bytes:
                del kept[next(iter(kept))]
            linalg = importlib.import_module("scipy.sparse.linalg")
            parts = _numbers(entries), structure.indices, structure.starts
            matrix = importlib.import_module("scipy.sparse").csc_array(parts, (n, n))
            if sum(x[1] for x in kept.values()) > MOST_KEPT // 10:
                _release_free_pages()
            try:
                factors = linalg.splu(matrix, "NATURAL", **SUPERLU)
                kept[key] = factors, factors.nnz * (matrix.dtype.itemsize + 4)
            except RuntimeError:  # it is singular
                kept[key] = None, 0
        return kept[key][0]

    def rewind(self, structure: Structure, digest: int) -> None:
        """A reverse pass is done with the later ones, but for the other one of a pair."""
        keys = [*self.kept]
        for key in keys[keys.index((structure, digest)) + 2 :]:
            del self.kept[key]


_shelf = _Shelf()


def _arranged(entries: Any, structure: Structure) -> Any:
    length = len(structure.order) * structure.height or len(structure.places)
    storage = np.zeros((length, entries.shape[1]))
    storage[structure.places] = entries
    return storage


def _lapack(name: str, storage: Any, structure: Structure) -> tuple[Any, Any]:
    bands = _numbers(storage).reshape(-1, structure.height).T
    return scipy_linalg().get_lapack_funcs(name, [bands]), bands


def _factor(entries: Any, structure: Structure, is_kept: bool) -> tuple[Any, Any]:
    storage = _arranged(entries, structure)
    if structure.bands is None:
        digest = int.from_bytes(hashlib.sha256(storage).digest()[:8], signed=True)
        _shelf.find(structure, digest, storage, MOST_KEPT * is_kept)
        return storage, np.array([digest])
    gbtrf, bands = _lapack("gbtrf", storage, structure)
    factors, pivots, _ = gbtrf(bands, *structure.bands)
    return factors.T.ravel().view(float).reshape(storage.shape), pivots + 1


def _factor_by_lapack(entries: Any, structure: Structure, is_kept: bool) -> Any:
    if structure.bands is None:
        return NotImplemented
    n, storage, info = len(structure.order), _arranged(entries, structure), np.empty(1, PIVOT)
    pivots, routine = np.empty(n, PIVOT), "dz"[entries.shape[1] - 1] + "gbtrf"
    operands = n, n, *structure.bands, storage, structure.height, pivots, info
    fortran(*operands, routine=routine, options="", writes=(4, 6, 7))
    return storage, pivots


def factor_types(width: int, structure: Structure) -> list[Type]:
    n, storage = len(structure.order), array_type(np.dtype(float), [len(structure.places), width])
    if structure.bands is None:
        return [storage, array_type(INT, [1])]
    return [array_type(storage.dtype, [n * structure.height, width]), array_type(PIVOT, [n])]


def _types(entries: Value, structure: Structure, is_kept: bool) -> list[Type]:
    return factor_types(entries.type.shape[1], structure)


structured_lu = Primitive("structured_lu", _factor, _types, expand=_factor_by_lapack)


def _substitute(storage: Any, pivots: Any, b: Any, structure: Structure, transposed: bool) -> Any:
    x, given = np.zeros(b.shape), _numbers(b)[structure.order]
    if structure.bands is not None:
        gbtrs, bands = _lapack("gbtrs", storage, structure)
        found = gbtrs(bands, *structure.bands, given, pivots - 1, trans=2 * transposed)[0]
    elif not given.any():  # as in the value of a correction that is only there for its derivative
        found = given
    else:
        factors = _shelf.find(structure, int(pivots[0]), storage, MOST_KEPT)
        found = np.nan if factors is None else factors.solve(given, "NH"[transposed])
        if transposed:
            _shelf.rewind(structure, int(pivots[0]))
    _numbers(x)[structure.order] = found
    return x


def _substitute_in_bands(
    storage: Any, pivots: Any, b: Any, structure: Structure, transposed: bool
) -> Any:
    if structure.bands is None:
        return NotImplemented
    n, x, found = len(structure.order), b[structure.order], np.empty(b.shape)
    if sum(structure.bands) <= NARROW:
        x = _substitute_by_loops(storage, pivots, x, *structure.bands, transposed)
    else:
        operands = n, *structure.bands, 1, storage, structure.height, pivots, x, n
        routine, info = "dz"[b.shape[1] - 1] + "gbtrs", np.empty(1, PIVOT)
        fortran(*operands, info, routine=routine, options="NC"[transposed], writes=(7, 9))
    found[structure.order] = x
    return found


def _substitute_by_loops(
    storage: Any, pivots: Any, b: Any, below: int, above: int, transposed: bool
) -> Any:
    n, top, is_complex = len(b), below + above, b.shape[1] == 2
    columns, x = storage.reshape(n, -1, b.shape[1]), np.zeros((top + n + below, b.shape[1]))
    x[top : top + n] = b

    def subtract(target: Any, j: Any, row: int, source: Any) -> None:
        factor, real = columns[j, row, 0], x[source, 0]
        if is_complex:
            other, imaginary = columns[j, row, 1] * (1 - 2 * transposed), x[source, 1]
            x[target, 0] -= factor * real - other * imaginary
            x[target, 1] -= factor * imaginary + other * real
        else:
            x[target, 0] -= factor * real

    def divide(j: Any) -> None:
        """By a reciprocal, which the next row does not wait for."""
        pivot, real = columns[j, top, 0], x[top + j, 0]
        if is_complex:
            other, imaginary = columns[j, top, 1] * (1 - 2 * transposed), x[top + j, 1]
            size = 1 / (pivot * pivot + other * other)
            x[top + j, 0] = real * (pivot * size) + imaginary * (other * size)
            x[top + j, 1] = imaginary * (pivot * size) - real * (other * size)
        else:
            x[top + j, 0] = real * (1 / pivot)

    def swap(j: Any) -> None:
        if (other := top + pivots[j] - 1) != top + j:
            for part in tuple(range(b.shape[1])):
                x[other, part], x[top + j, part] = x[top + j, part], x[other, part]

    for j in range(n):
        if transposed:
            for row in tuple(range(top)):
                subtract(top + j, j, row, j + row)
            divide(j)
        else:
            swap(j)
            for row in tuple(range(top + 1, top + below + 1)):
                subtract(j + row, j, row, top + j)
    for j in range(n - 1, -1, -1):
        if transposed:
            for row in tuple(range(top + below, top, -1)):
                subtract(top + j, j, row, j + row)
            swap(j)
        else:
            divide(j)
            for row in tuple(range(top)):
                subtract(j + row, j, row, top + j)
    return x[top : top + n]


# The factors are constants.
structured_solve: Primitive = Primitive(
    "structured_solve",
    _substitute,
    lambda storage, pivots, b, **how: b.type,
    jvp=lambda out, operands, tangents, **how: structured_solve(*operands[:2], tangents[2], **how),
    transpose=lambda cotangent, index, operands, structure, transposed: structured_solve(
        *operands[:2], cotangent, structure=structure, transposed=not transposed
    ),
    expand=_substitute_in_bands,
)

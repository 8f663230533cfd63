"""A sparse Jacobian from a backend's passes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.backends.directions import Linearised, Rows, has_complex, unit_rows, width
from undertow.errors import UnsupportedError
from undertow.operators.sparse.assembly import mirrored, require_fit
from undertow.operators.sparse.colouring import Pattern, plan


def sparse_by_backend(derivative: Linearised, mode: str, pattern: Pattern | None) -> Any:
    """Without a pattern, the entries that are not zero at this point."""
    flat, csr_array = derivative.flat, importlib.import_module("scipy.sparse").csr_array
    backend, inputs, outputs = flat.backend, flat.inputs.types, flat.outputs.types
    if flat.is_nested or has_complex(inputs + outputs):
        raise UnsupportedError(
            f"{backend!r} gives a sparse matrix only for real numbers, and only as a final result",
            'ask for a dense one, or use backend="auto"',
        )
    require_fit(shape := (width(outputs), width(inputs)), mode, pattern)
    if not outputs:
        return csr_array(shape)
    dtype = np.result_type(*(kind.dtype for kind in inputs + outputs))

    def table(count: int, rows: Rows) -> Any:
        found = derivative.along(count, rows)
        parts = [backend.to_numpy(x).reshape(count, np.prod(x.shape[1:], dtype=int)) for x in found]
        return np.concatenate(parts, axis=1, dtype=dtype)

    size = width(derivative.seeded)
    if pattern is None:
        dense = table(size, unit_rows(size))
        return csr_array(dense.T if derivative.is_forward else dense)
    pattern = mirrored(pattern) if mode == "symmetric" else pattern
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

"""A tridiagonal Jacobian with a million rows, from a loop: `python -m benchmarks.sparse`."""

from __future__ import annotations

import resource
from time import perf_counter
from unittest import mock

import numpy as np

import undertow as ut
from undertow.operators.sparse import assembly


def residual(x):
    out = np.zeros_like(x)
    for i in range(1, len(x) - 1):
        out[i] = x[i - 1] * np.sin(x[i]) - x[i + 1]
    return out


def main():
    x, jacobian = np.linspace(1, 2, 10**6), ut.jacobian(residual, sparse=True)
    with mock.patch.object(assembly, "_entries", wraps=assembly._entries) as spy:
        for call in ("First", "Second"):
            start = perf_counter()
            matrix = jacobian(x)
            print(f"{call} call: {perf_counter() - start:.3f} s")
    np.testing.assert_allclose(matrix.diagonal()[1:-1], x[:-2] * np.cos(x[1:-1]), atol=1e-15)
    colours = sum(side.count for side in spy.call_args.args[2])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{matrix.nnz:,} entries, {colours} colours, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()

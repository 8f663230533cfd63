"""A nonlinear 200 x 200 stencil over 10,000 steps, with and without `memory_limit`.

python -m benchmarks.memory

The run without a limit needs about 7 GB.
"""

from __future__ import annotations

import resource
from time import perf_counter

import numpy as np

import undertow as ut


def diffuse(u, kappa):
    for _ in range(10_000):
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        inner += kappa * (1 + 0.1 * inner**2) * laplacian
    return np.sum(u**2)


def main():
    u = np.random.default_rng(0).random((200, 200))
    for limit in (200_000_000, None):  # in this order, as the peak only rises
        start = perf_counter()
        _, slope = ut.grad(diffuse, (0, 1), memory_limit=limit)(u.copy(), 0.1)
        seconds, peak = perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"limit {limit}: {seconds:.1f} s, peak {peak / 1000:.0f} MB, slope {slope:.9g}")


if __name__ == "__main__":
    main()

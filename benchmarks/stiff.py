"""Gradients through large stiff systems, beside SciPy's plain solve with a sparse BDF.

    python -m benchmarks.stiff

Each system has a process of its own, so that its peak memory is its own. Each gradient is checked
along one direction, against differences of SciPy's solves at a tighter tolerance.
"""

import multiprocessing
import resource
import timeit
from time import process_time

import numpy as np
import scipy.integrate
from scipy import sparse

import undertow as ut

RTOL = 1e-6


def fisher(n):
    """Logistic growth and diffusion on a line, with fixed ends."""

    def slope(t, u, p):
        change, inner = np.zeros(n), u[1:-1]
        change[1:-1] = p[0] * n**2 * (u[2:] - 2 * inner + u[:-2]) + p[1] * inner * (1 - inner)
        return change

    pattern = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
    return slope, np.sin(np.linspace(0, np.pi, n)), 1.0, np.array([0.1, 2.0]), pattern


def brusselator(n):
    """Two species on a torus of n by n cells."""

    def laplacian(a):
        around = np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1)
        return (around - 4 * a) * n**2

    def slope(t, y, p):
        u, v = y.reshape(2, n, n)
        reaction = u * u * v - p[1] * u
        du, dv = p[0] + reaction - u + p[2] * laplacian(u), p[2] * laplacian(v) - reaction
        return np.concatenate([du.ravel(), dv.ravel()])

    across, down = np.meshgrid(*2 * [(np.arange(n) / n * (1 - np.arange(n) / n)) ** 1.5])
    ring = sparse.diags_array([1.0] * 5, offsets=[1 - n, -1, 0, 1, n - 1], shape=(n, n))
    grid, same = sparse.kronsum(ring, ring), sparse.eye_array(n * n)
    pattern = sparse.block_array([[grid, same], [same, grid]])
    return slope, np.append(22 * down, 27 * across), 5.0, np.array([1.0, 3.4, 0.02]), pattern


def measure(system, n, repeats):
    slope, start, end, p, pattern = system(n)
    options = {"t_eval": [end / 2, end], "jac_sparsity": pattern.tocsr()}

    def loss(p, rtol=RTOL):
        found = scipy.integrate.solve_ivp(
            slope, (0, end), start, "BDF", args=(p,), rtol=rtol, atol=rtol / 100, **options
        )
        return np.sum(found.y**2)

    def seconds(function, repeats):
        return min(timeit.repeat(lambda: function(p), timer=process_time, number=1, repeat=repeats))

    gradient = ut.value_and_grad(loss)
    first, ours = seconds(gradient, 1), seconds(gradient, repeats)
    peak, plain = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, seconds(loss, repeats)
    wanted = (loss(1.001 * p, 1e-9) - loss(0.999 * p, 1e-9)) / 0.002
    np.testing.assert_allclose(gradient(p)[1] @ p, wanted, rtol=1e-3)
    cells = f"{len(start):,}", f"{1e3 * plain:,.0f}", f"{1e3 * ours:,.0f}", f"{ours / plain:.1f}"
    return f"| {system.__name__} | {' | '.join(cells)} | {first:.1f} | {peak:.0f} |"


def main():
    print("| System | States | SciPy, ms | undertow, ms | Ratio | First call, s | Peak MB |")
    print("| --- |" + " --: |" * 6)
    for case in (fisher, 1000, 7), (fisher, 10_000, 5), (brusselator, 64, 2):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure, case), flush=True)


if __name__ == "__main__":
    main()

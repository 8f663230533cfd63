"""Functions that their authors already compile with Numba."""

import math

import numpy as np
from numba import njit, prange

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (normal(rng, size(rng)),))
@njit
def njit_chain_energy(x):
    energy = 0.0
    for i in range(len(x) - 1):
        energy += 1 - math.cos(x[i + 1] - x[i])
    return energy


@njit(fastmath=True)
def _upwind(u, courant):
    for i in range(len(u) - 1, 0, -1):
        u[i] -= courant * (u[i] - u[i - 1])


@program(lambda rng: (normal(rng, 6), 0.4 * positive(rng)), (0, 1))
def njit_kernel_mutates(u, courant):
    for _ in range(3):
        _upwind(u, courant)
    return np.sum(u**2)


@njit
def _softened(r2):
    return 1.0 / math.sqrt(r2 + 0.5)


@program(lambda rng: (normal(rng, 4, 2),))
@njit
def njit_calls_njit(pos):
    total = 0.0
    for i in prange(pos.shape[0]):
        for j in range(i):
            total += _softened((pos[i, 0] - pos[j, 0]) ** 2 + (pos[i, 1] - pos[j, 1]) ** 2)
    return total

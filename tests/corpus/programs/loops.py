"""Loops whose length, exits and slices depend on the data."""

import math

import numpy as np

from tests.corpus.programs import normal, positive, program, size, spd


@program(lambda rng: (normal(rng, size(rng)), normal(rng)), (0, 1))
def horner(coeffs, x):
    acc = 0
    for c in reversed(coeffs):
        acc = acc * x + c
    return acc


@program(lambda rng: (positive(rng), rng.uniform(0.1, 0.7)), (0, 1))
def kepler_newton(mean_anomaly, ecc):
    E = mean_anomaly
    while True:
        step = (E - ecc * math.sin(E) - mean_anomaly) / (1 - ecc * math.cos(E))
        E -= step
        if abs(step) < 1e-14:
            break
    return 1 - ecc * math.cos(E)


@program(lambda rng: (0.15 * normal(rng, 3, 3), normal(rng, 3)), (0, 1))
def fixed_point(W, b):
    z = np.zeros(3)
    change = np.inf
    while change > 1e-14:
        new = np.tanh(W @ z + b)
        change = np.max(np.abs(new - z))
        z = new
    return z @ z


@program(lambda rng: (normal(rng, 8),))
def skip_and_stop(x):
    total = 0.0
    for i, xi in enumerate(x):
        if xi < -0.5:
            continue
        total += (i + 1) * xi**2
        if total > 6:
            break
    return total * x[i]


@program(lambda rng: (positive(rng, 5), rng.uniform(3, 9)), (0, 1))
def first_passage(steps, barrier):
    level = 0.0
    for k in range(len(steps)):
        if level + steps[k] > barrier:
            time = k + (barrier - level) / steps[k]
            break
        level += steps[k]
    else:
        time = len(steps) + math.log1p(barrier - level)
    return time


@program(lambda rng: (normal(rng, 3, 3),))
def return_from_inner_loop(a):
    product = 1.0
    for row in a:
        for value in row:
            if value > 1.2:
                return product * value**2
            product *= np.cos(value)
    return product


@program(lambda rng: (spd(rng, 4),))
def cholesky_by_hand(A):
    n = A.shape[0]
    L = np.zeros_like(A)
    for j in range(n):
        L[j, j] = np.sqrt(A[j, j] - L[j, :j] @ L[j, :j])
        for i in range(j + 1, n):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
    return 2 * np.log(np.diag(L)).sum() + L[-1, 0]


@program(lambda rng: (spd(rng, 4), normal(rng, 4)), (0, 1))
def back_substitution(U, b):
    x = np.empty(len(b))
    for i in range(len(b) - 1, -1, -1):
        x[i] = (b[i] - U[i, i + 1 :] @ x[i + 1 :]) / U[i, i]
    return np.sum(x**2)


@program(lambda rng: (rng.uniform(0.2, 0.8), rng.uniform(2.0, 3.2), size(rng)), (0, 1))
def append_then_array(x0, r, n):
    orbit = [x0]
    for _ in range(n):
        orbit.append(r * orbit[-1] * (1 - orbit[-1]))
    return np.array(orbit).var()


@program(lambda rng: (normal(rng, 3), 0.5 * normal(rng, 3, 3), size(rng)), (0, 1))
def trajectory_of_arrays(u, A, n):
    history = []
    for _ in range(n):
        u = u + 0.1 * np.sin(A @ u)
        history.append(u)
    return np.sum(np.diff(np.vstack(history), axis=0) ** 2)


@program(lambda rng: (positive(rng, 2), normal(rng, 8), int(rng.integers(0, 8))), (0, 1))
def value_live_across_loop(sides, stress, layers):
    area = sides[0] * sides[1]
    force = 0.25
    for k in range(layers):
        force += stress[k] ** 2
    return area * force


@program(lambda rng: (normal(rng), normal(rng), size(rng)), (0, 1))
def chebyshev_recurrence(x, scale, n):
    x = math.tanh(x)
    prev, cur = 1.0, x
    for _ in range(n):
        prev, cur = cur, 2 * x * cur - prev
    return scale * cur


@program(lambda rng: (normal(rng, 6),))
def insertion_sort(x):
    a = x.copy()
    for i in range(1, a.size):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return sum(k * v**2 for k, v in enumerate(a))


@program(lambda rng: (normal(rng, 4), normal(rng, 3)), (0, 1))
def time_warping_cost(s, t):
    D = np.full((len(s) + 1, len(t) + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            D[i, j] = (s[i - 1] - t[j - 1]) ** 2 + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D[-1, -1]

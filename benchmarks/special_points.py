"""What a gradient costs at a special point, over its cost at an ordinary one.

python -m benchmarks.special_points
"""

from __future__ import annotations

from time import perf_counter

import benchmarks.race  # noqa: F401  (first, as it sets the number of threads)

import numpy as np  # isort: skip
import undertow as ut  # isort: skip

RNG = np.random.default_rng(0)
DESIGN, LABELS = RNG.normal(size=(5000, 50)), RNG.integers(0, 2, 5000).astype(float)
POINTS, BODY = RNG.normal(size=(200, 3)), RNG.normal(size=(20_000, 3))
LOG_DENSITIES, WEIGHTS = RNG.normal(size=(10_000, 3)), RNG.normal(size=(40, 40))


def cross_entropy(w):
    z = DESIGN @ w
    return np.sum(np.maximum(z, 0) - z * LABELS + np.log1p(np.exp(-np.abs(z))))


def lasso(w):
    return np.sum((DESIGN @ w - LABELS) ** 2) + np.sum(np.abs(w))


def rotation(w):
    angle, moved = np.linalg.norm(w), BODY
    if angle > 1e-12:
        side = np.cross(w / angle, BODY)
        moved = BODY + np.sin(angle) * side + (1 - np.cos(angle)) * np.cross(w / angle, side)
    return np.sum(np.sin(moved + 1))


def mixture(p):
    return np.sum(np.log(np.sum(np.exp(np.log(p) + LOG_DENSITIES), axis=1)))


def log_strain(f):
    values, vectors = np.linalg.eigh(f.T @ f)
    return np.sum(WEIGHTS * ((vectors * np.log(values)) @ vectors.T))


def kernel_sum(x, floor):
    return np.sum(np.exp(-np.sqrt(np.sum((x[:, None] - x) ** 2, axis=-1) + floor)))


# A function, its arguments at a special point, and ordinary ones.
CASES = {
    "kinks that cancel": (cross_entropy, [np.zeros(50)], [np.full(50, 0.01)]),
    "true kinks": (lasso, [np.zeros(50)], [np.full(50, 0.01)]),
    "an arm for one point": (rotation, [np.zeros(3)], [np.full(3, 0.1)]),
    "the edge of a domain": (mixture, [np.array([0.5, 0.5, 0])], [np.array([0.5, 0.3, 0.2])]),
    "repeated eigenvalues": (log_strain, [np.eye(40)], [np.eye(40) + WEIGHTS / 50]),
    "lasting ties": (kernel_sum, [POINTS, 0.0], [POINTS, 1e-3]),
}


def best_time(gradient, args):
    best = float("inf")
    for _ in range(100):
        start = perf_counter()
        gradient(*args)
        best = min(best, perf_counter() - start)
    return best


def main():
    print(f"{'':22} {'ordinary, µs':>12} {'ratio':>6}")
    for name, (f, special, ordinary) in CASES.items():
        usual, slower = (best_time(ut.grad(f), args) for args in (ordinary, special))
        print(f"{name:22} {usual * 1e6:12.0f} {slower / usual:6.2f}", flush=True)


if __name__ == "__main__":
    main()

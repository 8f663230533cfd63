"""What a gradient costs at a special point, over its cost at an ordinary one.

python -m benchmarks.special_points
"""

from __future__ import annotations

from time import perf_counter

import benchmarks.race  # noqa: F401  (first, as it sets the number of threads)

import numpy as np  # isort: skip
import undertow as ut  # isort: skip


def cross_entropy(w, design, labels):
    z = design @ w
    return np.sum(np.maximum(z, 0) - z * labels + np.log1p(np.exp(-np.abs(z))))


def lasso(w, design, labels):
    return np.sum((design @ w - labels) ** 2) + np.sum(np.abs(w))


def rotation(w, body):
    angle, moved = np.linalg.norm(w), body
    if angle > 1e-12:
        side = np.cross(w / angle, body)
        moved = body + np.sin(angle) * side + (1 - np.cos(angle)) * np.cross(w / angle, side)
    return np.sum(np.sin(moved + 1))


def mixture(p, log_densities):
    return np.sum(np.log(np.sum(np.exp(np.log(p) + log_densities), axis=1)))


def log_strain(f, weights):
    values, vectors = np.linalg.eigh(f.T @ f)
    return np.sum(weights * ((vectors * np.log(values)) @ vectors.T))


def kernel_sum(x, floor):
    return np.sum(np.exp(-np.sqrt(np.sum((x[:, None] - x) ** 2, axis=-1) + floor)))


def cases(rows):
    """A function, its arguments at a special point, and ordinary ones."""
    rng, side = np.random.default_rng(0), round(rows**0.5)
    data = rng.normal(size=(rows, 50)), rng.integers(0, 2, rows).astype(float)
    weights = (np.zeros(50), *data), (np.full(50, 0.01), *data)
    body, points = rng.normal(size=(rows, 3)), rng.normal(size=(3 * side, 3))
    identity, matrix = np.eye(side // 2), rng.normal(size=(side // 2, side // 2))
    return {
        "kinks that cancel": (cross_entropy, *weights),
        "true kinks": (lasso, *weights),
        "an arm for one point": (rotation, (np.zeros(3), body), (np.full(3, 0.1), body)),
        "the edge of a domain": (mixture, (np.array([0.5, 0.5, 0]), body), (np.ones(3) / 3, body)),
        "repeated eigenvalues": (
            log_strain,
            (identity, matrix),
            (identity + matrix / side, matrix),
        ),
        "lasting ties": (kernel_sum, (points, 0.0), (points, 1e-3)),
    }


def best_time(gradient, args):
    best = float("inf")
    for _ in range(30):
        start = perf_counter()
        gradient(*args)
        best = min(best, perf_counter() - start)
    return best


def main():
    print(f"{'':22} {'rows':>8} {'ordinary, µs':>12} {'ratio':>6}")
    for rows in (5000, 200_000):
        for name, (f, special, ordinary) in cases(rows).items():
            usual, slower = (best_time(ut.grad(f), args) for args in (ordinary, special))
            print(f"{name:22} {rows:8} {usual * 1e6:12.0f} {slower / usual:6.2f}", flush=True)


if __name__ == "__main__":
    main()

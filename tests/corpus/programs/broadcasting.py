"""Elementwise operations on operands of different shapes and types."""

import numpy as np

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (normal(rng, size(rng), 2), positive(rng, 2)), (0, 1))
def rbf_gram(X, lengths):
    d = (X[:, None, :] - X[None, :, :]) / lengths
    return np.exp(-0.5 * (d**2).sum(-1)).sum()


@program(
    lambda rng: (normal(rng, 3, 1), normal(rng, 4), normal(rng), normal(rng, 1, 1, 1)), (0, 1, 2, 3)
)
def column_row_and_scalar(col, row, s, one):
    return np.sum(np.tanh(col * row + s) / (2 + one**2))


@program(
    lambda rng: (normal(rng, 3, 4), normal(rng, rng.choice([1, 3]), rng.choice([1, 4]))), (0, 1)
)
def axis_is_sometimes_length_one(a, b):
    return np.sum(np.sin(a * b) + b)


@program(lambda rng: (normal(rng, 3), normal(rng)), (0, 1))
def assignment_broadcasts(row, corner):
    grid = np.empty((4, 3))
    grid[:] = row
    grid[2:, 1:] = corner
    grid[1:3] += row[:2, np.newaxis] ** 2
    return np.sum(grid**3)


@program(lambda rng: (normal(rng, 2), positive(rng)), (0, 1))
def gaussian_on_meshgrid(centre, width):
    X, Y = np.meshgrid(np.linspace(-width, width, 5), np.linspace(-1, 1, 4))
    return np.mean(np.exp(-((X - centre[0]) ** 2 + (Y - centre[1]) ** 2) / width))


@program(lambda rng: (normal(rng, 3, 4), positive(rng, 4)), (0, 1))
def clipping_with_active_bounds(x, bound):
    y = np.clip(x, -bound, bound) + np.maximum(x, 0.3 * bound) * np.minimum(x, 0)
    return np.sum(y * np.sign(x) + np.where(x > 1, bound, x**2))


@program(lambda rng: (positive(rng, 3), normal(rng, 2, 1)), (0, 1))
def binary_ufuncs(a, b):
    out = np.arctan2(b, a) + np.hypot(a, b) * np.power(a, b) + np.logaddexp(a, b)
    return np.sum(out) + np.sum(np.subtract.outer(a, a) ** 2 * np.cbrt(a))


@program(lambda rng: (normal(rng, 5), rng.integers(1, 5, 5)))
def integer_and_boolean_operands(x, k):
    return np.sum(x**k / k + (k // 2) * x + (x > 0) * x + [1, 2, 3, 4, 5] * x)

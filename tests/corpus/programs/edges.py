"""Singular points, degenerate shapes and other precisions."""

import numpy as np

from tests.corpus.programs import normal, positive, program


@program(lambda rng: (normal(rng, 6),))
def where_guards_sqrt_and_log(x):
    with np.errstate(invalid="ignore"):
        return np.sum(np.where(x > 0.2, np.sqrt(x) * np.log(x), x**2))


@program(lambda rng: (normal(rng, 4), np.array([2.0, 0.0, 0.5, 0.0])))
def where_guards_division(x, volume):
    return np.sum(np.where(volume > 0, x**2 / volume, 0.0))


@program(lambda rng: (np.array([0.0, normal(rng)]), normal(rng, 4)), (0, 1))
def zeroth_power_at_zero(x, c):
    return sum(c[k] * np.sum(x**k) for k in range(4)) + np.sum(x[:, None] ** np.arange(3.0))


@program(lambda rng: (positive(rng) + 1, np.array([0.0, 0.4, 1.7])))
def exponent_with_zero_base(hill, dose):
    return np.sum(dose**hill / (1 + dose**hill))


@program(lambda rng: (np.zeros(3), normal(rng, 3)), (0, 1), second_order=False)
def squared_norm_at_zero(w, g):
    return np.linalg.norm(w) ** 2 + w @ g


@program(lambda rng: (np.array([0.0, 800.0, -800.0, normal(rng)]),))
def softplus_at_zero(x):
    return np.sum(np.logaddexp(0.0, x) * [1.0, 0.01, 1.0, 1.0])


@program(lambda rng: (normal(rng, 4, 2),), second_order=False)
def self_distance_overwritten(pos):
    r = np.sqrt(((pos[:, None] - pos) ** 2).sum(axis=-1))
    np.fill_diagonal(r, np.inf)
    return np.sum(1 / (r + 0.5))


@program(lambda rng: (np.array([[1.0, 2.0], [2.0, 4.0]]) * rng.integers(1, 4),), second_order=False)
def determinant_of_singular_matrix(A):
    return np.linalg.det(A)


@program(lambda rng: (normal(rng, 3), np.zeros(0), np.zeros((0, 3))), (0, 1, 2))
def empty_arrays(x, extra, constraints):
    joined = np.concatenate([x, extra])
    return np.sum(joined**2) * np.prod(extra) + np.sum((constraints @ x) ** 2) + x[3:].sum()


@program(lambda rng: (np.array(normal(rng)), np.float64(positive(rng))), (0, 1))
def zero_dimensional_arrays(a, b):
    acc = np.zeros(())
    acc += a * b
    a[...] = np.sin(a)
    return acc[()] * a + np.atleast_1d(b)[0]


@program(lambda rng: (normal(rng, 3), normal(rng, 2, 2), normal(rng), 3, None), (0, 1, 2, 3, 4))
def unused_arguments(x, unused, also_unused, n, nothing):
    return n * x[1] ** 2


@program(lambda rng: (normal(rng, 3),))
def result_is_piecewise_constant(x):
    return float(np.sum(x > 0)) + np.round(x).sum() + len(x)


@program(
    lambda rng: (normal(rng, 3, 3).astype("f4"), normal(rng, 3).astype("f4")), (0, 1), float32=True
)
def single_precision(W, x):
    h = np.zeros(3, dtype=np.float32)
    for _ in range(2):
        h[:] = np.tanh(0.5 * (W @ x) + h)
    return np.sum(h * x)


@program(lambda rng: (normal(rng, 4).astype("f4"), normal(rng, 4)), (0, 1), float32=True)
def mixed_precision(low, high):
    low += np.sin(high).astype(np.float32)
    return np.sum(low * high)


@program(lambda rng: (3 * normal(rng, 4),))
def integer_buffer_truncates(x):
    whole = np.zeros(4, dtype=int)
    whole[:] = x
    whole[0] = x[1] * 2
    return np.sum(whole * x**2)

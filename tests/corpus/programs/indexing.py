"""Fancy indices, masks, gathers and scatters."""

import numpy as np

from tests.corpus.programs import normal, positive, program


@program(lambda rng: (normal(rng, 3), rng.integers(0, 3, 8), normal(rng, 8)))
def repeated_gather(effects, group, y):
    return np.sum((y - effects[group]) ** 2)


@program(lambda rng: (normal(rng, 7), rng.integers(0, 3, 7)))
def scatter_add(charge, cell):
    rho = np.zeros(3)
    np.add.at(rho, cell, charge)
    np.subtract.at(rho, (cell + 1) % 3, 0.5 * charge**2)
    return np.sum(rho**2)


@program(lambda rng: (normal(rng, 6), rng.integers(0, 3, 6)))
def fancy_plus_equals_keeps_the_last(v, idx):
    acc = v[:3] ** 2
    acc[idx] += v
    return np.sum(np.sin(acc))


@program(lambda rng: (normal(rng, 8), positive(rng)), (0, 1))
def mask_assignment(x, leak):
    y = x.copy()
    negative = y < 0
    y[negative] = leak * np.expm1(y[negative])
    y[y > 1] = 1.0
    y[~negative] *= leak
    return np.sum(y * x)


@program(lambda rng: (normal(rng, 3, 4),))
def mask_selection(a):
    kept = a[(a > -0.3) & (a < 1.5)]
    return np.sum(kept**2) / (kept.size + 1)


@program(lambda rng: (normal(rng, 4, 3), rng.integers(0, 3, 4)))
def cross_entropy_pick(logits, labels):
    z = logits - logits.max(axis=1, keepdims=True)
    logp = z - np.log(np.exp(z).sum(axis=1))[:, None]
    return -logp[np.arange(len(labels)), labels].mean()


@program(lambda rng: (normal(rng, 4, 4), rng.permutation(4)[:2]))
def submatrix_by_ix(K, free):
    M = np.zeros((4, 4))
    M[np.ix_(free, free)] = K[np.ix_(free, free)] ** 2
    return np.sum(M @ K)


@program(lambda rng: (normal(rng, 6),))
def packed_triangle(theta):
    L = np.zeros((3, 3))
    L[np.tril_indices(3)] = theta
    cov = L @ L.T
    return cov[np.triu_indices(3, k=1)].sum() + np.trace(cov)


@program(lambda rng: (normal(rng, 2, 3, 3),))
def mixed_basic_and_fancy(t):
    a = t[[0, 1], :, [2, 0]]
    b = t[..., None, -1][:, ::-1, 0]
    return np.sum(a * b) + t[-1, 1][[0, 0, -1]].prod()


@program(lambda rng: (normal(rng, 3, 4),))
def top_two_per_row(scores):
    order = np.argsort(-scores, axis=1)[:, :2]
    best = np.take_along_axis(scores, order, axis=1)
    return np.sum((best[:, 0] - best[:, 1]) ** 2) + np.take(scores, [1, 5, 5]).sum()


@program(lambda rng: (rng.uniform(0, 3.9, 4), normal(rng, 5)), (0, 1))
def index_computed_from_position(x, table):
    i = np.floor(x).astype(int)
    w = x - i
    return np.sum(((1 - w) * table[i] + w * table[i + 1]) ** 2)


@program(lambda rng: (normal(rng, 8), rng.integers(0, 4, 8)))
def group_means_by_bincount(values, group):
    sums = np.bincount(group, weights=values, minlength=4)
    counts = np.bincount(group, minlength=4)
    (present,) = np.nonzero(counts)
    return np.sum((sums[present] / counts[present]) ** 2)

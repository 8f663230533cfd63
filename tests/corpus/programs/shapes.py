"""Building, joining, splitting and rearranging arrays."""

import numpy as np

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (normal(rng), normal(rng, 2)), (0, 1))
def matrix_from_nested_lists(angle, v):
    c, s = np.cos(angle), np.sin(angle)
    T = np.array([[c, -s, v[0]], [s, c, v[1]], [0, 0, 1]])
    return np.sum((T @ T @ [1.0, 2.0, 1.0]) ** 2)


@program(lambda rng: (normal(rng, 3), normal(rng, 3), normal(rng)), (0, 1, 2))
def joins(a, b, s):
    line = np.concatenate([[0.0], a, [s], b[::-1]])
    table = np.column_stack((a, b, np.ones(3)))
    rest = np.append(np.hstack([a, s]), np.r_[b, 1.0])
    return line @ rest + np.sum(table @ np.stack([a, b, a * b], axis=-1))


@program(lambda rng: (normal(rng, 13), normal(rng, 4, 2)))
def unpack_flat_weights(theta, X):
    W, b, v, c = np.split(theta, [6, 9, 12])
    return np.mean((np.tanh(X @ W.reshape(2, -1) + b) @ v + c) ** 2)


@program(lambda rng: (normal(rng, 2, 3, 2),))
def axis_shuffles(t):
    a = np.moveaxis(t, 0, -1).reshape(3, 4)
    b = t.transpose(1, 0, 2).swapaxes(1, 2)[::-1].reshape(3, 4, order="F")
    return np.sum(np.squeeze(np.expand_dims(a, 1)) * np.flip(b, axis=1) ** 2)


@program(lambda rng: (normal(rng, 3, 4),))
def periodic_laplacian(u):
    lap = sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u
    return np.sum(lap**2)


@program(lambda rng: (normal(rng, size(rng)),))
def padding_modes(x):
    edge, mirror, zero = np.pad(x, 2, mode="edge"), np.pad(x, (3, 1), "reflect"), np.pad(x, (0, 4))
    return np.sum(edge * mirror + np.sin(zero + edge))


@program(lambda rng: (normal(rng, 3), normal(rng, 2, 2)), (0, 1))
def tiles_and_blocks(v, B):
    long = np.tile(v, 2) * np.repeat(v, [1, 3, 2])
    big = np.block([[B, np.eye(2)], [np.zeros((2, 2)), B.T]]) + np.kron(B, B) + np.diag(v, 1)
    return long[1:5] @ big @ long[:4]


@program(lambda rng: (normal(rng, 8), normal(rng, 3)), (0, 1))
def convolutions(signal, kernel):
    smooth = np.convolve(signal, kernel, mode="same")
    windows = np.lib.stride_tricks.sliding_window_view(smooth, 3)
    return np.correlate(signal, kernel, "valid") @ windows.mean(axis=1)


@program(lambda rng: (rng.uniform(0, 7, 5), np.cumsum(positive(rng, 5)), normal(rng, 5)), (0, 1, 2))
def table_lookup(x, knots, values):
    return np.sum(np.interp(x, knots, values) ** 2)

"""Writes to buffers and to the arguments themselves."""

import numpy as np

from tests.corpus.programs import normal, positive, program, size, spd


@program(lambda rng: (normal(rng, 3),))
def residual_vector_filled(p):
    r = np.zeros(3)
    r[0] = p[0] ** 2 + p[1] - 1
    r[1] = np.exp(p[1]) * p[2]
    r[2] = r[0] * r[1]
    return r @ r


@program(lambda rng: (normal(rng, size(rng)), rng.uniform(0.2, 0.8)), (0, 1))
def smoothing_into_empty(x, alpha):
    s = np.empty_like(x)
    s[0] = x[0]
    for t in range(1, len(x)):
        s[t] = alpha * x[t] + (1 - alpha) * s[t - 1]
    return np.mean((x[1:] - s[:-1]) ** 2)


@program(lambda rng: (normal(rng, 5), positive(rng, 5)), (0, 1))
def ufunc_out_chain(x, y):
    tmp = np.empty(5)
    np.multiply(x, y, out=tmp)
    np.sin(tmp, out=tmp)
    np.add(tmp, x, tmp)
    np.multiply(tmp, tmp, out=tmp)
    return tmp.sum()


@program(lambda rng: (normal(rng, 3, 3), normal(rng, 3)), (0, 1))
def matmul_out_reused(A, v):
    a, b = v.copy(), np.empty(3)
    for _ in range(3):
        np.dot(A, a, out=b)
        np.matmul(A.T, b, out=a)
        a /= np.linalg.norm(a)
    return b @ b


@program(lambda rng: (positive(rng, 5), positive(rng)), (0, 1))
def augmented_assignments(x, c):
    y = np.ones(5)
    y += x
    y *= y
    y -= c
    y /= x
    y **= 2
    return y.mean()


@program(lambda rng: (normal(rng, size(rng)),))
def centres_its_argument(x):
    x -= x.mean()
    x *= 1.5
    return np.sum(x**4)


def _flux(out, u, speed):
    out[:] = speed * u * u


@program(lambda rng: (normal(rng, 4), normal(rng, 4), positive(rng)), (0, 1, 2))
def output_argument(out, u, speed):
    _flux(out, u, speed)
    return np.sum(np.sqrt(1 + out))


@program(lambda rng: (normal(rng, 4), np.zeros(4)))
def scratch_argument_not_differentiated(x, work):
    work[:] = np.exp(x)
    work[1:] *= x[:-1]
    return work @ work


@program(lambda rng: (normal(rng, 3), positive(rng, 1)), (0, 1))
def overwritten_after_read(x, gain):
    result = np.sum(x**2) * gain[0]
    gain[0] += 50.0
    x.fill(0.0)
    return result


@program(lambda rng: (normal(rng, 7), rng.uniform(0.1, 0.4)), (0, 1))
def double_buffer_swap(u0, nu):
    u, new = u0.copy(), np.zeros(len(u0))
    for _ in range(5):
        new[1:-1] = u[1:-1] + nu * (u[2:] - 2 * u[1:-1] + u[:-2])
        new[0], new[-1] = new[1], 0.0
        u, new = new, u
    return np.sum(u**2)


@program(lambda rng: (normal(rng, 4, 4), normal(rng, 4)), (0, 1))
def elimination_with_pivoting(A, b):
    n = len(b)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        A[[k, p]] = A[[p, k]]
        b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            m = A[i, k] / A[k, k]
            A[i, k:] -= m * A[k, k:]
            b[i] -= m * b[k]
    return A[-1, -1] * b[-1]


@program(lambda rng: (normal(rng, 4, 4), normal(rng, 4, 4)), (0, 1))
def gauss_seidel_sweeps(phi, source):
    for _ in range(3):
        for i in range(1, 3):
            for j in range(1, 3):
                around = phi[i - 1, j] + phi[i + 1, j] + phi[i, j - 1] + phi[i, j + 1]
                phi[i, j] = 0.25 * (around - source[i, j])
    return (phi**2).sum()


@program(lambda rng: (normal(rng, 6), positive(rng, 6)), (0, 1))
def conditional_ufunc_write(x, y):
    out = 0.5 * y
    np.divide(y, x, out=out, where=np.abs(x) > 0.5)
    np.copyto(out, x**2, where=y > 1.5)
    np.clip(out, -2.0, 2.0, out=out)
    return out @ y


@program(lambda rng: (spd(rng, 3), positive(rng, 3)), (0, 1))
def diagonal_writes(K, noise):
    M = K.copy()
    M[np.diag_indices_from(M)] += noise
    M.flat[::4] *= 1.1
    first = np.sum(M @ M)
    np.fill_diagonal(M, noise[0])
    return first + np.sum(M**3)


@program(lambda rng: (normal(rng, 6),))
def sorts_its_argument(x):
    lead = x[0]
    x.sort()
    return lead * np.sum(np.diff(x) ** 2)

"""Products, einsum, np.linalg and scipy.linalg."""

import numpy as np
import scipy.linalg as sla

from tests.corpus.programs import normal, positive, program, spd

DESIGN = np.vander(np.linspace(-1, 1, 5), 3)


@program(lambda rng: (normal(rng, 3),))
def constant_dot_method(beta):
    fitted = DESIGN.dot(beta)
    return DESIGN.T.dot(fitted).dot(beta)


@program(lambda rng: (normal(rng, 2, 2, 3), normal(rng, 3, 2), normal(rng, 2)), (0, 1, 2))
def batched_products(A, B, v):
    return np.sum((A @ B @ v) ** 2) + np.sum(np.tensordot(A, B, axes=([1, 2], [1, 0])) * v)


@program(lambda rng: (normal(rng, 3, 3), normal(rng, 2, 3)), (0, 1))
def einsum_forms(M, X):
    quad = np.einsum("bi,ij,bj->b", X, M, X)
    diag = np.einsum("ii->i", M)
    return quad @ np.einsum("...i,i", X, diag) + np.einsum("ii", M) ** 2


@program(lambda rng: (normal(rng, 3), normal(rng, 3), normal(rng, 3)), (0, 1, 2))
def dihedral_angle(b1, b2, b3):
    n1, n2 = np.cross(b1, b2), np.cross(b2, b3)
    return np.arctan2(np.linalg.norm(b2) * np.inner(b1, n2), np.vdot(n1, n2))


@program(lambda rng: (spd(rng, 3), normal(rng, 3), normal(rng, 3, 2)), (0, 1, 2))
def solve_and_inverse(A, b, B):
    return np.linalg.solve(A, b) @ np.linalg.solve(A.T, B)[:, 1] + np.trace(np.linalg.inv(A))


@program(lambda rng: (normal(rng, 3, 3),))
def determinants(F):
    sign, logdet = np.linalg.slogdet(F + 3 * np.eye(3))
    return (np.linalg.det(F) - 1) ** 2 + sign * logdet + np.linalg.matrix_power(F, 3)[0, 1]


@program(lambda rng: (spd(rng, 3), normal(rng, 3)), (0, 1))
def cholesky_reads_one_triangle(cov, r):
    L = np.linalg.cholesky(cov)
    z = sla.solve_triangular(L, r, lower=True)
    return 0.5 * z @ z + np.sum(np.log(L.diagonal()))


@program(lambda rng: (normal(rng, 3, 3),))
def ground_state(H):
    energies, states = np.linalg.eigh((H + H.T) / 2)
    return energies[0] + np.sum(states[:, 0] ** 4) + np.linalg.eigvalsh(H @ H.T)[-1]


@program(lambda rng: (normal(rng, 4, 3),))
def low_rank_part(A):
    U, s, Vt = np.linalg.svd(A, full_matrices=False)
    best = s[0] * np.outer(U[:, 0], Vt[0])
    return s.sum() + np.sum(best**3)


@program(lambda rng: (normal(rng, 5, 2), normal(rng, 5)), (0, 1))
def least_squares_three_ways(X, y):
    Q, R = np.linalg.qr(X)
    beta = np.linalg.lstsq(X, y, rcond=None)[0]
    return beta @ np.linalg.solve(R, Q.T @ y) + np.sum(np.linalg.pinv(X) @ y)


@program(lambda rng: (spd(rng, 3), normal(rng, 3)), (0, 1))
def factor_once_solve_twice(A, b):
    x = sla.cho_solve(sla.cho_factor(A), b)
    lu = sla.lu_factor(A)
    return sla.lu_solve(lu, sla.lu_solve(lu, x)) @ sla.solve(A, b)


@program(lambda rng: (positive(rng, 3), positive(rng)), (0, 1))
def rate_matrix_exponential(k, t):
    Q = np.array([[-k[0], k[0], 0], [k[1], -k[1] - k[2], k[2]], [0, 0, 0]])
    return sla.expm(Q * t)[0, 2]


@program(lambda rng: (positive(rng, 4), normal(rng, 4)), (0, 1))
def banded_system(diagonal, rhs):
    ab = np.zeros((3, 4))
    ab[0, 1:] = -1
    ab[1] = 2 + diagonal
    ab[2, :-1] = -diagonal[1:] / 2
    return np.sum(sla.solve_banded((1, 1), ab, rhs) ** 2)

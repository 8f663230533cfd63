"""Complex and generalised spectra, matrix equations, and their sparse relatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh, expm_multiply, splu

import undertow as ut
from tests.support import check

A, B, C = np.random.default_rng(4).normal(size=(3, 4, 4))
EYE, START = np.eye(4), np.cos(np.arange(12.0))


def projector(vector):
    return np.outer(vector, vector.conj())


def rightmost(values, vectors):
    k = np.argmax(values.real + 0.01 * values.imag)
    return values[k] + projector(vectors[:, k])


DENSE = {
    "complex eigenvalues": lambda a: np.exp(np.linalg.eigvals(a) * (0.3 + 0.2j)),
    "complex eigenvectors": lambda a: rightmost(*np.linalg.eig(a)),
    "complex matrix": lambda a: rightmost(*linalg.eig(a + 1j * B @ a)),
    "pencil": lambda a: np.exp(0.1j * linalg.eigvals(a, B + a @ a.T + 3 * EYE)),
    "symmetric pencil": lambda a: linalg.eigh(a + a.T, a @ a.T + EYE)[0],
    "singular values": lambda a: np.linalg.svd(a[:3] + 1j * B[:3], compute_uv=False),
    "singular vectors": lambda a: projector(np.linalg.svd(a + 1j * B)[0][:, 1]),
    "determinant": lambda a: sum(np.linalg.slogdet(a + 1j * B)),
    "continuous Riccati": lambda a: linalg.solve_continuous_are(a, a[:, :2] + 1, EYE, EYE[:2, :2]),
    "discrete Riccati": lambda a: linalg.solve_discrete_are(a / 3, B, a @ a.T, EYE + a.T @ a),
    "continuous Lyapunov": lambda a: linalg.solve_continuous_lyapunov(a - 4 * EYE, a @ a.T),
    "discrete Lyapunov": lambda a: linalg.solve_discrete_lyapunov(a / 5, a @ a.T),
    "Sylvester": lambda a: linalg.solve_sylvester(a + 5 * EYE, a @ B, C * a),
}


@pytest.mark.parametrize(
    "modes", [["reverse"], pytest.param(["forward", "second"], marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("name", DENSE)
def test_dense(name, modes):
    check(lambda a: np.sum(np.sin(np.real((1 + 0.4j) * DENSE[name](a)))), A, modes=modes)


def chain(d):
    return sparse.diags([-d[1:] / 2, 2 + d * d, -d[1:] / 2], [-1, 0, 1], format="csc")


def lowest(d):
    values, vectors = eigsh(chain(d), 2, chain(d / 3), which="SA", v0=START, tol=1e-14)
    return values.sum() + vectors[:, 0] ** 2 @ START


def factors(d):
    found = splu(chain(d) + sparse.csc_array(5 * np.eye(12, k=-3)))
    return np.log(abs(found.U.diagonal())).sum() + np.sin(found.L @ START).sum()


SPARSE = {
    "pairs": lowest,
    "shifted values": lambda d: eigsh(chain(d), 3, sigma=0, return_eigenvectors=False).sum(),
    "factors": factors,
    "exponential": lambda d: expm_multiply(-chain(d), d, 0, 2 * d[0], 3)[:, 4].sum(),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse(name):
    check(SPARSE[name], np.cos(np.arange(12.0) ** 2), modes=["reverse", "forward"])


def test_a_repeated_pair_has_a_value_but_no_vector():
    def pairs(t):
        return eigsh(sparse.diags(np.append(np.arange(10.0), [20, 20]) * t), 2, v0=START)

    assert_allclose(ut.grad(lambda t: pairs(t)[0].sum())(1.5), 40)
    with pytest.raises(ut.UnsupportedError, match="repeated"):
        ut.grad(lambda t: pairs(t)[1][-1, 0] ** 2)(1.5)


def test_the_singular_values_of_a_complex_diagonal_have_a_curvature():
    def f(a):
        return np.sum(np.linalg.svd(np.diag([1, 2j, 3, -4]) + a * 1j, compute_uv=False) ** 3)

    check(f, 0 * A, modes=["reverse", "second"])


def test_a_phase_that_follows_no_rule_is_refused():
    with pytest.raises(ut.UnsupportedError, match="phase"):
        ut.grad(lambda a: linalg.eig(a + 1j * C, B + 3 * EYE)[1].real.sum())(A)

"""SciPy's iterative linear solvers inside a differentiated function."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, bicgstab, cg, gmres, spilu

import undertow as ut
from tests.solvers.checking import agrees
from tests.support import concretely, numbers

N = 6
WEIGHTS = numbers(N)


def dense(p, drift):
    return np.diag(2 + p[0] * WEIGHTS) - p[1] * (np.eye(N, k=1) + (1 + drift) * np.eye(N, k=-1))


def sparse(p, drift):
    side = -p[1] * np.ones(N - 1)
    bands = [(1 + drift) * side, 2 + p[0] * WEIGHTS, side]
    return scipy.sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")


def stencil(v, p, drift):
    out = (2 + p[0] * WEIGHTS) * v
    out[:-1] -= p[1] * v[1:]
    out[1:] -= (1 + drift) * p[1] * v[:-1]
    return out


def matrix_free(p, drift):
    return LinearOperator((N, N), matvec=lambda v: stencil(v, p, drift))


class Subclassed(LinearOperator):
    def __init__(self, p, drift):
        super().__init__(float, (N, N))
        self.p, self.drift = p, drift

    def _matvec(self, v):
        return stencil(v, self.p, self.drift)


def wrapped(p, drift):
    return aslinearoperator(dense(p, drift))


def exact(p, drift):
    return np.sum(np.linalg.solve(dense(p, drift), p[2] * WEIGHTS**2) ** 2)


@pytest.mark.parametrize(
    ("solver", "drift", "build"),
    [
        (cg, 0.0, dense),
        (cg, 0.0, matrix_free),
        (gmres, 0.7, sparse),
        (gmres, 0.7, Subclassed),
        (bicgstab, 0.7, wrapped),
    ],
)
def test_against_a_dense_solve(solver, drift, build):
    def f(p):
        x, info = solver(build(p, drift), p[2] * WEIGHTS**2, x0=p[0] * WEIGHTS, rtol=1e-11)
        assert info == 0
        return np.sum(x**2)

    agrees(f, lambda p: exact(p, drift), [1, 0.8, 2])


FIXED = np.array([1, 0.8, 2])
FACTORS = spilu(sparse(FIXED, 0.7).tocsc())


@pytest.mark.parametrize(
    "precondition",
    [
        lambda A: np.diag(1 / np.diag(A)),
        lambda A: LinearOperator((N, N), FACTORS.solve, dtype=float),
    ],
)
def test_a_preconditioner(precondition):
    def f(p):
        A = dense(p, 0.7)
        return np.sum(gmres(A, p[2] * WEIGHTS**2, M=precondition(A), rtol=1e-11, restart=4)[0] ** 2)

    agrees(f, lambda p: exact(p, 0.7), FIXED, second_order=[])


def test_a_callback_runs_as_in_a_plain_call():
    A = aslinearoperator(dense(FIXED, 0.0))

    def f(b, seen):
        return cg(A, b, rtol=1e-10, callback=lambda x: seen.append(x[0]))[0][0]

    ours, plain = [], []
    value, gradient = ut.value_and_grad(f)(WEIGHTS, ours)
    assert value == f(WEIGHTS, plain) and ours == plain
    assert gradient == pytest.approx(np.linalg.inv(A.A)[0])


@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
def test_what_has_no_derivative_is_an_error(wrap):
    with pytest.raises(ut.UnsupportedError, match="cg did not converge, so"):
        ut.grad(wrap(lambda p: cg(dense(p, 0.0), WEIGHTS, maxiter=1)[0][0]))(FIXED)
    singular = np.array([[1.0, -1.0], [-1.0, 1.0]])
    with pytest.raises(ut.UnsupportedError, match="for the derivative"):
        ut.grad(wrap(lambda b: gmres(singular, b)[0][0]))(np.array([1.0, -1.0]))


DIAGONAL = np.array([1.0, 2.0, 4.0])
EIGENVECTOR = np.array([1.0, 0.0, 0.0])  # one iteration solves for it, and sees nothing else


@pytest.mark.parametrize("name", "bicg cgs gcrotmk lgmres lsmr lsqr minres qmr tfqmr".split())
def test_a_solve_that_ends_early_has_the_solution_s_derivative(name):
    solver = getattr(scipy.sparse.linalg, name)
    gradient = ut.grad(lambda b: solver(np.diag(DIAGONAL), b)[0].sum(), backend="eager")
    assert gradient(EIGENVECTOR) == pytest.approx(1 / DIAGONAL, rel=1e-4)


@pytest.mark.parametrize("name", "bicg gcrotmk lgmres minres qmr".split())
def test_the_other_solvers(name):
    drift, solver = 0.0 if name == "minres" else 0.7, getattr(scipy.sparse.linalg, name)

    def f(p):
        return np.sum(solver(sparse(p, drift), p[2] * WEIGHTS**2, rtol=1e-11)[0] ** 2)

    agrees(f, lambda p: exact(p, drift), FIXED, second_order=["traced"], compiles=False)


@pytest.mark.parametrize("name", ["lsqr", "lsmr"])
@pytest.mark.parametrize("part", [np.s_[:, :4], np.s_[:4]], ids=["tall", "wide"])
@pytest.mark.parametrize("damped", [0, 1])
def test_least_squares(name, part, damped):
    solver = getattr(scipy.sparse.linalg, name)

    def f(p):
        A = sparse(p, 0.7)[part]
        return solver(A, p[2] * WEIGHTS[: A.shape[0]], damped * p[0], 1e-12, 1e-12)[0].sum()

    def closed(p):
        A = dense(p, 0.7)[part]
        b, ridge = p[2] * WEIGHTS[: len(A)], (damped * p[0]) ** 2 * np.eye(4)
        if len(A) == 4:
            return np.sum(A.T @ np.linalg.solve(A @ A.T + ridge, b))
        return np.sum(np.linalg.solve(A.T @ A + ridge, A.T @ b))

    agrees(f, closed, FIXED, second_order=["traced"], compiles=False)


def test_least_squares_without_full_rank_are_refused():
    with pytest.raises(ut.UnsupportedError, match="full rank"):
        ut.grad(lambda v: scipy.sparse.linalg.lsqr(np.outer(v, v), v)[0].sum())(DIAGONAL)


@pytest.mark.parametrize("name", "bicg lsmr lsqr qmr".split())
def test_an_operator_whose_transpose_is_needed_has_no_derivative(name):
    def by_products(d):
        A = LinearOperator((3, 3), lambda v: d * v, lambda v: d * v, dtype=float)
        return getattr(scipy.sparse.linalg, name)(A, np.ones(3))[0]

    with pytest.raises(ut.UnsupportedError, match=f"{name} .* has no derivative rule"):
        ut.grad(lambda x: by_products(x).sum())(DIAGONAL)
    gradient = ut.grad(lambda x: x @ by_products(DIAGONAL), backend="eager")
    assert gradient(EIGENVECTOR) == pytest.approx(1 / DIAGONAL)

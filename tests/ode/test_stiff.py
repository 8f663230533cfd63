"""BDF, sparse Jacobians, and the change of method in LSODA."""

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import undertow as ut
from tests.ode import models
from tests.support import concretely
from undertow.ode import solve_ivp
from undertow.ode.linear import choosing, factors, krylov, structures
from undertow.operators.sparse.colouring import Pattern
from undertow.runtime import dispatch

slow = pytest.mark.slow
N = 48
GRID = np.linspace(0, 1, N)
START = np.sin(np.pi * GRID) + 0.3 * np.cos(5 * GRID)
LINE = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(N, N)).toarray() * N**2
TIMES, WEIGHTS = np.array([0.02, 0.3]), np.cos(np.arange(2 * N)).reshape(N, 2) + 1.2


def rod(t, y, p):
    slope = -2 * y
    slope[1:] += y[:-1]
    slope[:-1] += y[1:]
    return p[0] * N**2 * slope + p[1] * GRID * y + p[2] * np.mean(y)


def matrix_of(p):
    return p[0] * LINE + p[1] * np.diag(GRID) + p[2] / N


def exact(p, y0=START):
    return np.sum(WEIGHTS * np.transpose([linalg.expm(t * matrix_of(p)) @ y0 for t in TIMES]))


def by_complex_step(f, x):
    return np.array([f(x + 1e-30j * e).imag * 1e30 for e in np.eye(len(x))])


def solved(p, y0=START, fun=rod, method="BDF", **options):
    options = {"rtol": 1e-7, "atol": 1e-10, "t_eval": TIMES, **options}
    return solve_ivp(fun, (0, 0.3), y0, method, args=(p,), **options)


def loss(p, y0=START, **options):
    return np.sum(WEIGHTS * solved(p, y0, **options).y)


P = np.array([0.2, 1.5, -0.7])


@pytest.mark.parametrize("end", [40.0, -1e-3])
def test_bdf_takes_scipy_s_steps(end):
    def jacobian(t, y, k):
        return ut.jacobian(models.robertson, 1, backend="eager")(t, y, k)

    problem, options = (models.robertson, (0, end), [1.0, 1e-5, 0]), {"rtol": 1e-5, "atol": 1e-9}
    options |= {"method": "BDF", "args": (np.array([0.04, 3e7, 1e4]),), "dense_output": True}
    ours = solve_ivp(*problem, **options)
    theirs = scipy.integrate.solve_ivp(*problem, jac=jacobian, **options)
    assert ours.success == theirs.success
    assert_allclose(ours.t[:12], theirs.t[:12], 1e-6)
    if theirs.success:
        assert abs(len(ours.t) - len(theirs.t)) <= 0.1 * len(theirs.t)
        times = end * np.geomspace(1e-4, 1, 9)
        assert_allclose(ours.sol(times), theirs.sol(times), 1e-4)


def pattern_of(matrix):
    return Pattern.of(matrix + sparse.eye_array(matrix.shape[0]))


RING = sparse.diags_array([1.0] * 4, offsets=[-59, -1, 1, 59], shape=(60, 60))
SHAPES = {
    "upper": sparse.eye_array(60, k=2),
    "ring": RING,
    "bands": sparse.diags_array([1.0] * 4, offsets=[-5, -1, 1, 3], shape=(60, 60)),
    "torus": sparse.kronsum(RING, RING.tocsr()[:20, :20]),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("width", [1, 2])
def test_structured_factors_solve_the_system_and_its_adjoint(name, width, backend):
    dispatch._dispatcher.cache_clear()  # the lengths have to be constants
    pattern, rng = pattern_of(SHAPES[name]), np.random.default_rng(0)
    structure, n = structures.structure_of(pattern), pattern.shape[0]
    assert (structure.bands is None) == (name == "torus")
    entries, b, c = (rng.normal(size=(k, width)) for k in (len(pattern.rows), n, n))
    entries[pattern.rows == pattern.columns, 0] += 3 * (name == "upper")

    def solution(b):
        found = factors.structured_lu(entries, structure=structure, is_kept=False)
        return factors.structured_solve(*found, b, structure=structure, transposed=False)

    parts = [1, 1j][:width]
    x, pullback = ut.vjp(solution, b, backend=backend)
    matrix = sparse.csr_array((entries @ parts, (pattern.rows, pattern.columns)))
    assert_allclose(matrix @ (x @ parts), b @ parts, atol=1e-7)
    assert_allclose(matrix.conj().T @ (pullback(c)[0] @ parts), c @ parts, atol=1e-7)


def test_gmres_restarts_and_gives_up():
    rng = np.random.default_rng(0)
    matrix, b = np.eye(200) + 0.05 * rng.normal(size=(200, 200)), rng.normal(size=200) * 1e-200
    x, products = krylov.gmres(matrix.__matmul__, b, 1e-12)
    assert products > krylov.DEPTH
    assert_allclose(matrix @ x, b, atol=1e-210)
    assert np.all(np.isnan(krylov.gmres(lambda x: np.roll(x, 1), np.eye(200)[0], 1e-6)[0]))
    assert not np.any(krylov.gmres(matrix.__matmul__, 0 * b, 1e-12)[0])


@pytest.fixture
def pencils(monkeypatch):
    seen, sparse_pencil = [], choosing._sparse
    monkeypatch.setattr(choosing, "_sparse", lambda *x: seen.append(x[0]) or sparse_pencil(*x))
    return seen


def local(t, y, p):
    return p[0] * (LINE @ y) + p[1] * GRID * y


HINTS = {
    "detected": {"fun": local},
    "sparse": {"jac_sparsity": sparse.lil_matrix(LINE)},
    "dense": {"jac_sparsity": LINE != 0},
    "bands": {"lband": 1, "uband": 1, "method": "Radau"},
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "detected")) for x in HINTS])
def test_values_with_a_sparse_jacobian(name, pencils):
    p = P * [1, 1, name != "detected"]
    assert_allclose(loss(p, **HINTS[name]), exact(p), 1e-5)
    assert {len(x.rows) for x in pencils} == {3 * N - 2}


@slow
@pytest.mark.parametrize("name", HINTS)
def test_gradients_do_not_trust_the_pattern(name, pencils):
    """It lacks the mean's entries."""
    p = P * [1, 1, name != "detected"]
    by_p, by_y0 = ut.grad(loss, (0, 1), backend="native")(p, START, **HINTS[name])
    count = 2 if name == "detected" else 3
    assert_allclose(by_p[:count], by_complex_step(exact, p)[:count], 1e-6)
    assert_allclose(by_y0, by_complex_step(lambda y: exact(p, y), START), 1e-6)
    assert pencils


@slow
@pytest.mark.parametrize("adjoint", ["discrete", "forward", "gauss", "interpolating", "quadrature"])
def test_the_other_adjoints(adjoint):
    gradient = ut.grad(loss)(P, adjoint=adjoint, lband=1, uband=1)
    assert_allclose(gradient, by_complex_step(exact, P), 1e-4)


@slow
@pytest.mark.parametrize("options", [{"checkpoint_every": 10}, {"fun": concretely(rod)}])
def test_the_adjoint_that_saves_memory(options):
    gradient = ut.grad(loss)(P, lband=1, uband=1, **options | {"rtol": 1e-5})
    assert_allclose(gradient, by_complex_step(exact, P), 1e-4)


@slow
def test_forward_and_second_derivatives_by_superlu(monkeypatch):
    monkeypatch.setattr(structures, "WIDEST_BAND", 0)
    monkeypatch.setattr(choosing, "structure_of", structures.structure_of.__wrapped__)
    monkeypatch.setattr(choosing, "_sparse", choosing._sparse.__wrapped__)
    v, f = np.array([0.1, -1.0, 0.5]), lambda p: loss(p, lband=1, uband=1)
    assert_allclose(ut.jvp(f, (P,), (v,))[1], by_complex_step(exact, P) @ v, 1e-6)
    ends = [by_complex_step(exact, P + h * v) for h in (1e-5, -1e-5)]
    assert_allclose(ut.hvp(f, (P,), (v,))[0], (ends[0] - ends[1]) / 2e-5, 1e-5)


@slow
def test_the_eager_engine():
    gradient = ut.grad(loss, backend="eager")(P, lband=1, uband=1, rtol=1e-4)
    assert_allclose(gradient, by_complex_step(exact, P), 1e-3)


@slow
def test_a_state_at_rest_whose_jacobian_changes():
    """Newton's iteration has nothing to do, and so cannot tell that its factors are stale."""

    def pushed(t, y, a):
        return -np.exp(12 * t) * y + a

    def end(a):
        return solve_ivp(pushed, (0, 1), np.zeros(N), "BDF", args=(a,), rtol=1e-6).y[:, -1].sum()

    def of_time(s):
        return np.exp((np.exp(12 * s) - np.exp(12)) / 12)

    wanted = scipy.integrate.quad(of_time, 0.999, 1, epsrel=1e-10, epsabs=0)[0]
    assert_allclose(ut.grad(end)(np.zeros(N)), wanted, 1e-5)


def chemistry(k, backend=None):
    rates = lambda y, t: models.robertson(t, y, k)
    return scipy.integrate.odeint(rates, [1.0, 0, 0], [0, 1, 40], mxstep=5000)[-1, 0]


@slow
@pytest.mark.parametrize("backend", ["auto", "native"])
def test_odeint_turns_stiff_in_compiled_code(backend):
    k, derivative = np.array([0.04, 3e7, 1e4]), ut.value_and_grad(chemistry, backend=backend)
    wanted = [(chemistry(k + h) - chemistry(k - h)) / (2 * h.max()) for h in np.diag(1e-2 * k)]
    for _ in range(2):
        value, gradient = derivative(k)
        assert_allclose(value, chemistry(k), 1e-6)
        assert_allclose(gradient, wanted, 1e-3)
    if backend == "auto":  # which `explain` uses. The other refuses what is not compiled.
        assert ut.explain(chemistry, k).is_native


@slow
def test_lsoda_keeps_the_explicit_steps_before_the_change():
    def hardening(t, y):
        return -np.exp(t) * (y - np.cos(t))

    for _ in range(2):
        found = solve_ivp(hardening, (0, 14), [0.0], "LSODA", rtol=1e-5, atol=1e-7)
    explicit = solve_ivp(hardening, (0, 5), [0.0], "RK45", rtol=1e-6, atol=1e-8)
    assert_allclose(found.t[:100], explicit.t[:100], 1e-9)
    assert found.nlu > 0 and len(found.t) < 600
    assert_allclose(found.y[0, -1], np.cos(14), 1e-4)

"""Jets of order 8 through every primitive, against mpmath and against forward mode."""

import functools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg as sla
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose
from scipy import fft, special

import undertow as ut
from tests.library.registered import all_entries
from tests.transforms.taylor.exact import EXACT, INVERSES, inverse
from undertow.ir.nodes import PRIMITIVES
from undertow.ode.linear.factors import structured_lu, structured_solve
from undertow.ode.linear.structures import structure_of
from undertow.operators.sparse.colouring import Pattern
from undertow.primitives.special import POINTS
from undertow.transforms.taylor.recurrences import Recurrences

all_entries()
ORDER = 8
LINE = [1.0] + [0.0] * (ORDER - 1)
RULED = {name: p for name, p in PRIMITIVES.items() if p.partials or p.jvp}
COPIES = ("cast", "multiplied_power", "revalued")
ELEMENTWISE = [name for name, p in RULED.items() if p.elementwise and name not in COPIES]
QUICK = [x for x in ELEMENTWISE if RULED[x] not in POINTS] + ["jv", "ndtri", "erfcx", "gammainc"]


def assert_series_close(actual, expected, tolerance):
    """Each derivative is judged on the scale of the largest up to its order."""
    actual, expected = (np.reshape(x, (len(x), -1)) for x in (actual, expected))
    scale = np.maximum.accumulate(abs(expected).max(1))[:, None] + 1e-5 * (not expected[0].any())
    assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance)


def along(case, t):
    """Floats move, each on its own parabola. Integers mark orders and shape parameters."""
    return [x + (0.7 - k) * t + 0.3 * t * t if type(x) is float else x for k, x in enumerate(case)]


def on_path(t, name, case, attributes):
    typed = [{bool: np.bool_, int: np.float64, float: float}[type(x)](x) for x in case]
    return RULED[name](*along(typed, t), **attributes)


def in_mpmath(name, case, attributes):
    exact = EXACT.get(name) or inverse(EXACT[INVERSES[name]], getattr(special, name))
    found = mp.diffs(lambda t: exact(*map(mp.mpf, along(case, t)), **attributes), 0, ORDER)
    _, first, *rest = (float(mp.re(x)) for x in found)
    return [first if abs(first) > 1e-17 else 0.0, *rest]


def check_against_mpmath(name, backend):
    cases = [x if type(x) is tuple else (x,) for x in POINTS.get(RULED[name], RULED[name].cases)]
    cases = [(x[:-1], x[-1]) if type(x[-1]) is dict else (x, {}) for x in cases]
    cases = [(case, attributes) for case, attributes in cases if float in map(type, case)]
    assert cases
    for case, attributes in cases:
        f = functools.partial(on_path, name=name, case=case, attributes=attributes)
        _, series = ut.jet(f, (0.0,), (LINE,), backend=backend)
        assert_series_close(series, in_mpmath(name, case, attributes), 1e-10)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in ELEMENTWISE],
)
def test_an_elementwise_primitive_agrees_with_mpmath(name):
    check_against_mpmath(name, "eager")


@pytest.mark.slow
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_and_does_so_in_machine_code(name):
    check_against_mpmath(name, "native")


A, B, C = np.random.default_rng(0).normal(size=(3, 4, 4))
A = 0.5 * A + np.diag([3.0, 6.0, 9.0, 12.0])
FACTORS = scipy.sparse.linalg.splu(scipy.sparse.csc_array(A))
ROWS, COLUMNS = np.divmod(np.arange(16), 4)


def filled(x):
    row = np.full(4, x)
    row[0] = 1
    return row


def hermitian(a):
    return a + a.T + 1j * (a - a.T)


def sparse_solution(a):
    matrix = scipy.sparse.csc_array((a.ravel(), (ROWS, COLUMNS)), shape=(4, 4))
    return scipy.sparse.linalg.spsolve(matrix, a[0])


STRUCTURE = structure_of(Pattern((4, 4), ROWS, COLUMNS))
BANDS = structured_lu(A.reshape(16, 1), structure=STRUCTURE, is_kept=False)


def structured_solution(a):
    return structured_solve(*BANDS, np.sin(a[:, :1]), structure=STRUCTURE, transposed=False)


# For each group of the other primitives, a function of a matrix that uses them.
PROGRAMS = {
    "exact_sum revalued multiplied_power": lambda a: math.fsum(a[0] ** 3) * np.corrcoef(a),
    "full pack sum max min cumsum cast": lambda a: (
        filled(np.sin(a[0, 0])) * np.array([a[0, 1], 1.0, a[1, 1], a[2, 2]]) * a.max(0)
        + a.min(1) * np.cumsum(a[1]) * a.sum(0)
        + 1e-12 * a[0].astype(np.float32)
    ),
    "multiplied_power": lambda a: a**3,
    "variable derivative": lambda a: ut.grad(lambda b: np.sum(np.sin(b) * b.T))(a),
    "rolled": lambda a: np.roll(np.sin(a), (1, -1), (0, 1)) * a,
    "recurrence": lambda a: np.cumprod(a, axis=1),
    "matmul": lambda a: a @ a.T @ a @ a @ a,
    "solve_triangular": lambda a: sla.solve_triangular(a, a.T),
    "lu_solve": lambda a: np.linalg.solve(a, a.T),
    "cholesky": lambda a: np.linalg.cholesky(a @ a.T),
    "log_determinant": lambda a: np.linalg.slogdet(a)[1],
    "determinant cofactors": lambda a: np.linalg.det(a),
    "eigenvalues eigenvectors doubtful": lambda a: np.multiply(*np.linalg.eigh(a + a.T)),
    "complex_eigenvalues complex_eigenvectors complex_eigendirections": lambda a: (
        np.multiply(*np.linalg.eig(a)).real
    ),
    "complex_left_vectors complex_singular_values complex_right_vectors complex_complement "
    "complex_left_directions complex_right_directions": lambda a: np.concatenate(
        [x[..., :3].real.ravel() for x in np.linalg.svd(a[:, :3] + 1j * C[:, :3])]
    ),
    "continuous_riccati": lambda a: sla.solve_continuous_are(a, B, a @ a.T, np.eye(4)),
    "discrete_riccati": lambda a: sla.solve_discrete_are(a / 9, B, a @ a.T / 9, np.eye(4)),
    "left_singular_vectors singular_values right_singular_vectors complement undefined": lambda a: (
        np.concatenate([x.ravel() for x in np.linalg.svd(a[:, :3])])
    ),
    "orthogonal_factor triangular_factor": lambda a: np.multiply(*np.linalg.qr(a)),
    "packed_lu": lambda a: sla.lu(a)[2],
    "pseudoinverse": lambda a: np.linalg.pinv(a[:3]),
    "polar_factor": lambda a: sla.polar(a)[0],
    "hermitian_values hermitian_vectors": lambda a: abs(np.multiply(*np.linalg.eigh(hermitian(a)))),
    "sylvester": lambda a: sla.solve_sylvester(a, a.T, a * a),
    "matrix_function frechet": lambda a: sla.sqrtm(a) + sla.logm(a),
    "solve_banded": lambda a: sla.solve_banded((1, 1), a[:3] + [[0], [9], [0]], a[3]),
    "sparse_solve": sparse_solution,
    "structured_solve": structured_solution,
    "iterative_solve": lambda a: scipy.sparse.linalg.gmres(a, a[0], rtol=1e-14)[0],
    "solve_with_factors": lambda a: FACTORS.solve(np.sin(a)),
    "fourier interleave trigonometric": lambda a: abs(np.fft.fft(a + 1j * a.T)) * fft.dct(a),
    "correlate": lambda a: np.convolve(np.sin(a[0]), a[1]),
    "slide": lambda a: scipy.signal.convolve2d(np.sin(a), a[:2, :2]),
    "feed_back": lambda a: scipy.signal.lfilter([1.0], a[0], a[1]),
}


def test_no_primitive_is_left_out():
    covered = {name for names in PROGRAMS for name in names.split()}
    assert covered | set(ELEMENTWISE) == set(RULED)


def test_a_complex_column_that_completes_a_basis_has_no_jet():
    last = lambda t: np.linalg.svd(A[:, :3] + t * B[:, :3] + 1j * C[:, :3])[0][:, 3].real
    assert np.isnan(ut.jet(last, (0.0,), (LINE[:1],), backend="eager")[1]).all()


def derivatives(t, names, backend="auto", order=ORDER):
    path = lambda t: PROGRAMS[names](A + t * B + t * t * C)
    value, series = ut.jet(path, (t,), (LINE[:order],), backend=backend)
    return [value, *series]


@pytest.mark.parametrize(
    "names", [pytest.param(x, marks=[pytest.mark.slow] * ("vectors" in x)) for x in PROGRAMS]
)
def test_each_order_is_the_slope_of_the_last(names, monkeypatch):
    met, series_of = set(), Recurrences.series_of

    def noting(self, op, operands):
        met.add(op.primitive.name)
        return series_of(self, op, operands)

    monkeypatch.setattr(Recurrences, "series_of", noting)
    behind, here, ahead = (np.array(derivatives(t, names, "eager", 4)) for t in (-1e-5, 0.0, 1e-5))
    assert met >= set(names.split())
    assert_allclose(here[0], PROGRAMS[names](A), atol=1e-12)
    assert_series_close(here[1:], (ahead - behind)[:-1] / 2e-5, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("names", PROGRAMS)
def test_each_order_is_the_forward_derivative_of_the_last(names, backend):
    """By induction from the value, the jet is then nested forward mode."""
    f = functools.partial(derivatives, names=names)
    _, slopes = ut.jvp(f, (0.0,), (1.0,), backend="eager")
    assert_series_close(f(0.0, backend=backend)[1:], slopes[:-1], 1e-10)

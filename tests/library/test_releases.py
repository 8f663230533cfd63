"""Calls whose outcome depends on the release of NumPy or SciPy. The installed one is the judge."""

import copy
import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose
from scipy import interpolate, linalg, signal
from scipy.optimize import elementwise
from scipy.spatial import distance

import undertow as ut
from tests.library.case_programs import leaves
from tests.support import check

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
DEFINITE = np.array([[2.3, 0.4, -0.2], [0.4, 1.6, 0.3], [-0.2, 0.3, 1.9]])
KNOTS = np.array([0.0, 0.4, 1.1])


def transformed_into(function, out):
    return function(out.real + 1, out=out), out


def traced(function, a):
    return ut.jvp(function, (a,), (np.ones_like(a),), backend="eager")[0]


def assert_same(actual, expected):
    for (path, ours), (_, theirs) in zip(leaves(actual), leaves(expected), strict=True):
        assert type(ours) is type(theirs), path
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-12, strict=True, err_msg=path)


SUPPORTED = {
    "eig in single precision": lambda a: np.linalg.eig(a.astype(np.float32)),
    "eigvals of a stack": lambda a: np.sort(np.linalg.eigvals(np.stack([a, -a]))),
    "complex order": lambda a: np.argsort(a[0, 0] * np.array([np.nan, 1 + 1j, 1 - 1j, 0, 2])),
    "cross of pairs": lambda a: np.cross(a[0, :2], a[1]),
    "hfft into": lambda a: transformed_into(np.fft.hfft, a[0, :2].copy()),
    "ifft2 into": lambda a: transformed_into(np.fft.ifft2, a + 0j),
    "irfft2 into": lambda a: transformed_into(np.fft.irfft2, a[:, :2].copy()),
    "distance in single precision": lambda a: distance.euclidean(*a[:2].astype(np.float32)),
    "lstsq of two columns": lambda a: linalg.lstsq(a[:, :2], a[:, 1:] + 1),
    "lstsq by gelsy": lambda a: linalg.lstsq(a[:, :2], a[2], lapack_driver="gelsy")[:3],
    "a spline's parts": lambda a: interpolate.make_interp_spline(KNOTS, a, 2).derivative().tck,
    "a spline's axis": lambda a: interpolate.Akima1DInterpolator(KNOTS, a, axis=1)(KNOTS / 2),
    "a copied spline": lambda a: copy.deepcopy(interpolate.CubicSpline(KNOTS, a))(0.5),
}
MAY_BE_REFUSED = {
    "descending": lambda a: np.sort(a, descending=True),
    "descending order": lambda a: a.argsort(descending=True),
    "descending complex": lambda a: np.sort(a + 1j, descending=True),
    "check_bounds": lambda a: as_strided(a, (2,), (8,), check_bounds=True),
    "steps": lambda a: math.nextafter(a[0, 0], 9, steps=2**50),
    "distances of a stack": lambda a: distance.euclidean(a, a**2),
    "deficient lstsq": lambda a: linalg.lstsq(a[:, :2] * [1, 0], a[2]),
    "no steady state": lambda a: signal.lfilter_zi(a[0], [1, -1]),
}


@pytest.mark.parametrize("name", SUPPORTED | MAY_BE_REFUSED)
def test_like_the_installed_release(name):
    function = (SUPPORTED | MAY_BE_REFUSED)[name]
    try:
        expected = function(DEFINITE)
    except (TypeError, ValueError) as error:
        with pytest.raises((type(error), ut.UnsupportedError)):
            traced(function, DEFINITE)
        return
    try:
        assert_same(traced(function, DEFINITE), expected)
    except ut.UnsupportedError:
        if name in SUPPORTED:
            raise


def test_the_flag_of_a_cholesky_factor_compiles():
    outside = linalg.cho_factor(DEFINITE, lower=True)

    def f(a):
        factor, lower = linalg.cho_factor(a)
        x = linalg.cho_solve((factor, lower), linalg.cho_solve(outside, a[0]))
        return np.sum(linalg.solve_triangular(factor, x, lower=lower))

    check(f, DEFINITE, backend="native", modes=["reverse"])


def test_a_solver_without_a_rule_notices_a_variable_among_keywords():
    def root(c):
        return elementwise.find_root(lambda x, c: x - c, (0, 2), kwargs={"c": c}).x

    with pytest.raises((TypeError, ut.UnsupportedError), match=r"'kwargs'|no derivative rule"):
        ut.grad(root)(1.3)

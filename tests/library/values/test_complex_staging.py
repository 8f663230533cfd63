"""Complex values compile where real ones do, and SciPy's source runs on both."""

import numpy as np
import pytest
from numpy.lib import scimath
from numpy.testing import assert_allclose
from scipy import special, stats

import undertow as ut
from tests.library.values.checking import check_scalar, check_value
from tests.support import check, finite_gradient

P = np.array([1.4, 0.83])


def of_unknown_length(p):
    z = np.arange(1, int(3 * p[0]) + 2) * p[1] * (1 + 0.5j)
    first, second = z[:2]
    return abs(np.sum(z) / len(z) + np.max(z) + (first if second and first in z else second))


def test_an_array_whose_length_is_decided_at_run_time():
    check_scalar(of_unknown_length, P)


def test_scimath_follows_the_data_from_call_to_call():
    def f(p):
        return abs(scimath.sqrt(p[0]) + scimath.arcsin(p[1]) + scimath.power(p, 0.3).sum() + 1j)

    check(f, P, backend="native")
    gradient = ut.grad(f)
    for p in (P, -P, 2 * P, P):
        assert_allclose(gradient(p), finite_gradient(f, (p,)), rtol=1e-6)
    check_value(lambda p: (scimath.log(-p), scimath.sqrt(-p.astype("f4")), scimath.log2(p)), P)


def test_extremes_with_ties_and_nans():
    ties = np.array([1 + 1j, 2 - 1j, 2 + 3j, 2 + 3j, 1 - 1j])
    with_nans = np.array([3, complex(1, np.nan), np.nan, 4])

    def f(p):
        arrays = ties + p[0], with_nans + p[0]
        return [np.array([z.argmax(), z.argmin()]) * p for z in arrays]

    check_value(f, P)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: stats.truncnorm.logcdf(1.5, p[1], 3.0, loc=p[0] / 4),
        lambda p: stats.multinomial.logpmf([2, 3], 5, special.softmax(p)),
        lambda p: stats.invwishart.logpdf(np.diag(p), 4, np.eye(2)),
    ],
)
def test_scipys_source(f):
    check(f, P, backend="eager", modes=["reverse"])

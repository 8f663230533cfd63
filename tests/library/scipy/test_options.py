"""Values against SciPy's over grids of options and sizes, where off-by-one errors would hide."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, linalg, ndimage, signal, special
from scipy.spatial import distance

import undertow as ut
from tests.library.values.checking import check_value
from tests.support import concretely, numbers

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
POINTS = np.array([-0.5, 0.0, 0.3, 1.0, 2.0, 2.6, 9.0, np.nan])


def knots(n):
    return np.array([0.0, 1.0, 2.0, 2.5, 3.7, 4.0, 5.5])[:n]


def convolutions(x):
    shapes = (1, 1), (2, 3), (4, 2), (5, 6)
    for first, second, mode in itertools.product(shapes, shapes, ("full", "same", "valid")):
        a, b = x[: first[0], : first[1]], x[-second[0] :, -second[1] :]
        if mode != "valid" or np.prod(np.subtract(first, second)) >= 0:
            yield signal.convolve(a, b, mode)
            yield signal.correlate(a, b, mode)
            yield signal.fftconvolve(a, b, mode)
            for boundary in ("fill", "wrap", "symm"):
                yield signal.convolve2d(a, b, mode, boundary, 0.5)
                yield signal.correlate2d(a, b, mode, boundary, 0.5)


def recursive_filters(x):
    for m, n in itertools.product((1, 2, 4), (1, 3)):
        b, a = x[0, :m], x[1, :n] + np.eye(n)[0] * 4
        yield signal.lfilter(b, a, x, axis=0)
        if max(m, n) > 1:
            yield from signal.lfilter(b, a, x[:, :2], zi=x[:, : max(m, n) - 1])
            for padtype in ("odd", "even", "constant", None):
                yield signal.filtfilt(b, a, x, 0, padtype, 3)


def image_filters(x):
    for mode, size in itertools.product(MODES, (1, 2, 3, 4, 7)):
        for origin in {-(size // 2), 0, (size - 1) // 2}:
            yield ndimage.correlate1d(x[:3], x[0, :size], 0, mode=mode, cval=2, origin=origin)
            yield ndimage.convolve1d(x[:1], x[0, :size], 0, mode=mode, origin=origin)
            yield ndimage.convolve(x, x[:2, :size], mode=mode, origin=(0, origin))
            yield ndimage.uniform_filter(x, size, mode=mode, cval=2, origin=origin)
        yield ndimage.gaussian_filter(x, (size / 2, 0), size % 4, mode=mode, cval=1)
    yield ndimage.gaussian_laplace(x, (1, 0.6), mode=("wrap", "constant"))
    yield ndimage.gaussian_gradient_magnitude(x, 0.6, mode=("wrap", "constant"))
    a, b, c = x.copy(), x.copy(), x.copy()
    yield ndimage.laplace(a, a)
    yield ndimage.gaussian_laplace(b, 0.6, b)
    yield ndimage.gaussian_gradient_magnitude(c, 0.6, c)


def piecewise_cubics(x):
    for n in (2, 3, 4, 7):
        y = x[:n, :2] - 1
        ends = "not-a-knot", "natural", ("not-a-knot", "clamped"), ((1, y[0]), "not-a-knot")
        splines = [interpolate.CubicSpline(knots(n), y, bc_type=end) for end in ends]
        splines.append(interpolate.PchipInterpolator(knots(n), y.T, 1, extrapolate=False))
        closed = np.concatenate([y[:-1], y[:1]])
        splines.append(interpolate.CubicSpline(knots(n), closed, bc_type="periodic"))
        for spline in splines:
            yield from (spline(POINTS[:-1] + 0.01, nu) for nu in (0, 1, 3, 4))
            yield from (spline(POINTS), spline.integrate(0.9, 0.2), spline.antiderivative()(POINTS))


def tables(x):
    for k, n in itertools.product(range(6), (6, 7)):
        spline = interpolate.make_interp_spline(knots(n), x[:n], k)
        yield from (spline.t, spline.c, spline(POINTS), spline(POINTS, 1, extrapolate=False))
    kinds = "linear nearest nearest-up previous next zero slinear quadratic".split()
    for kind, fill in itertools.product(kinds, ("extrapolate", (1.0, 2.0))):
        options = {"bounds_error": False, "fill_value": fill}
        yield interpolate.interp1d(knots(7), x[:2], kind, **options)(POINTS[:-1])
        yield (table := interpolate.interp1d(knots(7)[::-1], x[0], kind, **options))(0.5)
        table.y = 2 * table.y
        yield table(0.5)
    for kind in kinds[:5]:
        yield interpolate.interp1d(knots(7), x[0], kind, bounds_error=False)(POINTS)
    for method, fill in itertools.product(("linear", "nearest"), (None, 3.0)):
        grid = interpolate.RegularGridInterpolator((knots(7), -knots(7)), x, method, False, fill)
        yield from (grid((POINTS[:, None], -POINTS)), grid([0.5, -0.5]), grid((0.5, -0.5)))
    yield interpolate.interp1d(knots(7), np.where(knots(7) == 2, np.nan, x[0]))(knots(7))
    unsigned = np.arange(8, dtype=np.uint8)
    yield interpolate.interp1d(unsigned[1:], x[0], fill_value="extrapolate")(unsigned)


def distances(x):
    names = "braycurtis canberra chebyshev cityblock correlation cosine euclidean sqeuclidean"
    for name in names.split():
        yield distance.cdist(x[:3] - 1, x[2:], name, w=x[0])
        yield distance.squareform(distance.pdist(x - 1, name))
    for n in (1, 2, 7):
        yield distance.squareform(distance.squareform(distance.pdist(x[:n])))


def linear_systems(x):
    a = x + 7 * np.eye(7)
    structures = "gen sym pos diagonal tridiagonal banded".split()
    structures += ["upper triangular", "lower triangular"]
    for structure, lower, transposed in itertools.product(structures, *[(False, True)] * 2):
        yield linalg.solve(a, x[0], lower, assume_a=structure, transposed=transposed)
    for structure, lower in itertools.product(("sym", "pos", "lower triangular"), (False, True)):
        yield linalg.inv(a, assume_a=structure, lower=lower)
    for below, above, n in itertools.product(range(3), range(3), (2, 7)):
        yield linalg.solve_banded((below, above), x[: below + above + 1, :n], x[0, :n])
    for kind, lower in itertools.product((1, 2, 3), (False, True)):
        yield from linalg.eigh(x, a, lower=lower, type=kind)
    yield from (*np.linalg.lstsq(x[:, :3], x, 0.2), *linalg.lu(x), *np.linalg.qr(x[:3], "complete"))


def sums_of_exponentials(x):
    x = np.where(np.tri(7, dtype=bool), -np.inf, 500 * x)
    for axis in (None, 1, (0, 1)):
        yield special.logsumexp(x, axis)
        yield special.logsumexp(x, axis, 1 - np.eye(7)[2], keepdims=True)
        yield from (special.softmax(x[:-1], axis), special.log_softmax(x[:-1], axis))
    yield special.logsumexp([x[0, 1], np.nan], b=[1, 0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "results",
    [
        convolutions,
        recursive_filters,
        image_filters,
        piecewise_cubics,
        tables,
        distances,
        linear_systems,
        sums_of_exponentials,
    ],
)
def test_values_are_scipys(results):
    x = numbers(7, 7)
    _, _, traced = ut.vjp(concretely(lambda x: (x[0, 0], list(results(x)))), x, has_aux=True)
    for k, (ours, theirs) in enumerate(zip(traced, results(x), strict=True)):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, strict=True, err_msg=f"result {k}")


def test_interpolators_share_the_arrays_that_scipys_do():
    def f(x):
        breaks, y, columns = knots(6) + x[0, 0] - 1, x[0].copy(), x[:2].copy()
        interpolators = [
            interpolate.CubicSpline(breaks, y),
            interpolate.make_interp_spline(breaks, y, 1),
            interpolate.PPoly(columns[:, :5], breaks.copy()),
            interpolate.RegularGridInterpolator((breaks.copy(),), y),
            interpolate.RegularGridInterpolator((breaks[::-1].copy(),), y),
        ]
        for array in (breaks, y, columns):
            array *= 1.5
        return [each(np.array([1.2, 2.7])) for each in interpolators]

    check_value(f, numbers(2, 6))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ndimage.gaussian_gradient_magnitude(x, 1, axes=(1,)),
        lambda x: ndimage.gaussian_laplace(x, (1, 2), axes=(1, 0)),
        lambda x: linalg.lstsq(x, x[0], 0.1, lapack_driver="gelsy")[0],
    ],
)
def test_options_with_another_meaning_are_refused(f):
    with pytest.raises(ut.UnsupportedError):
        ut.vjp(f, numbers(3, 3))


@pytest.mark.parametrize("scale", [0.7, 1.0, 1.3, 1.7])
def test_cosine_distance_curves_where_it_is_zero(scale):
    u = np.array([1.0, 2.0, 2.0])
    hessian = ut.hessian(lambda v: distance.cosine(u, v), backend="eager")(scale * u)
    assert_allclose(hessian, (np.eye(3) - np.outer(u, u) / 9) / (3 * scale) ** 2, atol=1e-12)


def test_a_fill_value_of_zero_has_a_derivative():
    def f(fill):
        return signal.convolve2d(numbers(2, 2), numbers(3, 3), fillvalue=fill).sum()

    assert_allclose(ut.grad(concretely(f))(0.0), f(1.0) - f(0.0))


def test_a_spherical_bessel_function_drops_the_fraction_of_its_order():
    slope = ut.grad(lambda x: special.spherical_jn(1.5, x), backend="eager")(0.8)
    assert_allclose(slope, special.spherical_jn(1, 0.8, derivative=True))

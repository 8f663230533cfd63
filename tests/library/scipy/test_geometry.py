"""Neighbours, rotations, resampled images and surfaces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage, spatial
from scipy.spatial.transform import RigidTransform, Rotation, Slerp

import undertow as ut
from tests.support import check, concretely, finite_gradient

RNG = np.random.default_rng(0)
IMAGE, VECTORS, PLACES = (
    RNG.normal(size=(6, 7)),
    RNG.normal(size=(5, 3)),
    RNG.uniform(-9, 15, (2, 40)),
)
MODES = ["nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant"]
slow = pytest.mark.slow


def turned(p):
    return Rotation.from_rotvec(VECTORS * p)


ROTATIONS = {
    "apply": lambda p: Rotation.from_rotvec(p).apply(VECTORS),
    "euler": lambda p: (Rotation.from_euler("xyz", p) * turned(p).inv()).as_euler("ZYX"),
    "matrix": lambda p: Rotation.from_matrix(Rotation.from_mrp(p).as_matrix()).as_rotvec(),
    "nearest": lambda p: Rotation.from_matrix(np.eye(3) + np.outer(p, p[::-1]) / 30).as_quat(),
    "quaternion": lambda p: Rotation.from_quat([*p, -0.4], scalar_first=True).as_quat(True),
    "davenport": lambda p: Rotation.from_davenport(np.eye(3), "e", p).as_davenport(np.eye(3), "i"),
    "mean": lambda p: turned(p).mean().as_quat(),
    "power": lambda p: (turned(p) ** p[0])[1].as_quat(),
    "magnitude": lambda p: turned(p).magnitude(),
    "reduced": lambda p: turned(p).reduce(Rotation.create_group("T")).as_quat(),
    "reduced twice": lambda p: turned(p).reduce(turned(1.0), Rotation.create_group("T")).as_quat(),
    "aligned": lambda p: Rotation.align_vectors(VECTORS * p + 1, VECTORS)[0].as_quat(),
    "one aligned": lambda p: Rotation.align_vectors(p, VECTORS[0])[0].as_quat(),
    "slerp": lambda p: Slerp(np.arange(5.0), turned(p))([p[0] ** 2 % 4, 2.5]).as_quat(),
    "rigid": lambda p: RigidTransform.from_components(p, turned(p)[0]).inv().as_exp_coords(),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * (x not in ("apply", "mean"))) for x in ROTATIONS]
)
def test_rotations_have_scipys_values_and_signs(name):
    def f(p):
        return np.sin(ROTATIONS[name](p) + 1).sum()

    for p in np.random.default_rng(1).normal(size=(12, 3)):
        value, gradient = ut.value_and_grad(f)(p)
        assert_allclose(value, f(p), rtol=1e-10)
        assert_allclose(gradient, finite_gradient(f, (p,)), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("degrees", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_half_a_turn_has_scipys_sign(sign, degrees):
    def f(p):
        turn = Rotation.from_rotvec(p)
        return turn.as_euler("xyz", degrees) + turn.as_davenport(np.eye(3), "e", degrees)

    p = np.array([sign * np.pi, 0, 0])
    value, slope = ut.jvp(f, (p,), (np.eye(3)[0],))
    assert_allclose(value, f(p), atol=1e-12)
    assert_allclose(slope, (f(p) - f(p - [sign * 1e-6, 0, 0])) * sign * 1e6, 1e-6, 1e-7)


def test_a_rotation_that_starts_at_the_identity(way):
    jacobian = way(ut.jacobian, lambda p: Rotation.from_rotvec(p).apply(VECTORS[0]))(np.zeros(3))
    assert_allclose(jacobian, np.cross(np.eye(3), VECTORS[0]).T, atol=1e-9)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [pytest.param(k, marks=[slow] * (k != 3)) for k in range(6)])
def test_resampling_has_scipys_values_at_ties_and_on_tiny_images(order, mode):
    def f(image, places):
        return ndimage.map_coordinates(image, places, order=order, mode=mode, cval=0.4)

    for image in (IMAGE, IMAGE[:1, :2]):
        args = image, np.hstack([PLACES, np.round(2 * PLACES) / 2])
        value, linear = ut.jvp(concretely(f), args, (image, 0 * args[1]), backend="eager")
        assert_allclose(value, f(*args), atol=1e-12)
        assert_allclose(linear, f(*args) - f(0 * image, args[1]), atol=1e-12)


@pytest.mark.parametrize(
    ("f", "p"),
    [
        (lambda p: ndimage.shift(IMAGE, p, mode="nearest"), [0.0, 0.0]),
        (lambda p: ndimage.map_coordinates(IMAGE * p[1], PLACES * p[0], order=1), [0.3, -0.2]),
        (lambda p: ndimage.zoom(IMAGE * p[1] + p[0], 1.7), [1.3, -0.2]),
        (lambda p: ndimage.rotate(IMAGE * p[1], p[0], reshape=False, mode="reflect"), [13.0, 0.2]),
    ],
)
def test_images_that_move(f, p):
    check(lambda p: np.sin(f(p)).sum(), np.array(p), backend="native", modes=["reverse"])


def test_an_image_of_integers_is_refused():
    with pytest.raises(ut.UnsupportedError):
        ut.grad(lambda p: ndimage.shift(np.eye(3, dtype=int), p).sum() * p)(0.3)


def test_a_smoothed_surface_inside_and_outside(way):
    surface = interpolate.RectBivariateSpline(np.arange(6), np.arange(7) ** 1.5, IMAGE, s=1)
    x, y = PLACES[:, :12]
    slopes = way(ut.grad, lambda x: surface.ev(x, y).sum())(x)
    assert_allclose(slopes, np.where((x > 0) & (x < 5), surface.ev(x, y, dx=1), 0), atol=1e-12)


def test_a_smoothing_of_differentiated_heights_is_refused():
    def f(z):
        return interpolate.RectBivariateSpline(np.arange(6), np.arange(7), z, s=1).ev(1.5, 2.5)

    with pytest.raises(ut.UnsupportedError):
        ut.grad(f)(IMAGE)


@pytest.mark.parametrize("tree", [spatial.KDTree, spatial.cKDTree])
@pytest.mark.parametrize("box", [None, 9.0])
def test_distances_to_neighbours(tree, box):
    def f(points):
        own = tree(points, boxsize=box)
        i, j = own.query_pairs(2.5, output_type="ndarray").T
        nearest = own.query(points, k=3)[0][:, 1:].sum() + own.query([8.9, 0.1, 4], p=1)[0]
        return nearest + np.sum(points[i] * points[j]) + tree(VECTORS).query(points)[0].sum()

    check(f, 4 + 1.4 * VECTORS)

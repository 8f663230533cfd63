"""An array of a subclass computes as it does in a plain call: class, attributes and numbers."""

import copy

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


class Tagged(np.ndarray):
    """It adds an attribute, which its numbers are scaled by when they are read."""

    def __new__(cls, values, gain=3.0):
        made = np.asarray(values).view(cls)
        made.gain = gain
        return made

    def __array_finalize__(self, template):
        self.gain = getattr(template, "gain", 7.0)


class Eager(Tagged):
    __array_priority__ = 5

    def __array_wrap__(self, array, context=None, return_scalar=False):
        made = super().__array_wrap__(array, context, return_scalar)
        made.gain = self.gain + (1 if context is None else context[0].nin + 1)
        return made


class Angle(Tagged):
    """In degrees. It takes over ufuncs and functions."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [x.view(np.ndarray) if isinstance(x, Angle) else x for x in inputs]
        if ufunc is np.sin:
            return np.sin(np.radians(plain[0]))
        if out := options.get("out"):
            options["out"] = tuple(np.asarray(x) for x in out)
        result = super().__array_ufunc__(ufunc, method, *plain, **options)
        return out[0] if out else Angle(result, 2.0)

    def __array_function__(self, function, types, args, kwargs):
        if function is np.ptp:
            return np.ptp(np.asarray(args[0])) % 360 / 4
        return super().__array_function__(function, types, args, kwargs)


def masked(x):
    return np.ma.masked_array(x, np.eye(3) * [0, 1, 1] > 0)


CLASSES = {"tagged": Tagged, "eager": Eager, "angle": Angle, "matrix": np.matrix, "masked": masked}
PLAIN = numbers(3, 3, seed=1)


def written(a):
    b = a.copy()
    b[0] = a[1] * 2
    b[2, 1] = 0.5
    b += PLAIN
    b *= b[0, 0]
    return b


def into_plain(a):
    out = np.zeros((3, 3))
    out[:] = a
    out += a
    return out


def in_a_loop(a):
    for _ in range(40):
        a = a - 0.01 * np.tanh(a)
    return a


def reshaped(a):
    b = a * 2
    b.shape = (1, 9)
    return b


USES = {
    "itself": lambda a: a,
    "product": lambda a: a * a,
    "reflected": lambda a: 2 / a - PLAIN * a,
    "matmul": lambda a: PLAIN @ a,
    "power": lambda a: -(a**2),
    "sine": lambda a: np.sin(a),
    "sum": lambda a: a.sum(),
    "sum of rows": lambda a: np.sum(a, axis=1),
    "mean": lambda a: np.mean(a, 0),
    "deviation": lambda a: a.std(axis=0),
    "range": lambda a: np.ptp(a),
    "largest": lambda a: a.max(1),
    "running": lambda a: a.cumsum() * a.ravel().cumsum(-1).sum(),
    "trace": lambda a: np.trace(a),
    "row": lambda a: a[1],
    "column": lambda a: a[:, 0],
    "element": lambda a: a[0, 1],
    "gather": lambda a: a[[2, 0]],
    "transpose": lambda a: a.T.ravel(),
    "reshape": lambda a: np.reshape(a, (1, 9)),
    "single": lambda a: a.astype(np.float32).astype(float) * 0 + a,
    "plain": lambda a: np.asarray(a) * np.array(a),
    "kept": lambda a: np.array(a, subok=True) + np.asanyarray(a),
    "like": lambda a: np.ones_like(a) + a,
    "join": lambda a: np.concatenate([a, PLAIN]),
    "stack": lambda a: np.vstack([a, a]),
    "where": lambda a: np.where(PLAIN > 1, a, 0),
    "dot": lambda a: np.dot(PLAIN, a),
    "clip": lambda a: np.clip(a, 0.8, 1.2),
    "difference": lambda a: np.diff(a, axis=0),
    "inverse": lambda a: np.linalg.inv(a),
    "solve": lambda a: np.linalg.solve(PLAIN, a),
    "norm": lambda a: np.linalg.norm(a),
    "rows": lambda a: sum(np.multiply(row, k) for k, row in enumerate(a)),
    "copies": lambda a: copy.copy(a) + copy.deepcopy(a),
    "complex": lambda a: (a * (1 + 2j)).conj().imag,
    "types": lambda a: a * (1 + isinstance(a[1:], Tagged) + (type(a.T) is np.matrix) + len(a)),
    "written": written,
    "into plain": into_plain,
    "loop": in_a_loop,
    "shape": reshaped,
}


def total(x):
    """Depends on the class, the shape and the attributes too."""
    numbers = np.ravel(np.asarray(x.filled(0.3) if isinstance(x, np.ma.MaskedArray) else x))
    weight = getattr(x, "gain", 1.0) * len(type(x).__name__) + np.ndim(x)
    return weight * np.sum(numbers * np.arange(1.0, 1 + len(numbers)))


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)


def check_use(way, make, use):
    def f(x):
        return total(use(make(x * 1.5)))

    x = numbers(3, 3)
    value, gradient = way(ut.value_and_grad, f)(x)
    assert_allclose(value, f(x), rtol=1e-12)
    assert_allclose(gradient, differences(f, x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("way", ["eager", "concrete"], indirect=True)
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", CLASSES)
def test_a_use(kind, use, way):
    check_use(way, CLASSES[kind], USES[use])


@pytest.mark.parametrize("use", ["product", "mean", "written", "loop"])
@pytest.mark.parametrize("kind", CLASSES)
def test_it_compiles_whole(kind, use):
    check_use(lambda operator, f: operator(f, backend="native"), CLASSES[kind], USES[use])


@pytest.mark.parametrize("kind", CLASSES)
def test_as_an_argument_a_constant_and_a_result(kind, way):
    make = CLASSES[kind]
    constant = make(PLAIN.copy())

    def f(a):
        b = a * a + constant
        return total(b), b

    for seed in (0, 2):
        x = numbers(3, 3, seed=seed)
        gradient, result = way(ut.grad, f, has_aux=True)(make(x))
        assert type(gradient) is np.ndarray
        assert_allclose(gradient, differences(lambda y: f(make(y))[0], x), rtol=1e-5, atol=1e-5)
        assert type(result) is type(constant)
        assert_allclose(total(result), f(make(x))[0])
        np.asarray(constant)[0] += 1
        constant.gain = 11.0


def test_a_plain_one_is_given_differentiated_values(way):
    def f(x, store):
        store[1] = x * x
        return total(store[1:] * 2)

    store = Tagged(np.ones((2, 2)))
    assert_allclose(way(ut.grad, f)(np.array([1.0, 3.0]), store), [80, 480])
    assert store.tolist() == [[1, 1], [1, 9]] and type(store) is Tagged


def test_an_attribute_may_be_differentiated(way):
    assert_allclose(way(ut.grad, lambda gain: total(Tagged(np.ones(2), gain)[::-1] + 1))(2.0), 36)


def test_the_shape_of_an_argument_is_assigned(way):
    def f(x):
        first = x[1]
        x.shape = 2, 2
        return first * x[1, 0]

    x = np.array([1.0, 2, 3, 4])
    assert_allclose(ut.grad(f)(x), [0, 3, 2, 0])
    assert x.shape == (2, 2)


class Degrees:
    """No array, though NumPy's functions accept it."""

    def __init__(self, numbers):
        self.numbers = numbers

    def __array__(self, dtype=None, copy=None):
        return self.numbers

    def __array_ufunc__(self, ufunc, method, *inputs):
        return ufunc(*(np.radians(x.numbers) if type(x) is Degrees else x for x in inputs))

    def __array_function__(self, function, types, args, kwargs):
        return function(np.radians(self.numbers))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: np.sin(a)[0],
        lambda a: (np.ones(1) * a)[0],
        lambda a: np.sum(a),
        lambda a: np.full_like(np.ones(1), a)[0] * np.pi / 180,  # it has no say in this place
    ],
)
def test_another_class_takes_over_a_call(use, way):
    assert_allclose(way(ut.grad, lambda x: use(Degrees(x)))(np.zeros(1)), np.pi / 180)


def test_ravel_keeps_the_class():
    vector, unravel = ut.ravel({"a": Tagged([1.0, 2.0], 5.0)})
    again = unravel(2 * vector)["a"]
    assert (type(again), again.gain, again.tolist()) == (Tagged, 5.0, [2, 4])


def test_the_array_namespace(way):
    assert way(ut.grad, lambda x: x.__array_namespace__().sum(x * x))(np.ones(1)) == 2


@pytest.mark.parametrize(
    "use",
    [
        lambda s: s.todense() ** 2,
        lambda s: s @ s.sum(1) / s.sum(0).T,
        lambda s: s.mean(0) * s + s[[0, 1, 2], [1, 2, 0]],
        lambda s: s + np.asmatrix(PLAIN),
        lambda s: scipy.sparse.csr_array(s) @ np.asmatrix(PLAIN),
    ],
)
def test_the_matrices_that_sparse_ones_give(use, way):
    check_use(
        way, lambda x: scipy.sparse.csr_matrix((x.ravel(), np.indices((3, 3)).reshape(2, 9))), use
    )

"""Side exits and folded constants: the program compiles, and stays right when a guess fails."""

import collections
import copy
import hashlib
import inspect
import math
import re
import warnings

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient


def agrees_at(f, points, *rest):
    """One derivative function serves them all, so each meets what the earlier ones left."""
    both = ut.value_and_grad(f)
    for point in map(np.array, points):
        value, gradient = both(point, *rest)
        assert_allclose(value, f(point, *rest), rtol=1e-12)
        assert_allclose(gradient, finite_gradient(f, (point, *rest)), rtol=1e-6, atol=1e-8)


def arm_that_cannot_be_staged(x):
    if x[0] > 2:
        return eval("x[0] ** 3") * x[1]
    return x[0] * x[1] ** 2


def side_exit(x):
    return arm_with_a_class(x[0]) * x[1]


def arm_with_a_class(t):
    if t > 2:

        class Cube:
            power = 3

        return t**Cube.power
    return t * t


def two_kinds(x):
    shape = math.sin if x[0] > 2 else math.cos
    return shape(x[0] * x[1])


def text_decides(x):
    mode = "TP" if x[0] > 2 else "hs"
    return {"T": x[0] ** 2, "h": np.exp(x[0])}[mode[0]] * x[1] if mode else 0.0


class Beam:
    def __init__(self, power):
        self.power = power


def attenuated(beam, length):
    if length > 2:
        return beam
    return Beam(beam.power * np.exp(-length))


def joined_object_changes(x):
    source = Beam(x[1] ** 2)
    out = attenuated(source, x[0])
    out.power *= 3
    return out.power + source.power


def long_arm(t, k):
    for j in range(16):
        for term in (1.0, 2.0, 3.0, 4.0, 5.0, 6.0):
            t = t + 0.001 * np.sin(k * t + term) / [j + 1, 2.0][j % 2]
    return t


def regimes(x):
    t = two_kinds(x)
    for k in (1, 2):
        t = long_arm(t, k) if x[0] > 1 + k else long_arm(-t, 3 * k)
    return t


def loop_without_a_trip(x):
    t = two_kinds(x)
    while t > 5 or x[0] > 2:
        return arm_with_a_class(3 + t)
    return t * x[1]


GUESSES = [side_exit, two_kinds, text_decides, joined_object_changes, regimes, loop_without_a_trip]
THERE_AND_BACK = [
    [1.2, 0.7],
    [1.3, 0.6],
    [2.5, 0.7],
    [1.1, 0.4],
    [3.5, 0.3],
    [2.6, 0.8],
    [1.0, 1.0],
]


@pytest.mark.parametrize("f", GUESSES)
def test_it_compiles_on_the_path_that_is_taken(f):
    assert ut.explain(f, np.array([1.2, 0.7])).is_native


@pytest.mark.parametrize("f", [*GUESSES, arm_that_cannot_be_staged])
def test_calls_may_take_either_arm(f):
    agrees_at(f, THERE_AND_BACK)


def test_a_tie_at_a_side_exit_is_a_special_point():
    def f(x):
        if x == 0:

            class Zero:
                value = 0.0

            return Zero.value
        return np.sin(3 * x)

    gradient = ut.grad(f)
    for x in (0.5, 0.0, 0.2, 0.0):
        assert gradient(x) == pytest.approx(3 * np.cos(3 * x), rel=1e-7)


def test_a_tie_on_the_arm_that_was_compiled():
    def f(x):
        shape = np.abs if x >= 0 else np.negative  # together, |x|
        return shape(x) * shape(x) + shape(x) - np.abs(x) + x

    gradient = ut.grad(f)
    for x in (0.5, 0.0, -0.2, 0.0):
        assert gradient(x) == pytest.approx(2 * x + 1, rel=1e-7)


def newton(f, slope, x):
    """With a history that starts as None, and a long way to recover that is never needed."""
    before = last = None
    for _ in range(50):
        if before is not None and before == x:
            for factor in [0.5, 1.5]:
                x = long_arm(last + (x - last) * factor, 2)
        step = f(x) / slope(x)
        before, last = last, x
        x = x - step
        if abs(step) < 1e-13:
            break
    return x


def cube_root(p):
    return newton(lambda x: x**3 - p[0], lambda x: 3 * x * x, p[1])


def test_a_variable_that_may_be_none_is_handed_on():
    assert ut.explain(cube_root, np.array([5.0, 2.0])).is_native
    assert_allclose(ut.grad(cube_root)(np.array([8.0, 3.0])), [1 / 12, 0], atol=1e-12)


SETTINGS = {"formula": "H2O", "scale": 2.0, "levels": [1.0, 2.5]}


def regular_expression(x):
    counts = re.findall(r"([A-Z])(\d*)", SETTINGS["formula"])
    return sum(x[0] ** int(n or 1) * len(name) for name, n in counts) * x[1]


def deep_copy(x):
    own = copy.deepcopy(SETTINGS)
    own["levels"][0] = x[0]
    return own["scale"] * own["levels"][0] ** own["levels"][1] * x[1]


def signature(x):
    bound = inspect.signature(attenuated).bind(Beam(x[1] * SETTINGS["scale"]), length=x[0] / 10)
    return bound.arguments["beam"].power * bound.arguments["length"]


def error_state(x):
    old = np.seterr(all="ignore")
    found = np.log(x[0]) * x[1] * SETTINGS["scale"]
    np.seterr(**old)
    return found


def filters(x):
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("error")
        return np.sqrt(x[0] * SETTINGS["scale"]) * x[1]


def frozen_distribution(x):
    return scipy.stats.norm(SETTINGS["scale"], 1.5).logpdf(x).sum()


def named_tuple(x):
    Pair = collections.namedtuple("Pair", "first second")
    pair = Pair(x[0] * SETTINGS["scale"], second=x[1])
    return pair.first * pair._replace(second=pair.second**2)[1]


def digest(x):
    key = hashlib.md5(SETTINGS["formula"].encode()).hexdigest()
    return x[0] ** (int(key, 16) % 7) * x[1]


def product(x, scale):
    return x[0] * x[1] * scale


def own_variables(x):
    scale = SETTINGS["scale"]
    return product(**locals()) + len(vars()) + len(dir())


def rounded(x):
    return x[0] * round(float(x[1]) * SETTINGS["scale"] / 3, 2)


def held_function(x):
    return np.atleast_1d(product)[0](x, SETTINGS["scale"])


FOLDED = [
    regular_expression, deep_copy, signature, error_state, filters, frozen_distribution,
    named_tuple, digest, own_variables, rounded, held_function,
]  # fmt: skip


@pytest.mark.parametrize("f", FOLDED)
def test_work_on_constants_is_folded_under_a_guard(f, monkeypatch):
    assert ut.explain(f, np.array([1.2, 0.7])).is_native
    agrees_at(f, THERE_AND_BACK[:2])
    monkeypatch.setitem(SETTINGS, "formula", "C3H4")
    monkeypatch.setitem(SETTINGS, "scale", 3.5)
    agrees_at(f, THERE_AND_BACK[:2])


def test_recorded_warnings_are_those_of_a_plain_call():
    def f(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            np.log(x[1])
        return x[0] ** 2 * (1 + len(caught))

    gradient = ut.grad(f)
    assert [gradient(np.array([3.0, y]))[0] for y in (1.0, -1.0, 2.0)] == [6, 12, 6]


@pytest.mark.parametrize("x", [0.125, 0.375, 2.675, 1.005, -0.004, 1e300, 0.1249])
def test_round_agrees_with_python_near_a_half(x):
    assert repr(ut.jit(lambda t: round(t, 2))(x)) == repr(round(x, 2))


def test_a_class_that_the_call_makes_is_new_each_time():
    def f(x):
        Pair = collections.namedtuple("Pair", "first second")
        Pair.uses = getattr(Pair, "uses", 0) + 1
        return x * Pair.uses

    assert [ut.grad(f)(1.0) for _ in range(3)] == [1, 1, 1]


EDGES = [(k, (3 * k + 1) % 40) for k in range(40)]


def test_a_long_list_of_constants_gives_keys():
    def f(weights):
        degrees = {}
        for (a, b), weight in zip(EDGES, weights):
            for node in (a, b):
                degrees[node] = degrees.get(node, 0.0) + weight
        return sum(x * x for x in degrees.values())

    assert ut.explain(f, np.linspace(1, 2, 40)).is_native
    agrees_at(f, [np.linspace(1, 2, 40), np.linspace(3, 1, 40)])


def test_a_list_of_placeholders_takes_floats():
    def f(x):
        c = list(range(30))
        for k in range(1, 30):
            c[k] = x[0] * c[k - 1] + x[1]
        return c[29]

    assert ut.explain(f, np.array([0.9, 0.7])).is_native
    agrees_at(f, [[0.9, 0.7]])

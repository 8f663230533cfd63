import collections
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.library.values.checking import check_scalar
from tests.support import concretely, numbers

Pair = collections.namedtuple("Pair", "left right")
both_captures = pytest.mark.parametrize("capture", [lambda f: f, concretely], ids=["staged", "run"])


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weights: np.ndarray
    gain: complex = 0.5 + 1j
    rate: float = ut.constant_field(default=0.25)
    name: str = "layer"

    def __call__(self, x):
        return abs(self.gain * np.sum(self.weights * x) + 1) * self.rate


class Node:
    def __init__(self, size):
        self.size, self.neighbours = size, []


def clique(count):
    nodes = [Node(1.0 + k) for k in range(count)]
    for node in nodes:
        node.neighbours += [other for other in nodes if other is not node]
    return nodes[0]


def test_a_callable_dataclass_with_a_constant_field():
    gradient = check_scalar(lambda layer, x: layer(x), Layer(numbers(3)), numbers(3, seed=1))
    assert type(gradient) is ut.Tangent
    assert (type(gradient.gain), gradient.rate, gradient.name) == (complex, None, None)


def test_a_constant_field_is_read_anew(backend):
    gradient = ut.grad(lambda layer: layer.rate * layer.weights[0], backend=backend)
    for rate in (2.0, 3.0):
        assert gradient(Layer(np.ones(1), rate=rate)).weights == [rate]


@both_captures
def test_unset_fields_stay_unset(capture):
    class Slotted:
        __slots__ = ("a", "b")

    x = Slotted()
    x.a = 3.0
    assert vars(ut.grad(capture(lambda x: x.a**2))(x)) == {"a": 6.0}


def test_cycles_are_kept():
    def f(node):
        first = node.neighbours[0]
        return node.size * first.size * first.neighbours[0].size * (first.neighbours[0] is node)

    gradient = check_scalar(f, clique(12))
    assert gradient.neighbours[0].neighbours[0] is gradient
    assert (gradient.size, gradient.neighbours[0].size) == (4.0, 1.0)


@both_captures
def test_a_result_with_a_cycle(capture):
    def f(x):
        node = Node(x**2)
        node.neighbours.append(node)
        return node

    value, tangent = ut.jvp(capture(f), (3.0,), (1.0,))
    assert (value.size, tangent.size) == (9.0, 6.0)
    assert value.neighbours[0] is value
    assert tangent.neighbours[0] is tangent
    assert ut.vjp(capture(f), 3.0)[1](tangent) == (36.0,)


@both_captures
def test_a_shared_member_is_a_variable_at_each_place(capture):
    shared = Node(2.0)
    gradient = ut.grad(capture(lambda p: p.left.size * p.right.size**2))(Pair(shared, shared))
    assert (type(gradient), gradient.left.size, gradient.right.size) == (Pair, 4.0, 8.0)


def test_a_method_that_an_object_stores_is_bound_to_it():
    class Model:
        def __init__(self):
            self.w, self.forward = 3.0, self.square

        def square(self):
            return self.w**2

    assert check_scalar(lambda model: model.forward(), Model()).w == 6.0


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_array_subclasses(backend):
    class Field(np.ndarray):
        pass

    gradient = ut.grad(lambda x: np.sum(x * x), backend=backend)
    result = gradient(np.arange(3.0).view(Field))
    assert type(result) is np.ndarray
    assert_allclose(result, [0, 2, 4])
    assert_allclose(gradient(np.ma.array([1.0, 2.0], mask=[0, 1])), [2, 0])
    assert_allclose(gradient(np.eye(2).view(np.matrix)), np.full((2, 2), 2))


def test_tangent_arithmetic():
    a = ut.Tangent(w=np.array([1.0, 2.0]), inner=[ut.Tangent(b=1.0), None])
    b = np.float64(2) * a + a / 2 - (-a) + sum([a, a]) * 0.5
    assert_allclose(b.w, [4.5, 9.0])
    assert b.inner == [ut.Tangent(b=4.5), None]
    with pytest.raises(TypeError, match=r"tangent\.inner\[0\]"):
        a + ut.Tangent(w=np.ones(2), inner=[ut.Tangent(c=1.0), None])
    with pytest.raises(TypeError, match=r"tangent\.w"):
        a + ut.Tangent(w=np.ones(1), inner=a.inner)
    doubled = 2 * ut.grad(lambda node: node.size)(clique(2))
    assert doubled.neighbours[0].neighbours[0] is doubled
    assert doubled.size == 2.0


def test_tangent_prints():
    assert repr(ut.Tangent(a=1.0, b=None)) == "Tangent(a=1.0, b=None)"
    assert repr(ut.Tangent(w=np.eye(2), b=1.0)).splitlines() == [
        "Tangent(",
        "    w=array([[1., 0.],",
        "             [0., 1.]]),",
        "    b=1.0,",
        ")",
    ]
    assert "Tangent(...)" in repr(ut.zero_tangent(clique(2)))


def test_zero_tangent():
    zero = ut.zero_tangent({"a": Layer(np.ones(2, "f4")), "b": (1, np.float32(2), np.arange(2))})
    assert (zero["a"].weights.dtype, zero["a"].gain, zero["a"].rate) == ("f4", 0j, None)
    assert not zero["a"].weights.any()
    assert [type(x) for x in zero["b"]] == [type(None), np.float32, type(None)]


def test_ravel_and_back():
    tree = {"layer": Layer(np.array([[1.0, 2.0]])), "n": 3, "z": np.array([3 + 4j])}
    vector, unravel = ut.ravel(tree)
    assert_allclose(vector, [1, 2, 0.5, 1, 3, 4])
    back = unravel(2 * vector)
    assert (back["layer"].gain, back["layer"].rate, back["n"], back["z"]) == (
        1 + 2j,
        0.25,
        3,
        [6 + 8j],
    )
    assert back["layer"].weights.tolist() == [[2, 4]]
    with pytest.raises(ValueError, match="as long as"):
        unravel(vector[1:])


def test_ravel_of_built_in_containers_keeps_their_types_and_cycles():
    Pair = collections.namedtuple("Pair", "weights bias")
    tree = {"layers": [Pair(np.ones((1, 2), np.float32), 3.0)], "gain": (np.float32(4),)}
    vector, unravel = ut.ravel(tree)
    back = unravel(2 * vector)
    (layer,), (gain,) = back["layers"], back["gain"]
    assert (layer.weights.dtype, layer.weights.tolist(), layer.bias) == (np.float32, [[2, 2]], 6)
    assert (type(layer.bias), type(gain), gain) == (float, np.float32, 8)
    tree["layers"].append(tree)
    back = ut.ravel(tree)[1](vector)
    assert back["layers"][1] is back


def test_ravel_and_unravel_are_differentiable():
    layer, x = Layer(numbers(3)), numbers(3, seed=1)
    vector, unravel = ut.ravel(layer)
    check_scalar(lambda v: unravel(v)(x), vector)
    check_scalar(lambda p: ut.ravel(p)[0] ** 3 @ ut.ravel(layer)[0], layer)


def test_an_outside_unravel_is_never_stale(backend):
    gradient = ut.grad(lambda v, unravel: unravel(v)(1.0), backend=backend)
    for rate in (1.0, 2.0):
        vector, unravel = ut.ravel(Layer(np.ones(1), 1 + 0j, rate))
        assert_allclose(gradient(vector, unravel), [rate, rate, 0])


@pytest.mark.parametrize(
    ("tangent", "message"),
    [
        (
            {"p": [SimpleNamespace(weights=np.ones(3), gain=1)]},
            r"\['p'\]\[0\].weights must .*\(2,\)",
        ),
        (
            {"p": [SimpleNamespace(weights=np.ones(2), gain="1")]},
            r"\.gain must be a complex number",
        ),
        ({"p": [SimpleNamespace(gain=1j)]}, r"\['p'\]\[0\] must be .* attribute `weights`"),
        ({"p": []}, r"tangents\[0\]\['p'\] must be a list of 1"),
        ({"q": None}, r"tangents\[0\] must be a dict with the keys \['p'\]"),
    ],
)
def test_a_wrong_tangent_is_named_by_its_path(tangent, message):
    with pytest.raises(TypeError, match=message):
        ut.jvp(lambda d: d["p"][0](1.0), ({"p": [Layer(np.ones(2))]},), (tangent,))


def test_what_a_subclass_adds_is_read():
    class Scaled(np.ndarray):
        def __array_finalize__(self, source):
            self.scale = getattr(source, "scale", 1.0)

        def energy(self):
            return self.scale * np.sum(self**2)

    x = np.arange(3.0).view(Scaled)
    for x.scale in (2.0, 3.0):
        assert_allclose(ut.grad(lambda x: x.energy())(x), 2 * x.scale * np.arange(3))
    assert_allclose(ut.grad(lambda x: (2 * x).energy())(x), [0, 24, 48])
    assert_allclose(ut.grad(lambda x: getattr(x[1:], "scale", 1.0) * x.sum())(x), 3)
    assert_allclose(ut.grad(lambda x: x.sum() * isinstance(x + 1, Scaled))(x), 1)


def test_a_dict_whose_items_are_its_attributes():
    class Settings(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    gradient = ut.grad(lambda p: p.a * p["b"])(Settings(a=2.0, b=3.0))
    assert (gradient.a, gradient["a"], gradient.b) == (3.0, 3.0, 2.0)


def test_attributes_of_a_container_beside_its_items():
    class Pair(tuple):
        pass

    pair = Pair((2.0, 3.0))
    pair.power = 2
    assert ut.grad(lambda p: p[0] ** p.power)(pair) == (4.0, 0.0)
    pair.power = 2.0
    with pytest.raises(ut.UnsupportedError, match="attribute `power` of a Pair"):
        ut.grad(lambda p: p[0] ** p.power)(pair)

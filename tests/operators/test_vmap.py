"""`vmap` against a Python loop over the items."""

import dataclasses

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient, numbers
from undertow.ir import control
from undertow.primitives.linalg import matmul

W = numbers(3, 3) + 3 * np.eye(3)


def stepping(x):
    u = np.zeros(5)
    u[1:4] = x
    for k in range(6):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) * x[k % 3]
    return u


def newton(x):
    root, steps = x[0], 0
    while abs(root * root - 9 * x[1]) > 1e-13:
        root, steps = (root + 9 * x[1] / root) / 2, steps + 1
    return root * steps


def branching_writes(x):
    out = np.zeros(3)
    for i in range(3):
        if x[i] > 1:
            out[i] = x[i] ** 2
    return out


def scattering(x):
    out = np.ones((4, 2))
    where = (3 * x).astype(int) % 4
    np.add.at(out, where, x[:, None] ** 2)
    out[np.argmax(x), 1] = x[0]
    out[where[:2]] *= x[:2]
    return out[where[0]] + out[where].sum(0) + W[where[1] % 3, :2]


def history(x):
    seen, y = [], x[0]
    for _ in range(40):
        y = np.cos(y) * x[1]
        seen.append(y)
    return np.sum(np.array(seen)) + seen[3]


def algebra(x):
    a = W + np.outer(x, x)
    big = np.outer(np.tile(x, 4), np.tile(x, 4))
    return (
        np.linalg.solve(W, x) @ a @ W @ np.linalg.solve(a, x)
        + np.linalg.det(a)
        + np.trace(big @ big)
        + scipy.linalg.solve_triangular(W, a)[0, 1]
    )


FUNCTIONS = [
    stepping,
    newton,
    branching_writes,
    scattering,
    history,
    algebra,
    lambda x: np.sum(x[x > 1] ** 2),
    lambda x: np.sort(np.cumsum(x - 1)).reshape(3, 1) * np.array([x[0], 2.0]),
    lambda x: x * 2 if x.max() > 1.3 else np.sin(x),
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_values_and_gradients_are_those_of_a_loop(backend, f):
    xs = numbers(11, 3)
    assert_allclose(ut.vmap(f, backend=backend)(xs), [f(x) for x in xs], rtol=1e-12)
    loss = lambda x: np.sum(np.sin(f(x) / 1000))
    wanted = [finite_gradient(loss, (x,)) for x in xs]
    close = {"rtol": 1e-5, "atol": 1e-8}
    assert_allclose(ut.vmap(ut.grad(loss), backend=backend)(xs), wanted, **close)
    total = lambda xs: np.sum(ut.vmap(loss)(xs))
    assert_allclose(ut.grad(total, backend=backend)(xs), wanted, **close)


@pytest.mark.parametrize("count", [0, 1, 7, 1001])
def test_any_number_of_items(count):
    xs = numbers(count, 3)
    for f in (ut.vmap(lambda x: stepping(x)), ut.vmap(stepping)):  # the second sees it change
        assert_allclose(f(xs), np.reshape([stepping(x) for x in xs], (count, 5)))


def test_a_changing_number_of_items_stops_causing_compiles(compilations):
    f = ut.vmap(lambda x: stepping(x), backend="native")
    for count in (3, 20, 5, 700):
        assert_allclose(f(numbers(count, 3)), [stepping(x) for x in numbers(count, 3)])
    assert len(compilations) == 2


def test_matrix_vector_products_become_one_matrix_product(compilations):
    weights, xs = numbers(40, 40), numbers(64, 40)
    got = ut.vmap(lambda x: np.tanh(weights @ x) @ weights)(xs)
    assert_allclose(got, np.tanh(xs @ weights.T) @ weights)
    ((function, _),) = compilations
    assert not function.has(control.loop)
    assert [op.result.shape[-2:] for op in function.ops if op.primitive is matmul] == [(40, 64)] * 2


@dataclasses.dataclass
class Pair:
    left: np.ndarray
    right: np.ndarray


def test_axes_and_structures(way):
    def f(pair, shared, named, scale):
        out = pair.left * named["a"] * shared + pair.right * named["b"]
        return {"sum": scale * out, "turned": 1j * out[0], "constant": shared, "name": "text"}

    a, b, c = numbers(4, 2), numbers(2, 4), numbers(4)
    in_axes = (Pair(0, -1), None, {"a": 0, "b": None})
    out_axes = {"sum": 1, "turned": 0, "constant": None, "name": None}
    call = way(ut.vmap, lambda *args: f(*args), (*in_axes, 0), out_axes)
    got = call(Pair(a, b), 2.0, {"a": c, "b": 3.0}, np.arange(4))
    out = a.T * c * 2 + b * 3
    assert_allclose(got["sum"], out * np.arange(4))
    assert_allclose(got["turned"], 1j * out[0])
    assert (got["constant"], got["name"]) == (2.0, "text")


def test_keywords_complex_items_and_nesting(backend):
    z = numbers(3, 4) + 1j * numbers(3, 4, seed=1)
    inner = ut.vmap(lambda a, b: a * b, (0, None))
    assert_allclose(ut.vmap(inner, backend=backend)(z, z[:, 0]), z * z[:, :1])
    assert_allclose(ut.vmap(lambda x, by: x + by, backend=backend)(z, by=z[:, 1]), z + z[:, 1:2])


def test_effects_are_those_of_a_loop(way):
    def f(x, total):
        total += x
        x *= 2
        return total[0]

    xs, total = numbers(5, 2), np.zeros(2)
    assert_allclose(way(ut.vmap, f, (0, None))(xs, total), np.cumsum(numbers(5, 2)[:, 0]))
    assert_allclose(xs, 2 * numbers(5, 2))
    assert_allclose(total, numbers(5, 2).sum(0))


def test_each_item_draws_its_own_random_numbers():
    rng = np.random.default_rng(0)
    f = ut.vmap(lambda x: x + rng.normal())
    assert_allclose(
        [f(np.zeros(3)) for _ in range(3)], np.random.default_rng(0).normal(size=(3, 3))
    )


def test_an_exception_in_one_item_arrives(backend):
    with pytest.raises(IndexError):
        ut.vmap(lambda i: W[i, 0], backend=backend)(np.arange(9) // 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ut.vmap(np.add)(np.ones(2), np.ones(3)), r"args\[0\] and args\[1\] differ"),
        (lambda: ut.vmap(np.add)(np.ones(2), 1.0), "give None in in_axes"),
        (lambda: ut.vmap(np.add, (0,))(np.ones(2), 1.0), "do not match"),
        (lambda: ut.vmap(np.sin, None)(np.ones(2)), "no array to map"),
        (lambda: ut.vmap(np.sin, 0, None)(np.arange(2.0)), "differs between items"),
        (lambda: ut.vmap(lambda x: x[x > 1])(np.tril(2 * np.ones((2, 2)))), "one structure, shape"),
    ],
)
def test_bad_axes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@dataclasses.dataclass
class Tagged:
    value: float
    tag: object = ut.constant_field()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x, "rising" if x > 0 else "falling"),
        lambda x: (x, f"{x:.1f}"),
        lambda x: (x, None) if x > 0 else (None, x),
        lambda x: {"up": x} if x > 0 else {"down": x},
        lambda x: (x, lambda: x),
        lambda x: Tagged(x, 1 if x > 0 else 2),
    ],
)
@pytest.mark.parametrize("tool", ["auto", "eager", "finite"])
def test_what_cannot_be_stacked_may_not_differ_between_items(f, tool):
    with pytest.raises(ValueError, match="between items"):
        ut.vmap(f, backend=tool)(np.array([1.0, -2.0, 3.0]))


def test_a_result_may_lead_back_to_itself():
    def f(x):
        ring = [2 * x]
        ring.append(ring)
        return ring

    found = ut.vmap(f, backend="finite")(np.array([1.5]))
    assert found[1] is found and found[0].tolist() == [3.0]


def test_keys_in_another_order_are_not_mixed_up():
    def f(x):
        return {"a": x, "b": -x} if x > 0 else {"b": -x, "a": x}

    x = np.array([1.0, -2.0])
    for tool in ("auto", "eager", "finite", "autograd"):
        found = ut.vmap(f, backend=tool)(x)
        assert_allclose([found["a"], found["b"]], [x, -x])
    with pytest.raises(ut.UnsupportedError, match="on one path"):
        ut.vmap(f, backend="native")(x)


@pytest.mark.parametrize("tool", ["auto", "eager", "finite"])
def test_what_cannot_be_stacked_is_kept_if_all_items_agree(tool):
    def f(x):
        return Tagged(2 * x, np.arange(2)), "rising" if x > 0 else "falling"

    tagged, status = ut.vmap(f, backend=tool)(np.array([1.0, 2.0]))
    assert (list(tagged.value), list(tagged.tag), status) == ([2, 4], [0, 1], "rising")


class Column:
    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


@pytest.mark.parametrize("make", [Column, lambda: pytest.importorskip("torch").ones(2)])
def test_arrays_of_other_packages_are_not_taken_for_shared_objects(make, backend):
    other = make()
    with pytest.raises(TypeError, match=r"cannot map args\[1\]"):
        ut.vmap(lambda x, y: x, backend=backend)(np.ones(2), other)
    with pytest.raises(TypeError, match="cannot map the result"):
        ut.vmap(lambda x: other, backend=backend)(np.ones(2))


def test_a_raise_in_the_mapped_function_is_as_in_a_loop():
    def strict(x):
        raise KeyError("mine")

    def lenient(x):
        try:
            return strict(x)
        except KeyError:
            return 2 * x

    assert_allclose(ut.vmap(lenient, backend="eager")(W), 2 * W)
    with pytest.raises(KeyError, match="mine"):
        ut.vmap(strict, backend="eager")(W)


@pytest.mark.parametrize(
    ("f", "given", "axes"),
    [
        (lambda d: d.update(u=d["u"] + 1), {"u": W}, 0),
        (lambda d: d.update(n=d["n"] + 1), {"u": W, "n": 0}, ({"u": 0, "n": None},)),
        (lambda pair: setattr(pair, "left", pair.right), Pair(W, -W), 0),
        (lambda both: both[1].append(1), (W, []), 0),
    ],
)
def test_a_change_to_what_holds_a_mapped_array_is_refused(f, given, axes):
    with pytest.raises(ut.UnsupportedError, match=r"(?s)test_vmap.py.*changes args\[0\]"):
        ut.vmap(f, axes, backend="eager")(given)


def test_what_a_mapped_dict_holds_may_be_changed():
    def f(d):
        d["u"] *= 2
        d["log"].append(d["name"])

    d = {"u": np.ones((2, 1)), "log": [], "name": "a", "layers": [(), None]}
    ut.vmap(f, ({"u": 0, "log": None, "name": 0, "layers": 0},), backend="eager")(d)
    assert (d["u"].tolist(), d["log"]) == ([[2], [2]], ["a", "a"])


@pytest.mark.parametrize("other", [range(3), ["a", "b", "c"], iter(W), np.ma.masked_less(W, 1)])
def test_other_collections_are_not_passed_whole(other):
    with pytest.raises(TypeError, match=r"cannot map args\[1\]"):
        ut.vmap(lambda x, y: x, backend="eager")(W, other)


def test_complex_results_in_different_places_are_not_mixed_up():
    f = ut.vmap(lambda x: (1j * x, x) if x > 1 else (x, 1j * x), backend="eager")
    with pytest.raises(ValueError, match="kind of number"):
        f(np.array([1.0, 2.0]))


def test_a_shared_nan_agrees_only_with_nan():
    f = ut.vmap(lambda x: x, out_axes=None, backend="eager")
    assert np.isnan(f(np.full(2, np.nan)))
    with pytest.raises(ValueError, match="differs between items"):
        f(np.array([1.0, np.nan]))

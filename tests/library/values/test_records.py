"""An array of records holds differentiated numbers in its fields."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, finite_gradient, numbers

BODY = np.dtype([("kind", int), ("mass", float), ("place", float, 2)])


def by_fields(x):
    bodies = np.zeros(3, BODY)
    bodies["mass"], bodies["kind"] = x, [0, 1, 1]
    bodies["place"][:, 1] = x**2
    heavy = bodies[bodies["kind"] == 1]
    return np.sum(heavy["mass"][:, None] * heavy["place"]) * len(heavy)


def by_records(x):
    bodies = np.empty(2, BODY)
    first = bodies[0]
    bodies[0] = 1, x[0], x[1:]
    bodies[1] = first
    first["mass"] *= x[2]
    kind, mass, place = bodies[1]
    return sum(body["mass"] * body["place"][1] for body in bodies) + kind * mass * place[0]


def from_tuples(x):
    table = np.array([(x[0], 2), (x[1] * x[2], 3)], [("a", float), ("n", int)])
    both = np.concatenate([table, table[::-1].copy()])
    return np.sum(both["a"] ** both["n"]) + both[["a"]][0][0]


def by_attributes(x):
    table = np.rec.fromarrays([x, 2 * x], names="a,b")
    table.b = table.a * table.b
    table[1].a = x[0]
    return table.a @ table.b + table[2].b


def in_a_loop(x):
    state = np.zeros(1, BODY)[0]
    for _ in range(50):
        state["place"] += 0.1 * x[:2] * np.cos(state["mass"])
        state["mass"] = x[2] * state["place"].sum()
    return state["mass"]


@pytest.mark.parametrize("f", [by_fields, by_records, from_tuples, by_attributes, in_a_loop])
def test_a_use(f, way):
    value, gradient = way(ut.value_and_grad, f)(numbers(3))
    assert_allclose(value, f(numbers(3)))
    assert_allclose(gradient, finite_gradient(f, (numbers(3),)), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("dtype", [BODY, [("kind", "i4"), ("mass", "f8"), ("name", "U3")]])
def test_the_tangent_has_the_fields_that_are_floats(dtype, way):
    bodies = np.ones(2, dtype)
    for bodies["kind"] in ([1, 2], [3, 4]):
        gradient = way(ut.grad, lambda b: b["kind"] @ b["mass"] ** 2)(bodies)
        assert "kind" not in gradient.dtype.names
        assert_allclose(gradient["mass"], 2 * bodies["kind"])


def test_as_a_tangent_a_result_and_outside_state(way):
    def f(x, store):
        store["mass"] = store["kind"] * x
        return store["mass"].sum(), store.copy()

    store = np.ones(2, BODY)
    gradient, copied = way(ut.grad, f, has_aux=True)(3.0, store)
    assert gradient == 2 and copied.dtype == BODY
    assert store["mass"].tolist() == copied["mass"].tolist() == [3, 3]
    direction = ut.zero_tangent(store)
    direction["mass"] = [1, 0]
    assert ut.jvp(lambda b: b["mass"] @ b["mass"], (store,), (direction,))[1] == 6


def test_python_refuses_to_write_to_floats_that_are_not_aligned():
    def f(x):
        table = np.zeros(2, "i4,f8")
        table["f1"] = x
        return table["f1"].sum()

    assert ut.grad(f)(1.0) == 2
    with pytest.raises(ut.UnsupportedError, match="align=True"):
        ut.grad(concretely(f))(1.0)

"""A rule that runs after its call finds the state that the call had."""

import collections
import ctypes
import logging
import types

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import undertow as ut
from tests.rules.boxes import opaque
from tests.support import concretely, in_parts

GAIN = 2.0


class Spring:
    shared = 2.0

    def __init__(self):
        self.k, self.array, self.table = 2.0, np.full(600, 2.0), {"k": [2.0]}
        self.inner, self.history = types.SimpleNamespace(k=2.0), [1.0, 2.0]
        self.recent = collections.deque([2.0], 1)
        self.matrix = scipy.sparse.csr_array([[2.0]])


STATES = {  # how a stiffness is read, and how it is made 5
    "attribute": (lambda s: s.k, lambda s: setattr(s, "k", 5.0)),
    "hidden by the object": (lambda s: s.shared, lambda s: setattr(s, "shared", 5.0)),
    "class": (lambda s: s.shared, lambda s: setattr(Spring, "shared", 5.0)),
    "global": (lambda s: GAIN, lambda s: globals().update(GAIN=5.0)),
    "array": (lambda s: s.array[0], lambda s: s.array.fill(5.0)),
    "another array": (lambda s: s.array[0], lambda s: setattr(s, "array", np.full(2, 5.0))),
    "item": (lambda s: s.table["k"][0], lambda s: s.table["k"].insert(0, 5.0)),
    "last item": (lambda s: s.history[-1], lambda s: s.history.append(5.0)),
    "deque": (lambda s: s.recent[0], lambda s: s.recent.append(5.0)),
    "object": (lambda s: s.inner.k, lambda s: setattr(s, "inner", types.SimpleNamespace(k=5.0))),
    "sparse": (lambda s: s.matrix[0, 0], lambda s: s.matrix.data.fill(5.0)),
}


@pytest.fixture(autouse=True)
def reset(monkeypatch):
    monkeypatch.setattr(Spring, "shared", 2.0)
    monkeypatch.setitem(globals(), "GAIN", 2.0)


def ruled(kind, read):
    spring = Spring()

    def force(x):
        return read(spring) * opaque(x)

    if kind == "vjp":
        ut.rules.vjp(force)(lambda x: (force(x), lambda c: (read(spring) * opaque(c),)))
    elif kind == "jvp":
        ut.rules.jvp(force)(lambda p, t: (force(*p), read(spring) * opaque(*t)))
    return spring, ut.differentiate_with(force, "finite") if kind == "finite" else force


@pytest.mark.parametrize("kind", ["vjp", "jvp", "finite"])
@pytest.mark.parametrize("name", STATES)
def test_a_change_between_two_calls(name, kind):
    read, change = STATES[name]
    spring, force = ruled(kind, read)

    def f(x):
        first = force(x)
        change(spring)
        return first + 10 * force(x)

    assert_allclose(ut.grad(f, backend="eager")(0.0), 52)  # at 0, no value shows the change
    assert read(spring) == 5


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
@pytest.mark.parametrize("name", ["attribute", "array"])
def test_a_change_before_the_pullback(name, kind):
    read, change = STATES[name]
    spring, force = ruled(kind, read)
    _, pullback = ut.vjp(lambda x: force(x), 0.0, backend="eager")
    assert pullback(1.0) == (2,)
    change(spring)
    assert pullback(1.0) == (2,)
    assert read(spring) == 5


@pytest.mark.parametrize("how", ["attribute", "buffer", "tape"])
def test_a_later_call_overwrites_what_a_pullback_reads(way, how):
    kept = types.SimpleNamespace(buffer=np.zeros(()), tape=[], calls=0, events=[])

    def sine(x):
        return np.sin(opaque(x))

    @ut.rules.vjp(sine)
    def _(x):
        buffer = kept.buffer
        kept.slope = buffer[...] = np.cos(opaque(x))
        kept.tape.append(kept.slope)
        kept.calls += 1
        kept.events.append("call")

        def pullback(c):
            kept.calls += 1
            kept.events.append("pullback")
            popped = kept.tape.pop()
            return (c * {"attribute": kept.slope, "buffer": buffer, "tape": popped}[how],)

        return sine(x), pullback

    slope = way(ut.grad, lambda x: sine(sine(sine(x))))(0.9)
    assert_allclose(slope, np.prod(np.cos([0.9, np.sin(0.9), np.sin(np.sin(0.9))])))
    assert (kept.calls, kept.tape) == (6, [])
    assert kept.events == ["call"] * 3 + ["pullback"] * 3


def test_pullbacks_may_add_up_something_of_their_own(way):
    total = np.zeros(1)

    def double(x):
        return 2 * opaque(x)

    def pullback(c):
        total[0] += c
        return (2 * c,)

    ut.rules.vjp(double)(lambda x: (double(x), pullback))
    assert way(ut.grad, lambda x: double(double(x)))(1.0) == 4
    assert total[0] == 3


class Solver:
    def __init__(self):
        self._energy, self._field, self._history = 0.0, np.zeros(2), []

    def solve(self, x):
        self._energy, self._field[:] = float(opaque(x)) ** 2, opaque(x)
        self._history.append(float(opaque(x)) ** 2)
        return 2 * opaque(x)


BY_PRODUCTS = {
    "attribute": lambda s: s._energy,
    "array": lambda s: s._field.sum(),
    "list": lambda s: sum(s._history),
}


@pytest.mark.parametrize("name", BY_PRODUCTS)
def test_what_a_box_stores_has_no_derivative(way, name):
    solver, read = Solver(), BY_PRODUCTS[name]
    ut.rules.vjp(Solver.solve)(lambda s, x: (s.solve(x), lambda c: (None, 2 * c)))
    with pytest.raises(ut.UnsupportedError, match=r"black box|outside its result"):
        way(ut.grad, lambda x: solver.solve(x) + read(solver))(1.5)


@pytest.mark.parametrize("name", BY_PRODUCTS)
def test_traced_code_may_look_at_what_a_box_stores(name):
    solver, read = Solver(), BY_PRODUCTS[name]
    ut.rules.vjp(Solver.solve)(lambda s, x: (s.solve(x), lambda c: (None, 2 * c)))

    def f(x):
        for _ in range(3):
            x = solver.solve(x)
            assert read(solver) > 0
        solver._field[:] = 0
        return x

    assert ut.grad(concretely(f))(1.5) == 8
    assert not solver._field.any()


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
@pytest.mark.parametrize("hide", [opaque, lambda x: x], ids=["called back", "compiled"])
@pytest.mark.parametrize("wrap", [lambda f: f, in_parts], ids=["whole", "in parts"])
def test_what_a_compiled_rule_stores_has_no_derivative(wrap, hide, kind):
    kept = types.SimpleNamespace(square=0.0)

    def double(x):
        kept.square = hide(x) ** 2
        return 2 * x

    if kind == "vjp":
        ut.rules.vjp(double)(lambda x: (double(x), lambda c: (2 * c,)))
    else:
        ut.rules.jvp(double)(lambda p, t: (double(*p), 2 * t[0]))
    assert ut.grad(wrap(lambda x: double(x)), backend="eager")(3.0) == 2
    with pytest.raises(ut.UnsupportedError, match=r"black box|outside its result"):
        ut.grad(wrap(lambda x: double(x) + kept.square), backend="eager")(1.5)


def test_a_box_with_the_address_of_a_filled_array_is_refused(way):
    work = np.zeros(1)
    address = work.ctypes.data

    def scaled(x):
        return x * ctypes.c_double.from_address(address).value

    def f(x):
        work[0] = x
        return scaled(x)

    ut.rules.vjp(scaled)(lambda x: (scaled(x), lambda c: (scaled(c),)))
    with pytest.raises(ut.UnsupportedError, match=r"can reach a value|a black box may read"):
        way(ut.grad, f)(3.0)


@pytest.mark.parametrize("is_differentiated", [True, False])
def test_a_rule_that_reads_a_large_model(is_differentiated):
    model = types.SimpleNamespace(gain=np.ones(1), table=[[float(k)] for k in range(30_000)])
    model.log = logging.getLogger("test_state")

    def scaled(x):
        return opaque(x) * model.gain[0]

    ut.rules.vjp(scaled)(lambda x: (scaled(x), lambda c: (scaled(c),)))

    def f(p):
        model.gain[0] = p if is_differentiated else 3.0
        return scaled(2.0 * p)

    if is_differentiated:
        with pytest.raises(ut.UnsupportedError, match="can reach a value"):
            ut.grad(f)(3.0)
    else:
        assert ut.grad(f)(3.0) == 6

"""Independent trips go to threads and lanes, dependent ones do not, and nothing changes."""

import contextlib
import functools
import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from tests.faults.test_interrupts import press_ctrl_c  # noqa: F401
from tests.fuzz import spread
from tests.fuzz.checking import WrongAnswer
from tests.support import check, numbers, printed_with_threads, spreading_everything
from undertow.engines.cpu import programs
from undertow.engines.llvm import lowering
from undertow.ir.analysis import trips
from undertow.ir.printer import show
from undertow.runtime import dispatch


@pytest.fixture
def plans(monkeypatch):
    """The text of each function that is compiled, as it is scheduled."""
    plan, texts = lowering.plan, []

    def noted(*args):
        texts.append(show((found := plan(*args)).function))
        return found

    dispatch._dispatcher.cache_clear()
    monkeypatch.setattr(lowering, "plan", noted)
    monkeypatch.setattr(programs, "_sources", lambda: None)
    return texts


def relaxed(x, steps=40):
    y = x
    for _ in range(steps):
        y = y - 0.1 * math.sin(y * x) if y > 0.8 else y + 0.03
    return y


def summed(x):
    total = 0.0
    for i in range(len(x)):
        total += relaxed(x[i]) ** 2
    return total


def stored(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = relaxed(x[i])
    return np.sqrt(np.mean(out**2))


def listed(x):
    return np.log(np.sum(np.array([relaxed(start) for start in x]) ** 2))


def until_settled(x):
    total = 0.0
    for start in x:
        y, t = start, 0.0
        while t < 3:
            y, t = y * (1 - 0.01 * y), t + 0.1 * y + 0.013
        total += y
    return total


def paired(x):
    points, energy = x.reshape(-1, 3), 0.0
    for i in range(len(points)):
        for j in range(i):
            d = points[i] - points[j]
            energy += np.exp(-d @ d)
    return energy


@pytest.mark.parametrize("f", [summed, stored, listed, until_settled, paired])
def test_ensembles_get_threads_and_lanes(f, plans):
    x, v = numbers(903), numbers(903, seed=1) - 1
    value, gradient = ut.value_and_grad(f, backend="native")(x)
    assert " parallel" in plans[0] and " lanewise" in plans[0]
    assert_allclose(value, f(x), 1e-12)
    assert_allclose(gradient @ v, (f(x + 1e-8 * v) - f(x - 1e-8 * v)) / 2e-8, 1e-4)


def reads_its_neighbour(x, out, i):
    out[i] = x[i] + 0.5 * out[i - 1]


def shares_an_element(x, out, i):
    out[i // 2] = x[i]


def overlaps_the_next(x, out, i):
    out[2 * i : 2 * i + 3] = x[i]


def reads_a_sum(x, out, i):
    out[0] += x[i]
    out[i + 1] = np.sin(out[0])


def meets_its_mirror_image(x, out, i):
    out[i] = x[i] + 0.5 * out[len(x) - 1 - i]


@pytest.mark.parametrize(
    "trip",
    [
        reads_its_neighbour,
        shares_an_element,
        overlaps_the_next,
        reads_a_sum,
        meets_its_mirror_image,
    ],
)
def test_trips_that_meet_stay_in_order(trip, plans):
    def f(x):
        out = np.zeros(3 * len(x))
        for i in range(len(x)):
            trip(x, out, i)
        return out

    with spreading_everything():
        assert_allclose(ut.jit(f, backend="native")(numbers(100)), f(numbers(100)), 1e-13)
    assert "parallel" not in plans[0] and "lanewise" not in plans[0]


def test_a_sum_that_is_compared_keeps_its_order(plans):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * 0.1
        return total == 9.99999999999998

    with spreading_everything():
        assert ut.jit(f, backend="native")(np.ones(100)) and f(np.ones(100))
    assert "parallel" not in plans[0]


@pytest.mark.parametrize("place", [0, 450, 902])
def test_one_trip_that_fails_gives_pythons_exception_and_writes(place):
    def f(x, out):
        for i in range(len(x)):
            out[i] = math.log(x[i]) + relaxed(x[i])
        return out.sum()

    x, out, gradient = numbers(903), np.zeros(903), ut.grad(f)
    gradient(x, out.copy())
    x[place] = -1.0
    with spreading_everything(), pytest.raises(ValueError, match=r"math domain|positive"):
        gradient(x, out)
    assert out[:place].all() and not out[place:].any()


@pytest.mark.parametrize("endless", [0, 902])
def test_ctrl_c_stops_every_thread(endless, press_ctrl_c, plans):  # noqa: F811
    def f(x):
        total = 0.0
        for start in x:
            y = start
            while y < 50:
                y += start
            total += y
        return total

    x, compiled = numbers(903), ut.jit(f, backend="native")
    with spreading_everything():
        before, stuck = compiled(x), np.where(np.arange(903) == endless, 0.0, x)
        with pytest.raises(KeyboardInterrupt):
            press_ctrl_c(0.02)
            compiled(stuck)
        assert compiled(x) == before and len(plans) == 1 and "parallel" in plans[0]


SCRIPT = """
import os, threading, undertow as ut
from tests.engines.test_spreading import numbers, paired, stored
gradients = [ut.grad(f, backend="native") for f in (paired, stored)]
run = lambda: hash(b"".join(g(numbers(903)).tobytes() for g in gradients))
found = [run()]
callers = [threading.Thread(target=lambda: found.append(run())) for _ in range(4)]
[x.start() for x in callers], [x.join() for x in callers]
if os.fork() == 0:
    os._exit(int(run() != found[0]))
assert os.wait()[1] == 0 and found == found[:1] * 5
print(found[0])
"""


@pytest.mark.slow
def test_every_bit_is_the_same_for_any_threads_callers_and_forks():
    run = functools.partial(printed_with_threads, SCRIPT)
    assert run("1") == run("2") == run("64")


@pytest.mark.parametrize("f", [until_settled, stored])
def test_a_memory_limit_keeps_one_tape(f, plans):
    ut.grad(f, memory_limit=10**6, backend="native")(numbers(903))
    assert plans and not any("lanewise" in text or "parallel" in text for text in plans)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    assert spread.check(spread.write_program(random.Random(seed))).is_whole


def test_a_wrong_proof_of_independence_is_found(monkeypatch):
    monkeypatch.setattr(trips, "_are_apart", lambda *given: True)
    lines = ["def f(x, y, p, places, n):", "out = np.zeros(len(x))", "for i in range(len(x)):"]
    lines += ["    out[i] = x[i] + out[i - 1]", "return out.sum()"]
    with pytest.raises(WrongAnswer):
        spread.check(spread.Program("\n    ".join(lines), 50, "value", False))


@pytest.mark.parametrize("rows", [1000, 1003])
@pytest.mark.parametrize("length", [3, 40])
def test_differences_that_are_reduced_take_no_memory(rows, length, plans):
    def f(centres, points):
        squares = ((points[:, None] - centres) ** 2).sum(-1)
        return np.log(np.exp(-squares).sum(1)).sum() + squares.max()

    centres, points = numbers(30, length), numbers(rows, length)
    value, gradient = ut.value_and_grad(f, backend="native")(centres, points)
    assert_allclose(value, f(centres, points), 1e-12)
    assert_allclose(gradient, ut.grad(f, backend="eager")(centres, points), 1e-9, 1e-11)
    plans.clear()
    g = lambda centres, points: np.exp(-((points[:, None] - centres) ** 2).sum(-1)).sum()
    gradient = ut.grad(g, backend="native")(centres, points)
    assert f"f64[{rows}, 30, {length}] = subtract" not in plans[0]
    assert_allclose(gradient, ut.grad(g, backend="eager")(centres, points), 1e-9, 1e-11)


@pytest.mark.parametrize("shape", [(5,), (37,), (600,), (4, 16), (7, 3, 19)])
def test_rolls_are_read_from_their_source(shape, plans):
    def f(x):
        axes = range(x.ndim)
        return sum(k * np.roll(x, k, axis) for axis in axes for k in (1, -1, 9, -18)) * x

    x = numbers(*shape)
    assert_allclose(ut.jit(f, backend="native")(x), f(x), 1e-13, 1e-13)
    assert plans[0].count("kernel") == 1
    assert_array_equal(ut.jit(np.roll, backend="native")(x > 1, 3), np.roll(x > 1, 3))


@pytest.mark.parametrize("steps", [6, 150])
def test_outer_products_become_one_product(steps, plans):
    def f(a, x):
        for _ in range(steps):
            x = np.tanh(a @ x / 30) + 0.1
        return x.sum()

    a, x, v = numbers(33, 33), numbers(33), numbers(33, 33, seed=1)
    slope = np.sum(ut.grad(f, backend="native")(a, x) * v)
    assert f"f64[{steps}, 33] = empty" in plans[0]
    assert_allclose(slope, (f(a + 1e-6 * v, x) - f(a - 1e-6 * v, x)) / 2e-6, 1e-7)


def noisy(x, seed):
    rng = np.random.default_rng(seed)
    for _ in range(5):
        x = x * rng.uniform(0.5, 1.5) + rng.normal(0, x[0] ** 2, 3) + rng.standard_normal()
        x = x + rng.exponential(2.0) + rng.random(3, np.float32) + rng.laplace() * rng.gumbel()
        x = np.sin(x + rng.lognormal(size=3) + rng.logistic() + rng.rayleigh())
    return x.sum()


def test_seeded_draws_are_numpys_and_need_no_python(plans):
    for seed in (1, 2, 2):
        check(noisy, numbers(3), seed, modes=["reverse"])
    assert plans and all(text.count("= python") == 1 and "= draw" in text for text in plans)


def test_python_takes_over_with_the_same_draws(capsys):
    def f(x, place):
        rng = np.random.default_rng(3)
        y = x * rng.normal(size=3)
        print("once")
        try:
            return y[place] * rng.normal()
        except IndexError:
            return y[0] * rng.normal()

    for place in (1, 2, 7):
        assert_allclose(ut.value_and_grad(f)(numbers(3), place)[0], f(numbers(3), place))
    assert capsys.readouterr().out == "once\n" * 6


def test_a_generator_with_other_uses_keeps_its_stream():
    def f(x):
        rng = np.random.default_rng(3)
        return x[rng.integers(3)] * rng.normal() + x[rng.integers(3)] * rng.random()

    for _ in range(3):
        assert_allclose(ut.value_and_grad(f)(numbers(3))[0], f(numbers(3)))


def test_a_far_larger_array_gets_constant_lengths(plans):
    gradient = ut.grad(lambda x: np.sum(np.sin(x)), backend="native")
    for n in (10, 5000, 6000, 7000):
        assert_allclose(gradient(numbers(n)), np.cos(numbers(n)))
    assert ["f64[5000]" in text for text in plans] == [False, True, False]


def test_a_clipped_index_needs_no_check(plans):
    def f(table, places, reach):
        return table[np.clip(places, 0, reach)] + table[places % len(table)]

    table, places = numbers(9), np.arange(-20, 20)
    assert_allclose(
        ut.jit(lambda *x: f(*x, 8), backend="native")(table, places), f(table, places, 8)
    )
    assert "out of bounds" not in plans[0]
    with pytest.raises(IndexError):
        ut.jit(lambda *x: f(*x, 9))(table, places)


class Link:
    def __init__(self, x, following):
        self.x, self.following = x, following


def test_the_gradient_of_a_long_chain_of_objects_repeats():
    def f(link):
        return link.x**2 + link.following.x

    chain, gradient = (
        functools.reduce(lambda rest, k: Link(k + 1.0, rest), range(105), None),
        ut.grad(f),
    )
    assert [gradient(chain).x for _ in range(4)] == [210.0] * 4


def exchanged(a, chosen, default):
    out = np.zeros(len(a))
    for i in range(len(a)):
        old = default
        if chosen[i] > 0:
            old, a[i] = a[i], 7.0
        out[i] = old
    return out


@pytest.mark.parametrize("setting", [contextlib.nullcontext, spreading_everything])
def test_a_load_under_a_mask_stays_before_the_store_after_it(setting):
    dispatch._dispatcher.cache_clear()
    for n in (64, 101):
        a, chosen = np.arange(n) / n, np.sin(np.arange(n) ** 2)
        with setting():
            found = ut.jit(exchanged, backend="native")(a.copy(), chosen, 3.0)
        assert_allclose(found, np.where(chosen > 0, a, 3.0))


def test_a_cotangent_is_read_before_it_is_cleared():
    def f(p):
        out = np.zeros(17)
        for i in range(16, -1, -1):
            out[i] = 0.6 * p[0]
        return np.sin(out + 1).sum()

    with spreading_everything():
        assert_allclose(ut.grad(f)(np.ones(1)), 17 * 0.6 * np.cos(1.6))

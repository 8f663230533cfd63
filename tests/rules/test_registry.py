"""Which rule applies to a call, and when that changes."""

import asyncio
import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.rules.boxes import check_both_modes, iterated, opaque, sine
from tests.support import numbers
from undertow.ir import control
from undertow.rules import Registry


def square(x):
    return x * x


def cube(x):
    return x * x * x


def with_slope(slope, *targets, **options):
    """A rule that is wrong on purpose, so that its use can be seen."""

    @ut.rules.jvp(*targets, **options)
    def _(primals, tangents):
        return targets[0](*primals), slope * tangents[0]


def slope_of(f, x=3.0):
    return ut.grad(lambda x, f: np.sum(f(x)))(x, f)


def test_a_new_rule_reaches_compiled_functions_and_leaves_with_its_scope(compilations):
    gradient = ut.grad(lambda x: square(x))
    assert gradient(3.0) == gradient(3.0) == 6
    with Registry() as rules:
        with_slope(10, square)
        assert gradient(3.0) == gradient(3.0) == 10
        with_slope(20, square, override=True)
        assert gradient(3.0) == 20
    assert gradient(3.0) == 6
    with rules:
        assert gradient(3.0) == 20
    with_slope(30, cube)
    assert gradient(3.0) == 6
    assert len(compilations) == 3


def test_a_new_rule_reaches_the_parts_of_a_function_that_does_not_compile():
    def f(x):
        eval("0")
        for _ in range(200):
            x = x + 1e-3 * square(x)
        return x

    assert ut.grad(f)(0.5) > 1.1
    with_slope(0, square)
    assert ut.grad(f)(0.5) == 1


def test_a_second_registration_needs_override():
    with_slope(10, square)
    for again in (
        lambda: with_slope(20, cube, square),
        lambda: ut.rules.nondifferentiable(square),
        lambda: ut.rules.overlay(square)(cube),
        lambda: ut.rules.from_jax(square, cube),
        lambda: with_slope(20, np.sin),
    ):
        with pytest.raises(ValueError, match="override=True"):
            again()
    assert (slope_of(square), slope_of(cube)) == (10, 27)
    ut.rules.vjp(square)(lambda x: (1.0, lambda cotangent: (11 * cotangent,)))
    assert (slope_of(square), ut.jvp(square, (3.0,), (1.0,))[1]) == (11, 10)
    with_slope(12, square, override=True)
    assert slope_of(square) == 12


def test_overriding_a_library_function_leaves_the_library_s_formulas_alone(way):
    ut.rules.nondifferentiable(np.sin, override=True)
    assert way(ut.grad, lambda x: np.sin(x) + x)(0.3) == 1
    check_both_modes(way, lambda x: np.sinc(x), 0.3)
    assert way(ut.hvp, lambda x: np.cos(x), (0.3,), (1.0,))[0] == pytest.approx(-np.cos(0.3))


def test_predicates():
    with_slope(10, square, when=lambda x: isinstance(x, np.ndarray) and x.dtype == np.float32)
    with_slope(20, square, when=lambda x: np.ndim(x) == 2)
    assert slope_of(square) == 6
    assert slope_of(square, np.ones(1, np.float32)) == 10
    assert slope_of(square, np.ones((1, 1))) == 20
    with_slope(30, square)
    assert (slope_of(square), slope_of(square, np.ones((1, 1)))) == (30, 20)
    with_slope(40, cube, when=lambda x: x > 0)
    assert [slope_of(cube, x) for x in (1.0, -1.0, 2.0)] == [40, 3, 40]


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return self.factor * x

    def apply(self, x):
        return self.factor * x


def closure(factor):
    return lambda x: factor * x


@pytest.mark.parametrize(
    "make",
    [closure, Scaler, lambda k: Scaler(k).apply, lambda k: functools.partial(np.multiply, k)],
)
def test_a_rule_belongs_to_one_object_and_not_to_its_twins(make):
    ruled, twin = make(2.0), make(3.0)
    with_slope(10, ruled, when=lambda x: np.ndim(x) == 0)
    assert [slope_of(f) for f in (twin, ruled, twin, ruled)] == [3, 10, 3, 10]
    assert slope_of(ruled, np.ones(1)) == 2


def test_a_rule_s_own_state_is_read_anew():
    slopes = [10.0]
    ut.rules.jvp(square)(lambda primals, tangents: (square(*primals), slopes[0] * tangents[0]))
    assert slope_of(square) == 10
    slopes[0] = 11.0
    assert slope_of(square) == 11


def test_copying_freezing_and_listing(registry):
    with_slope(10, square, cube)
    assert Registry.current() is registry and square in registry and len(registry) == 2
    assert [(rule.target, rule.kinds) for rule in registry] == [
        (square, ("jvp",)),
        (cube, ("jvp",)),
    ]
    assert "`cube`: jvp" in repr(registry)
    copy = registry.freeze().copy()
    with pytest.raises(RuntimeError, match="frozen"):
        ut.rules.nondifferentiable(sine)
    with copy:
        with_slope(20, square, override=True)
        assert (slope_of(square), slope_of(cube)) == (20, 10)
    assert slope_of(square) == 10


def test_a_scope_belongs_to_its_thread_or_task():
    with_slope(10, square)
    seen = []
    thread = threading.Thread(target=lambda: seen.append(slope_of(square)))
    thread.start(), thread.join()
    assert (seen, slope_of(square)) == ([6], 10)

    async def task(slope):
        with Registry():
            with_slope(slope, cube)
            await asyncio.sleep(0)
            return slope_of(cube)

    async def both():
        return await asyncio.gather(task(1), task(2))

    assert asyncio.run(both()) == [1, 2]


def test_bad_registrations():
    with pytest.raises(TypeError, match="name the function"):
        ut.rules.jvp()(square)
    with pytest.raises(TypeError, match="callable"):
        ut.rules.nondifferentiable(3)
    with pytest.raises(TypeError, match="positions or the names"):
        ut.rules.nondifferentiable(square, writes=[1.5])
    with pytest.raises(ValueError, match="no parameter"):
        ut.rules.nondifferentiable(square, writes="y")


def test_an_overlay_compiles_at_any_order_and_may_call_the_original(way, compilations):
    ut.rules.overlay(sine)(lambda x: np.sin(x))
    ut.rules.overlay(square)(lambda x: 2 * square(x))
    x = numbers(4)
    check_both_modes(way, iterated, x, sine)
    products = [
        way(ut.hvp, functools.partial(iterated, step=f), (x,), (x,)) for f in (sine, np.sin)
    ]
    assert_allclose(*products)
    assert slope_of(square) == 12
    assert not any(function.has(control.python) for function, _ in compilations)


@pytest.mark.parametrize("body", [lambda x: (2 * x, 3), lambda x: (2 * opaque(x), 3)])
def test_nondifferentiable(way, body):
    ut.rules.nondifferentiable(body)

    def f(x):
        total = 0.0
        for _ in range(10):
            weights, count = body(x)
            total += count * np.sum(weights * x**2)
        return total

    x = numbers(3)
    assert_allclose(way(ut.grad, f)(x), 120 * x**2)
    assert_allclose(way(ut.hvp, f, (x,), (x,))[0], 120 * x**2)


def test_nondifferentiable_functions_keep_their_effects():
    history = []

    @ut.rules.nondifferentiable
    def note(x):
        history.append(float(x))
        return f"noted {len(history)}"

    def fill(out, x):
        out[:] = x

    ut.rules.nondifferentiable(fill, writes=0)

    def f(x):
        out = x * np.ones(2)
        for i in range(10):
            note(x + i)
        fill(out, x)
        return x * out.sum()

    assert [ut.grad(f)(1.0), ut.grad(f)(2.0)] == [2, 4]
    assert history == [*range(1, 11), *range(2, 12)]


@pytest.mark.parametrize("hide", [np.copy, opaque])
def test_a_rule_made_inside_the_differentiated_function(way, registry, hide):
    def f(x, slope):
        def inner(y):
            return y * y

        @ut.rules.vjp(inner)
        def _(y):
            return inner(y), lambda cotangent: (slope * hide(cotangent),)

        return inner(x)

    if hide is opaque:  # a closure cannot be handed to Python by compiled code
        way = lambda operator, f: operator(f)
    assert [way(ut.grad, f)(3.0, slope) for slope in (10.0, 20.0)] == [10, 20]
    assert not len(registry)


def test_a_package_ships_rules_through_an_entry_point(tmp_path):
    files = {
        "steam.py": "def enthalpy(p):\n    return p * p\n",
        "steam_rules.py": "import steam, undertow as u\nu.rules.nondifferentiable(steam.enthalpy)",
        "steam-1.dist-info/METADATA": "Name: steam\nVersion: 1\n",
        "steam-1.dist-info/entry_points.txt": (
            "[undertow.rules]\nsteam = steam_rules\nfaulty = no_such_module\n"
        ),
        "main.py": (
            "import sys, undertow as ut\n"
            "ut.grad(lambda p: p, backend='eager')(1.0)\n"
            "assert 'steam' not in sys.modules\n"
            "import steam\n"
            "for _ in range(2):\n"
            "    with ut.rules.Registry():\n"
            "        print(ut.grad(lambda p: p + steam.enthalpy(p), backend='eager')(3.0))\n"
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, tmp_path / "main.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert done.stdout.split() == ["1.0", "1.0"]
    assert "no_such_module failed to load" in done.stderr

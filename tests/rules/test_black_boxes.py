"""Rules for functions that only Python can call."""

import dataclasses
import functools
import random
import re

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import undertow as ut
from tests.rules.boxes import (
    c_function,
    check_both_modes,
    closed_jvp,
    closed_vjp,
    iterated,
    opaque,
    sine,
    sine_jvp,
    sine_vjp,
)
from tests.support import concretely, numbers
from undertow.ir import control
from undertow.rules.black_boxes import derivatives as boxes
from undertow.rules.black_boxes import sites

RULES = {
    "jvp": [("jvp", sine_jvp)],
    "vjp": [("vjp", sine_vjp)],
    "untraceable jvp": [("jvp", closed_jvp)],
    "untraceable vjp": [("vjp", closed_vjp)],
    "both": [("jvp", closed_jvp), ("vjp", closed_vjp)],
}


def teach(which="untraceable vjp"):
    for kind, rule in RULES[which]:
        getattr(ut.rules, kind)(sine)(rule)


def test_without_a_rule_it_is_refused_with_the_ways_out():
    with pytest.raises(ut.UnsupportedError, match=r"undertow\.rules(.|\n)*differentiate_with"):
        ut.grad(iterated)(numbers(4), sine)


@pytest.mark.parametrize("which", RULES)
def test_either_rule_serves_both_modes(way, which):
    teach(which)
    check_both_modes(way, iterated, numbers(4), sine)


def test_a_loop_is_compiled_on_its_first_call(compilations):
    teach()
    ut.grad(iterated, backend="native")(numbers(4), sine, 100)
    ((function, _),) = compilations
    loop = next(op for op in function.ops if op.primitive is control.loop)
    assert [op.primitive for op in loop.blocks[0].walk()].count(control.python) == 1
    report = ut.explain(iterated, numbers(4), sine)
    assert report.is_native and "`sine`" in str(report)


def test_a_c_function_with_a_c_derivative(way):
    sin, cos = c_function("sin"), c_function("cos")

    @ut.rules.jvp(sin)
    def _(primals, tangents):
        return sin(*primals), cos(*primals) * tangents[0]

    def f(x):
        for i in range(10):
            x = sin(x + i)
        return x

    check_both_modes(way, f, 0.3)


def test_a_ufunc_with_out(way):
    struve = scipy.special.struve

    @ut.rules.jvp(struve)
    def _(primals, tangents):
        v, x = primals
        return struve(v, x), (struve(v - 1, x) - v / x * struve(v, x)) * tangents[1]

    def f(x):
        y = np.ones(3)
        struve(1, 2 * x, out=y)
        return np.sum(y * struve(2, x))

    check_both_modes(way, f, numbers(3))


@pytest.mark.parametrize("operator", ["grad", "vjp", "jvp"])
def test_a_vjp_rule_runs_once_and_only_on_real_data(way, operator):
    seen, rng = [], np.random.default_rng(0)

    def noisy(x):
        raise AssertionError("the rule gives the value")

    @ut.rules.vjp(noisy)
    def _(x):
        factor = rng.uniform(1, 2)
        seen.append((x, factor))
        return factor * x, lambda cotangent: (factor * cotangent,)

    def f(x):
        for _ in range(10):
            x = noisy(x)
        return x

    for _ in range(2):
        seen.clear()
        if operator == "grad":
            value, slope = way(ut.value_and_grad, f)(3.0)
        elif operator == "jvp":
            value, slope = way(ut.jvp, f, (3.0,), (1.0,))
        else:
            value, pullback = way(ut.vjp, f, 3.0)
            slope = pullback(1.0)[0]
            assert pullback(2.0)[0] == 2 * slope
        products = np.cumprod([3.0, *(factor for _, factor in seen)])
        assert_allclose([x for x, _ in seen] + [value], products)
        assert len(seen) == 10 and slope == pytest.approx(value / 3)


def test_a_run_that_python_finishes_repeats_no_call():
    calls = []

    def counted(x):
        calls.append(opaque(x))
        return 2 * x

    ut.rules.vjp(counted)(lambda x: (counted(x), lambda cotangent: (2 * cotangent,)))

    def f(x, i):
        y = counted(counted(x))
        try:
            return y[i[0]]
        except IndexError:
            return np.sum(counted(y))

    assert_allclose(ut.grad(f)(numbers(2), np.array([5])), [8, 8])
    assert len(calls) == 3


def test_a_jvp_rule_sees_the_generator_as_the_function_did(way):
    def dropout(x, rng):
        return opaque(x) * (rng.random(x.shape) < 0.5)

    @ut.rules.jvp(dropout)
    def _(primals, tangents):
        mask = primals[1].random(primals[0].shape) < 0.5
        return primals[0] * mask, opaque(tangents[0]) * mask

    rng, twin, x = np.random.default_rng(1), np.random.default_rng(1), numbers(6)
    gradient = way(ut.grad, lambda x, rng: np.sum(dropout(x, rng)))(x, rng)
    assert_allclose(gradient, twin.random(6) < 0.5)
    assert rng.random() == twin.random()


def test_a_random_jvp_rule_is_refused(way):
    rng = np.random.default_rng(0)

    def noisy(x):
        return rng.normal() * opaque(x)

    ut.rules.jvp(noisy)(lambda primals, tangents: (noisy(*primals), opaque(tangents[0])))
    with pytest.raises(ut.UnsupportedError, match="another value"):
        way(ut.grad, lambda x: noisy(x))(1.0)


def test_the_standard_library_s_generator_is_replayed():
    noisy = ut.differentiate_with(lambda x, rng: x * rng.random(), "finite")
    rng, twin = random.Random(1), random.Random(1)
    assert_allclose(ut.grad(lambda x, rng: noisy(x, rng))(2.0, rng), twin.random(), rtol=1e-9)
    assert rng.random() == twin.random()


@pytest.mark.parametrize("load, stiffness", [(1e9, 2e11), (1e-9, 1.0)])
@pytest.mark.parametrize("is_switched", [False, True])
def test_a_rule_finds_the_state_that_its_call_had(load, stiffness, is_switched):
    loads = [load]

    def sag(stiffness):
        return loads[0] / opaque(stiffness)

    if is_switched:
        sag = ut.differentiate_with(sag, "finite")
    else:
        ut.rules.jvp(sag)(lambda p, t: (sag(*p), -sag(*p) / opaque(*p) * t[0]))

    def total(stiffness):
        first = sag(stiffness)
        loads[0] *= 3
        return first + sag(stiffness)

    slope = ut.grad(total, backend="eager")(stiffness)
    assert_allclose(slope, -4 * load / stiffness**2, rtol=1e-6)
    assert loads == [3 * load]


def test_a_rule_may_round_a_residual_in_another_way():
    def residual(x):
        return opaque(x) * 0.1 * 3 - 3e5

    ut.rules.jvp(residual)(lambda p, t: (opaque(*p) * (0.1 * 3) - 3e5, 0.3 * t[0]))
    assert residual(1e6) != 1e6 * (0.1 * 3) - 3e5
    assert ut.grad(residual, backend="eager")(1e6) == 0.3


@pytest.mark.parametrize("kind", ["jvp", "vjp", "jet"])
def test_a_rule_must_return_a_pair(kind):
    getattr(ut.rules, kind)(sine)(lambda *args: 1.0)
    with pytest.raises(ut.UnsupportedError, match=f"{kind} rule for `sine` does not return a pair"):
        ut.grad(sine, backend="eager")(1.0)


def test_a_call_in_an_arm_compiles_before_and_after_the_arm_is_taken():
    teach()

    def f(x):
        for i in range(20):
            if x[0] > 1 and i == 7:
                x = sine(x)
            while x[1] > 50:
                x = 0.5 * sine(x)
        return np.sum(x**2)

    way = lambda operator, f, *args: operator(f, *args, backend="native")
    for x in ([0.5, 2.0], [1.5, 2.0], [0.5, 60.0]):
        check_both_modes(way, f, np.array(x))


def test_lengths_may_change(compilations):
    teach()

    def f(x):
        total = 0.0
        for i in range(2, len(x)):
            total += np.sum(sine(x[:i]) * x[:i])
        return total

    for n in range(12, 17):
        x = numbers(n)
        counts = np.minimum(n - 1 - np.arange(n), n - 2)
        assert_allclose(ut.grad(f, backend="native")(x), counts * (np.sin(x) + x * np.cos(x)))
    assert len(compilations) <= 3


def test_a_shape_that_depends_on_the_data():
    def positives(x):
        return opaque(x)[x > 0]

    @ut.rules.vjp(positives)
    def _(x):
        return positives(x), lambda c: (np.bincount(np.flatnonzero(x > 0), c, len(x)),)

    def f(x):
        return sum(np.sum(positives(x - i) ** 2) for i in range(12))

    way = lambda operator, f, *args: operator(f, *args)
    for x in ([0.5, 2.5, -1.0], [3.5, 2.5, 1.5], [0.5, 2.5, -1.0]):
        check_both_modes(way, f, np.array(x))


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray
    name: str = "spring"

    def force(self, x, *, power=1):
        return {"force": self.stiffness * opaque(x - self.rest) ** power, "count": len(x)}


def force_vjp(spring, x, power=1):
    def pullback(cotangent):
        assert cotangent["count"] is None
        c, d = cotangent["force"], x - spring.rest
        dx = c * spring.stiffness * power * d ** (power - 1)
        return ut.Tangent(stiffness=c @ d**power, rest=-dx), dx

    return spring.force(x, power=power), pullback


def test_a_method_with_structures_and_keywords(way):
    ut.rules.vjp(Spring.force)(force_vjp)
    outside = Spring(2.0, numbers(3, seed=2))

    def f(x):
        total = 0.0
        for _ in range(10):
            found = Spring(x[0], x**2).force(x, power=3)
            total += np.sum(found["force"]) / found["count"]
            total += outside.stiffness * outside.force(x, power=2)["force"][1]
        return total

    check_both_modes(way, f, numbers(3))
    outside.rest = outside.rest + 1
    check_both_modes(way, f, numbers(3))


def test_a_differentiated_keyword_is_refused(way):
    def scaled(x, by=1.0):
        return opaque(by * x)

    ut.rules.vjp(scaled)(lambda x, by: (scaled(x, by), lambda c: (by * c,)))
    f = lambda x, by: scaled(x, by=by)
    assert way(ut.grad, f)(2.0, 3.0) == 3
    with pytest.raises(ut.UnsupportedError, match=r"argument by of `scaled`"):
        way(ut.grad, f, 1)(2.0, 3.0)


def test_complex_sparse_and_single_precision_values(way):
    def product(matrix, z):
        return opaque(matrix @ z)

    @ut.rules.jvp(product)
    def _(primals, tangents):
        (matrix, z), (dmatrix, dz) = primals, tangents
        return product(matrix, z), opaque(dmatrix @ z + matrix @ dz)

    matrix = scipy.sparse.csr_array(np.triu(numbers(3, 3)))
    f = lambda x: np.sum(np.abs(product(matrix * x[0], np.exp(1j * x))))
    check_both_modes(way, f, numbers(3))
    teach()
    x = numbers(4).astype(np.float32)
    gradient = way(ut.grad, iterated)(x, sine)
    assert gradient.dtype == np.float32
    assert_allclose(gradient, ut.grad(iterated)(x, np.sin), rtol=1e-4)


def advance(u, rate):
    u[:] = opaque(u * np.exp(rate * u))
    return u


def advance_jvp(hide, primals, tangents):
    (u, rate), (du, drate) = primals, tangents
    du[:] = hide(np.exp(rate * u) * (du * (1 + rate * u) + u * u * drate))
    u *= np.exp(rate * u)
    return u, du


def advance_vjp(hide, u, rate):
    before, growth = u.copy(), np.exp(rate * u)
    u *= growth

    def pullback(of_result, of_u):
        c = hide(of_result + of_u) * growth
        return c * (1 + rate * before), c @ before**2

    return u, pullback


@pytest.mark.parametrize("hide", [opaque, np.copy])
@pytest.mark.parametrize(("kind", "rule"), [("jvp", advance_jvp), ("vjp", advance_vjp)])
def test_declared_writes(way, kind, rule, hide):
    getattr(ut.rules, kind)(advance, writes="u")(functools.partial(rule, hide))

    def f(x):
        u = np.ones(6)
        for _ in range(9):
            advance(u[::2], -0.1 * x[0])[0] += 0.1 * x[1]
        return u @ np.arange(6.0)

    check_both_modes(way, f, numbers(2))
    u = numbers(3)
    way(ut.grad, lambda rate, u: advance(u, rate).sum())(0.5, u)
    assert_allclose(u, advance(numbers(3), 0.5))
    with pytest.raises(ut.UnsupportedError, match=r"shares memory"):
        way(ut.grad, lambda x: advance(x, x[::-1]).sum())(numbers(3))


class Clock:
    def __init__(self, u):
        self.u, self.time, self.ticks = u, 0.0, 0

    def tick(self, dt):
        self.u = opaque(self.u * (1 + dt))
        self.time += dt
        self.ticks += 1


def test_a_method_that_changes_its_object(way):
    @ut.rules.jvp(Clock.tick, writes=0)
    def _(primals, tangents):
        (clock, dt), (dclock, ddt) = primals, tangents
        dclock.u = dclock.u * (1 + dt) + clock.u * ddt
        dclock.time += ddt
        return clock.tick(dt), None

    def f(x):
        clock = Clock(x)
        for _ in range(10):
            clock.tick(0.1 * x[0])
        return np.sum(clock.u) * clock.time / clock.ticks

    check_both_modes(way, f, numbers(2))


@pytest.mark.parametrize("hide", [opaque, np.copy])
def test_an_undeclared_write_is_refused(way, hide):
    ut.rules.vjp(advance)(functools.partial(advance_vjp, hide))
    with pytest.raises(ut.UnsupportedError, match=r"`advance`, or its rule, changes argument u"):
        way(ut.grad, lambda x: advance(2 * x, 0.1).sum())(numbers(3))


@pytest.mark.parametrize("hide", [opaque, np.copy])
def test_a_returned_argument_is_refused_only_where_a_write_would_show_it(way, hide):
    def clipped(x):
        return x

    ut.rules.vjp(clipped)(lambda x: (x, lambda c: (np.clip(hide(c), -1, 1),)))

    def harmless(x):
        y = x.copy()
        y[:] = 5 * clipped(y)
        return np.sum(y)

    def harmful(x):
        y = x.copy()
        z = clipped(y)
        y *= 2
        return np.sum(z)

    assert_allclose(way(ut.grad, harmless)(numbers(2)), [1, 1])
    with pytest.raises(ut.UnsupportedError, match=r"`clipped` returns a view"):
        way(ut.grad, harmful)(numbers(2))


@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (lambda c: c, "returned an array"),
        (lambda c: (c, c), "a tuple of 2"),
        (lambda c: (c[1:],), r"cotangent of argument x must be a real array of shape \(3,\)"),
        (lambda c: ({"x": c},), "but it is a dict"),
        (lambda c: (1j * c,), "complex128"),
        (lambda c: (c.astype(np.float32),), "narrowed to float32"),
    ],
)
def test_a_cotangent_that_does_not_fit(backend, pullback, message):
    ut.rules.vjp(sine)(lambda x: (sine(x), pullback))
    with pytest.raises(ut.UnsupportedError) as caught:
        ut.grad(lambda x: np.sum(sine(x)), backend=backend)(numbers(3))
    assert "`sine`" in caught.value.cause and __file__ in str(caught.value)
    assert re.search(message, caught.value.cause)


def test_exceptions_arrive_as_they_were_raised(way):
    def checked(x):
        if opaque(x) < 0:
            raise ValueError("negative")
        return x + 1

    def pullback(cotangent):
        raise ZeroDivisionError("in the pullback")

    ut.rules.vjp(checked)(lambda x: (checked(x), pullback))
    with pytest.raises(ValueError, match="negative"):
        way(ut.grad, lambda x: checked(x))(-1.0)
    with pytest.raises(ZeroDivisionError, match="in the pullback"):
        way(ut.grad, lambda x: checked(x))(1.0)


def test_a_second_derivative_is_refused_unless_the_box_is_constant(way):
    teach()
    x = numbers(3)
    with pytest.raises(ut.UnsupportedError, match=r"`sine`"):
        way(ut.hvp, lambda x: np.sum(sine(x) ** 2), (x,), (x,))
    (product,) = way(ut.hvp, lambda y: np.sum(sine(x) * y**2), (x,), (x,))
    assert_allclose(product, 2 * np.sin(x) * x)


def test_too_many_basis_vectors(monkeypatch):
    monkeypatch.setattr(boxes, "MOST_BASIS_VECTORS", 3)
    teach("untraceable jvp")
    with pytest.raises(ut.UnsupportedError, match=r"undertow\.rules\.vjp"):
        ut.grad(iterated)(numbers(4), sine)
    ut.rules.vjp(sine, override=True)(closed_vjp)
    with pytest.raises(ut.UnsupportedError, match=r"undertow\.rules\.jvp"):
        ut.jvp(sine, (numbers(4),), (numbers(4),))


def test_a_solver_that_probes_its_function_leaves_earlier_calls_in_the_log():
    def f(x):
        return sine(x) + scipy.integrate.quad(lambda t: np.exp(x * t), 0, 1)[0] + sine(3 * x)

    teach()
    expected = np.cos(0.4) + (1 - 0.6 * np.exp(0.4)) / 0.4**2 + 3 * np.cos(1.2)
    assert_allclose(ut.grad(concretely(f))(0.4), expected, rtol=1e-8)


def test_calls_that_no_derivative_needs_are_not_all_kept(monkeypatch):
    monkeypatch.setattr(sites, "MOST_KEPT_BYTES", 100)
    teach("jvp")
    x = numbers(4)
    assert_allclose(ut.vjp(lambda x: iterated(x, sine), x)[1](1.0)[0], ut.grad(iterated)(x, np.sin))


def test_a_discarded_result_puts_no_nan_in_the_gradient(way):
    def root(x):
        return np.sqrt(opaque(x))

    ut.rules.vjp(root)(lambda x: (root(x), lambda c: (c / (2 * root(x)),)))
    assert way(ut.grad, lambda x: np.where(x > 0, root(x), x) + 0.0)(0.0) == 1


class Settings:
    gain = 2.0


GAIN = [2.0]


@pytest.mark.parametrize("where", ["item", "attribute"])
def test_a_value_that_goes_around_the_arguments_is_refused(way, where):
    settings = Settings()

    def amplified(x):
        return opaque(x) * GAIN[0] * settings.gain

    ut.rules.vjp(amplified)(lambda x: (amplified(x), lambda c: (amplified(c),)))

    def f(x):
        if where == "item":
            GAIN[0] = x
        else:
            settings.gain = x
        return amplified(x)

    try:
        with pytest.raises(ut.UnsupportedError):
            way(ut.grad, f)(3.0)
    finally:
        GAIN[0] = 2.0


def test_state_that_the_box_changes_and_its_caller_reads_is_refused(backend):
    settings = Settings()
    settings.gain = 1.0

    def counted(x):
        settings.gain += 1
        return opaque(x)

    ut.rules.vjp(counted)(lambda x: (counted(x), lambda c: (c,)))
    with pytest.raises(ut.UnsupportedError, match="changed a global or an attribute"):
        ut.grad(lambda x: settings.gain * counted(x), backend=backend)(1.0)


@pytest.mark.parametrize("which", ["jvp", "both"])
def test_inner_derivatives_and_vmap_compile_around_a_box_in_a_loop(which):
    teach(which)
    x = numbers(2, 3)

    def rows(x, step):
        return ut.vmap(ut.grad(iterated), (0, None))(x, step)

    assert_allclose(ut.jit(rows, backend="native")(x, sine), rows(x, np.sin))
    for mode in ("forward", "reverse"):
        jacobian = ut.jacobian(lambda x, f: x * iterated(x, f), mode=mode, backend="native")
        assert_allclose(jacobian(x[0], sine), jacobian(x[0], np.sin))


def test_a_switched_function_keeps_its_name_and_docstring():
    def double(x):
        """Twice x."""
        return 2 * x

    switched = ut.differentiate_with(double, "finite")
    assert (switched.__name__, switched.__doc__) == ("double", "Twice x.")

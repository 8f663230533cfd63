"""The checker passes right rules, and names the fault in a rule that breaks each promise."""

import functools

import numpy as np
import pytest

import undertow as ut
from tests.rules import test_black_boxes as examples
from tests.rules.boxes import closed_vjp, opaque, sine, sine_jvp, sine_vjp
from tests.support import numbers
from undertow.testing import check_rule

X = numbers(3)


def fails(message, f=sine, *args):
    with pytest.raises(AssertionError, match=message):
        check_rule(f, *(args or (X.copy(),)))


@pytest.mark.parametrize("which", examples.RULES)
def test_right_rules_pass_and_leave_the_arguments_alone(which):
    examples.teach(which)
    x = X.copy()
    check_rule(sine, x)
    assert np.array_equal(x, X)


def test_methods_writes_and_single_precision_pass():
    ut.rules.vjp(examples.Spring.force)(examples.force_vjp)
    check_rule(examples.Spring(2.0, numbers(3, seed=4)).force, X, power=2)
    ut.rules.jvp(examples.advance, writes=0)(functools.partial(examples.advance_jvp, opaque))
    ut.rules.vjp(examples.advance)(functools.partial(examples.advance_vjp, opaque))
    check_rule(examples.advance, X, -0.3)
    ut.rules.vjp(sine)(closed_vjp)
    check_rule(sine, X.astype(np.float32))


def test_other_kinds_of_rule_pass():
    ut.rules.overlay(sine)(np.sin)
    ut.rules.nondifferentiable(opaque)
    for f in (sine, opaque, np.tanh):
        check_rule(f, X)


def test_a_rule_that_is_not_used():
    fails("there is none for `sine`")
    ut.rules.jvp(sine, when=lambda x: x.ndim == 2)(sine_jvp)
    fails("none of those for `sine` takes this call")


def test_a_rule_that_capture_turns_down():
    def cosine(x):
        return np.cos(x)

    @ut.rules.jvp(cosine, when=lambda x: x.tobytes() == X.tobytes())
    def _(primals, tangents):
        return np.cos(*primals), -np.sin(*primals) * tangents[0]

    fails("not used", cosine)


def test_a_wrong_value():
    ut.rules.vjp(sine)(lambda x: (sine(x) + 1e-8, sine_vjp(x)[1]))
    fails(r"in the vjp rule, the value")
    ut.rules.overlay(sine, override=True)(lambda x: np.sin(x) + 1e-8)
    fails(r"the value")


def test_wrong_effects():
    def double(x):
        x *= 2

    ut.rules.vjp(double)(lambda x: (None, lambda c: (None,)))
    fails("changes argument x, and `writes=` does not declare", double)
    ut.rules.vjp(double, writes=0, override=True)(lambda x: (None, lambda _, c: (2 * c,)))
    fails(r"the value\[1\]", double)

    @ut.rules.jvp(double, writes=0, override=True)
    def _(primals, tangents):
        return double(*primals), None

    fails("against finite differences", double)


@pytest.mark.parametrize("spoil", [np.float32, list, np.sum, np.atleast_2d])
def test_a_wrong_tangent_type(spoil):
    ut.rules.jvp(sine)(lambda p, t: (sine(*p), spoil(sine_jvp(p, t)[1])))
    fails("wrong tangent type")
    ut.rules.vjp(sine, override=True)(lambda x: (sine(x), lambda c: (spoil(np.cos(x) * c),)))
    fails("wrong tangent type")


def scaled_rules(forward, reverse):
    ut.rules.jvp(sine)(lambda p, t: (sine(*p), forward * np.cos(*p) * t[0]))
    ut.rules.vjp(sine)(lambda x: (sine(x), lambda c: (reverse * np.cos(x) * c,)))


@pytest.mark.parametrize(
    ("forward", "reverse", "message"),
    [
        (1.001, 1.0, "against finite differences, forward mode"),
        (1.0, 1.001, "against finite differences, the slope that reverse mode"),
        (1.0, 1 + 1e-7, "forward against reverse"),
    ],
)
def test_a_wrong_derivative(forward, reverse, message):
    scaled_rules(forward, reverse)
    fails(message)


def test_cotangents_that_do_not_accumulate():
    ut.rules.vjp(sine)(lambda x: (sine(x), lambda c: (np.cos(x) * np.clip(c, -1.5, 1.5),)))
    fails("does not accumulate", sine, numbers(20))


def test_a_second_call_that_differs():
    calls = []

    @ut.rules.vjp(sine)
    def _(x):
        calls.append(factor := 1 + 1e-6 * len(calls))
        return sine(x), lambda c: (factor * np.cos(x) * c,)

    fails("a second call of the vjp rule does not repeat")


def test_a_pullback_that_uses_up_or_shares_what_it_saved():
    @ut.rules.vjp(sine)
    def _(x):
        slope = np.cos(x)
        return sine(x), lambda c: (np.multiply(slope, c, out=slope).copy(),)

    fails("does not repeat")
    saved = {}

    @ut.rules.vjp(sine, override=True)
    def _(x):
        saved["slope"] = np.cos(x)
        return sine(x), lambda c: (saved["slope"] * c,)

    fails("after another call, the vjp rule does not repeat")


def test_inputs_that_are_not_intact():
    ut.rules.vjp(sine)(lambda x: (sine(x), lambda c: (np.cos(x, out=x) * c,)))
    fails(r"after the vjp rule, args\[0\]")
    ut.rules.vjp(sine, override=True)(
        lambda x: (sine(x), lambda c: (np.multiply(c, np.cos(x), c),))
    )
    fails("seed is not intact")


def test_an_earlier_result_that_is_not_intact():
    buffer = np.empty(3)
    ut.rules.vjp(sine)(lambda x: (np.sin(x, out=buffer), sine_vjp(x)[1]))
    fails("spoils an earlier result")
    ut.rules.jvp(sine, override=True)(lambda p, t: (sine(*p), np.multiply(np.cos(*p), *t, buffer)))
    fails("spoils an earlier result")


def test_argnums_must_name_an_argument():
    ut.rules.jvp(sine)(sine_jvp)
    with pytest.raises(TypeError, match="argnums=3"):
        check_rule(sine, X, argnums=3)

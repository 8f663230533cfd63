"""The structure behind the figures of benchmarks/scaling.py."""

import numpy as np
import pytest

import undertow as ut
from benchmarks.scaling import diffuse, recurrence
from tests.support import check, numbers
from undertow.engines.cpu import jit
from undertow.engines.cpu.kernels import parallel
from undertow.ir import control
from undertow.ir.nodes import Effect
from undertow.runtime import dispatch


def gradient_ir(compilations, f, *args):
    """The gradient's IR, as if `f` had never been called before."""
    dispatch._dispatcher.cache_clear()
    ut.grad(f, backend="native")(*args)
    return compilations.pop()[0]


def array_work_in_loops(function):
    loops = [op for op in function.walk() if op.primitive is control.loop]
    assert loops
    return [
        op.primitive
        for loop in loops
        for op in loop.blocks[0].walk()
        if op.primitive.effect in (Effect.PURE, Effect.WRITE)
        and any(value.is_array for value in (*op.results, *op.operands[1:]))
    ]


def test_the_program_does_not_grow_with_the_number_of_steps(compilations):
    short, long = (
        [op.primitive for op in gradient_ir(compilations, diffuse, 0.1, numbers(8), steps).walk()]
        for steps in (10, 1_000_000)
    )
    assert short == long


@pytest.mark.parametrize("length", [20, 100_000])
def test_reversing_a_one_element_store_copies_no_array(compilations, length):
    assert not array_work_in_loops(gradient_ir(compilations, recurrence, np.full(length, 0.5)))


def test_array_work_in_a_loop_is_seen(compilations):
    assert array_work_in_loops(gradient_ir(compilations, diffuse, 0.1, numbers(8), 10))


def test_a_long_function_shares_the_kernels_that_differ_only_in_numbers(monkeypatch):
    def f(x):
        u = x
        for k in [0.5, 0.75, 1.5, 2.5, -0.5, 3.0]:
            u = np.tanh(u * k) + u.mean() * x / (k + 3)
        return u.sum()

    texts, machine_code = [], jit._machine_code
    monkeypatch.setattr(parallel, "MANY_KERNELS", 4)
    monkeypatch.setattr(
        jit, "_machine_code", lambda x, optimise: texts.append(x) or machine_code(x, optimise)
    )
    check(f, numbers(50), backend="native")
    text = max(texts, key=lambda text: text.count("call void @kernel"))
    assert 0 < text.count("define internal void @kernel") < text.count("call void @kernel")


def test_the_measured_gradients_are_right():
    check(recurrence, numbers(20), backend="native")
    check(diffuse, 0.1, numbers(8), 10, backend="native")

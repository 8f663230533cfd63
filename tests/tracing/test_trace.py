"""The questions that each kind of trace answers for itself."""

import math

import numpy as np
import pytest

from undertow.capture.recording.concrete import ConcreteTrace
from undertow.capture.staging.symbolic import SymbolicTrace
from undertow.errors import MissingRuleError
from undertow.ir import control
from undertow.ir.builder import Builder
from undertow.ir.nodes import FLOAT, Type
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import NOT_COMPILED, UNKNOWN, Extension, state, tracing
from undertow.tracing.tracers import wrap


def test_a_concrete_trace_answers_from_the_data():
    with tracing(trace := ConcreteTrace((), None)):
        x = trace.add_input(0.5) * 3
        assert trace.peek(x) == 1.5 and trace.known(x.ir) is None
        assert trace.on_values(math.gamma, x) == math.gamma(1.5)
        assert trace.assume(x > 1, "it is small") and not trace.assume(x > 2, "it is small")
        with pytest.raises(CannotStage) as stop:
            float(x)
    assert type(stop.value.refusal) is MissingRuleError and trace.stopped is stop.value


def test_a_symbolic_trace_leaves_the_answers_to_run_time():
    with tracing(trace := SymbolicTrace(Builder())):
        x = wrap(trace.builder.param(Type(FLOAT))) * 3
        assert trace.peek(x) is None and trace.on_values(math.gamma, x) is UNKNOWN
        assert trace.assume(x > 2, "it is small")
        with pytest.raises(CannotStage, match="known only at run time"):
            float(x)
    assert trace.builder.function.ops[-1].primitive is control.check
    assert trace.stopped is None  # so the fallback may still run the call


def test_parts_are_offered_again_after_a_stretch_without_them():
    trace = ConcreteTrace((), lambda *offer: "compiled")
    offer = "key", "the call", np.sin, (1.0,), {}
    with pytest.raises(ValueError), trace.without_compiled_parts():
        assert trace.run_compiled(*offer) is NOT_COMPILED
        raise ValueError
    assert trace.run_compiled(*offer) == "compiled"


def test_an_extension_lasts_as_long_as_its_own_trace():
    first, second = SymbolicTrace(Builder()), SymbolicTrace(Builder())
    assert Extension.of(first) is Extension.of(first) is not Extension.of(second)


def test_a_function_that_leaves_the_trace_may_call_itself():
    @tracing(None)
    def traces(depth):
        return [*(traces(depth - 1) if depth else ()), state.trace]

    with tracing(trace := SymbolicTrace(Builder())):
        assert traces(2) == [None] * 3 and state.trace is trace

"""`stop_gradient`, on undertow's numbers and on those of other tools and backends."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.flattening import running_backend
from undertow.backends.holding import held, is_holding, require_steady
from undertow.backends.numerical import ComplexStep
from undertow.backends.tools import is_tracer, load, tool_of
from undertow.capture.guards.outside import outside_of
from undertow.errors import UnsupportedError
from undertow.ir.nodes import Primitive
from undertow.library.numpy.creation import without_gradient
from undertow.tracing.ir_lists import IRList
from undertow.tracing.locations import user_location
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import state
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, is_array, is_traced, lift, wrap
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk

_CONSTANTS = frozenset([float, np.float64, int, bool])
# Compiled code calls back for it. Only a program made for a backend that samples has one.
_held = Primitive(
    "held", lambda x, place: np.array(held(np.array(x), place))[()], lambda x, place: [x.type]
)


def stop_gradient(x: Any) -> Any:
    """`x` as a constant. Arrays are copied; containers and objects are rebuilt around them."""
    return _stopped(x, _must_hold())


def constant_copy(x: Any) -> Any:
    """For a solver that supplies the derivative in another way. Differences go through it."""
    return _stopped(x, False)


def _stopped(x: Any, holds: bool) -> Any:
    x = see(x) if state.trace else x
    if is_traced(x) or (holds and is_packed_type(type(x))):
        if found := trees.unpack(x):
            packing, parts = found[0], [_stopped(part, holds) for part in found[1]]
            return packing.build(parts) if is_traced(x) else packing.restore(parts)
    if (copy := _copy_of_numbers(x)) is not None:
        return _kept(copy) if holds else copy
    if x is None or type(x) is str:
        return x
    if state.trace and (type(x) is IRList or state.trace.is_outside(x)):
        state.trace.cannot_stage(f"stop_gradient is applied to a whole {x.__class__.__name__}")
    entries = trees.children(x)
    if entries is not None:
        return trees.rebuild(x, {key: _stopped(entry, holds) for key, entry in entries.items()})
    cause = f"stop_gradient cannot copy a {x.__class__.__name__} that holds a differentiated value"
    fix = "apply it to the numbers themselves, or to a list, a tuple or a dict of them"
    if Walk(x).finds(_may_vary):
        if state.trace:
            state.trace.refuse(cause, fix)
        raise UnsupportedError(cause, fix, user_location())
    if holds:
        require_steady(x, cause, fix)
    return x


def _copy_of_numbers(x: Any) -> Any:
    """None unless `x` is a number or an array."""
    if is_traced(x):
        return without_gradient(x)
    if type(x) in _CONSTANTS:
        return x
    if not state.trace and (copy := _detached(x)) is not None:
        return copy
    if isinstance(x, np.ndarray):
        return x.copy()
    return x if isinstance(x, np.number | np.bool_ | float) or type(x) is complex else None


def _may_vary(x: Any) -> bool:
    trace = state.trace
    if trace is None:
        return _carries_derivative(x)
    if type(x) is np.ndarray:  # a traced value may have been stored in it
        x = see(x)
    if type(x) in (ScalarTracer, ArrayTracer):
        return bool(x.ir.is_inexact) if trace.stages else trace.may_be_active(x.ir)
    return is_traced(x) or type(x) is IRList


def _carries_derivative(x: Any) -> bool:
    return is_tracer(x) or (tool_of(x) == "torch" and x.requires_grad)


def _detached(x: Any) -> Any:
    """A constant copy, or None if `x` is nothing that another tool or backend differentiates."""
    tool, backend = tool_of(x), running_backend()
    if tool == "torch":
        return x.detach().clone()
    if tool == "jax":
        return load("jax").lax.stop_gradient(x)
    if tool == "autograd":
        return copy.deepcopy(load("autograd.tracer").getval(x))
    if backend is not None and isinstance(x, backend.array_types):
        return backend.asarray(backend.to_numpy(x))
    if isinstance(backend, ComplexStep):  # the imaginary part is the derivative
        if isinstance(x, complex | np.complexfloating):
            return type(x)(x.real)
        if isinstance(x, np.ndarray) and x.dtype.kind == "c":
            return x.real.astype(x.dtype)
    return None


def _must_hold() -> bool:
    """Whether a backend is sampling. A program that is being staged depends on the answer."""
    outside = outside_of(state.trace)
    if outside is not None and not any(x is is_holding for x in outside.guard.constants.values()):
        outside.guard.require(f"{outside.guard.constant(is_holding)}() is {is_holding()}")
    return is_holding()


def _kept(x: Any) -> Any:
    """For a constant copy of a number or an array, the one from the point that is sampled."""
    trace, place, tool = state.trace, user_location(), tool_of(x)
    if trace is not None and trace.stages:
        if not is_traced(x):
            return x
        return wrap(trace.apply(_held, lift(x), place=place), None if is_array(x) else x.kinds)
    if tool == "torch":
        return load("torch").from_numpy(held(x.numpy(force=True), place))
    if tool != "jax":
        return held(x, place)
    if (data := x.to_concrete_value() if is_tracer(x) else x) is None:
        raise UnsupportedError(
            "differences cannot keep the value of a stop_gradient that JAX compiles or maps",
            'use backend="jax" alone, or leave out jax.jit',
            place,
        )
    return load("jax.numpy").asarray(held(np.array(data), place))

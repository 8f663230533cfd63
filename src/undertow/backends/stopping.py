"""What `stop_gradient` does to the numbers of another tool or backend."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from undertow.backends.flattening import running_backend
from undertow.backends.holding import held, is_holding
from undertow.backends.numerical import ComplexStep
from undertow.backends.tools import is_tracer, load, tool_of
from undertow.capture.capturing import state
from undertow.errors import UnsupportedError
from undertow.ir.nodes import Primitive
from undertow.tracing.locations import user_location
from undertow.tracing.tracers import is_array, is_traced, lift, wrap

# Compiled code calls back for it. Only a program made for a backend that samples has one.
_held = Primitive(
    "held", lambda x, place: np.array(held(np.array(x), place))[()], lambda x, place: [x.type]
)


def carries_derivative(x: Any) -> bool:
    return is_tracer(x) or (tool_of(x) == "torch" and x.requires_grad)


def detached(x: Any) -> Any:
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


def must_hold() -> bool:
    """Whether a backend is sampling. A program that is being staged depends on the answer."""
    outside = state.trace.outside if state.trace else None
    if outside is not None and not any(x is is_holding for x in outside.guard.constants.values()):
        outside.guard.require(f"{outside.guard.constant(is_holding)}() is {is_holding()}")
    return is_holding()


def kept(x: Any) -> Any:
    """For a constant copy of a number or an array, the one from the point that is sampled."""
    trace, place, tool = state.trace, user_location(), tool_of(x)
    if trace is not None and not trace.is_concrete:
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

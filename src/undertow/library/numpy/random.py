"""Random draws. The numbers and the generator's state are those of the plain call.

Where a location or a scale is differentiated, the standard draw is shifted and scaled afterwards,
as NumPy does inside.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.capture.interpreter.callables import name_of
from undertow.capture.interpreter.compiled import call_compiled
from undertow.capture.python_calls.callouts import Callouts
from undertow.capture.python_calls.opaque import is_logged, stage_call
from undertow.ir.nodes import FLOAT, array_type
from undertow.library.arrays import to_dtype, to_operand, to_shape
from undertow.library.python.numbers import as_python, to_float
from undertow.library.registering import always, creates
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, is_scalar, require

Draw = Callable[..., Any]  # the same method, on standard parameters


def _positive(scale: Any) -> Any:
    not_negative = np.logical_not(np.any(scale < 0))  # NaN passes
    require(not_negative, ValueError, "scale < 0")
    return scale


def _shifted(draw: Draw, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc + _positive(scale) * draw(0.0, 1.0)


def _scaled(draw: Draw, scale: Any = 1.0) -> Any:
    return _positive(scale) * draw(1.0)


def _uniform(draw: Draw, low: Any = 0.0, high: Any = 1.0) -> Any:
    return low + _positive(high - low) * draw(0.0, 1.0)


def _legacy_uniform(draw: Draw, low: Any = 0.0, high: Any = 1.0) -> Any:
    """`RandomState` takes the ends in either order."""
    return low + (high - low) * draw(0.0, 1.0)


def _lognormal(draw: Draw, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
    return np.exp(mean + _positive(sigma) * np.log(draw(0.0, 1.0)))


def _gamma(draw: Draw, shape: Any, scale: Any = 1.0) -> Any:
    return _positive(scale) * draw(shape, 1.0)


def _as_double(parameter: Any) -> Any:
    x = to_operand(parameter)
    return to_float(x) if is_scalar(x) else x.astype(float, copy=False)


def _draw(method: Any, formula: Any, *args: Any, **named: Any) -> Any:
    """A staged run logs standard draws, so Python needs the formula too when it takes over."""
    trace = current()
    is_plain = not (trace.stages or holds_tracer((*args, *named.values())))
    if is_plain and not is_logged(name_of(method)):
        return call_compiled(trace, method, args, named)
    return _by_formula(method, formula, *args, **named)


def _by_formula(
    method: Any, formula: Any, generator: Any, *args: Any, size: Any = None, **named: Any
) -> Any:
    count = len(inspect.signature(formula).parameters) - 1
    (size,) = args[count:] or (size,)
    args = tuple(map(_as_double, args[:count]))
    named = {name: _as_double(x) for name, x in named.items()}
    parameters = [*args, *named.values()]
    is_one_number = size is None and all(map(is_scalar, parameters))
    if size is None and not is_one_number:
        size = np.broadcast_arrays(*parameters)[0].shape
    result = formula(functools.partial(_floats, method, generator, size), *args, **named)
    return (
        as_python(result, float)
        if is_one_number
        else dispatch(np.broadcast_to, result, size).copy()
    )


def _floats(method: Any, generator: Any, size: Any, *parameters: Any) -> Any:
    trace, args = current(), (generator, *parameters, size)
    if not Callouts.of(trace).calls_opaque_code:
        return call_compiled(trace, method, args, {})
    signature = float if size is None else array_type(FLOAT, to_shape(size))
    return stage_call(trace, name_of(method), method, args, {}, signature)


def _seeded(function: Any, cls: type, seed: Any = None) -> Any:
    """Common random numbers: a function often makes its own generator, from a fixed seed."""
    trace = current()
    if seed.__class__ is cls and function is not cls:
        return seed
    if not Callouts.of(trace).calls_opaque_code or not (seed is None or is_scalar(seed)):
        return NotImplemented
    return stage_call(trace, name_of(function), function, (seed,), {}, cls)


def _standard(
    method: Any, generator: Any, size: Any = None, dtype: Any = float, out: Any = None
) -> Any:
    """The type of the result is known, so Python need not run the function first to find it."""
    trace = current()
    if not trace.stages or out is not None:
        return NotImplemented
    signature = float if size is None else array_type(to_dtype(dtype), to_shape(size))
    return stage_call(trace, name_of(method), method, (generator, size, dtype), {}, signature)


for _method in (np.random.Generator.random, np.random.Generator.standard_normal):
    creates(_method)(functools.partial(_standard, _method))

for _maker, _made in ((np.random.default_rng, np.random.Generator), (np.random.RandomState,) * 2):
    creates(_maker)(functools.partial(_seeded, _maker, _made))

_FORMULAS = {
    "normal": _shifted, "laplace": _shifted, "logistic": _shifted, "gumbel": _shifted,
    "exponential": _scaled, "rayleigh": _scaled,
    "uniform": _uniform, "lognormal": _lognormal, "gamma": _gamma,
}  # fmt: skip
_LEGACY_FORMULAS = {**_FORMULAS, "uniform": _legacy_uniform}
for _kind, _formulas in (np.random.Generator, _FORMULAS), (np.random.RandomState, _LEGACY_FORMULAS):
    for _name, _formula in _formulas.items():
        _method = getattr(_kind, _name)
        always(_method)(functools.partial(_draw, _method, _formula))

"""Random draws. The numbers and the generator's state are those of the plain call.

Where a location or a scale is differentiated, the standard draw is shifted and scaled afterwards,
as NumPy does inside. A draw with a differentiated shape keeps its level in the distribution.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from undertow.capture.interpreter.callables import name_of
from undertow.capture.interpreter.compiled import call_compiled
from undertow.capture.python_calls.callouts import Callouts
from undertow.capture.python_calls.opaque import Handle, is_logged, stage_call
from undertow.ir.nodes import FLOAT, array_type
from undertow.library.arrays import to_array, to_dtype, to_operand, to_shape
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.python.numbers import as_python, to_float
from undertow.library.registering import always, creates
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import dispatch, is_scalar, is_traced, require

Draw = Callable[..., Any]  # the same method, on standard parameters
_INVALID = "a covariance to draw from is not symmetric positive semidefinite"
_STANDARD = {
    kind.multivariate_normal: kind.standard_normal
    for kind in (np.random.Generator, np.random.RandomState)
}
_SYNONYMS: dict[Any, str] = {
    **dict.fromkeys([("normal", 0, 1), ("randn",)], "standard_normal"),
    **dict.fromkeys([("uniform", 0, 1), ("rand",), ("random_sample",)], "random"),
}
_IN_C = {
    np.random.Generator.random: ("standard_uniform", ()),
    np.random.Generator.standard_normal: ("standard_normal", ()),
    **{getattr(np.random.Generator, x): (x, (1.0,)) for x in ("exponential", "rayleigh")},
    **{
        getattr(np.random.Generator, x): (x, (0.0, 1.0))
        for x in ("normal", "uniform", "laplace", "logistic", "gumbel", "lognormal")
    },
}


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
    fixed = without_gradient(shape)
    return _positive(scale) * _at_its_level("gammainc", draw(fixed, 1.0), shape)


def _standard_gamma(draw: Draw, shape: Any) -> Any:
    return _at_its_level("gammainc", draw(without_gradient(shape)), shape)


def _chisquare(draw: Draw, df: Any) -> Any:
    return 2 * _at_its_level("gammainc", draw(without_gradient(df)) / 2, df / 2)


def _beta(draw: Draw, a: Any, b: Any) -> Any:
    return _at_its_level("betainc", draw(without_gradient(a), without_gradient(b)), a, b)


def _at_its_level(name: str, x: Any, *shapes: Any) -> Any:
    """A draw that moves with the shapes so that its distribution function stays the same."""
    trace = current()
    if not any(is_traced(shape) and trace.may_be_active(shape.value) for shape in shapes):
        return x
    special = importlib.import_module("scipy.special")  # which is slow to load
    level = call(getattr(special, name), *map(without_gradient, shapes), x)
    return with_value(call(getattr(special, f"{name}inv"), *shapes, level), x)


def _dirichlet(method: Any, generator: Any, alpha: Any, size: Any = None) -> Any:
    """Each share of what is left has a beta distribution."""
    alpha = to_array(alpha).astype(FLOAT)
    require(alpha.ndim == 1, ValueError, "`alpha` must be a vector")
    shape = (*(() if size is None else to_shape(size)), alpha.shape[0])
    x = _drawn(method, (generator, without_gradient(alpha), size), shape)
    left, weights = (np.flip(np.cumsum(np.flip(y, -1), -1), -1) for y in (x, alpha))
    shares = x[..., :-1] / np.where(left[..., :-1] > 0, left[..., :-1], 1)
    shares = cast(Any, to_array(_at_its_level("betainc", shares, alpha[:-1], weights[1:])))
    one = np.ones_like(x[..., :1])
    rests = np.concatenate([one, np.cumprod(1 - shares, -1)], -1)
    return with_value(np.concatenate([shares, one], -1) * rests, x)


def _multivariate_normal(
    kind: Any,
    _: Any,
    generator: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: Any = 1e-8,
    **options: Any,
) -> Any:
    mean, cov = (to_array(x).astype(FLOAT) for x in (mean, cov))
    require(mean.ndim == 1 and cov.ndim == 2, ValueError, "mean must be a vector, and cov a matrix")
    require(cov.shape[0] == mean.shape[0], ValueError, "mean and cov must have same length")
    way = options.pop("method", "svd")
    if way == "cholesky":
        root = np.linalg.cholesky(cov)
    elif way == "eigh":
        values, vectors = np.linalg.eigh(cov)
        root = vectors * np.sqrt(abs(values))
    else:
        left, values, right = np.linalg.svd(cov)
        root = (right.T if kind is np.random.RandomState else left) * np.sqrt(values)
    fixed = without_gradient(root)
    is_valid = way == "cholesky" or np.allclose(fixed @ fixed.T, without_gradient(cov), tol, tol)
    if (
        options
        or way not in ("svd", "eigh", "cholesky")
        or not current().assume(is_valid, _INVALID)
    ):
        current().refuse(_INVALID, "pass a symmetric positive semidefinite matrix")
    shape = (*(() if size is None else to_shape(size)), mean.shape[0])
    return mean + _drawn(kind.standard_normal, (generator, shape), shape) @ root.T


def _as_double(parameter: Any) -> Any:
    x = to_operand(parameter)
    return to_float(x) if is_scalar(x) else x.astype(float, copy=False)


def _draw(method: Any, by_formula: Any, /, *args: Any, **named: Any) -> Any:
    """A staged run logs standard draws, so Python needs the formula too when it takes over."""
    trace = current()
    is_plain = not (trace.stages or holds_tracer((*args, *named.values())))
    if is_plain and not is_logged(name_of(_STANDARD.get(method, method))):
        return call_compiled(trace, method, args, named)
    return by_formula(method, *args, **named)


def _by_formula(
    formula: Any, method: Any, generator: Any, *args: Any, size: Any = None, **named: Any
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
    return _drawn(method, (generator, *parameters, size), size)


def _drawn(method: Any, args: Any, size: Any) -> Any:
    trace = current()
    if not Callouts.of(trace).calls_opaque_code:
        return call_compiled(trace, method, args, {})
    signature = float if size is None else array_type(FLOAT, to_shape(size))
    parts = method, args[0], args[1:-1]
    marks = {"routine": _routine(*parts), "stream": _stream(*parts)}
    return stage_call(trace, name_of(method), method, args, {}, signature, **marks)


def _stream(method: Any, generator: Any, parameters: Any = ()) -> Any:
    """Equal for draws whose numbers follow one another, as those of one array would."""
    if not all(type(x) in (int, float) for x in parameters):
        return None
    same = _SYNONYMS.get((method.__name__, *parameters))
    method, parameters = (getattr(generator.__class__, same), ()) if same else (method, parameters)
    return id(generator), method, *parameters


def _routine(method: Any, generator: Any, parameters: Any, ending: str = "") -> Any:
    """The C function and its parameters, if they give one number of this draw."""
    name, standard = _IN_C.get(method, (None, None))
    if type(generator) is not Handle or holds_tracer(parameters) or name is None:
        return None
    return (f"random_{name}{ending}", *standard) if tuple(parameters) == standard else None


def _seeded(function: Any, cls: type, seed: Any = None) -> Any:
    """Common random numbers: a function often makes its own generator, from a fixed seed."""
    trace = current()
    if seed.__class__ is cls and function is not cls:
        return seed
    if not Callouts.of(trace).calls_opaque_code or not (seed is None or is_scalar(seed)):
        return NotImplemented
    is_seeded = seed is not None and cls is np.random.Generator
    return stage_call(trace, name_of(function), function, (seed,), {}, cls, is_seeded=is_seeded)


def _standard(
    method: Any, generator: Any, size: Any = None, dtype: Any = float, out: Any = None
) -> Any:
    """The type of the result is known, so Python need not run the function first to find it."""
    trace = current()
    if not trace.stages or out is not None:
        return NotImplemented
    signature = float if size is None else array_type(to_dtype(dtype), to_shape(size))
    ending = {"d": "", "f": None if size is None else "_f"}.get(to_dtype(dtype).char)
    routine = None if ending is None else _routine(method, generator, (), ending)
    args, stream = (generator, size, dtype), _stream(method, generator) if ending == "" else None
    name = name_of(method)
    return stage_call(trace, name, method, args, {}, signature, stream=stream, routine=routine)


def _legacy(method: Any, generator: Any, *args: Any, **named: Any) -> Any:
    trace, size = current(), named.get("size", args[0] if args else None)
    if not Callouts.of(trace).calls_opaque_code:
        return NotImplemented
    size = args or None if method.__name__ in ("rand", "randn") else size
    signature = float if size is None else array_type(FLOAT, to_shape(size))
    stream, args = _stream(method, generator), (generator, *args)
    return stage_call(trace, name_of(method), method, args, named, signature, stream=stream)


for _name in ("rand", "randn", "random", "random_sample", "standard_normal"):
    _method = getattr(np.random.RandomState, _name)
    creates(_method)(functools.partial(_legacy, _method))


for _method in (np.random.Generator.random, np.random.Generator.standard_normal):
    creates(_method)(functools.partial(_standard, _method))

for _maker, _made in ((np.random.default_rng, np.random.Generator), (np.random.RandomState,) * 2):
    creates(_maker)(functools.partial(_seeded, _maker, _made))

_FORMULAS = {
    "normal": _shifted, "laplace": _shifted, "logistic": _shifted, "gumbel": _shifted,
    "exponential": _scaled, "rayleigh": _scaled,
    "uniform": _uniform, "lognormal": _lognormal, "gamma": _gamma,
    "standard_gamma": _standard_gamma, "chisquare": _chisquare, "beta": _beta,
}  # fmt: skip
_LEGACY_FORMULAS = {**_FORMULAS, "uniform": _legacy_uniform}
for _kind, _formulas in (np.random.Generator, _FORMULAS), (np.random.RandomState, _LEGACY_FORMULAS):
    for _name, _formula in _formulas.items():
        _method = getattr(_kind, _name)
        always(_method)(functools.partial(_draw, _method, functools.partial(_by_formula, _formula)))
    for _name, _joint in (
        ("dirichlet", _dirichlet),
        ("multivariate_normal", functools.partial(_multivariate_normal, _kind)),
    ):
        _method = getattr(_kind, _name)
        always(_method)(functools.partial(_draw, _method, _joint))

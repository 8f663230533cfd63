"""`scipy.integrate.quad`, by Leibniz's rule.

The integrand's derivative is integrated adaptively in its own right, as the nodes that suit the
value need not suit it.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import scipy.integrate as integrate

from undertow.capture.interpreter.attributes import attribute
from undertow.capture.python_calls.call import PythonCall
from undertow.capture.python_calls.signatures import as_tracer
from undertow.errors import CheckFailed, UnsupportedError
from undertow.ir import arithmetic, control
from undertow.ir.calls import Passive
from undertow.ir.nodes import FLOAT, Doubt, Op, Type, Value
from undertow.library.arrays import to_array
from undertow.library.samples import Expression
from undertow.library.sources import by_source
from undertow.operators.internal.closures import may_be_active
from undertow.operators.internal.refusing import without_derivative
from undertow.runtime.nesting import like
from undertow.solvers.callbacks.closures import (
    WithArguments,
    bind_arguments,
    close,
    constant,
    constants,
    shaped_like,
    tied,
)
from undertow.solvers.callbacks.effects import probing, silently
from undertow.solvers.callbacks.running import (
    Settings,
    any_is_active,
    marshal,
    run_now,
    solver_overlay,
    stage_solver,
)
from undertow.solvers.integration.integrals import (
    AtAnEdge,
    UnderTheSign,
    is_sound,
    refusal_of_weight,
)
from undertow.solvers.integration.integrands import Integrand
from undertow.solvers.integration.jumps import NODES, from_inside, rounding_at
from undertow.solvers.integration.sampling import FAILED, Samples
from undertow.solvers.others import register_refusals
from undertow.solvers.switches.rules import may_switch
from undertow.tracing.locations import user_location
from undertow.tracing.registry import Case
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import is_traced, lift, require, wrap
from undertow.trees.reach import Walk

_COINCIDE = (
    "two of quad's `points` coincide, so the jump there cannot be shared between them",
    "list each place once, or integrate the terms that jump there one by one",
)
ROUGH = 0.05  # on a table quad runs out of intervals, with an error estimate of up to this much
_Integrand = Callable[[Any], Any]
_Jump = Callable[[_Integrand, Any], Any]


def _run(f: Any, full_output: Any = 0, **settings: Any) -> dict[str, Any]:
    result = integrate.quad(f, **settings, full_output=1)
    if len(result) > 3 and not full_output:  # as quad itself would
        warnings.warn(result[3], integrate.IntegrationWarning, stacklevel=2)
    value, error, *rest = result
    success, is_plain = is_sound(result, abs(value)), rest[0]["neval"] <= NODES
    return {
        "value": value,
        "error": error,
        "success": success,
        "is_close": error <= ROUGH * abs(value),
        "is_plain": is_plain,
        "rest": rest,
    }


@solver_overlay(integrate.quad, cases=[Case(lambda x, k: np.sin(k * x), 0.5, 2.0, args=(1.5,))])
def _quad(target: Any, settings: Settings) -> Any:
    function = bind_arguments(settings, "func")
    if settings.pop("complex_func", False):
        return _by_parts(function, settings)
    return (_staged if current().stages else _now)(function, settings)


@functools.cache
def _ignores_direction() -> bool:
    """With `complex_func`, SciPy 1.17 integrates from the lesser limit to the greater."""
    return bool(integrate.quad(lambda x: 1j, 1, 0, complex_func=True)[0].imag > 0)


def _by_parts(function: WithArguments, settings: Settings) -> Any:
    if _ignores_direction():
        a, b = settings["a"], settings["b"]
        settings["a"], settings["b"] = call(min, a, b), call(max, b, a)
    real, imaginary = (
        (_staged if current().stages else _now)(
            WithArguments(lambda x, part=part: attribute(function(x), part)), dict(settings)
        )
        for part in ("real", "imag")
    )
    both = tuple(call(complex, real[k], imaginary[k]) for k in range(2))
    return (*both, {"real": real[2:], "imag": imaginary[2:]}) if real[2:] else both


def _edges(settings: Settings, is_rough: bool) -> Iterator[tuple[Any, _Jump]]:
    """Each place that may move, and the integrand's jump there, from below it to above it."""
    a, b = settings["a"], settings["b"]
    if settings.get("weight") is not None:
        return

    def at_limit(sign: float, f: _Integrand, x: Any) -> Any:
        low, high = constant(a), constant(b)
        inwards = sign * (1.0 * (high < low) - 1.0 * (low < high))
        return sign * (from_inside(f, x, inwards) if is_rough else f(x))

    def at_point(f: _Integrand, x: Any) -> Any:
        low, high, gap = constant(a), constant(b), rounding_at(x)
        direction = 1.0 * ((low < x) & (x < high)) - 1.0 * ((high < x) & (x < low))
        return direction * (f(x - gap) - f(x + gap))

    yield a, functools.partial(at_limit, -1.0)
    yield b, functools.partial(at_limit, 1.0)
    yield from ((point, at_point) for point in _points(settings))


def _points(settings: Settings) -> list[Any]:
    points = see(settings.get("points"))
    return [] if points is None else list(points)


def _are_distinct(points: list[Any]) -> Any:
    """Two that coincide would each be given the whole jump."""
    if len(points) < 2 or not any(map(may_be_active, points)):
        return True
    ordered = np.sort(constant(to_array(points)))
    return np.all(ordered[1:] != ordered[:-1])


def _staged(function: WithArguments, settings: Settings) -> Any:
    trace = current()
    if settings.pop("full_output", 0):
        trace.cannot_stage("quad is asked for its full output")
    fields = {"value": float, "error": float, "success": bool, "is_close": bool, "is_plain": bool}
    found = stage_solver(_run, function, settings, 0.0, fields)
    total = found["value"]
    if not trace.modes:
        return total, found["error"]
    require(_are_distinct(_points(settings)), RuntimeError, _COINCIDE[0])
    model = close(lambda x: wrap(lift(shaped_like(function(x), 0.0), FLOAT)), 0.0)
    integrand = Integrand(model.function, model.callee, model.engine)
    has_converged = found["success"] | (found["is_close"] if integrand.switches else False)
    require(has_converged, RuntimeError, FAILED[0], deferred=True)
    if any(map(_may_be_special, model.function.walk())):
        witness = _witnessed(model.__call__, settings["a"], settings["b"])
        nothing = arithmetic.scale(1.0 * (found["error"] < 0), witness)  # which no pass can remove
        total += as_tracer(lift(nothing), float)

    def term(call: PythonCall, operands: list[Value]) -> Any:
        return as_tracer(call.emit(operands, [Type(FLOAT)])[0], float)

    is_rough = bool(integrand.switches) or integrand.calls_out
    fill, options = marshal(settings, found["is_plain"])
    under = UnderTheSign(
        inner=model.callee,
        integrand=integrand,
        moving=tuple(map(may_be_active, [settings["a"], settings["b"], *_points(settings)])),
        fill=fill,
        option_count=len(options),
        location=user_location(),
    )
    options = constants(options) if settings.get("weight") is None else options
    total += term(under, [*options, *model.operands])
    for place, jump in _edges(settings, is_rough):
        if is_traced(place) and place.dtype.kind == "f":
            place = wrap(lift(shaped_like(place, 0.0), FLOAT))
            swept = close(functools.partial(_swept, functools.partial(jump, model)), place)
            edge = AtAnEdge(inner=swept.callee, position=len(swept.operands))
            total += term(edge, [*swept.operands, lift(place)])
    return total, found["error"]


def _may_be_special(op: Op) -> bool:
    """Nearly every integrand divides, and none does so by zero all along its range."""
    has_pole = any(point.kind is Doubt.POLE for point in op.primitive.special)
    return (may_switch(op) and bool(op.primitive.special)) or (
        has_pole and op.primitive is not arithmetic.UFUNCS[np.divide]
    )


@with_hooks
def _witnessed(f: _Integrand, a: Any, b: Any) -> Any:
    """The integrand at three places, in the program around it.

    That shows the program a tie that holds all along the range, and an outer integral the switches.
    """
    total = np.float64(0.0)
    for k in range(3):
        total += f(_inside(constant(a), constant(b), 0.127 + 0.371 * k))
    return total


def _inside(a: Any, b: Any, fraction: Any) -> Any:
    a, b = (wrap(lift(shaped_like(x, 0.0), FLOAT)) for x in (a, b))
    select, span = arithmetic.select, 4.0
    start = select(np.isfinite(a), a, select(np.isfinite(b), b, 0.0) + np.copysign(span, a))
    end = select(np.isfinite(b), b, select(np.isfinite(a), a, 0.0) + np.copysign(span, b))
    return start + fraction * (end - start)


def _swept(f: _Integrand, limit: Any) -> Any:
    """The integral from where the limit is to where it moves, by a Gauss rule of enough order."""
    start = constant(limit)
    nodes, weights = np.polynomial.legendre.leggauss((len(current().modes) + 1) // 2)
    half = (limit - start) / 2
    return half * sum(w * f(start + (1 + t) * half) for t, w in zip(nodes, weights))


def _now(function: WithArguments, settings: Settings) -> Any:
    trace = current()
    samples = Samples(function, [settings["a"], settings["b"], *_points(settings)])
    found = run_now(_run, samples, settings)
    value, rest = found["value"], found["rest"] if settings.pop("full_output", 0) else ()
    moving = [settings.get(name) for name in ("a", "b", "points", "wvar")]
    if samples.inputs or any_is_active(moving):
        try:
            if not (found["success"] or found["is_close"]):
                raise UnsupportedError(*FAILED)
            if settings.get("weight") is not None and any_is_active(moving):
                raise refusal_of_weight(None)
            value = like(
                value, lift(tied(value, _first_order(samples, settings, found["success"])))
            )
        except UnsupportedError as error:
            limits = [lift(x) for x in Walk(moving) if is_traced(x)]
            sources = [x for x in (*samples.inputs, *limits) if trace.known(x) is None]
            value = without_derivative(value, sources, error.cause, error.fix)
    return value, found["error"], *rest


def _first_order(samples: Samples, settings: Settings, has_converged: bool) -> Any:
    """A linear function with the integral's first derivatives."""
    trace = current()
    if len(trace.modes) > 1:
        raise UnsupportedError(
            "higher derivatives of quad need an integrand that compiles, and no full_output",
            "take side effects out of the integrand. undertow.explain says what stopped it",
        )
    if not _are_distinct(_points(settings)):
        raise UnsupportedError(*_COINCIDE)
    moving = [float(untraced(x)) for x, _ in _edges(settings, True) if any_is_active(x)]
    slopes = samples.slopes(untraced(settings), moving, has_converged)
    total = samples.witness()
    for source, slope in slopes.items():
        total += np.sum(slope * wrap(source))
    for place, jump in _edges(settings, is_rough=True):
        if any_is_active(place) and np.isfinite(start := float(untraced(place))):
            with probing():
                rise = untraced(
                    jump(lambda x: shaped_like(silently(samples.function, x), 0.0), start)
                )
            total += place * rise
    return total


_DOUBLE = Expression("target(f, [(0, 1), (0, k)], (k,))[0]", f=lambda x, y, k: k * x * y, k=1.5)


def _unknown_error() -> NoReturn:
    raise CheckFailed("nquad's error estimate is used")


@solver_overlay(integrate.nquad, cases=[_DOUBLE])
def _nquad(target: Any, settings: Settings) -> Any:
    """SciPy's own keeps the largest error estimate so far, which is an effect."""
    trace = current()
    if not trace.stages or settings.get("full_output"):
        return by_source(target, **settings)
    ranges, options = list(see(settings["ranges"])), see(settings.get("opts"))
    options = (
        [options or {}] * len(ranges) if options is None or isinstance(options, dict) else options
    )

    def integral(depth: int, *outer: Any) -> Any:
        if depth < 0:
            return call(settings["func"], *outer)
        limits, own = (
            call(x, *outer) if callable(x) else see(x) for x in (ranges[depth], options[depth])
        )
        low, high = limits
        inner = functools.partial(integral, depth - 1)
        return call(integrate.quad, inner, low, high, args=outer, **own)[0]

    args = see(settings.get("args"))
    value = integral(len(ranges) - 1, *(() if args is None else args))
    (error,) = trace.builder.emit(
        control.call, [], {"callee": Passive(_unknown_error)}, types=[Type(FLOAT)]
    )
    return value, as_tracer(error, float)


register_refusals(integrate)

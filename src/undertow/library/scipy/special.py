"""`scipy.special`."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import FLOAT, Primitive
from undertow.library.arrays import into, to_array, to_operand
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.ufuncs import apply_primitive, call_ufunc, choose, common_dtype
from undertow.library.registering import always
from undertow.primitives import elementary
from undertow.primitives.special import DEFINED, POINTS, spherical_jn, spherical_yn, zeta
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import current
from undertow.tracing.tracers import is_scalar, is_traced, require

_ROWS = np.array([[0.5, -1.2, 2.0], [1.5, 0.3, -0.7]])
_WEIGHTS = np.array([0.2, 0.0, 1.5])


def _columns(primitive: Primitive) -> list[Case]:
    """All the primitive's test points as one call on arrays."""
    points = POINTS.get(primitive, primitive.cases)
    rows = [point if type(point) is tuple else (point,) for point in points]
    return [Case(*map(np.array, zip(*rows)))]


def _reports_errors() -> bool:
    """A failure to get memory is raised by default."""
    return any(action != "ignore" for kind, action in special.geterr().items() if kind != "memory")


def reporting(target: Any, cases: Any) -> Callable[[Any], Any]:
    """Registers an overlay. Only SciPy's own code can tell which errors `special.errstate` sees."""

    def decorate(function: Any) -> Any:
        def run(*args: Any, **options: Any) -> Any:
            trace = current()
            if not trace.setting(_reports_errors):
                return function(*args, **options)
            trace.cannot_stage("scipy.special is set to report errors")
            trace.on_values(
                target, *copy.deepcopy(untraced(args)), **copy.deepcopy(untraced(options))
            )
            with special.errstate(all="ignore"):
                return function(*args, **options)

        overlay(target, cases=cases)(run)
        return function

    return decorate


def _uses_settings(function: Any, *args: Any, **settings: Any) -> Any:
    current().cannot_stage("it reads or changes how scipy.special reports errors")
    return function(*args, **settings)


for _function in (special.errstate, special.seterr, special.geterr):
    always(_function)(functools.partial(_uses_settings, _function))

_SHARED_WITH_MATH = {
    special.erf: elementary.erf,
    special.erfc: elementary.erfc,
    special.gamma: elementary.gamma,
    special.gammaln: elementary.gammaln,
    special.digamma: elementary.digamma,
}
_SHARED_WITH_NUMPY = {
    special.log1p: UFUNCS[np.log1p],
    special.expm1: UFUNCS[np.expm1],
    special.exp2: UFUNCS[np.exp2],
    special.cbrt: UFUNCS[np.cbrt],
}
for _ufunc, _primitive in {**DEFINED, **_SHARED_WITH_MATH, **_SHARED_WITH_NUMPY}.items():
    if isinstance(_ufunc, np.ufunc):
        UFUNCS[_ufunc] = _primitive
        reporting(_ufunc, _columns(_primitive))(functools.partial(call_ufunc, _ufunc))


def _as_floats(x: Any) -> Any:
    x = to_operand(x)
    return x if common_dtype(x).kind == "f" else x * 1.0


@reporting(special.zeta, _columns(zeta))
def hurwitz_zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    if q is None:
        return NotImplemented
    x, q = _as_floats(x), _as_floats(q)
    return into(out, apply_primitive(zeta, common_dtype(x, q), x, q))


@reporting(special.polygamma, [Case(1, _ROWS), Case(0, 0.4), Case(np.arange(3), 1.7)])
def polygamma(n: Any, x: Any) -> Any:
    n, x = to_operand(n), _as_floats(x)
    if is_scalar(n) and not is_traced(n) and n == 0:
        return to_array(special.digamma(x)).astype(FLOAT)
    higher = (-1.0) ** (n + 1) * special.gamma(n + 1.0) * hurwitz_zeta(np.add(n, 1.0), x)
    return to_array(choose(n == 0, special.digamma(x), higher))


def _spherical(primitive: Primitive, n: Any, z: Any, derivative: bool = False) -> Any:
    n, z = to_operand(n), to_operand(z)
    n = np.trunc(n) if common_dtype(n).kind == "f" else n

    def of_order(order: Any) -> Any:
        return apply_primitive(primitive, FLOAT, order, z)

    if not derivative:
        return of_order(n)
    below = of_order(abs(n - 1))
    slope = (n * below - (n + 1) * of_order(n + 1)) / (2 * n + 1)
    # SciPy's recurrence has a pole at zero, and so would its derivatives.
    is_apart = (n > 0) & (without_gradient(z) != 0)
    return with_value(slope, choose(is_apart, below - (n + 1) * of_order(n) / z, slope))


for _function, _primitive in (
    (special.spherical_jn, spherical_jn),
    (special.spherical_yn, spherical_yn),
):
    reporting(_function, [*_columns(_primitive), Case(2, 1.3, derivative=True)])(
        functools.partial(_spherical, _primitive)
    )


@overlay(special.multigammaln, cases=[Case(np.array([2.5, 4.0]), 3)])
def multigammaln(a: Any, d: Any) -> Any:
    a, d = _as_floats(a), operator.index(d)
    require(~np.any(a <= (d - 1) / 2), ValueError, "condition a > 0.5 * (d-1) not met")
    return sum(special.gammaln(a - k / 2) for k in range(d)) + d * (d - 1) / 4 * np.log(np.pi)


if hasattr(special, "softplus"):
    overlay(special.softplus, cases=[Case(_ROWS)])(
        lambda x, **options: np.logaddexp(0, x, **options)
    )


def _peak(x: Any, axis: Any) -> Any:
    """A shift that keeps `exp` from overflowing. It cancels, so it needs no derivative."""
    return without_gradient(to_operand(x.max(axis, keepdims=True)))


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = _peak(x, axis)
    return np.where(np.isfinite(peak), peak, 0)


@overlay(
    special.logsumexp,
    cases=[
        Case(_ROWS),
        Case(_ROWS + 900, axis=1, keepdims=True),
        Case(np.array([2.0, 2.0, -1.0])),
        Case(_ROWS, 1, _WEIGHTS),
        Case(_ROWS, axis=-1, b=_WEIGHTS - 0.5, return_sign=True),
    ],
)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = to_array(np.atleast_1d(_as_floats(a)))
    if b is None:
        peak = _finite_peak(a, axis)
        shifted = a - peak
        # Summing the ones apart from the rest keeps terms that are far below the largest.
        ones = (without_gradient(shifted) == 0).astype(a.dtype)
        rest = (np.exp(shifted) - ones).sum(axis, keepdims=True)
        excess = rest + (ones.sum(axis, keepdims=True) - 1)
        logarithm, total = np.log1p(excess), excess + 1
    else:
        b = to_operand(b)
        dtype = common_dtype(a, b)
        peak = _finite_peak(to_array(choose(b != 0, a.astype(dtype), -math.inf)), axis)
        # A term of no weight must not overflow, as zero times infinity is NaN.
        finite = np.fmin(a - peak, math.log(np.finfo(dtype).max) - 1)
        total = (b * np.exp(choose(b != 0, a - peak, finite))).sum(axis, keepdims=True)
        logarithm = np.log(abs(total) if return_sign else total)
    results = [logarithm + peak, np.sign(total)] if return_sign else [logarithm + peak]
    if not keepdims:
        results = [to_operand(np.squeeze(x, axis)) for x in results]
    return tuple(results) if return_sign else results[0]


@overlay(special.softmax, cases=[Case(_ROWS), Case(_ROWS + 900, axis=1)])
def softmax(x: Any, axis: Any = None) -> Any:
    x = to_array(_as_floats(x))
    terms = np.exp(x - _peak(x, axis))
    return terms / np.sum(terms, axis, keepdims=True)


@overlay(special.log_softmax, cases=[Case(_ROWS), Case(_ROWS + 900, axis=0)])
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = to_array(_as_floats(x))
    shifted = x - _finite_peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))

"""The public methods of the common families, with no compaction of the data.

SciPy picks out the points that are inside the support, and broadcasts the shapes to them. Here the
others are moved inside and masked afterwards, so loops fuse and a single shape stays single.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import stats

from undertow.capture.interpreter.attributes import attribute
from undertow.capture.interpreter.float_errors import trapped
from undertow.ir import doubts
from undertow.ir.nodes import FLOAT, Doubt
from undertow.library.arrays import to_array, to_operand
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.ufuncs import choose
from undertow.library.sources import by_source
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.subclasses import is_subclassed
from undertow.tracing.trace import call
from undertow.tracing.tracers import dispatch

# Their formulas end for any numbers, valid or not. Other families take SciPy's own route.
FAMILIES = """
    bernoulli beta betabinom betaprime binom burr12 cauchy chi chi2 expon exponnorm exponweib f fisk
    gamma genextreme gengamma gennorm genpareto geom gompertz gumbel_l gumbel_r halfcauchy halfnorm
    invgamma invgauss invweibull johnsonsu laplace loggamma logistic lognorm loguniform lomax
    maxwell nakagami nbinom norm pareto pearson3 poisson powerlaw rayleigh skewnorm t triang
    truncexpon truncnorm uniform weibull_max weibull_min
""".split()
_CLASSES = frozenset(type(getattr(stats, name)) for name in FAMILIES)
# What each method gives below the support and above it.
_OUTSIDE = {
    "pdf": (0.0, 0.0), "logpdf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0), "logcdf": (-math.inf, 0.0), "sf": (1.0, 0.0), "logsf": (0.0, -math.inf),
}  # fmt: skip
# Inside the support. SciPy takes the long way, by the binomial family.
_BERNOULLI = {
    "pmf": lambda k, p: choose(k == 1, p, 1 - p),
    "logpmf": lambda k, p: choose(k == 1, np.log(p), np.log1p(-p)),
    "cdf": lambda k, p: 1 - p + 0 * k,
    "logcdf": lambda k, p: np.log(1 - p) + 0 * k,
    "sf": lambda k, p: p + 0 * k,
    "logsf": lambda k, p: np.log(p) + 0 * k,
}


def _own(family: Any, name: str, *args: Any, **named: Any) -> Any:
    return call(attribute(family, name), *args, **named)


def _formula(family: Any, name: str, x: Any, shapes: Any) -> Any:
    """The formulas take vectors, of which a shape may have one element."""
    shape = dispatch(np.broadcast_arrays, x, *shapes)[0].shape
    x, *shapes = (
        dispatch(
            np.ravel, y if is_certain(y.size == 1) and k else dispatch(np.broadcast_to, y, shape)
        )
        for k, y in enumerate([to_array(x), *shapes])
    )
    found = dispatch(np.broadcast_to, _own(family, f"_{name}", x, *shapes), x.shape)
    return to_operand(found.reshape(shape))


def _somewhere_inside(low: Any, high: Any) -> Any:
    low = choose(np.isfinite(low), low, np.minimum(high, 1.37) - 1)
    return low + np.minimum(high - low, 1) * 0.37


def _continuous(name: str, family: Any, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    z = to_operand(to_array((x - loc) / scale).astype(FLOAT, copy=False))
    low, high = _own(family, "_get_support", *shapes)
    is_density = name.endswith("pdf")
    is_inside = _own(family, "_support_mask" if is_density else "_open_support_mask", z, *shapes)
    found = _formula(family, name, choose(is_inside, z, _somewhere_inside(low, high)), shapes)
    if is_density:
        found = found / scale if name == "pdf" else found - np.log(scale)
    below, above = _OUTSIDE[name]
    return choose(is_inside, found, choose(z >= high, above, choose(z == z, below, math.nan)))


def _quantile(name: str, family: Any, q: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    ends = _own(family, "_get_support", *shapes)[:: 1 if name == "ppf" else -1]
    is_inside = (q > 0) & (q < 1)
    doubts.doubt((q < 0) | (q > 1), **doubts.attributes(Doubt.OUTSIDE))
    found = _formula(family, name, choose(is_inside, q, 0.37), shapes)
    at_an_end = choose(q == 0, ends[0], choose(q == 1, ends[1], math.nan))
    return choose(is_inside, found, at_an_end) * scale + loc


def _discrete(name: str, family: Any, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    k, (low, high) = to_operand(x - loc), _own(family, "_get_support", *shapes)
    if name.endswith("pmf"):
        is_inside = (k >= low) & (k <= high) & _own(family, "_nonzero", k, *shapes)
    else:
        is_inside = (k >= low) & (k < high) & np.isfinite(k)
    inside = choose(is_inside, k, low)
    if type(family) is type(stats.bernoulli):
        found = _BERNOULLI[name](inside, to_array(shapes[0]).astype(FLOAT))
    else:
        found = _formula(family, name, inside, shapes)
    if not name.startswith("log"):  # against rounding, which has no derivative
        found = with_value(found, np.clip(without_gradient(found), 0, 1))
    below, above = _OUTSIDE[name.replace("pmf", "pdf")]
    return choose(is_inside, found, choose(k >= high, above, choose(k == k, below, math.nan)))


def _method(target: Any, compute: Any, family: Any, *args: Any, **named: Any) -> Any:
    given = (*args, *named.values())
    is_common = type(family) in _CLASSES and args and not any(map(is_subclassed, given))
    if not is_common or trapped() or not holds_tracer(given):
        return by_source(target, family, *args, **named)
    shapes, *others = _own(family, "_parse_args", *args[1:], **named)
    x, loc, scale, *shapes = (to_array(call(np.asarray, y)) for y in (args[0], *others, *shapes))
    x, loc, scale = map(to_operand, (x, loc, scale))
    is_valid = np.logical_and(_own(family, "_argcheck", *shapes), scale > 0)
    doubts.doubt(np.logical_not(is_valid), **doubts.attributes(Doubt.OUTSIDE))
    with np.errstate(all="ignore"):
        found = compute(target.__name__, family, x, shapes, loc, scale)
    if compute is _discrete and target.__name__ == "logcdf":  # which is zero at the top in any case
        is_valid = is_valid | (x - loc >= _own(family, "_get_support", *shapes)[1])
    found = choose(is_valid, found, attribute(family, "badvalue"))
    return to_operand(to_array(found).astype(FLOAT, copy=False))


_POINTS = np.array([-0.5, 0.3, 0.8, 2.0])
for _name in (*_OUTSIDE, "ppf", "isf"):
    _target, _compute = (
        getattr(stats.rv_continuous, _name),
        _continuous if _name in _OUTSIDE else _quantile,
    )
    _cases = [Case(stats.lognorm, _POINTS if _name in _OUTSIDE else _POINTS[1:3], 0.6, scale=1.3)]
    overlay(_target, runs_user_code=True, cases=_cases)(
        functools.partial(_method, _target, _compute)
    )
for _name in _OUTSIDE:
    _target = getattr(stats.rv_discrete, _name.replace("pdf", "pmf"))
    _cases = [Case(stats.poisson, np.array([0, 2, 5]), 1.7)]
    overlay(_target, runs_user_code=True, cases=_cases)(
        functools.partial(_method, _target, _discrete)
    )

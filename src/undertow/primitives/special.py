"""The ufuncs of `scipy.special`. Importing this module imports SciPy.

The native engine finds each by its name in `scipy.special.cython_special`.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from undertow.errors import MissingRuleError
from undertow.ir.arithmetic import elementwise, scale
from undertow.ir.doubts import pole
from undertow.ir.nodes import Primitive, is_constant
from undertow.primitives.elementary import digamma, gamma, gammaln
from undertow.primitives.parameter_slopes import (
    along_nodes,
    beta_slope,
    by_differences,
    choose,
    gamma_slope,
    rate_by_order,
    rate_near,
    rate_near_poles,
)

DEFINED: dict[Any, Primitive] = {}
# Points at which to test each. An integer marks an argument that is not differentiated.
POINTS: dict[Primitive, Any] = {}

_ANY = [-1.3, 0.0, 2.5]
_POSITIVE = [0.2, 7.0]
_FRACTIONS = [0.03, 0.6]
_POSITIVE_PAIRS = [(0.7, 2.0), (3.5, 0.4)]
_ORDERS = [(0, 0.8), (3, 2.5)]
_SHAPES = [(1, 0.4), (3, 0.7)]
_TWO_SHAPES = [(1, 3, 0.2), (4, 2, 0.7)]
_ROOT_PI, _ROOT_TWO = math.sqrt(math.pi), math.sqrt(2)


def _is_at_an_edge(*operands: Any, **attributes: Any) -> Any:
    """These functions have their poles, and the ends of their domains, at -1, 0, 1 and 2."""
    edges = [(x == np.rint(x)) & (abs(x) <= 2) for x in operands if not is_constant(x)]
    return functools.reduce(operator.or_, edges)


AT_AN_EDGE = [pole(_is_at_an_edge)]


def _define(function: Any, partials: Any, cases: Any, **fields: Any) -> Primitive:
    DEFINED[function] = elementwise(function, partials, special=AT_AN_EDGE, **fields)
    POINTS[DEFINED[function]] = cases
    return DEFINED[function]


def _in_last(
    function: Any, slope: Callable[..., Any], cases: Any, *by_others: Any, **fields: Any
) -> Primitive:
    """For a function whose orders or shapes come first. `by_others` are the slopes by those.

    They are costly, so each is staged only where it is needed. An integer argument has None.
    """
    rule = functools.partial(_by_each, function.__name__, (*by_others, slope))
    return _define(function, None, cases, jvp=rule, **fields)


def _by_each(name: str, slopes: Any, out: Any, operands: Any, tangents: Any) -> Any:
    terms, slopes = [], (None,) * (len(operands) - len(slopes)) + slopes
    for position, (slope, tangent) in enumerate(zip(slopes, tangents)):
        if tangent is None:
            continue
        if slope is None:
            raise MissingRuleError(
                f"scipy.special.{name} has no derivative rule for argument {position + 1}, which "
                "depends on what you are differentiating",
                "if it is a whole number, convert it with int",
                out.trace_of.builder.location,
            )
        dtype = out.dtype if position == len(operands) - 1 else float
        *given, result = (x.astype(dtype, copy=False) for x in (*operands, out))
        named = {"out": result} if "out" in inspect.signature(slope).parameters else {}
        terms.append(scale(tangent, slope(*given, **named).astype(out.dtype, copy=False)))
    return functools.reduce(operator.add, terms)


def _varied(function: Any, position: int, rate: Callable[..., Any]) -> Callable[..., Any]:
    """The slope by one argument, from differences. `rate` takes all the arguments."""

    def slope(*operands: Any) -> Any:
        def moved(x: Any) -> Any:
            return function(*operands[:position], x, *operands[position + 1 :])

        return by_differences(moved, operands[position], rate(*operands))

    return slope


def _negated(slope: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: -slope(*operands)


def _polynomial(x: Any, coefficients: Any) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


# Logistic functions and entropies. Their expansions vectorise, which a call does not.


def _expit(x: Any) -> Any:
    small = np.exp(-abs(x))
    return choose(x < 0, small, 1) / (1 + small)


def _expit_slope(x: Any) -> Any:
    small = np.exp(-abs(x))
    return small / ((1 + small) * (1 + small))


def _unless_zero(x: Any, y: Any, logarithm: Any) -> Any:
    return choose((x == 0) & (y == y), 0, x * logarithm)


expit_slope = elementwise(
    _expit_slope,
    lambda x, out: -out * np.tanh(x / 2),
    name="expit_slope",
    expand=_expit_slope,
    cases=_ANY,
)
expit = _define(special.expit, lambda x: expit_slope(x), [*_ANY, -800.0], expand=_expit)
_define(
    special.log_expit,
    lambda x: expit(-x),
    [*_ANY, -800.0],
    expand=lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
)
_define(special.logit, lambda p: 1 / (p * (1 - p)), _FRACTIONS)
xlogy = _define(
    special.xlogy,
    lambda x, y: (np.log(y), scale(x, 1 / y)),
    [*_POSITIVE_PAIRS, (0.0, 0.3)],
    expand=lambda x, y: _unless_zero(x, y, np.log(y)),
)
xlog1py = _define(
    special.xlog1py,
    lambda x, y: (np.log1p(y), scale(x, 1 / (1 + y))),
    [*_POSITIVE_PAIRS, (0.0, -0.3)],
    expand=lambda x, y: _unless_zero(x, y, np.log1p(y)),
)
_define(special.entr, lambda x: -1 - np.log(x), _POSITIVE)
_define(special.rel_entr, lambda x, y: (np.log(x / y) + 1, -scale(x, 1 / y)), _POSITIVE_PAIRS)
_define(special.kl_div, lambda x, y: (np.log(x / y), 1 - scale(x, 1 / y)), _POSITIVE_PAIRS)
_define(
    special.huber,
    lambda delta, r: (np.maximum(abs(r) - delta, 0), np.minimum(np.maximum(r, -delta), delta)),
    [(1.0, 0.4), (0.5, -2.0)],
)
_define(
    special.pseudo_huber,
    lambda delta, r, out: (
        out / delta * (out / (delta * np.hypot(delta, r))),
        r * delta / np.hypot(delta, r),
    ),
    [(1.0, 0.4), (0.5, -2.0)],
)

# The error function's family.


def _far_out(x: Any) -> Any:
    """Where an asymptotic series is better than a difference that cancels."""
    return x > (50 if x.dtype == np.float64 else 8)


def asymptotic_tail(t: Any) -> Any:
    return t * _polynomial(t, (1, 3, 15, 105, 945, 10395))


def _normal_density(x: Any) -> Any:
    return np.exp(-0.5 * x * x) / (_ROOT_TWO * _ROOT_PI)


def _mills_ratio(x: Any) -> Any:
    """The normal distribution function over its density, which has no underflow."""
    return erfcx(-x / _ROOT_TWO) * (_ROOT_PI / _ROOT_TWO)


erfcx: Primitive = _define(
    special.erfcx,
    lambda x, out: choose(
        _far_out(x), asymptotic_tail(-0.5 / (x * x)) * (2 / _ROOT_PI), 2 * x * out - 2 / _ROOT_PI
    ),
    [*_ANY, 60.0],
)
_define(
    special.dawsn,
    lambda x, out: choose(_far_out(abs(x)), -asymptotic_tail(0.5 / (x * x)), 1 - 2 * x * out),
    [*_ANY, -60.0],
)
_define(special.erfi, lambda x: np.exp(x * x) * (2 / _ROOT_PI), _ANY)
_define(special.erfinv, lambda y, out: np.exp(out * out) * (_ROOT_PI / 2), [-0.8, 0.0, 0.3])
_define(special.erfcinv, lambda y, out: np.exp(out * out) * (-_ROOT_PI / 2), [0.1, 1.4])
ndtr = _define(special.ndtr, _normal_density, _ANY)
_define(special.log_ndtr, lambda x: 1 / _mills_ratio(x), [*_ANY, -90.0, 45.0])
_define(special.ndtri, lambda p, out: 1 / _normal_density(out), _FRACTIONS)
_define(special.ndtri_exp, lambda y, out: _mills_ratio(out), [-900.0, -0.4])
_define(
    special.owens_t,
    lambda h, a: (
        _normal_density(h) * (0.5 - ndtr(a * h)),
        np.exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
    ),
    _POSITIVE_PAIRS,
)

# The gamma function's family.


def _rgamma_slope(x: Any, out: Any) -> Any:
    """Reflected on the left, where the poles of digamma meet the zeros of 1 / gamma."""
    is_left = x < 0.5
    left, right = choose(is_left, x, 0.0), choose(is_left, 1.0, x)  # neither is at a pole
    angle = math.pi * left
    reflected = gamma(1 - left) * (np.cos(angle) - digamma(1 - left) * np.sin(angle) / math.pi)
    return choose(is_left, reflected, -out * digamma(right))


def _betaln_slopes(a: Any, b: Any) -> tuple[Any, Any]:
    both = digamma(a + b)
    return digamma(a) - both, digamma(b) - both


def _is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _ratio_slope(out: Any, above: Any, below: Any, numerator: Any) -> Any:
    """Of `out`, which is gamma(above) / gamma(below) times a constant, as both move together.

    A pole below makes it zero. With a pole above as well, reflection cancels the two.
    """
    cancel = _is_pole(above) & _is_pole(below)
    regular = choose(_is_pole(below), 1 - below, below)
    gap = digamma(choose(cancel, 1 - above, above)) - digamma(regular)
    at_zero = out * digamma(above) + numerator * _rgamma_slope(below, rgamma(below))
    return choose(_is_pole(below) & ~cancel, at_zero, out * gap)


def _binom_slopes(n: Any, k: Any, out: Any) -> tuple[Any, Any]:
    rest = n - k + 1
    limit = gamma(n + 1) * rgamma(k + 1) * _rgamma_slope(rest, rgamma(rest))
    is_zero = _is_pole(rest)
    through_rest = choose(is_zero, limit, -out * digamma(choose(is_zero, 1.0, rest)))
    return out * digamma(n + 1) + through_rest, -out * digamma(k + 1) - through_rest


rgamma = _define(special.rgamma, _rgamma_slope, [-2.0, 0.0, 3.3])
betaln = _define(special.betaln, _betaln_slopes, _POSITIVE_PAIRS)
_define(
    special.beta,
    lambda a, b, out: tuple(_ratio_slope(out, x, a + b, gamma(a) * gamma(b)) for x in (a, b)),
    [*_POSITIVE_PAIRS, (-0.5, 0.5)],
)
_define(special.loggamma, lambda x: digamma(x), _POSITIVE)
_define(special.gammasgn, None, [-1.5, 2.0])
_define(special.binom, _binom_slopes, [(5.5, 2.2), (2.0, 3.0)])
_define(
    special.poch,
    lambda z, m, out: (_ratio_slope(out, z + m, z, gamma(z + m)), out * digamma(z + m)),
    [*_POSITIVE_PAIRS, (0.0, 2.0), (-1.0, 3.5)],
)


def _hurwitz_zeta(x: Any, q: Any) -> Any:
    return special.zeta(x, q)


_hurwitz_zeta.__name__ = "zeta"
zeta: Primitive = _in_last(_hurwitz_zeta, lambda x, q: -x * zeta(x + 1, q), [(2, 0.7), (3, 4.0)])

# Distribution functions and their inverses.


def _gamma_density(a: Any, x: Any) -> Any:
    return _power_times(x, a - 1, -x - gammaln(a))


def beta_density(a: Any, b: Any, x: Any) -> Any:
    is_high = x > 0.5  # then it is mirrored, so that the nearer end is the one at zero
    x, near, far = choose(is_high, 1 - x, x), choose(is_high, b, a), choose(is_high, a, b)
    return _power_times(x, near - 1, xlog1py(far - 1, -x) - betaln(a, b))


def _power_times(x: Any, exponent: Any, logarithm: Any) -> Any:
    """x ** exponent * exp(logarithm), without overflow, and with its derivatives at zero."""
    at_zero = scale(choose(x == 0, x, 1) ** exponent, np.exp(choose(x == 0, logarithm, 0)))
    return choose(x == 0, at_zero, np.exp(xlogy(exponent, x) + logarithm))


def _student_density(df: Any, t: Any) -> Any:
    logarithm = -(df + 1) / 2 * np.log1p(t * t / df) - betaln(df / 2, 0.5) - np.log(df) / 2
    return choose(df == math.inf, _normal_density(t), np.exp(logarithm))


def _fisher_density(m: Any, n: Any, x: Any) -> Any:
    ratio = m / n
    logarithm = -(m + n) / 2 * np.log1p(ratio * x) - betaln(m / 2, n / 2)
    return ratio * _power_times(ratio * x, m / 2 - 1, logarithm)


def _beta_by(by_first: bool, a: Any, b: Any, x: Any) -> Any:
    return beta_slope(a, b, x, 1 - x, by_first)


def _student_slope(df: Any, t: Any) -> Any:
    """Near the centre it is the integral of the density's slope, which is smooth through zero."""
    is_finite = np.logical_not((df == math.inf) | (abs(t) == math.inf))
    df, t = choose(df == math.inf, 1.0, df), choose(is_finite, t, 0.0)
    is_central = t * t < 0.01 * np.minimum(df, 1)
    near, far = choose(is_central, t, 0.0), choose(is_central, 1.0, t)
    n, u = along_nodes(df), along_nodes(near) * _CENTRAL_NODES
    constant = along_nodes(digamma((df + 1) / 2) - digamma(df / 2) - 1 / df)
    of_logarithm = (constant - np.log1p(u * u / n) + (n + 1) * u * u / (n * (n + u * u))) / 2
    falling = np.exp(-(n + 1) / 2 * np.log1p(u * u / n))
    central = (
        near * _student_density(df, 0 * df) * (_CENTRAL_WEIGHTS * falling * of_logarithm).sum(-1)
    )
    total, half = df + far * far, np.float64(0.5)
    tail = beta_slope(df / 2, half, df / total, far * far / total, True) * choose(
        far < 0, 0.25, -0.25
    )
    return choose(is_central, central, tail - far * _student_density(df, far) / (2 * df))


def _fisher_by(by_first: bool, m: Any, n: Any, x: Any) -> Any:
    is_inside = np.logical_not((x == 0) | (x == math.inf))
    x = choose(is_inside, x, 1.0)
    total, stretch = m * x + n, x * _fisher_density(m, n, x)
    slope = beta_slope(m / 2, n / 2, m * x / total, n / total, by_first) / 2
    return choose(is_inside, slope + (stretch / m if by_first else -stretch / n), 0.0)


def _distribution(names: str, density: Any, by_shapes: Any, cases: Any) -> None:
    """A distribution function, its complement, and the inverse of each. A dash means none."""

    for k, name in enumerate(names.split()):
        sign, is_inverse = (-1) ** k, k > 1
        if name != "-" and is_inverse:
            levels = [functools.partial(_level_slope, slope, density) for slope in by_shapes]
            _in_last(getattr(special, name), _over(sign, density), cases, *levels)
        elif name != "-":
            *slopes, last = (x if sign > 0 else _negated(x) for x in (*by_shapes, density))
            _in_last(getattr(special, name), last, cases, *slopes)


def _over(sign: int, density: Any) -> Any:
    return lambda *given, out: sign / density(*given[:-1], out)


def _level_slope(slope: Any, density: Any, *given: Any, out: Any) -> Any:
    """How a quantile moves with a shape. At an end of the support it stays."""
    moved = slope(*given[:-1], out)
    return -moved / choose(moved == 0, 1.0, density(*given[:-1], out))


def _chi_squared(of_gamma: Any) -> Any:
    return lambda df, x: of_gamma(df / 2, x / 2) / 2


_CENTRAL_NODES, _CENTRAL_WEIGHTS = np.polynomial.legendre.leggauss(8)
_CENTRAL_NODES, _CENTRAL_WEIGHTS = (_CENTRAL_NODES + 1) / 2, _CENTRAL_WEIGHTS / 2
_BY_BOTH = [functools.partial(_beta_by, x) for x in (True, False)]
_BY_FREEDOMS = [functools.partial(_fisher_by, x) for x in (True, False)]
_distribution("gammainc gammaincc gammaincinv gammainccinv", _gamma_density, [gamma_slope], _SHAPES)
_distribution(
    "chdtr chdtrc - chdtri", _chi_squared(_gamma_density), [_chi_squared(gamma_slope)], _SHAPES
)
_distribution("betainc betaincc betaincinv betainccinv", beta_density, _BY_BOTH, _TWO_SHAPES)
_distribution("stdtr", _student_density, [_student_slope], [(1, -0.4), (5, 0.0), (5, 2.0)])
_distribution("- - stdtrit", _student_density, [_student_slope], _SHAPES)
_distribution("fdtr fdtrc fdtri", _fisher_density, _BY_FREEDOMS, _TWO_SHAPES)
_in_last(special.pdtr, lambda k, mean: -_gamma_density(np.floor(k) + 1, mean), _SHAPES)
_in_last(special.pdtrc, lambda k, mean: _gamma_density(np.floor(k) + 1, mean), _SHAPES)

# Powers with a removable singularity.

# Used out to 1: nearer zero, every further derivative of the closed form would lose more digits.
_EXPREL_SLOPE = [(k + 1) / math.factorial(k + 2) for k in range(24)]


def _boxcox_slopes(logarithm: Any, power: Any, result: Any) -> tuple[Any, Any]:
    u = scale(power, logarithm)
    near_zero = logarithm * logarithm * _polynomial(u, _EXPREL_SLOPE)
    elsewhere = (scale(np.exp(u), logarithm) - result) / power
    return np.exp(scale(power - 1, logarithm)), choose(abs(u) < 1, near_zero, elsewhere)


def _inverted(in_x: Any, in_power: Any) -> tuple[Any, Any]:
    return 1 / in_x, -in_power / in_x


_POWERS = [(2.0, 0.0), (0.6, 0.7), (0.3, -1.5)]
_define(
    special.exprel,
    lambda x, out: choose(abs(x) < 1, _polynomial(x, _EXPREL_SLOPE), (np.exp(x) - out) / x),
    [*_ANY, 0.11],
)
_define(special.boxcox, lambda x, p, out: _boxcox_slopes(np.log(x), p, out), _POWERS)
_define(special.boxcox1p, lambda x, p, out: _boxcox_slopes(np.log1p(x), p, out), _POWERS)
_define(
    special.inv_boxcox, lambda y, p, out: _inverted(*_boxcox_slopes(np.log(out), p, y)), _POWERS
)
_define(
    special.inv_boxcox1p, lambda y, p, out: _inverted(*_boxcox_slopes(np.log1p(out), p, y)), _POWERS
)
_define(special.powm1, lambda x, p: (scale(p, x ** (p - 1)), xlogy(x**p, x)), _POWERS)
_define(special.exp10, lambda x, out: out * math.log(10), _ANY)
_define(special.cosm1, lambda x: -np.sin(x), _ANY)
sindg: Primitive = _define(special.sindg, lambda x: cosdg(x) * (math.pi / 180), [40.0])
cosdg: Primitive = _define(special.cosdg, lambda x: sindg(x) * (-math.pi / 180), [40.0])
_define(special.tandg, lambda x, out: (1 + out * out) * (math.pi / 180), [40.0])
_define(special.wrightomega, lambda x, out: out / (1 + out), _ANY)

# Bessel functions. Slopes are means of neighbouring orders, which have no pole at zero.


def _neighbours(function: Primitive, v: Any, x: Any, combine: Any = operator.add) -> Any:
    return combine(function(v - 1, x), function(v + 1, x)) / 2


def _bessel(function: Any, slope: Callable[..., Any]) -> Primitive:
    by_order = _varied(function, 0, lambda v, x: rate_by_order(v, abs(x)))
    return _in_last(function, slope, _ORDERS, by_order)


jv: Primitive = _bessel(special.jv, lambda v, x: _neighbours(jv, v, x, operator.sub))
yv: Primitive = _bessel(special.yv, lambda v, x: _neighbours(yv, v, x, operator.sub))
yn: Primitive = _in_last(
    special.yn, lambda n, x: _neighbours(yn, np.trunc(n), x, operator.sub), _ORDERS
)
iv: Primitive = _bessel(special.iv, lambda v, x: _neighbours(iv, v, x))
kv: Primitive = _bessel(special.kv, lambda v, x: -_neighbours(kv, v, x))
_in_last(special.kn, lambda n, x: -_neighbours(kv, np.trunc(n), x), _ORDERS)
ive: Primitive = _bessel(special.ive, lambda v, x, out: _neighbours(ive, v, x) - np.sign(x) * out)
kve: Primitive = _bessel(special.kve, lambda v, x, out: out - _neighbours(kve, v, x))
j0: Primitive = _define(special.j0, lambda x: -j1(x), _ANY)
j1: Primitive = _define(special.j1, lambda x: (j0(x) - jv(x.dtype.type(2), x)) / 2, _ANY)
y0: Primitive = _define(special.y0, lambda x: -y1(x), _POSITIVE)
y1: Primitive = _define(special.y1, lambda x, out: y0(x) - out / x, _POSITIVE)
i0: Primitive = _define(special.i0, lambda x: i1(x), _ANY)
i1: Primitive = _define(special.i1, lambda x: (i0(x) + iv(x.dtype.type(2), x)) / 2, _ANY)
k0: Primitive = _define(special.k0, lambda x: -k1(x), _POSITIVE)
k1: Primitive = _define(special.k1, lambda x, out: -k0(x) - out / x, _POSITIVE)
i0e: Primitive = _define(special.i0e, lambda x, out: i1e(x) - np.sign(x) * out, [-1.3, 900.0])
i1e: Primitive = _define(
    special.i1e,
    lambda x, out: (i0e(x) + ive(x.dtype.type(2), x)) / 2 - np.sign(x) * out,
    [-1.3, 900.0],
)
k0e: Primitive = _define(special.k0e, lambda x, out: out - k1e(x), _POSITIVE)
k1e: Primitive = _define(special.k1e, lambda x, out: out - k0e(x) - out / x, _POSITIVE)

# Hypergeometric functions and integrals.


def _gauss(a: float, b: float, c: float, x: Any) -> Any:
    return hyp2f1(*map(x.dtype.type, (a, b, c)), x)


def _by_parameters(function: Any, above: int, below: int) -> list[Any]:
    """A series has poles in its lower parameters."""

    def rate(position: int, *given: Any) -> Any:
        x = given[-1]
        growth = np.log1p(abs(x)) + abs(np.log(abs(1 - x) + 1e-300)) if above > below else 0.0
        smooth = math.pi + growth + np.sqrt(abs(x)) * (above <= below)
        return smooth + rate_near_poles(given[position]) if position >= above else smooth

    return [_varied(function, k, functools.partial(rate, k)) for k in range(above + below)]


def elliptic_slope(function: Any, phi: Any, m: Any) -> Any:
    """Of an incomplete integral, by `m`. At a small angle, differences would lose its digits."""
    power, is_small = -1 if function is special.ellipkinc else 1, (abs(phi) < 0.3) & (m > -1)
    angles = along_nodes(choose(is_small, phi, 0.0)) * _CENTRAL_NODES
    terms = np.sin(angles) ** 2 * _elliptic_root(angles, along_nodes(m)) ** (power - 2)
    m = choose(is_small, 0.0, m)
    elsewhere = by_differences(lambda moved: function(phi, moved), m, rate_near(1 - m))
    return choose(is_small, -power / 2 * phi * (_CENTRAL_WEIGHTS * terms).sum(-1), elsewhere)


def _elliptic_root(phi: Any, m: Any) -> Any:
    return np.sqrt(np.cos(phi) ** 2 + (1 - m) * np.sin(phi) ** 2)


def _complementary_slope(p: Any, out: Any) -> Any:
    is_small = p < 0.5
    small, large = choose(is_small, p, 0.25), choose(is_small, 1.0, p)
    near_the_pole = (small * out - special.ellipe(1 - small)) / (2 * small * (1 - small))
    return choose(is_small, near_the_pole, -math.pi / 8 * _gauss(1.5, 1.5, 2, 1 - large))


hyp0f1: Primitive = _in_last(
    special.hyp0f1,
    lambda b, x: hyp0f1(b + 1, x) / b,
    _SHAPES,
    *_by_parameters(special.hyp0f1, 0, 1),
)
hyp1f1: Primitive = _in_last(
    special.hyp1f1,
    lambda a, b, x: scale(a / b, hyp1f1(a + 1, b + 1, x)),
    _TWO_SHAPES,
    *_by_parameters(special.hyp1f1, 1, 1),
)
hyperu: Primitive = _in_last(
    special.hyperu, lambda a, b, x: scale(-a, hyperu(a + 1, b + 1, x)), [(1, 3, 1.2)]
)
hyp2f1: Primitive = _in_last(
    special.hyp2f1,
    lambda a, b, c, x: scale(a * b / c, hyp2f1(a + 1, b + 1, c + 1, x)),
    [(1, 2, 4, 0.3)],
    *_by_parameters(special.hyp2f1, 2, 1),
)
for _function, _power in ((special.ellipkinc, -1), (special.ellipeinc, 1)):
    _slopes = (
        lambda phi, m, power=_power: _elliptic_root(phi, m) ** power,
        lambda phi, m, function=_function: elliptic_slope(
            function, phi.astype(float), m.astype(float)
        ),
    )
    _in_last(_function, _slopes[1], [(0.7, 0), (4.0, -2)], _slopes[0])
_define(special.ellipkm1, _complementary_slope, [0.1, 1.0, 3.0])
_define(special.ellipk, lambda m: math.pi / 8 * _gauss(1.5, 1.5, 2, m), [-2.0, 0.0, 0.8])
_define(special.ellipe, lambda m: -math.pi / 8 * _gauss(0.5, 1.5, 2, m), [-2.0, 0.0, 0.8])
_define(special.expi, lambda x: np.exp(x) / x, [-1.3, 2.5])
_define(special.exp1, lambda x: -np.exp(-x) / x, _POSITIVE)
expn: Primitive = _in_last(
    special.expn, lambda n, x, out: choose(n < 1, -out * (1 + 1 / x), -expn(n - 1, x)), _ORDERS
)
_define(special.spence, lambda x: -_gauss(1, 1, 2, 1 - x), [0.4, 1.0, 3.0])

# Orthogonal polynomials and spherical Bessel functions.


def _of_degree(function: Any, slope: Callable[..., Any], cases: Any = _ORDERS) -> Primitive:
    """SciPy has a better algorithm for a degree of integer type, but operands share a dtype."""

    def evaluate(n: Any, *rest: Any) -> Any:
        degree = np.asarray(n).astype(np.long) if np.all(n == np.floor(n)) else n
        return function(degree, *rest).astype(np.result_type(*rest))

    evaluate.__name__ = function.__name__
    primitive = _in_last(evaluate, slope, cases, name=f"{function.__name__}_of_degree")
    DEFINED[function] = DEFINED.pop(evaluate)
    return primitive


def _with_parameter(function: Primitive, n: Any, parameter: float, x: Any) -> Any:
    return function(n, x.dtype.type(parameter), x)


def _spherical(function: Primitive, n: Any, x: Any, sign: int) -> Any:
    return (n * function(abs(n - 1), x) + sign * (n + 1) * function(n + 1, x)) / (2 * n + 1)


_DEGREES = [(0, 2, 0.4), (3, 1, -0.7)]
gegenbauer: Primitive = _of_degree(
    special.eval_gegenbauer, lambda n, a, x: 2 * a * gegenbauer(n - 1, a + 1, x), _DEGREES
)
laguerre: Primitive = _of_degree(
    special.eval_genlaguerre, lambda n, a, x: -laguerre(n - 1, a + 1, x), _DEGREES
)
chebyu = _of_degree(  # U(-n - 2) is -U(n)
    special.eval_chebyu,
    lambda n, x: 2 * np.sign(n + 1) * _with_parameter(gegenbauer, abs(n + 1) - 2, 2, x),
)
_of_degree(special.eval_chebyt, lambda n, x: n * chebyu(n - 1, x))
_of_degree(
    special.eval_legendre,
    lambda n, x: _with_parameter(gegenbauer, np.maximum(n, -n - 1) - 1, 1.5, x),
)
_of_degree(special.eval_laguerre, lambda n, x: -_with_parameter(laguerre, n - 1, 1, x))
hermite: Primitive = _of_degree(special.eval_hermite, lambda n, x: 2 * n * hermite(abs(n - 1), x))
hermitenorm: Primitive = _of_degree(
    special.eval_hermitenorm, lambda n, x: n * hermitenorm(abs(n - 1), x)
)
spherical_jn: Primitive = _of_degree(
    special.spherical_jn, lambda n, x: _spherical(spherical_jn, n, x, -1)
)
spherical_yn: Primitive = _of_degree(
    special.spherical_yn, lambda n, x: _spherical(spherical_yn, n, x, -1)
)

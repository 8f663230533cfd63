"""log Γ and its derivative. By Γ(x + 1) = x Γ(x), a small x steps to a polynomial's range."""

from __future__ import annotations

import math

from undertow.engines.llvm.vector_math.coefficients import DIGAMMA, DIGAMMA_ROOT, GAMMALN
from undertow.engines.llvm.vector_math.fallback import or_scipy
from undertow.engines.llvm.vector_math.logarithm import log
from undertow.engines.llvm.vector_math.reals import Real, in_double, multiply_add, polynomial

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_STIRLING = {"double": [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[:-1], 1)]}
_ITS_SLOPE = {"double": [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]}
_LARGE = 8.5  # from here on, those series are exact to double precision


def _where_ordinary(x: Real, attempt: Real) -> Real:
    return ((x > 1e-300) & (x < 1e300)).choose(attempt, math.nan)


@in_double
def gammaln(x: Real) -> Real:
    whole = x.intrinsic("roundeven")
    t = x - whole
    product = (whole < 2).choose((whole < 1).choose(multiply_add(x, x, x), x), 1)
    for k in range(2, 8):
        product *= (whole > k).choose(t + k, 1)
    logarithm, r = log((x < _LARGE).choose(product, x)), x.coerce(1) / x
    small = multiply_add(t, polynomial(t, GAMMALN), (whole < 2).choose(-logarithm, logarithm))
    rest = multiply_add(r, polynomial(r * r, _STIRLING), (math.log(2 * math.pi) - 1) / 2)
    found = (x < _LARGE).choose(small + 0, multiply_add(x - 0.5, logarithm - 1, rest))
    return or_scipy(_where_ordinary(x, found), "gammaln", x)


@in_double
def digamma(x: Real) -> Real:
    """The reciprocals on the way are added as one fraction."""
    whole = x.intrinsic("floor")
    fraction = x - whole
    above, below = (whole < 1).choose(-1, 0), (whole < 1).choose(x, 1)
    for k in range(1, 8):
        is_passed, factor = whole > k, fraction + k
        above = is_passed.choose(multiply_add(above, factor, below), above)
        below = is_passed.choose(below * factor, below)
    r = (x < _LARGE).choose(above, 1) / (x < _LARGE).choose(below, x)
    high, low = x.row(DIGAMMA_ROOT)
    small = multiply_add(fraction - (high - 1) - low, polynomial(fraction - 0.5, DIGAMMA), r)
    large = log(x) - r * multiply_add(r, polynomial(r * r, _ITS_SLOPE), 0.5)
    return or_scipy(_where_ordinary(x, (x < _LARGE).choose(small, large)), "digamma", x)

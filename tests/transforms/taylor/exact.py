"""Every elementwise primitive that has a derivative, in mpmath."""

import operator

import mpmath as mp


def inverse(function, start):
    """In the last argument, from a `start` that is right to double precision."""
    return lambda *x: mp.findroot(lambda y: function(*x[:-1], y) - x[-1], start(*map(float, x)))


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(df, t):
    hypergeometric = mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)
    return 0.5 + t * hypergeometric / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def boxcox(x, p):
    return mp.powm1(x, p) / p if p else mp.log(x)


def inv_boxcox(y, p):
    return mp.exp(mp.log1p(p * y) / p if p else y)


def owens_t(h, a):
    """Its series in `a`, after Euler's substitution, converges everywhere."""
    with mp.extradps(10):
        total, term, partial, power, k = 0, mp.mpf(1), 0, mp.mpf(1), 0
        u, ratio = h * h * (1 + a * a) / 2, a * a / (1 + a * a)
        while term > mp.eps:
            partial += power
            total += term * partial
            k += 1
            term, power = term * ratio * 2 * k / (2 * k + 1), power * u / k
        return total * mp.exp(-u) * a / (2 * mp.pi * (1 + a * a))


def special_part(x, y, function, is_complex, result, is_real):
    value = {("erf", 0): mp.erf, ("airy", 2): mp.airybi}[function, result](mp.mpc(x, y))
    return value.real if is_real else value.imag


def bivariate_normal(h, k, r):
    """The tetrachoric series."""
    total, term, n, first, second = 0, r, 0, (0, 1), (0, 1)
    while abs(r) ** n > mp.eps:
        total += term * first[1] * second[1]
        first, second = ((b, x * b - n * a) for x, (a, b) in ((h, first), (k, second)))
        n += 1
        term *= r / (n + 1)
    return mp.ncdf(h) * mp.ncdf(k) + mp.npdf(h) * mp.npdf(k) * total


def spherical(bessel):
    return lambda n, x: mp.sqrt(mp.pi / (2 * x)) * bessel(n + 0.5, x)


def of_order(function, order):
    return lambda x: function(order, x)


def scaled(function, sign):
    return lambda v, x: function(v, x) * mp.exp(sign * abs(x))


def complement(function):
    return lambda *x: 1 - function(*x)


SAME_NAME = """sqrt exp expm1 log log10 log1p sin cos tan sinh cosh tanh hypot erf erfc erfi erfinv
    gamma rgamma digamma loggamma beta zeta powm1 hyp0f1 hyp1f1 hyp2f1 hyperu ellipk ellipe"""
EXACT = {name: getattr(mp, name) for name in SAME_NAME.split()}
EXACT |= {f"arc{name}": getattr(mp, f"a{name}") for name in "sin cos tan sinh cosh tanh".split()}
EXACT |= {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "scale": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "copy": operator.pos,
    "tanh_slope": lambda x: mp.sech(x) ** 2,
    "absolute": abs,
    "maximum": max,
    "minimum": min,
    "select": lambda condition, a, b: a if condition else b,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "log2": lambda x: mp.log(x, 2),
    "arctan2": mp.atan2,
    "copysign": lambda a, b: abs(a) * mp.sign(b),
    "fmod": lambda a, b: a - int(a / b) * b,
    "remainder": lambda a, b: a - mp.floor(a / b) * b,
    "nextafter": lambda a, b: a,
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    "polygamma": lambda x, order: mp.polygamma(order, x),
    "expit": mp.sigmoid,
    "expit_slope": lambda x: mp.sigmoid(x) * mp.sigmoid(-x),
    "log_expit": lambda x: -mp.log1p(mp.exp(-x)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "entr": lambda x: -x * mp.log(x),
    "rel_entr": lambda x, y: x * mp.log(x / y),
    "kl_div": lambda x, y: x * mp.log(x / y) - x + y,
    "huber": lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2),
    "pseudo_huber": lambda d, r: d * d * (mp.sqrt(1 + (r / d) ** 2) - 1),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "dawsn": lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
    "erfcinv": lambda y: mp.erfinv(1 - y),
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "owens_t": owens_t,
    "special_part": special_part,
    "bivariate_normal": bivariate_normal,
    "beta_density": lambda a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
    "ellipkm1": lambda p: mp.ellipk(1 - p),
    "ellipkinc": mp.ellipf,
    "ellipeinc": mp.ellipe,
    "betaln": lambda a, b: mp.log(mp.beta(a, b)),
    "binom": mp.binomial,
    "poch": mp.rf,
    "gammainc": lower_gamma,
    "gammaincc": complement(lower_gamma),
    "chdtr": lambda df, x: lower_gamma(df / 2, x / 2),
    "chdtrc": lambda df, x: 1 - lower_gamma(df / 2, x / 2),
    "pdtr": lambda k, mean: 1 - lower_gamma(k + 1, mean),
    "pdtrc": lambda k, mean: lower_gamma(k + 1, mean),
    "betainc": lower_beta,
    "betaincc": complement(lower_beta),
    "stdtr": student,
    "fdtr": lambda m, n, x: lower_beta(m / 2, n / 2, m * x / (m * x + n)),
    "fdtrc": lambda m, n, x: 1 - lower_beta(m / 2, n / 2, m * x / (m * x + n)),
    "exprel": lambda x: mp.expm1(x) / x if x else mp.mpf(1),
    "boxcox": boxcox,
    "boxcox1p": lambda x, p: boxcox(1 + x, p),
    "inv_boxcox": inv_boxcox,
    "inv_boxcox1p": lambda y, p: inv_boxcox(y, p) - 1,
    "cosm1": lambda x: mp.cos(x) - 1,
    "sindg": lambda x: mp.sinpi(x / 180),
    "cosdg": lambda x: mp.cospi(x / 180),
    "tandg": lambda x: mp.tan(mp.pi * x / 180),
    "wrightomega": lambda x: mp.lambertw(mp.exp(x)),
    "jv": mp.besselj,
    "yv": mp.bessely,
    "yn": mp.bessely,
    "iv": mp.besseli,
    "kv": mp.besselk,
    "kn": mp.besselk,
    "ive": scaled(mp.besseli, -1),
    "kve": scaled(mp.besselk, 1),
    "expi": mp.ei,
    "exp1": mp.e1,
    "expn": mp.expint,
    "spence": lambda x: mp.polylog(2, 1 - x),
    "eval_gegenbauer_of_degree": mp.gegenbauer,
    "eval_genlaguerre_of_degree": mp.laguerre,
    "eval_chebyu_of_degree": mp.chebyu,
    "eval_chebyt_of_degree": mp.chebyt,
    "eval_legendre_of_degree": mp.legendre,
    "eval_laguerre_of_degree": lambda n, x: mp.laguerre(n, 0, x),
    "eval_hermite_of_degree": mp.hermite,
    "eval_hermitenorm_of_degree": lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
    "spherical_jn_of_degree": spherical(mp.besselj),
    "spherical_yn_of_degree": spherical(mp.bessely),
}
for _name in "j0 j1 y0 y1 i0 i1 k0 k1 i0e i1e k0e k1e".split():
    EXACT[_name] = of_order(EXACT[f"{_name[0]}v{_name[2:]}"], int(_name[1]))

# Each of these inverts, in its last argument, the function named.
INVERSES = {
    "ndtri": "ndtr",
    "ndtri_exp": "log_ndtr",
    "gammaincinv": "gammainc",
    "gammainccinv": "gammaincc",
    "chdtri": "chdtrc",
    "betaincinv": "betainc",
    "betainccinv": "betaincc",
    "stdtrit": "stdtr",
    "fdtri": "fdtr",
}

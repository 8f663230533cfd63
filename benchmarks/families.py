"""The most used families of `scipy.stats`, each with shapes at which to try it."""

import numpy as np
from scipy import stats

CONTINUOUS = {
    "norm": (), "lognorm": (0.6,), "expon": (), "gamma": (2.3,), "beta": (2.3, 1.6),
    "t": (4.5,), "chi2": (3.4,), "f": (4.2, 9.5), "uniform": (), "weibull_min": (1.7,),
    "weibull_max": (1.7,), "cauchy": (), "laplace": (), "logistic": (), "gumbel_r": (),
    "gumbel_l": (), "genextreme": (0.2,), "genpareto": (0.2,), "pareto": (2.6,), "lomax": (2.6,),
    "rayleigh": (), "invgamma": (3.1,), "invgauss": (0.7,), "halfnorm": (), "halfcauchy": (),
    "truncnorm": (-0.8, 1.7), "skewnorm": (1.3,), "triang": (0.35,), "fisk": (3.1,),
    "gompertz": (0.9,), "chi": (3.4,), "maxwell": (), "nakagami": (1.6,), "gengamma": (2.3, 1.4),
    "gennorm": (1.4,), "exponnorm": (1.3,), "betaprime": (2.3, 4.1), "burr12": (2.3, 1.6),
    "loguniform": (0.4, 7.0), "powerlaw": (1.7,), "johnsonsu": (0.4, 1.6), "pearson3": (0.7,),
    "invweibull": (3.1,), "exponweib": (1.9, 1.4), "loggamma": (2.3,), "truncexpon": (2.6,),
}  # fmt: skip
# An integer is a parameter that has no derivative.
DISCRETE = {
    "bernoulli": (0.3,), "binom": (12, 0.3), "poisson": (3.4,), "nbinom": (2.5, 0.3),
    "geom": (0.3,), "betabinom": (12, 2.3, 1.6),
}  # fmt: skip
TAILS = ("cdf", "logcdf", "sf", "logsf")


def methods_of(family):
    if family in DISCRETE:
        return ("pmf", "logpmf", *TAILS)
    return ("pdf", "logpdf", *TAILS, "ppf", "isf")


def likelihood(family, method, count):
    """The sum of a method over `count` points, as `f(parameters, points)`, and its arguments."""
    shapes, distribution = {**CONTINUOUS, **DISCRETE}[family], getattr(stats, family)
    counts = [x for x in shapes if type(x) is int]
    floats = [x for x in shapes if type(x) is float] + [0.2, 1.3] * (family in CONTINUOUS)
    levels = np.linspace(0.03, 0.96, count)
    points = levels if method in ("ppf", "isf") else distribution.ppf(levels, *counts, *floats)

    points = points - (method == "logsf" and family in DISCRETE)  # which is finite below the top

    def f(parameters, x):
        return getattr(distribution, method)(x, *counts, *parameters).sum()

    return f, np.array(floats), points

"""The cost of differentiating through SciPy's solvers, beside a plain call of the same function.

python -m benchmarks.solvers

"By hand" is the same loop with the solver's iterations written out, so that all of it compiles.
"""

from __future__ import annotations

import math
from time import process_time

import numpy as np
import scipy.sparse
from scipy.integrate import quad
from scipy.optimize import brentq, fsolve
from scipy.sparse.linalg import cg

import undertow as ut


def kepler(eccentricity, solve=brentq):
    total = 0.0
    for k in range(1000):
        total += math.cos(solve(anomaly_error, -1.0, 8.0, (eccentricity, 0.006 * k)))
    return total


def anomaly_error(anomaly, eccentricity, mean):
    return anomaly - eccentricity * math.sin(anomaly) - mean


def secant(f, a, b, args):
    at_a, at_b = f(a, *args), f(b, *args)
    while abs(b - a) > 2e-12 and at_a != at_b:
        a, b = b, b - at_b * (b - a) / (at_b - at_a)
        at_a, at_b = at_b, f(b, *args)
    return b


def kepler_by_hand(eccentricity):
    return kepler(eccentricity, secant)


def backward_euler(rates):
    def error(v, u):
        return v - u - 0.01 * (rates * v * (1 - v) + np.roll(v, 1) - v)

    u = np.linspace(0.1, 0.9, len(rates))
    for _ in range(200):
        u = fsolve(error, u, (u,))
    return np.sum(u**2)


def distances(p):
    total = 0.0
    for k in range(1, 201):
        total += quad(lambda z: (p[0] * (1 + z) ** 3 + p[1]) ** -0.5, 0, 0.01 * k)[0]
    return total


KNOTS = np.linspace(0, 3, 2000)


def exponentials(weights):
    return quad(lambda x: np.sum(weights * np.exp(-KNOTS * x)), 0, 3)[0]


def table(values):
    return quad(lambda x: np.interp(x, KNOTS, values) * np.exp(-x), 0, 3)[0]


SIDE = 100
LINE = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
LAPLACIAN = scipy.sparse.kronsum(LINE, LINE, format="csr")


def poisson(source):
    return np.sum(cg(LAPLACIAN, source, rtol=1e-8)[0] ** 2)


CASES = {
    "1,000 brentq": (kepler, 0.3),
    "the same by hand": (kepler_by_hand, 0.3),
    "200 fsolve of 10": (backward_euler, np.linspace(1, 2, 10)),
    "200 quad": (distances, np.array([0.3, 0.7])),
    "quad, 2,000 terms": (exponentials, 2 + np.sin(KNOTS)),
    "quad, 2,000 knots": (table, 2 + np.sin(KNOTS)),
    "cg of 10,000": (poisson, np.sin(np.arange(SIDE**2))),
}


def seconds(f, x):
    start = process_time()
    f(x)
    return process_time() - start


def main():
    print(f"{'':18}{'plain':>10}{'gradient':>12}{'ratio':>7}{'first call':>12}")
    for name, (f, x) in CASES.items():
        gradient = ut.value_and_grad(f, backend="native")
        first = seconds(gradient, x)
        plain, ours = np.min([[seconds(g, x) for g in (f, gradient)] for _ in range(9)], axis=0)
        print(
            f"{name:18}{plain * 1e3:7.1f} ms{ours * 1e3:9.2f} ms{ours / plain:7.2f}{first:10.2f} s"
        )


if __name__ == "__main__":
    main()

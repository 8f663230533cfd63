"""Python floats, the math module and branches."""

import math

import numpy as np

from tests.corpus.programs import normal, positive, program


@program(lambda rng: (normal(rng), normal(rng)), (0, 1))
def rosenbrock_pair(x, y):
    return (1 - x) ** 2 + 100 * (y - x * x) ** 2


@program(lambda rng: (positive(rng), positive(rng), positive(rng)), (0, 1, 2))
def damped_wave(t, gamma, omega):
    return math.exp(-gamma * t) * math.cos(omega * t + math.pi / 5) / math.sqrt(1 + gamma**2)


@program(lambda rng: tuple(rng.uniform(-60, 60, 4).tolist()), (0, 1, 2, 3))
def great_circle(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(math.radians, (lat1, lon1, lat2, lon2))
    a = math.sin((lat2 - lat1) / 2) ** 2
    a += math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * math.atan2(math.sqrt(a), math.sqrt(1 - a))


@program(lambda rng: (positive(rng), positive(rng), rng.uniform(0.2, 0.5), 0.03), (0, 1, 2, 3))
def black_scholes_call(spot, expiry, vol, rate, strike=1.1):
    def cdf(z):
        return 0.5 * (1.0 + math.erf(z / math.sqrt(2.0)))

    d1 = (math.log(spot / strike) + (rate + vol**2 / 2) * expiry) / (vol * math.sqrt(expiry))
    d2 = d1 - vol * math.sqrt(expiry)
    return spot * cdf(d1) - strike * math.exp(-rate * expiry) * cdf(d2)


@program(lambda rng: (2 * normal(rng), positive(rng)), (0, 1))
def huber(r, delta):
    if abs(r) <= delta:
        return 0.5 * r * r
    elif r > 0:
        return delta * (r - 0.5 * delta)
    return -delta * (r + 0.5 * delta)


@program(lambda rng: (3 * normal(rng),))
def fractional_part(x):
    frac = x - math.floor(x) if x > 0 else x - math.ceil(x)
    return frac**2 + int(x) * frac


@program(lambda rng: (5 * normal(rng), positive(rng)), (0, 1))
def wrapped_phase(x, period):
    turns, rest = divmod(x, period)
    return math.sin(rest) + 0.1 * turns + (x % 1.5) * (x // period) + math.fmod(x, period) ** 2


@program(lambda rng: (normal(rng), normal(rng), normal(rng)), (0, 1, 2))
def minmod_limiter(a, b, c):
    same_sign = a * b > 0 and not c < -2
    slope = math.copysign(min(abs(a), abs(b)), a) if same_sign else 0
    return slope * c + max(a, b, c) + (-1 < c < 1) * c**2


@program(lambda rng: (positive(rng), positive(rng)), (0, 1))
def power_laws(x, p):
    return x**p + 2**x + math.pow(p, -1.5) + pow(x, 3) + (-x) ** 2 + math.log(x + 1, p + 1)


@program(lambda rng: (positive(rng), normal(rng)), (0, 1))
def math_assortment(a, b):
    s = math.hypot(a, b) + math.log1p(a) * math.expm1(b) + math.lgamma(a) + math.asinh(b)
    return math.fsum([s, math.tanh(a * b), math.atan(b) * math.log10(a), math.fabs(b)])


@program(lambda rng: (normal(rng, 4),))
def float_conversions(x):
    a = float(x[0])
    b = x[1].item()
    c, d = x[2:].tolist()
    return float(np.float64(a) * b + math.sin(x[2]) * d + c)

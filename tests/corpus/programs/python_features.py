"""The Python language around the arithmetic."""

import functools
import heapq
import itertools
import math
import operator
from collections import defaultdict
from contextlib import contextmanager

import numpy as np

from tests.corpus.programs import normal, positive, program, size


def _peak(x, *shape, scale=1.0, **extra):
    centre, width = shape
    return scale * np.exp(-(((x - centre) / width) ** 2)) + extra.get("floor", 0.0)


@program(lambda rng: (normal(rng, 4), positive(rng), positive(rng), positive(rng)), (0, 1, 3))
def star_arguments(x, *params):
    *shape, height = params
    options = {"scale": height, "floor": 0.1 * shape[0]}
    return _peak(x, *shape, **options).sum()


@program(lambda rng: (normal(rng, 5), positive(rng)), (0, 1))
def closure_with_nonlocal(x, decay):
    level = 0.0

    def update(value):
        nonlocal level
        level = level * math.exp(-decay) + value
        return level

    return sum([update(v) ** 2 for v in x])


def _scaled(factor):
    def decorate(f):
        @functools.wraps(f)
        def wrapper(*args, **kwargs):
            return factor * f(*args, **kwargs)

        return wrapper

    return decorate


@program(lambda rng: (normal(rng, 4),))
@_scaled(0.5)
@_scaled(-3)
def decorated(x, power=4):
    return np.sum(x**power)


def _simpson(f, a, b, n=6):
    h = (b - a) / n
    inner = sum((4 if i % 2 else 2) * f(a + i * h) for i in range(1, n))
    return h / 3 * (f(a) + inner + f(b))


def _planck(nu, temperature):
    return nu**3 / math.expm1(nu / temperature)


@program(lambda rng: (positive(rng), positive(rng) + 2), (0, 1))
def partial_as_integrand(temperature, cutoff):
    return _simpson(functools.partial(_planck, temperature=temperature), 0.2, cutoff)


program(lambda rng: (positive(rng),), name="partial_as_program")(
    functools.partial(_planck, temperature=1.3)
)


@program(lambda rng: (normal(rng, 4), [np.sin, np.tanh, lambda z: z * z][rng.integers(3)]), (0, 1))
def function_as_argument(x, activation):
    return np.sum(activation(2 * x) * x)


def _as_vector(value, n):
    if isinstance(value, float) or np.isscalar(value):
        return np.full(n, value)
    if not isinstance(value, np.ndarray):
        raise TypeError(f"expected a number or an array, got {type(value).__name__}")
    assert value.shape == (n,) and value.dtype == np.float64, "bad input"
    return 2 * value


@program(lambda rng: (normal(rng, 3), positive(rng)), (0, 1))
def isinstance_dispatch(x, sigma):
    if not np.all(np.isfinite(x)) or sigma <= 0:
        raise ValueError(f"cannot use sigma={sigma:.3f}")
    exact = 1.0 if type(x) is np.ndarray else -1.0
    return exact * np.sum(_as_vector(x, 3) ** 2 / _as_vector(sigma, 3)) + _as_vector(x[0], 2)[1]


@program(lambda rng: (normal(rng, 4), positive(rng, 4)), (0, 1))
def comprehensions(x, w):
    pairs = [[a * b for b in w] for a in x]
    kept = [y for a, b in zip(x, w) if (y := a + b) > 0.5]
    named = {name: np.sum(v**2) for name, v in (("x", x), ("w", w))}
    return np.trace(np.array(pairs)) * named["x"] + sum(kept) / named["w"]


@program(lambda rng: (normal(rng, 4, 2),), native=False)
def itertools_and_reduce(points):
    gaps = [math.dist(p, q) for p, q in itertools.combinations(points, 2)]
    return functools.reduce(operator.mul, map(math.tanh, gaps), 1.0) + math.prod(gaps[:2])


@program(lambda rng: (normal(rng, 4), str(rng.choice(["square", "cauchy", "cosh"]))))
def match_on_option(r, loss):
    match loss:
        case "square":
            rho = r**2
        case "cauchy":
            rho = np.log1p(r**2)
        case _:
            rho = np.log(np.cosh(r))
    return rho.sum()


def _euler_states(y, rate):
    while True:
        kick = yield y
        y = y + 0.1 * rate * y * (1 - y) + (kick or 0.0)


@program(lambda rng: (positive(rng), positive(rng)), (0, 1), native=False)
def generator_with_state(y0, rate):
    states = _euler_states(y0, rate)
    total = sum(itertools.islice(states, 4))
    return total * states.send(0.1 * rate)


@program(lambda rng: (normal(rng, 6),), native=False)
def exceptions_as_control_flow(x):
    total = 0.0
    for v in x:
        try:
            total += v
            total += math.log(v + 0.3)
        except ValueError:
            total -= v**2
        finally:
            total *= 0.9
    return total


@program(lambda rng: (2 * normal(rng, 8),), native=False)
def data_dependent_keys(x):
    bins = defaultdict(list)
    for v in x:
        bins[round(v)].append(v)
    return sum(np.mean(members) ** 2 * (key + 0.5) for key, members in sorted(bins.items()))


def _refine(f, a, b):
    m = 0.5 * (a + b)
    if abs(f(a) + f(b) - 2 * f(m)) * (b - a) < 0.02:
        return (b - a) * f(m)
    return _refine(f, a, m) + _refine(f, m, b)


@program(lambda rng: (positive(rng), positive(rng)), (0, 1), native=False)
def adaptive_recursion(k, upper):
    return _refine(lambda t: math.exp(k * t), 0.0, upper)


@program(lambda rng: (positive(rng, size(rng)),), native=False)
def event_queue(durations):
    servers = [(0.0, "a"), (0.1, "b")]
    waiting = 0.0
    for d in sorted(durations, key=lambda v: -v):
        free_at, name = heapq.heappop(servers)
        waiting += free_at**2
        heapq.heappush(servers, (free_at + d, name))
    return waiting + max(servers)[0]


@contextmanager
def _displaced(x, i, h):
    saved = x[i]
    x[i] += h
    try:
        yield x
    finally:
        x[i] = saved


@program(lambda rng: (normal(rng, 3), positive(rng)), (0, 1), native=False)
def context_manager(x, h):
    with _displaced(x, 1, h) as moved:
        there = np.sum(np.cos(moved))
    return there * np.sum(np.cos(x))


@functools.lru_cache
def _gauss_rule(n):
    return np.polynomial.legendre.leggauss(n)


@program(lambda rng: (positive(rng), size(rng)), native=False)
def memoised_constants(a, order):
    nodes, weights = _gauss_rule(order)
    return weights @ np.exp(-a * nodes**2)

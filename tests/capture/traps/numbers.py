"""Python's and NumPy's rules for numbers, which compiled code has to keep."""

import math

import numpy as np


def floor_division_of_negatives(x, n):
    return sum(x[(i - n) // 2] * x[(i - n) % -3] for i in range(len(x)))


def float_remainders(x, n):
    whole, rest = divmod(-7 * x[0], x[n - 1])
    return whole * rest + (5 * x[1]) % -x[2] + math.fmod(-5 * x[3], x[4])


def integers_outgrow_64_bits(x, n):
    big = 1
    for i in range(n):
        x[i] *= x[i + 1]
        big *= 10**6 + i
    return x.sum() * (big % 7 + 1)


def shifts_outgrow_64_bits(x, n):
    return x[0] ** 2 * ((1 << 20 * n) % 11 + (-n >> 1) + (~n & 5))


def negative_integer_power(x, n):
    return x[0] ** (n - 3) * 2 ** (n - 3)


def division_by_a_python_zero(x, n):
    x[0] *= x[1]
    return x[0] * (1.0 / n)


def division_by_a_numpy_zero(x, n):
    with np.errstate(divide="ignore"):
        return x[0] ** 2 * min(x[1] / np.float64(n), 9.0)


def booleans_add_differently(x, n):
    python = (n > 1) + (n > 2)
    numpy = (x[0] > 0) + (x[1] > 0)
    return python * x[0] ** 2 + numpy * x[1]


def rounding(x, n):
    return x[0] ** 2 * (round(n + 0.5) + int(-3 * x[1]) + math.floor(-3 * x[2]) + round(x[3], 1))


def joined_integer_and_float(x, n):
    y = 0
    for i in range(n):
        y += x[i]
    return x[0] ** 2 * (2 if isinstance(y, int) else 3) + y


def joined_python_and_numpy_floats(x, n):
    y = 0.0 if n > 2 else x[0]
    return x[1] / (1 + 1 / y)


def python_float_keeps_single_precision(x, n):
    scale = 0.1 if n > 2 else np.float64(0.1)
    return x[0] ** 2 * (np.ones(2, np.float32) * scale).itemsize


def small_integers_wrap(x, n):
    counts = np.full(2, 100, np.uint8)
    for _ in range(n):
        counts += 70
    return x[0] ** 2 * counts[0]


def integer_array_refuses_floats(x, n):
    counts = np.arange(len(x))
    if n == 2:
        counts += x
    return counts @ x**2


def nan_compares_false(x, n):
    limit = math.nan if n > 2 else 1.0
    low = x[0] if not x[0] < limit else x[1]
    return low * max(x[2], limit) * min(x[3], limit)


def infinity_as_a_start(x, n):
    best = math.inf
    for i in range(n + 1):
        best = min(best, (x[i] - 1) ** 2)
    return best


def run_time_shapes(x, n):
    m = np.eye(n + 1) * x[0] + np.ones((n + 1, 1)) * x[: n + 1]
    return np.trace(m @ m) + np.linspace(0, x[1], n + 2).sum()


def negative_length(x, n):
    return np.ones(n - 1).sum() * x[0] ** 2


def run_time_axis(x, n):
    return (np.outer(x, x**2).sum(axis=n % 2) ** 2)[0]


def unpacking_checks_the_length(x, n):
    a, b, *rest = x[:n]
    return a * b + len(rest)


def power_of_zero(x, n):
    return sum(x[i] * (x[0] - x[0]) ** i for i in range(n + 1))

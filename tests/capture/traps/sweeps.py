"""Loops whose trips look independent, and sums that look factorable, but are not quite."""

import numpy as np


def product_is_written_before_its_sum(x, n):
    y = x * x[0]
    y[n] = y[0] * y[1]
    return x.sum() + y.sum()


def factor_is_written_before_the_sum(x, n):
    y = x * x[0]
    x[n] = x[1] ** 2
    return x.sum() + 2 * y.sum()


def sum_is_used_twice(x, n):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 2
    return total * np.sin(total)


def partial_sums_are_read(x, n):
    total = other = 0.0
    for i in range(len(x)):
        total += x[i] ** 2
        other += total * x[i]
    return other


def trip_reads_its_neighbour(x, n):
    y, total = np.ones(len(x)), 0.0
    for i in range(len(x)):
        y[i] = x[i] * y[i - n]
        total += y[i] ** 2
    return total


def scratch_is_reused(x, n):
    scratch, total = np.ones(3), 0.0
    for i in range(len(x)):
        scratch[i % 3] = x[i] ** 2
        total += scratch @ x[:3]
    return total


def input_changes_after_the_loop(x, n):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[n]
    x *= x
    return total + x[0]


def last_trip_wins(x, n):
    total, last = 0.0, x[0]
    for i in range(n):
        last = x[i] ** 3
        total += last
    return 3 * total - last


def sum_is_subtracted_from(x, n):
    total = x[0]
    for i in range(n):
        total = x[i] ** 2 - total
    return total


def sum_is_reset(x, n):
    total = x[0]
    for v in x:
        total = total + v * v if v > 0.8 else 0.0
    return total + x[n]


def sum_decides_when_to_stop(x, n):
    total = 0.0
    for v in x:
        total += v * v
        if total > n:
            break
    return total


def stencil_of_uneven_reach(x, n):
    u = x.copy()
    for _ in range(n):
        u[2:-1] = 0.3 * (u[:-3] * u[3:] + u[1:-2]) - 0.1 * u[-2:1:-1]
    return u @ x


def stencil_on_a_grid(x, n):
    u = np.outer(x, x[::-1])
    for _ in range(n):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] * u[1:-1, :-2] - u[:-2, 2:] + u.T[1:-1, 1:-1])
        u[0] = u[1]
    return np.sum(u**2)


def stencil_with_no_interior(x, n):
    u = x[:n] ** 2
    return np.sum((u[2:] - 2 * u[1:-1] + u[:-2]) ** 2) + np.sum(u[3:] * u[:-3]) + x[0]


def red_black_sweep(x, n):
    u = np.concatenate([x, x, x[:1]])
    for _ in range(n):
        u[1:-1:2] = 0.5 * u[:-2:2] * u[2::2]
        u[2:-1:2] += 0.5 * (u[1:-2:2] - u[3::2])
    return u @ u


def matrix_gains_a_product_of_itself(x, n):
    m = np.outer(x, x**2) / 9
    m += m @ m
    m[:2] -= m[:2, :2] @ m[1:3]
    m += np.outer(m[n], m[:, 0])
    return np.sum(m**2)

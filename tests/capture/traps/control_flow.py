"""Jumps, joins and loop variables."""

import math

import numpy as np


def loop_variable_after_the_loop(x, n):
    i = -1
    for i in range(n):
        x[i] *= x[i + 1]
    return x[i] * x.sum()


def unbound_after_an_empty_loop(x, n):
    for i in range(n):
        last = x[i] ** 2
    return last


def loop_variable_reassigned(x, n):
    total = 0.0
    for i in range(n):
        i = (i * 2) % len(x)
        total += x[i] ** 2
    return total


def bound_changed_inside(x, n):
    total = 0.0
    for i in range(n):
        n -= 1
        total += x[i] * x[n]
    return total + n


def for_else(x, n):
    for i in range(n):
        if x[i] > 1.3:
            y = x[i] ** 3
            break
    else:
        y = x[-1] ** 2
    return y


def inner_else_breaks_the_outer_loop(x, n):
    total = 0.0
    for i in range(len(x)):
        for j in range(n):
            if x[j] > x[i]:
                total += x[j] * x[i]
                break
        else:
            total += x[i] ** 3
            break
    return total


def while_else_continue(x, n):
    i, total = 0, 1.0
    while i < n:
        i += 1
        if x[i] < 0.8:
            continue
        total *= x[i]
        if total > 1.6:
            break
    else:
        total = total**2 * x[0]
    return total


def return_from_a_nest(x, n):
    for i in range(n):
        for j in range(i, len(x)):
            x[j] *= x[i]
            if x[j] > 1.7:
                return x[j] * x[0]
    return (x**2).sum()


def short_circuit_guards_an_index(x, n):
    i = n
    while i < len(x) and x[i] < 1.45:
        i += 1
    return x[i - 1] ** 2 * i


def or_returns_an_operand(x, n):
    return (n or x[0]) * x[1] + (n and x[2]) * x[3]


def chained_comparison(x, n):
    return sum(v**2 if 0.7 < v <= x[n] else -v for v in x)


def walrus_in_the_condition(x, n):
    y = x[0]
    while (y := y * (1 + x[1])) < 5 * n:
        x[2] += y
    return y * x[2]


def negative_steps(x, n):
    total = 0.0
    for i in range(len(x) - 1, n - 1, -2):
        total = total * x[i] + i
    return total


def run_time_step(x, n):
    total = 1.0
    for i in range(0, len(x), n):
        total *= x[i]
    return total


def finally_runs_on_every_exit(x, n):
    total = 0.0
    for i in range(n):
        try:
            if x[i] > 1.2:
                break
            if x[i] < 0.8:
                continue
            total += x[i] ** 2
        finally:
            total += x[i + 1] ** 3
    return total


def caught_index_error(x, n):
    try:
        x[0] *= x[1]
        return x[2 * n] * x[0]
    except IndexError:
        return x[0] ** 3


def caught_domain_error(x, n):
    total = 0.0
    for v in x:
        try:
            total += math.log(v if v > 1 else -v)
        except ValueError:
            total += v**2
    return total


def raised_and_caught(x, n):
    def root(v):
        if v < 1:
            raise ValueError(v)
        return math.sqrt(v)

    try:
        return root(x[n]) * root(x[0])
    except ValueError:
        return x[n] ** 2


def unused_read_still_raises(x, n):
    x[0] = x[1] ** 2
    _ = x[3 * n]
    x[1] = 2.0
    return x.sum()


def invariant_read_in_an_empty_loop(x, n):
    total = x[0]
    for _ in range(n):
        total *= x[100 - 20 * max(n, 5 * (n > 0))] / (1 // n + 1)
    return total


def match_statement(x, n):
    total = 0.0
    for i in range(len(x)):
        match (i + n) % 3:
            case 0:
                total += x[i] ** 2
            case 1 if x[i] > 1:
                total *= x[i]
            case _:
                total -= x[i]
    return total


def recursion(x, n):
    return x[0] if n == 0 else x[n] * recursion(x, n - 1)


def simultaneous_assignment(x, n):
    a, b, c = x[0], 1.0, 2.0
    for i in range(n):
        a, b, c = c * x[i], a, b
    return a + 2 * b * b + 3 * c


def targets_are_assigned_in_order(x, n):
    i = 0
    for _ in range(n):
        i, x[i] = i + 1, x[i] ** 2
    return x @ np.arange(len(x))


def becomes_active_late(x, n):
    a = b = c = d = 1.0
    for _ in range(n):
        d, c, b, a = d * c, b, a, x[0] ** 2
    return d + c


def none_until_found(x, n):
    best = None
    for i in range(n):
        if best is None or x[i] > best:
            best = x[i]
    return x[0] if best is None else best**2


def string_state(x, n):
    mode, total = "add", 1.0
    for i in range(n):
        total = total + x[i] if mode == "add" else total * x[i]
        mode = "multiply" if x[i] > 1 else "add"
    return total


def function_chosen_by_data(x, n):
    f = np.sin if x[n] > 1 else np.exp
    return f(x).sum()


def generator_sees_writes(x, n):
    def pairs():
        for i in range(n):
            yield x[i], i + 1

    for value, j in pairs():
        x[j] *= value
    return x.sum()


def lazy_generator_expression(x, n):
    squares = (v**2 for v in x)
    x[n] = x[0] * 3
    return sum(squares)


def iterator_shared_by_two_loops(x, n):
    items, total = iter(x), 0.0
    for v in items:
        if v > 1.2:
            break
    for v in items:
        total += v**2
    return total


def iteration_sees_writes(x, n):
    total = 0.0
    for i, v in enumerate(x[:-1]):
        x[i + 1] *= v
        total += v
    return total


def zip_stops_at_the_shortest(x, n):
    return sum(a * b * k for k, (a, b) in enumerate(zip(x[:n], reversed(x)), 2)) + x[0]


def any_stops_early(x, n):
    def visit(i):
        x[i] *= x[i]
        return x[i] > 1.3

    return x.sum() if any(visit(i) for i in range(n)) else x.prod()


def bubble_sort(x, n):
    swapped = True
    while swapped:
        swapped = False
        for i in range(len(x) - 1):
            if x[i] > x[i + 1]:
                x[i], x[i + 1] = x[i + 1], x[i]
                swapped = True
    return x[n] ** 2 * x[0]


def inner_trips_depend_on_data(x, n):
    total = 0.0
    for i in range(n):
        y = x[i]
        while y < 4:
            y = y * (1 + x[i + 1])
            for j in range(i):
                total += math.sin(y * x[j])
    return total

"""Generators, `itertools`, lists that shrink, and strings that depend on the data."""

import itertools
import math

import numpy as np


class Body:
    def __init__(self, q):
        self.q, self.v = q, 0.0


def stepper_with_a_break(x, n):
    def states(u):
        yield u
        while True:
            u = u * np.cos(u)
            yield u

    total = 0.0
    for i, u in enumerate(states(x)):
        if i > n or u[0] < 0.3:
            break
        total += i * u @ u
    return total + u[1]


def generator_sees_the_consumer_s_writes(x, n):
    def neighbours():
        for i in range(1, len(x)):
            if x[i] > 0.7:
                yield i, x[i - 1]

    for i, left in neighbours():
        if i == n:
            continue
        x[i] *= left
    return x @ x


def return_from_inside_two_generators(x, n):
    def rows():
        for i in range(n):
            yield from (x[i] * e for e in x if e < 1.4)

    last = x[0]
    for product in rows():
        if product > 1.5:
            return product * last
        last = product
    else:
        last = last * x[1]
    return last


def generator_counts_in_its_closure(x, n):
    made = 0

    def terms(scale, *, power=2):
        nonlocal made
        for e in x:
            made += 1
            scale = scale * e
            yield scale**power

    return math.fsum(itertools.islice(map(np.sqrt, terms(0.5)), n)) + made * x[0]


def any_stops_at_the_first(x, n):
    def is_large(i):
        x[i] *= 1.1
        return x[i] > 1.2

    found = any(is_large(i) for i in range(n))
    return x @ x if found and all(e > 0.6 for e in x) else x.prod()


def pairs_and_triples(x, n):
    total = 0.0
    for k, (a, b) in enumerate(itertools.combinations(x, 2)):
        x[0] = 0.0  # they were all read at the start
        total += k * a / b
    for i, j, k in itertools.permutations(range(n), 3):
        total += x[i] * x[j] ** 2 * (k + i * j)
    for i, j in itertools.combinations_with_replacement(range(1, n), 2):
        total = 0.9 * total + x[i] * j
    return total


def grid_in_order(x, n):
    total = 0.0
    for i, e, sign in itertools.product(range(n), x, (1, -0.5)):
        total = 0.9 * total + sign * e * x[i]
        if total > 6:
            break
    for index in np.ndindex(2, n):
        total = 0.9 * total + x[index[1]] * index[0]
    return total


def counting_and_chaining(x, n):
    root = x[0]
    for i in itertools.count(1):
        root = 0.5 * (root + x[1] / root)
        if i > n:
            break
    for a, b in itertools.pairwise(itertools.chain(x[:n], [root, 0.5])):
        root += a * b * i
    return root + sum(itertools.takewhile(lambda e: e < 1.3, x))


def stack_and_queue(x, n):
    pending, delayed, total = [(x[0], 0)], [x[1], x[2]], 0.0
    while pending:
        size, depth = pending.pop()
        if depth < n and size > 0.3:
            pending += [(size * 0.4, depth + 1), (size * x[3] / 2, depth + 1)]
        delayed.append(size + 0.5 * delayed.pop(0))
        total += np.sin(size) * delayed[0]
    return total


def arrays_popped_and_dropped(x, n):
    kept = [x * 0.5]
    for e in x:
        kept.append(kept[-1] * e)
        if e > 1.0:
            kept.pop()
        elif e > 0.8:
            kept.pop(0)[n] = 0.0
    return kept[0] @ kept[-1]


def history_in_slices_and_columns(x, n):
    history, records = [x[0], x[1]], [(0, x[2])]
    for i in range(20 + n):
        history.append(0.4 * sum(history[-2:]) + x[i % 6])
        records.append((i, history[-1] ** 2))
    times, values = zip(*records)
    return np.dot(times[n::3], values[n::3]) + np.mean(history.copy()[:n:-2])


def status_of_a_search(x, n):
    status, found = "empty", {"where": "nowhere", "value": x[0]}
    for i in range(n):
        status = "searching"
        if x[i] > 1.2:
            status, found = "found", {"where": "inside", "value": x[i] ** 2}
            break
    if status != "empty" and found["where"] in ("inside", "outside"):
        return found["value"] * x[1]
    return x[2] ** 2 if status == "searching" else x[3] ** 3


def objects_in_nested_loops(x, n):
    bodies = [Body(x[k]) for k in range(3)]
    for _ in range(20 + n):
        for a in bodies:
            a.v += 0.01 * sum(b.q - a.q for b in bodies if b is not a)
        for a in bodies:
            a.q += 0.1 * a.v
    return bodies[0].q * bodies[1].q

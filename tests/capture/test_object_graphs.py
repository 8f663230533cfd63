"""Models that are made of many objects compile whole, however long their loops are."""

import collections
import enum

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient


class Role(enum.Enum):
    STORE = "store"
    PUMP = "pump"


class Node:
    def __init__(self, name, role, rate):
        self.name, self.role, self.rate = name, role, rate
        self.level, self.state, self.targets, self.history = 1.0, "idle", [], []

    def step(self, rain):
        self.level += rain
        flow = self.rate * self.level
        if self.role is Role.PUMP and self.level > 1.2:
            self.state, self.last_spill = "running", 0.1 * (self.level - 1.2)
            flow += self.last_spill
        else:
            self.state = "idle"
        self.level -= flow
        for target in self.targets:
            target.level += flow / len(self.targets)
        self.history.append(flow)


class Network(dict):
    def __init__(self, title):
        self.title = title

    def __missing__(self, name):
        raise KeyError(f"{self.title} has no node {name}")


class Readings(list):
    def total(self):
        return sum(self)


def network(p, steps, size=40):
    nodes = Network("valley")
    for k in range(size):
        nodes[f"n{k}"] = Node(f"n{k}", Role.PUMP if k % 3 else Role.STORE, p[k % 2] / (2 + k % 5))
    for k in range(size - 2):
        nodes[f"n{k}"].targets += [nodes[f"n{k + 1}"], nodes[f"n{k + 2}"]]
    for t in range(steps):
        for node in nodes.values():
            node.step(0.02 + 0.01 * np.sin(t))
    return sum(np.mean(x.history) * (2 if x.state.startswith("r") else 1) for x in nodes.values())


def as_a_list(p, steps):
    nodes = [Node(f"n{k}", Role.PUMP, p[k % 2] / (2 + k)) for k in range(24)]
    for _ in range(steps):
        for k, node in enumerate(nodes):
            node.step(0.05 if node.name.endswith("3") else 0.001 * nodes[k - 1].level)
    return sum(node.level for node in nodes)


def table(p, steps):
    grid = [[0.1 * (i + j) for j in range(30)] for i in range(30)]
    for _ in range(steps):
        for i in range(1, len(grid) - 1):
            for j in range(1, 29):
                grid[i][j] += p[0] * np.sin(grid[i - 1][j] - p[1] * grid[i][j + 1]) / steps
    return sum(sum(row) for row in grid)


def growing_table(p, steps):
    rows = [[1.0] * 20]
    for _ in range(steps):
        rows.append([np.cos(p[0] * x) + p[1] * k / 20 for k, x in enumerate(rows[-1])])
    return np.sum(np.array(rows))


def readings(p, steps):
    log, level = Readings(), 1.0
    for _ in range(steps):
        level = level * (1 - p[0] / steps) + p[1] / steps
        log.append(level)
    return log.total() / len(log)


def tallies(p, steps):
    totals, level = collections.OrderedDict(high=0.0, low=0.0), 0.0
    for t in range(steps):
        level = 0.9 * level + p[0] * np.sin(t * p[1])
        totals["high" if level > 0 else "low"] += level**2
    return totals["high"] - 0.5 * totals["low"]


def on_one_path(p, steps):
    node = Node("one", Role.PUMP, p[0] / 10)
    for _ in range(steps):
        node.step(p[1])
    return getattr(node, "last_spill", 0.0) + hasattr(node, "last_spill") * node.level


def edit_table(p, steps):
    """Its zeros are integers at first."""
    best = [[0] * (steps + 1) for _ in range(steps // 2 + 1)]
    for i in range(1, len(best)):
        for j in range(1, steps + 1):
            gain = p[0] * np.sin(i * j) + p[1]
            best[i][j] = max(best[i - 1][j - 1] + gain, best[i - 1][j] - 0.3, best[i][j - 1] - 0.7)
    return best[-1][-1]


def elimination(p, steps):
    n = steps // 10
    rows = [
        [np.sin(p[0] * i * j + p[1] * i + j * j) + 3 * (i == n - j - 1) for j in range(n)]
        for i in range(n)
    ]
    for k in range(n):
        pivot = k
        for i in range(k, n):
            if abs(rows[i][k]) > abs(rows[pivot][k]):
                pivot = i
        rows[k], rows[pivot] = rows[pivot], rows[k]
        for row in rows[k + 1 :]:
            factor = row[k] / rows[k][k]
            for j in range(k, n):
                row[j] -= factor * rows[k][j]
    return sum(np.log(abs(rows[k][k])) for k in range(n))


def one_row_many_times(p, steps):
    first = [0.5] * 20
    rows = [first] * 20
    for t in range(steps):
        rows[t % 20][t % 7] += p[0] * np.cos(rows[(t + 3) % 20][t % 5]) / 50
    return first[3] * p[1] + rows[11][2]


def rebound_list(p, steps):
    u = [np.sin(k) for k in range(50)]
    for _ in range(steps):
        u = [u[k] + p[0] * (u[k - 1] - u[k]) + p[1] * 0.01 * np.cos(u[k]) for k in range(len(u))]
    return sum(x * x for x in u)


def swapped_lists(p, steps):
    old = start = [np.sin(k) for k in range(30)]
    new = [0.0] * 30
    for _ in range(steps):
        for k in range(30):
            new[k] = old[k] + p[0] * (old[k - 1] - old[k]) + p[1] * start[2] / 100
        old, new = new, old
    return old[5] + start[7]


def ragged(p, steps):
    links = [[(i + k) % 25 for k in range(1 + i % 3)] for i in range(25)]
    level = np.linspace(0.0, 1.0, 25)
    for _ in range(steps):
        for i in range(25):
            for j in links[i]:
                level[i] += p[0] * np.sin(level[j] + p[1]) / steps
    return level.sum()


def log_of_states(p, steps):
    node, log = Node("one", Role.PUMP, p[0] / 10), []
    for t in range(steps):
        node.step(p[1] * np.sin(t / 20) ** 2 / 3)
        log.append({"state": node.state, "level": node.level})
    weights = {"idle": 1.0, "running": 1.0}
    return sum(weights[x["state"]] * x["level"] for x in log)


def zeros_that_become_floats(p, steps):
    totals = [0] * 40
    for t in range(steps):
        totals[t % 40] += np.sin(p[0] * t + totals[t % 13]) * p[1] / 5
    return sum(totals)


class Particle:
    def __init__(self, x):
        self.x, self.v = x, 0.0


def particles(p, steps):
    chain = [Particle(0.1 * k * p[1]) for k in range(40)]
    for _ in range(steps):
        for k in range(1, len(chain)):
            chain[k].v += 0.01 * p[0] * (chain[k - 1].x - chain[k].x)
        for particle in chain:
            particle.x += 0.01 * particle.v
    return sum(particle.x**2 for particle in chain)


MODELS = [
    network, as_a_list, table, growing_table, readings, tallies, on_one_path, edit_table,
    elimination, one_row_many_times, rebound_list, swapped_lists, ragged, log_of_states,
    zeros_that_become_floats, particles,
]  # fmt: skip


@pytest.mark.parametrize("f", MODELS)
def test_it_compiles_whole(f):
    both = ut.value_and_grad(f, backend="native")
    for p in np.array([[0.3, 0.4], [0.2, 0.01]]):
        value, gradient = both(p, 300)
        assert_allclose(value, f(p, 300))
        assert_allclose(gradient, finite_gradient(f, (p, 300)), rtol=1e-4, atol=1e-6)

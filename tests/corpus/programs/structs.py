"""Containers, dataclasses and objects, as arguments and as intermediates."""

from collections import namedtuple
from dataclasses import dataclass, field, replace

import numpy as np

from tests.corpus.programs import normal, positive, program

Gas = namedtuple("Gas", "a b moles")


@program(lambda rng: (Gas(positive(rng), 0.1 * positive(rng), 2), positive(rng, 3) + 1), (0, 1))
def namedtuple_argument(gas, volume):
    a, _, n = gas
    return np.sum(n * 2.4 / (volume - n * gas.b) - a * n**2 / volume**2)


@program(lambda rng: ({"w": normal(rng, 3), "prior": {"sd": positive(rng), "kind": "l2"}, "n": 4},))
def nested_dict_argument(params):
    prior = params["prior"]
    scaled = params["w"] / prior["sd"]
    penalty = np.sum(scaled**2) if prior["kind"] == "l2" else np.sum(np.abs(scaled))
    return penalty / params["n"] + params.get("offset", 0.0)


@program(lambda rng: ({"k": positive(rng), "x": normal(rng, 3)},))
def dict_read_in_closure(p):
    def spring(i):
        return 0.5 * p["k"] * p["x"][i] ** 2

    return spring(0) + spring(2)


def _layers(rng):
    return [(normal(rng, m, n), normal(rng, m)) for n, m in [(2, 3), (3, 2), (2, 1)]], normal(
        rng, 2
    )


@program(_layers)
def list_of_layers(layers, h):
    for W, b in layers[:-1]:
        h = np.tanh(W @ h + b)
    W, b = layers[-1]
    return (W @ h + b)[0] ** 2


@program(lambda rng: (normal(rng, 4).tolist(),))
def list_argument_mutated(values):
    values[0] *= values[1]
    last = values.pop()
    values.append(last**2)
    values.append(values[0] + 1.0)
    return sum(v * v for v in values)


@dataclass(frozen=True)
class Beam:
    length: float
    heights: np.ndarray
    nodes: np.ndarray
    label: str = "cantilever"
    clamped: bool = True
    load: object = None

    @property
    def inertia(self):
        return self.heights**3 / 12


@program(lambda rng: (Beam(positive(rng), positive(rng, 3), np.arange(3)),))
def frozen_dataclass(beam):
    longer = replace(beam, length=1.2 * beam.length)
    arm = longer.length * (1 - beam.nodes / 3)
    return np.sum(arm**2 / beam.inertia) if beam.clamped and beam.load is None else 0.0


@dataclass
class Particle:
    pos: np.ndarray
    vel: np.ndarray
    mass: float
    steps: int = 0

    def advance(self, force, dt):
        self.vel += dt * force / self.mass
        self.pos = self.pos + dt * self.vel
        self.mass *= 0.99
        self.steps += 1


@program(lambda rng: (Particle(normal(rng, 2), normal(rng, 2), positive(rng)), 0.1), (0, 1))
def dataclass_mutated(particle, dt):
    for _ in range(4):
        particle.advance(-(particle.pos**3), dt)
    return particle.mass * particle.vel @ particle.vel


class Stencil:
    def __init__(self, n, diffusivity):
        self.diffusivity = diffusivity
        self._flux = np.zeros(n + 1)

    def rate(self, u):
        self._flux[1:-1] = self.diffusivity * (u[1:] - u[:-1])
        return self._flux[1:] - self._flux[:-1]


@program(lambda rng: (Stencil(5, positive(rng)), normal(rng, 5)), (0, 1))
def object_with_scratch_buffer(op, u):
    for _ in range(3):
        u = u + 0.1 * op.rate(u)
    return u @ u


class Vec2:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vec2(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Vec2(k * self.x, k * self.y)

    def __neg__(self):
        return -1.0 * self

    def __abs__(self):
        return (self.x**2 + self.y**2) ** 0.5


@program(lambda rng: (Vec2(positive(rng), normal(rng)), positive(rng)), (0, 1))
def operator_overloading(v, drag):
    for _ in range(3):
        v = v + 0.1 * (Vec2(0.0, -9.8) + -(drag * abs(v) * v))
    return abs(v)


class Potential:
    def __init__(self, depth):
        self.depth = depth

    def __call__(self, r):
        return self.depth * self.shape(r)

    def shape(self, r):
        return np.exp(-r)


class Morse(Potential):
    def __init__(self, depth, r0):
        super().__init__(depth)
        self.r0 = r0

    def shape(self, r):
        return (1 - super().shape(r - self.r0)) ** 2

    @classmethod
    def from_vector(cls, p):
        return cls(p[0], p[1])


@program(lambda rng: (positive(rng, 2), positive(rng, 4)), (0, 1))
def inheritance(p, r):
    return np.sum(Morse.from_vector(p)(r) - Potential(p[0])(r))


@dataclass
class Account:
    rate: float
    balance: float = 1.0
    history: list = field(default_factory=list)

    def __post_init__(self):
        self.growth = np.exp(0.1 * self.rate)


@program(lambda rng: (positive(rng), normal(rng, 4)), (0, 1))
def object_built_inside(rate, deposits):
    account = Account(rate)
    same = account
    for d in deposits:
        same.balance = account.balance * account.growth + d
        account.history.append(account.balance)
    return np.mean(np.square(same.history))

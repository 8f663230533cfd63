"""Plain NumPy models. The peers run this same source, with `np` rebound."""

import math
from typing import Any

import numpy as np

Array = Any  # a NumPy, JAX or PyTorch array

_rng = np.random.default_rng(0)
W1, W2, W3 = (_rng.normal(size=(m, n)) / math.sqrt(m) for m, n in [(50, 256), (256, 256), (256, 1)])
B1, B2 = 0.1 * _rng.normal(size=(2, 256))
POINT, POINTS = _rng.normal(size=50), _rng.normal(size=(64, 50))
SERIES = 0.5 * _rng.normal(size=(8, 50))
STEPS = 200

ATOMS = (1.2 * np.indices((4, 2, 2)).reshape(3, 16).T + _rng.normal(0, 0.03, (16, 3))).ravel()
SELF, PAIRS = np.eye(16), np.triu(np.ones((16, 16)), 1)
ROSEN_X, ROSEN_V = _rng.uniform(-1, 1, size=(2, 10_000))
ROSEN_SMALL = ROSEN_X[:200].copy()
FIELDS = _rng.uniform(0.5, 3.0, size=2 * 32 * 32)

TOL = 1e-8
LV_P, LV_Y0 = np.array([1.5, 1.0, 3.0, 1.0]), np.ones(2)
LV_TS, LV_DATA = np.linspace(0, 10, 21), _rng.uniform(1, 4, size=(2, 21))
UDE_P, UDE_Y0 = 0.4 * _rng.normal(size=343), np.array([0.0, 0.0, -1.0])
UDE_TS = np.sort(np.r_[0.0, _rng.uniform(0, 160, size=98), 160.0])
UDE_DATA = np.array([np.linspace(0, 1, 100), np.zeros(100), np.ones(100)])
UDE_DATA /= np.linalg.norm(UDE_DATA, axis=0)
FREQUENCIES, OMEGA_MAX = np.pi * np.arange(1.0, 5.0), math.radians(2)


def mlp(x: Array) -> Array:
    return np.sum(np.tanh(np.tanh(x @ W1 + B1) @ W2 + B2) @ W3)


def euler_step(x: Array) -> Array:
    return x + 0.005 * (np.sin(x) - x * np.exp(-x * x))


def scalar_loop(x: Array) -> Array:
    for _ in range(STEPS):
        x = euler_step(x)
    return x


def lennard_jones(x: Array) -> Array:
    d = x.reshape(16, 1, 3) - x.reshape(1, 16, 3)
    s = (np.sum(d * d, axis=2) + SELF) ** -3
    return 4.0 * np.sum(PAIRS * (s * s - s))


def rosenbrock(x: Array) -> Array:
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def diffuse(a: Array) -> Array:
    around = np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1)
    return 10.0 * (around - 4.0 * a)


def brusselator(x: Array) -> Array:
    u, v = x[:1024].reshape(32, 32), x[1024:].reshape(32, 32)
    du = 1.0 + u * u * v - 4.4 * u + diffuse(u)
    dv = 3.4 * u - u * u * v + diffuse(v)
    return np.concatenate((du.ravel(), dv.ravel()))


def lv_rhs(t: Array, y: Array, p: Array) -> Array:
    return np.array([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])


def lv_misfit(y: Array) -> Array:
    return np.sum((y - LV_DATA) ** 2)


def ude_rhs(t: Array, y: Array, p: Array) -> Array:
    """Rotate y about the output of an 8-10-10-10-3 network of time."""
    phase = FREQUENCIES * (t / 80.0 - 1.0)
    h = np.concatenate((np.sin(phase), np.cos(phase)))
    h = np.tanh(p[:80].reshape(10, 8) @ h + p[80:90])
    h = np.tanh(p[90:190].reshape(10, 10) @ h + p[190:200])
    h = np.tanh(p[200:300].reshape(10, 10) @ h + p[300:310])
    h = np.tanh(p[310:340].reshape(3, 10) @ h + p[340:])
    size = np.sqrt(np.sum(h * h))
    return np.cross(OMEGA_MAX * np.tanh(size) / size * h, y)


def ude_misfit(y: Array) -> Array:
    return np.sum(1.0 - np.sum(y * UDE_DATA, axis=0))

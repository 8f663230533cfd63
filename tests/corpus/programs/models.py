"""Whole models, cut down to sizes that finite differences can check."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (0.5 * normal(rng, 3), normal(rng, size(rng), 1)))
def kalman_filter(theta, observations):
    q, r, damping = np.exp(theta)
    dt = 0.5
    F = np.array([[1.0, dt], [0.0, math.exp(-damping * dt)]])
    Q = q * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    H = np.array([[1.0, 0.0]])
    mean, P = np.zeros(2), np.eye(2)
    loglik = 0.0
    for y in observations:
        mean = F @ mean
        P = F @ P @ F.T + Q
        innovation = y - H @ mean
        S = H @ P @ H.T + r * np.eye(1)
        gain = np.linalg.solve(S, H @ P).T
        mean += gain @ innovation
        P -= gain @ S @ gain.T
        loglik -= 0.5 * (np.log(np.linalg.det(S)) + innovation @ np.linalg.solve(S, innovation))
    return -loglik


@program(
    lambda rng: (normal(rng, 3, 3), normal(rng, 3), positive(rng, 3), normal(rng, 6)), (0, 1, 2)
)
def hmm_forward(logits, means, sds, y):
    n_steps, n_states = len(y), len(means)
    A = np.exp(logits)
    A /= A.sum(axis=1, keepdims=True)
    emission = np.empty((n_steps, n_states))
    for k in range(n_states):
        z = (y - means[k]) / sds[k]
        emission[:, k] = np.exp(-0.5 * z**2) / (sds[k] * np.sqrt(2 * np.pi))
    alpha = np.zeros((n_steps, n_states))
    scale = np.zeros(n_steps)
    for t in range(n_steps):
        if t == 0:
            alpha[t] = emission[t] / n_states
        else:
            alpha[t] = (alpha[t - 1] @ A) * emission[t]
        scale[t] = alpha[t].sum()
        alpha[t] /= scale[t]
    return -np.log(scale).sum()


def _thomas(lower, diag, upper, rhs):
    n = len(rhs)
    diag, rhs = diag.copy(), rhs.copy()
    for i in range(1, n):
        w = lower[i - 1] / diag[i - 1]
        diag[i] -= w * upper[i - 1]
        rhs[i] -= w * rhs[i - 1]
    x = np.empty(n)
    x[-1] = rhs[-1] / diag[-1]
    for i in reversed(range(n - 1)):
        x[i] = (rhs[i] - upper[i] * x[i + 1]) / diag[i]
    return x


@program(lambda rng: (positive(rng, 7), normal(rng, 6)), (0, 1))
def implicit_heat_thomas(conductivity, u):
    dx, dt = 1.0 / 7, 0.005
    r = conductivity * dt / dx**2
    diag = 1 + r[:-1] + r[1:]
    off = -r[1:-1]
    for _ in range(4):
        u = _thomas(off, diag, off, u)
    target = np.sin(np.pi * dx * np.arange(1, 7))
    return dx * np.sum((u - target) ** 2)


@program(lambda rng: (rng.uniform([0, 0.2, 0.05, 0.5], [0.1, 0.4, 0.2, 0.7]), normal(rng, 20)))
def garch_likelihood(params, returns):
    mu, omega, alpha, beta = params
    if omega <= 0 or alpha + beta >= 1:
        return 1e10
    eps = returns - mu
    n = len(eps)
    variance = np.empty(n)
    variance[0] = omega / (1 - alpha - beta)
    for t in range(1, n):
        shock = alpha * eps[t - 1] ** 2
        if eps[t - 1] < 0:
            shock *= 1.2
        variance[t] = omega + shock + beta * variance[t - 1]
    return 0.5 * np.sum(np.log(2 * np.pi * variance) + eps**2 / variance)


def _rk4(rhs, y, t, dt, *args):
    k1 = rhs(t, y, *args)
    k2 = rhs(t + dt / 2, y + dt / 2 * k1, *args)
    k3 = rhs(t + dt / 2, y + dt / 2 * k2, *args)
    k4 = rhs(t + dt, y + dt * k3, *args)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def _pendulum(t, y, length, friction):
    angle, velocity = y
    torque = -9.81 / length * math.sin(angle) - friction * velocity + 0.3 * math.cos(2 * t)
    return np.array([velocity, torque])


@program(lambda rng: (normal(rng, 2), positive(rng), positive(rng)), (0, 1, 2))
def rk4_pendulum(y0, length, friction):
    times = np.linspace(0, 1, 11)
    path = np.zeros((len(times), 2))
    path[0] = y0
    for i, (t, dt) in enumerate(zip(times, np.diff(times))):
        path[i + 1] = _rk4(_pendulum, path[i], t, dt, length, friction)
    return np.mean((path[:, 0] - 0.4 * np.exp(-times)) ** 2)


NODES = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0], [0.5, 0.5]])
TRIANGLES = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])


@program(lambda rng: (positive(rng, 4), NODES + 0.05 * normal(rng, 5, 2)), (0, 1))
def fem_assembly(kappa, nodes):
    n = len(nodes)
    K = np.zeros((n, n))
    load = np.zeros(n)
    for e, tri in enumerate(TRIANGLES):
        xy = nodes[tri]
        J = (xy[1:] - xy[0]).T
        area = 0.5 * abs(np.linalg.det(J))
        grads = np.array([[-1.0, -1.0], [1.0, 0.0], [0.0, 1.0]]) @ np.linalg.inv(J)
        local = kappa[e] * area * grads @ grads.T
        for a in range(3):
            load[tri[a]] += area / 3
            for b in range(3):
                K[tri[a], tri[b]] += local[a, b]
    for fixed in (0, 3):
        K[fixed, :] = 0
        K[fixed, fixed] = 1
        load[fixed] = 0
    return load @ np.linalg.solve(K, load)


@program(lambda rng: (normal(rng, 5), np.cumsum(positive(rng, 5)), rng.uniform(1, 5, 6)), (0, 1))
def cubic_spline_fit(values, knots, x):
    n = len(knots)
    h = np.diff(knots)
    A = np.eye(n)
    rhs = np.zeros(n)
    for i in range(1, n - 1):
        A[i, i - 1 : i + 2] = h[i - 1], 2 * (h[i - 1] + h[i]), h[i]
        rhs[i] = 6 * ((values[i + 1] - values[i]) / h[i] - (values[i] - values[i - 1]) / h[i - 1])
    m = np.linalg.solve(A, rhs)
    k = np.clip(np.searchsorted(knots, x) - 1, 0, n - 2)
    left, right = x - knots[k], knots[k + 1] - x
    fit = (m[k] * right**3 + m[k + 1] * left**3) / (6 * h[k])
    fit += (values[k] / h[k] - m[k] * h[k] / 6) * right
    fit += (values[k + 1] / h[k] - m[k + 1] * h[k] / 6) * left
    return np.sum((fit - np.sin(x)) ** 2) + 0.1 * m @ m


def _gravity(pos, mass, acc):
    acc.fill(0.0)
    for i in range(len(mass)):
        for j in range(i + 1, len(mass)):
            d = pos[j] - pos[i]
            pull = d / (d @ d + 0.3) ** 1.5
            acc[i] += mass[j] * pull
            acc[j] -= mass[i] * pull


@program(lambda rng: (normal(rng, 3, 2), normal(rng, 3, 2), positive(rng, 3)), (0, 1, 2))
def n_body_leapfrog(pos, vel, mass, dt=0.05, steps=4):
    acc = np.empty_like(pos)
    _gravity(pos, mass, acc)
    for _ in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        _gravity(pos, mass, acc)
        vel += 0.5 * dt * acc
    centre = mass @ pos / mass.sum()
    return np.sum(mass[:, None] * (pos - centre) ** 2)


@program(lambda rng: (rng.uniform(0.8, 1.2), rng.uniform(0.2, 0.5), 0.05, size(rng)), (0, 1, 2))
def american_put_tree(spot, vol, rate, steps):
    strike, expiry = 1.05, 1.0
    dt = expiry / steps
    up = math.exp(vol * math.sqrt(dt))
    down = 1 / up
    p = (math.exp(rate * dt) - down) / (up - down)
    discount = math.exp(-rate * dt)
    j = np.arange(steps + 1)
    prices = spot * up**j * down ** (steps - j)
    value = np.maximum(strike - prices, 0.0)
    for n in range(steps, 0, -1):
        value[:n] = discount * (p * value[1 : n + 1] + (1 - p) * value[:n])
        prices[:n] *= up
        np.maximum(value[:n], strike - prices[:n], out=value[:n])
    return value[0]


class GaussianProcess:
    def __init__(self, log_params):
        self.amplitude, self.length, self.noise = np.exp(log_params)

    def kernel(self, a, b):
        return self.amplitude**2 * np.exp(-0.5 * (np.subtract.outer(a, b) / self.length) ** 2)

    def fit(self, x, y):
        K = self.kernel(x, x)
        K[np.diag_indices(len(x))] += self.noise**2
        self.factor = cho_factor(K, lower=True)
        self.weights = cho_solve(self.factor, y)
        return self


@program(lambda rng: (0.4 * normal(rng, 3), normal(rng, 6), normal(rng, 6)), (0, 1))
def gp_marginal_likelihood(log_params, x, y):
    gp = GaussianProcess(log_params).fit(x, y)
    log_det = 2 * np.log(np.diag(gp.factor[0])).sum()
    return 0.5 * (y @ gp.weights + log_det + len(y) * math.log(2 * math.pi))


@dataclass
class Epidemic:
    contact: np.ndarray
    incubation: float
    recovery: float
    lockdown_day: int


@program(
    lambda rng: (Epidemic(0.4 * positive(rng, 2, 2), 0.3, 0.15, size(rng)), rng.poisson(8, 10))
)
def seir_case_counts(model, cases):
    population = np.array([600.0, 400.0])
    state = {"S": population - 10, "E": np.full(2, 6.0), "I": np.full(2, 4.0)}
    nll = 0.0
    for day, seen in enumerate(cases):
        contact = model.contact if day < model.lockdown_day else 0.4 * model.contact
        infected = state["S"] * -np.expm1(-contact @ (state["I"] / population))
        onset = model.incubation * state["E"]
        state["S"] -= infected
        state["E"] += infected - onset
        state["I"] += onset - model.recovery * state["I"]
        expected = onset.sum()
        nll += expected - seen * math.log(expected) + math.lgamma(seen + 1)
    return nll


@program(lambda rng: (positive(rng, 8), positive(rng)), (0, 1))
def wave_inversion(speed, frequency):
    n, steps, dt = len(speed), 12, 0.2
    u = np.zeros((3, n))
    trace = np.empty(steps)
    sponge = np.ones(n)
    sponge[:2] = sponge[-2:] = 0.9
    for it in range(steps):
        old, now, new = u[(it - 1) % 3], u[it % 3], u[(it + 1) % 3]
        curvature = now[2:] - 2 * now[1:-1] + now[:-2]
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + (speed[1:-1] * dt) ** 2 * curvature
        arg = (np.pi * frequency * (it * dt - 0.6)) ** 2
        new[2] += dt * (1 - 2 * arg) * np.exp(-arg)
        new *= sponge
        trace[it] = new[4]
    return 0.5 * np.sum((trace - 0.01 * np.arange(steps)) ** 2)


@program(lambda rng: (normal(rng, 3, 2), normal(rng, 4, 2), positive(rng)), (0, 2))
def sinkhorn_distance(x, y, epsilon):
    cost = np.zeros((len(x), len(y)))
    for d in range(x.shape[1]):
        cost += (x[:, d, None] - y[:, d]) ** 2
    log_a = np.full(len(x), -np.log(len(x)))
    log_b = np.full(len(y), -np.log(len(y)))
    f, g = np.zeros(len(x)), np.zeros(len(y))
    for _ in range(3):
        f = -epsilon * logsumexp((g - cost) / epsilon + log_b, axis=1)
        g = -epsilon * logsumexp((f - cost.T) / epsilon + log_a, axis=1)
    plan = np.exp((f[:, None] + g - cost) / epsilon + log_a[:, None] + log_b)
    return np.sum(plan * cost)


@program(lambda rng: (0.2 * positive(rng, 3), 1 + positive(rng, 3)), (0, 1))
def thin_film_reflectance(thickness, index):
    wavelengths = np.linspace(0.9, 1.3, 3)
    substrate = 1.5
    reflectance = []
    for wavelength in wavelengths:
        M = np.eye(2, dtype=complex)
        for d, n in zip(thickness, index):
            phase = 2 * np.pi * n * d / wavelength
            layer = np.empty((2, 2), dtype=complex)
            layer[0, 0] = layer[1, 1] = np.cos(phase)
            layer[0, 1] = 1j * np.sin(phase) / n
            layer[1, 0] = 1j * np.sin(phase) * n
            M = M @ layer
        B, C = M @ np.array([1.0, substrate])
        reflectance.append(abs((B - C) / (B + C)) ** 2)
    return np.mean(reflectance)


@program(lambda rng: (rng.uniform([4, 0.1, 1.2], [8, 0.4, 2.5]), rng.exponential(2.0, 15)))
def rainfall_runoff(params, rain):
    capacity, drainage, shape = params
    soil, river = 0.5 * capacity, 0.0
    flow = np.zeros(len(rain))
    for t, p in enumerate(rain):
        quick = p * (soil / capacity) ** shape
        soil += p - quick
        if soil > capacity:
            quick += soil - capacity
            soil = capacity
        soil -= min(soil, 0.6 * soil / capacity)
        slow = 0.1 * drainage * soil
        soil -= slow
        river += quick + slow
        flow[t] = drainage * river
        river -= flow[t]
    gauge = 0.4 * np.convolve(rain, [0.5, 0.3, 0.2])[: len(rain)]
    return np.sum((flow - gauge) ** 2) / np.sum((gauge - gauge.mean()) ** 2)

"""Recurrences over time series: filters, likelihoods, alignments and simulations."""

import math

import numpy as np

from benchmarks.workloads import Workload

WORKLOADS = []


def add(function, make_args, argnums):
    WORKLOADS.append(Workload(function, "loops", argnums, make_args))
    return WORKLOADS[-1]


# Kalman filter likelihood: four states, two observed.


def kalman_filter(a, q, h, r, ys):
    x, p = np.zeros(len(a)), np.eye(len(a))
    loss = 0.0
    for y in ys:
        x = a @ x
        p = a @ p @ a.T + q
        innovation = y - h @ x
        s = h @ p @ h.T + r
        s_inv = np.linalg.inv(s)
        gain = p @ h.T @ s_inv
        x = x + gain @ innovation
        p = p - gain @ h @ p
        loss += 0.5 * (innovation @ s_inv @ innovation + np.log(np.linalg.det(s)))
    return loss


def kalman_args(rng):
    a = 0.8 * np.eye(4) + 0.05 * rng.standard_normal((4, 4))
    h, ys = rng.standard_normal((2, 4)), rng.standard_normal((500, 2))
    return a, 0.1 * np.eye(4), h, 0.5 * np.eye(2), ys


w = add(kalman_filter, kalman_args, (0, 1, 2, 3))


def kalman_scan(jnp, times):
    from jax import lax

    def f(a, q, h, r, ys):
        def step(state, y):
            x, p = times(a, state[0]), times(times(a, state[1]), a.T) + q
            innovation, ph = y[:, None] - times(h, x), times(p, h.T)
            s = times(h, ph) + r
            det = s[0, 0] * s[1, 1] - s[0, 1] * s[1, 0]
            s_inv = (jnp.eye(2) * (s[0, 0] + s[1, 1]) - s) / det
            gain = times(ph, s_inv)
            state = x + times(gain, innovation), p - times(gain, times(h, p))
            return state, jnp.sum(innovation * times(s_inv, innovation)) + jnp.log(det)

        return 0.5 * jnp.sum(lax.scan(step, (jnp.zeros((4, 1)), jnp.eye(4)), ys)[1])

    return f


@w.version("jax")
def kalman_dots(jnp):
    return kalman_scan(jnp, jnp.matmul)


@w.version("jax")
def kalman_fused(jnp):
    return kalman_scan(jnp, lambda a, b: jnp.sum(a[:, :, None] * b, 1))


@w.version("torch", "autograd")
def kalman_eager(xp):
    def f(a, q, h, r, ys):
        x, p, innovations, covariances = xp.zeros(4), xp.eye(4), [], []
        at, ht = a.T, h.T
        for y in ys:
            x, p = a @ x, a @ p @ at + q
            hp = h @ p
            innovations.append(y - h @ x)
            covariances.append(hp @ ht + r)
            gain = p @ ht @ xp.linalg.inv(covariances[-1])
            x, p = x + gain @ innovations[-1], p - gain @ hp
        e, s = xp.stack(innovations), xp.stack(covariances)
        fit = xp.sum(e[:, :, None] * xp.linalg.inv(s) * e[:, None, :])
        return 0.5 * (fit + xp.sum(xp.log(xp.linalg.det(s))))

    return f


@w.version("numba", reorder=True)
def kalman_numba(njit):
    @njit(inline="always")
    def times(out, a, b, rows, inner, cols):
        for i in range(rows):
            for j in range(cols):
                total = 0.0
                for k in range(inner):
                    total += a[i, k] * b[k, j]
                out[i, j] = total

    @njit
    def f(a, q, h, r, ys):
        x, p, loss = np.zeros((4, 1)), np.eye(4), 0.0
        ax, work, hp, ph, gain, s, hx = np.empty((7, 4, 4))
        at, ht = a.T.copy(), h.T.copy()
        for t in range(len(ys)):
            times(ax, a, x, 4, 4, 1)
            times(work, a, p, 4, 4, 4)
            times(p, work, at, 4, 4, 4)
            for i in range(4):
                for j in range(4):
                    p[i, j] += q[i, j]
            times(hx, h, ax, 2, 4, 1)
            times(hp, h, p, 2, 4, 4)
            times(ph, p, ht, 4, 4, 2)
            times(s, h, ph, 2, 4, 2)
            s00, s01 = s[0, 0] + r[0, 0], s[0, 1] + r[0, 1]
            s10, s11 = s[1, 0] + r[1, 0], s[1, 1] + r[1, 1]
            det, e0, e1 = s00 * s11 - s01 * s10, ys[t, 0] - hx[0, 0], ys[t, 1] - hx[1, 0]
            s[0, 0], s[0, 1], s[1, 0], s[1, 1] = s11 / det, -s01 / det, -s10 / det, s00 / det
            times(gain, ph, s, 4, 2, 2)
            for i in range(4):
                x[i, 0] = ax[i, 0] + gain[i, 0] * e0 + gain[i, 1] * e1
                for j in range(4):
                    p[i, j] -= gain[i, 0] * hp[0, j] + gain[i, 1] * hp[1, j]
            fit = e0 * e0 * s[0, 0] + e0 * e1 * (s[0, 1] + s[1, 0]) + e1 * e1 * s[1, 1]
            loss += 0.5 * (fit + math.log(det))
        return loss

    return f


# GARCH(1, 1) negative log likelihood.


def garch(params, returns):
    mean, omega, alpha, beta = params
    variance = omega / (1.0 - alpha - beta)
    loss = 0.0
    for t in range(len(returns)):
        shock = returns[t] - mean
        loss += 0.5 * (math.log(variance) + shock**2 / variance)
        variance = omega + alpha * shock**2 + beta * variance
    return loss


def garch_args(rng):
    return np.array([0.05, 0.1, 0.1, 0.8]) * rng.uniform(0.98, 1.02, 4), rng.standard_normal(5000)


w = add(garch, garch_args, (0,))


@w.version("jax")
def garch_scan(jnp):
    from jax import lax

    def f(params, returns):
        mean, omega, alpha, beta = params
        squares, start = (returns - mean) ** 2, omega / (1.0 - alpha - beta)
        variances = lax.scan(lambda v, u: (u + beta * v, v), start, omega + alpha * squares)[1]
        return 0.5 * jnp.sum(jnp.log(variances) + squares / variances)

    return f


@w.version("torch", "autograd")
def garch_doubling(xp):
    def f(params, returns):
        mean, omega, alpha, beta = params
        squares, start = (returns - mean) ** 2, omega / (1.0 - alpha - beta)
        v, lag = xp.concatenate([start * xp.ones(1), omega + alpha * squares[:-1]]), 1
        while lag < len(returns):
            v = v + beta * xp.concatenate([xp.zeros(lag), v[:-lag]])
            beta, lag = beta * beta, 2 * lag
        return 0.5 * xp.sum(xp.log(v) + squares / v)

    return f


@w.version("numba")
def garch_numba(njit):
    return njit(garch)


@w.version("hand")
def garch_hand(njit):
    @njit
    def f(params, returns):
        mean, omega, alpha, beta = params
        slack = 1.0 - alpha - beta
        variance, variances, loss = omega / slack, np.empty_like(returns), 0.0
        for t in range(returns.size):
            variances[t], square = variance, (returns[t] - mean) ** 2
            loss += 0.5 * (math.log(variance) + square / variance)
            variance = omega + alpha * square + beta * variance
        g = dmean = domega = dalpha = dbeta = 0.0
        for t in range(returns.size - 1, -1, -1):
            shock, inverse = returns[t] - mean, 1.0 / variances[t]
            dmean -= shock * (inverse + 2.0 * alpha * g)
            domega += g
            dalpha += g * shock**2
            dbeta += g * variances[t]
            g = beta * g + 0.5 * inverse * (1.0 - shock**2 * inverse)
        shared = g * omega / slack**2
        return loss, (np.array([dmean, domega + g / slack, dalpha + shared, dbeta + shared]),)

    return f


# Soft dynamic time warping between two signals.


def soft_dtw(x, y, gamma):
    n, m = len(x), len(y)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            a, b, c = cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1]
            low = min(a, b, c)
            total = (
                math.exp((low - a) / gamma)
                + math.exp((low - b) / gamma)
                + math.exp((low - c) / gamma)
            )
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + low - gamma * math.log(total)
    return cost[n, m]


w = add(soft_dtw, lambda rng: (rng.standard_normal(128), rng.standard_normal(128), 0.5), (0, 1))
FAR = 1e10  # stands in for infinity where whole diagonals are computed at once


def skewed(xp, x, y):
    """Squared distances, with one antidiagonal in each row."""
    n, m = len(x), len(y)
    wide = xp.concatenate([(x[:, None] - y) ** 2, xp.full((n, n), FAR)], 1)
    return wide.reshape(-1)[:-n].reshape(n, n + m - 1).T


@w.version("jax")
def dtw_diagonals(jnp):
    from jax import lax

    def step(state, distances):
        a, b, c = state[0][:-1], state[1][:-1], state[1][1:]
        low = lax.stop_gradient(jnp.minimum(jnp.minimum(a, b), c))
        soft = low - jnp.log(jnp.exp(low - a) + jnp.exp(low - b) + jnp.exp(low - c))
        return (state[1], jnp.pad(distances + soft, (1, 0), constant_values=FAR)), None

    def f(x, y, gamma):
        far = jnp.full(len(x) + 1, FAR)
        state = lax.scan(step, (far.at[0].set(0.0), far), skewed(jnp, x, y) / gamma)[0]
        return gamma * state[1][-1]

    return f


@w.version("torch", "autograd")
def dtw_eager(xp):
    def f(x, y, gamma):
        last = xp.full((len(x) + 1,), -FAR)
        edge, older = last[:1], xp.concatenate([xp.zeros(1), last[1:]])
        for distances in skewed(xp, x, y) / gamma:
            soft = xp.logaddexp(older[:-1], xp.logaddexp(last[:-1], last[1:]))
            older, last = last, xp.concatenate([edge, soft - distances])
        return -gamma * last[-1]

    return f


@w.version("numba")
def dtw_numba(njit):
    return njit(soft_dtw)


@w.version("hand")
def dtw_hand(njit):
    @njit
    def f(x, y, gamma):
        n, m, sharp = x.size, y.size, 1.0 / gamma
        cost, shares = np.full((n + 1, m + 1), np.inf), np.empty((n, m, 3))
        cost[0, 0] = 0.0
        for d in range(n + m - 1):  # cells on an antidiagonal do not wait for each other
            for i in range(max(0, d - m + 1), min(n, d + 1)):
                j = d - i
                a, b, c = cost[i, j], cost[i, j + 1], cost[i + 1, j]
                low = min(a, b, c)
                a, b = math.exp((low - a) * sharp), math.exp((low - b) * sharp)
                c = math.exp((low - c) * sharp)
                cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + low - gamma * math.log(a + b + c)
                norm = 1.0 / (a + b + c)
                shares[i, j, 0], shares[i, j, 1], shares[i, j, 2] = a * norm, b * norm, c * norm
        dcost, dx, dy = np.zeros_like(cost), np.zeros(n), np.zeros(m)
        dcost[n, m] = 1.0
        for i in range(n - 1, -1, -1):
            for j in range(m - 1, -1, -1):
                g = dcost[i + 1, j + 1]
                dcost[i, j] += g * shares[i, j, 0]
                dcost[i, j + 1] += g * shares[i, j, 1]
                dcost[i + 1, j] += g * shares[i, j, 2]
                dx[i] += 2.0 * g * (x[i] - y[j])
                dy[j] -= 2.0 * g * (x[i] - y[j])
        return cost[n, m], (dx, dy)

    return f


# A rainfall-runoff model with snow, soil and groundwater stores.


def bucket_hydrology(params, rain, temperature, demand, gauged):
    melt_rate, capacity, shape, threshold, fast, slow = params
    snow, soil, ground, loss = 0.0, 50.0, 10.0, 0.0
    for t in range(len(rain)):
        if temperature[t] < 0.0:
            snow = snow + rain[t]
            water = 0.0
        else:
            melt = min(snow, melt_rate * temperature[t])
            snow = snow - melt
            water = rain[t] + melt
        recharge = water * (soil / capacity) ** shape
        soil = soil + water - recharge - demand[t] * soil / capacity
        if soil > capacity:
            recharge = recharge + soil - capacity
            soil = capacity
        ground = ground + recharge
        flow = slow * ground
        if ground > threshold:
            flow = flow + fast * (ground - threshold)
        ground = ground - flow
        loss = loss + (flow - gauged[t]) ** 2
    return loss / len(rain)


def bucket_args(rng, days=1826):
    season = np.sin(2.0 * np.pi * np.arange(days) / 365.25)
    params = np.array([3.0, 100.0, 2.0, 30.0, 0.2, 0.04]) * rng.uniform(0.95, 1.05, 6)
    rain = rng.exponential(8.0, days) * (rng.random(days) < 0.4)
    temperature = 6.0 + 10.0 * season + 3.0 * rng.standard_normal(days)
    return params, rain, temperature, 1.5 + season, rng.exponential(2.0, days)


w = add(bucket_hydrology, bucket_args, (0,))


@w.version("jax")
def bucket_scan(jnp):
    from jax import lax

    def f(params, rain, temperature, demand, gauged):
        melt_rate, capacity, shape, threshold, fast, slow = params

        def thaw(snow, gain):
            new = jnp.where(snow + gain > 0.0, snow + gain, 0.0)
            return new, snow - new

        def soak(soil, day):
            water, drying = day
            recharge = water * (soil / capacity) ** shape
            soil = soil + water - recharge - drying * soil
            kept = jnp.where(soil > capacity, capacity, soil)
            return kept, recharge + soil - kept

        def drain(ground, recharge):
            ground += recharge
            flow = slow * ground + jnp.where(ground > threshold, fast * (ground - threshold), 0.0)
            return ground - flow, flow

        # One scan for each store: XLA compiles a small loop body into a single kernel.
        gains = jnp.where(temperature < 0.0, rain, -melt_rate * temperature)
        water = rain + lax.scan(thaw, 0.0, gains)[1]
        flows = lax.scan(drain, 10.0, lax.scan(soak, 50.0, (water, demand / capacity))[1])[1]
        return jnp.mean((flows - gauged) ** 2)

    return f


@w.version("torch", "autograd")
def bucket_as_written(xp):
    return lambda params, *series: bucket_hydrology(params, *(s.tolist() for s in series))


@w.version("numba")
def bucket_numba(njit):
    return njit(bucket_hydrology)
